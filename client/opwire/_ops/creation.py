"""Making tensors. Constants are made on the server, and other data crosses once.

The keywords `device` and `requires_grad` are Paddle's other names for `to_tensor`'s `place`
and `not stop_gradient`.
"""

import numpy as np

from opwire._arrays import as_array, private_array
from opwire._dlpack import is_capsule
from opwire._graph import sources
from opwire._graph.sources import constant, element, from_array
from opwire._graph.tape import Handle, Leaf, record
from opwire._graph.tracing import Composite, Tracer
from opwire._ops.factories import family
from opwire._ops.signatures import Name, Out, accepts_lengths, aliases, made
from opwire._tensor.arguments import Integers, read_number, read_shape
from opwire._tensor.data_types import DTypeLike, read_optional_dtype
from opwire._tensor.defaults import DEFAULTS
from opwire._tensor.devices import PlaceLike, device_for, place_of
from opwire._tensor.dispatch import checked, handle_of, write_out
from opwire._tensor.tensor import Tensor, new_tensor
from opwire_core import dtypes
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, show
from opwire_core.ops.partial_shapes import UNKNOWN

Scalar = complex | np.generic | Tensor


@aliases(device="place")
def to_tensor(
    data: object,
    dtype: DTypeLike | None = None,
    place: PlaceLike | None = None,
    stop_gradient: bool = True,
) -> Tensor:
    """A tensor with a copy of `data`: a number, nested lists, an array or a tensor.

    Python data gives bool, int64, or by default float32 or complex64. An array keeps its dtype.

    >>> to_tensor([1, 2], "float64", "cpu")
    Tensor(shape=[2], dtype=float64, place=Place(cpu), stop_gradient=True,
           [1., 2.])
    """
    device = device_for(place)
    if isinstance(data, Tensor) and (place is None or data.place == place_of(device)):
        handle = Handle((data if dtype is None else data.astype(dtype))._handle.value)
    else:
        array = private_array(data, read_optional_dtype(dtype), DEFAULTS.float_dtype)
        handle = from_array(array, device)
    return new_tensor(handle, not stop_gradient)


def from_dlpack(
    dlpack: object, *, device: PlaceLike | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor with a copy of a DLPack capsule, or of anything that has `__dlpack__`.

    >>> import numpy as np
    >>> from_dlpack(np.arange(3)).tolist()
    [0, 1, 2]
    """
    if not (hasattr(dlpack, "__dlpack__") or is_capsule(dlpack)):
        raise InvalidDTypeError(
            f"from_dlpack: got {show(dlpack)}; expected a capsule, or an array with __dlpack__"
        )
    if copy is False:
        raise InvalidArgumentError("from_dlpack: copy is False, but a tensor never shares memory")
    return to_tensor(dlpack, place=device)


@aliases(size="shape")
def full(
    shape: Integers,
    fill_value: Scalar | str,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    out: Out = None,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """One number throughout. With no `dtype`, an integer gives a float, as in Paddle.

    >>> full([2], 7).tolist()
    [7.0, 7.0]
    """
    if isinstance(fill_value, Tensor) and not fill_value.stop_gradient:
        one = fill_value.reshape([]).to(dtype or DEFAULTS.float_dtype.name, device)
        return write_out(one.expand(read_shape(shape)), out)
    number = read_number(
        float(fill_value) if isinstance(fill_value, str) else fill_value, "fill_value"
    )
    found = dtypes.of_number(number)
    is_bool = found is dtypes.bool_
    default = found if is_bool else dtypes.promote_weak(DEFAULTS.float_dtype, found.kind)
    wanted = read_optional_dtype(dtype) or default
    handle = constant(number, wanted, read_shape(shape), device_for(device))
    return made(Tensor._wrap(handle), requires_grad, out)


def _filled(
    op: str,
    shape: Integers,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    out: Out = None,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    return full(
        shape, int(op == "ones"), dtype, out=out, device=device, requires_grad=requires_grad
    )


_fill = family(_filled, aliases(size="shape"))
zeros = accepts_lengths(
    _fill("zeros", "Zeros, of the default dtype or `dtype`.", "([]).item()", 0.0)
)
ones = accepts_lengths(_fill("ones", "Ones, of the default dtype or `dtype`.", "([]).item()", 1.0))


@aliases(input="x")
def full_like(
    x: Tensor,
    fill_value: Scalar,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """One number throughout, with the shape of `x`, and its dtype and place unless told.

    >>> full_like(to_tensor([1, 2]), 7).tolist()
    [7, 7]
    """
    like = handle_of(x, "x")
    own_dtype, lengths, own_device, _ = like.value.type
    if isinstance(fill_value, Tensor) and not fill_value.stop_gradient:
        return fill_value.reshape([]).to(dtype or x.dtype, device or x.place).expand_as(x)
    number, wanted = read_number(fill_value, "fill_value"), read_optional_dtype(dtype) or own_dtype
    if UNKNOWN in lengths:
        operands = [like, from_array(element(number, wanted), None)]
        return new_tensor(record(Composite(_full_like), [*operands], False), requires_grad)
    where = own_device if device is None else device_for(device)
    return new_tensor(constant(number, wanted, lengths, where), requires_grad)


def _full_like(like: Tracer, filler: Tracer) -> Tracer:
    return filler.expand(like.shape)


def _filled_like(
    op: str,
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    return full_like(x, int(op == "ones_like"), dtype, device=device, requires_grad=requires_grad)


_fill_like = family(_filled_like, aliases(input="x"))
zeros_like = _fill_like("zeros_like", "`full_like`, with zeros.", "(to_tensor([5])).tolist()", [0])
ones_like = _fill_like("ones_like", "`full_like`, with ones.", "(to_tensor([5])).tolist()", [1])

# Zeros cost no memory, so there is nothing to gain by leaving data undefined.
empty, empty_like = zeros, zeros_like


@aliases(n="num_rows", m="num_columns")
def eye(
    num_rows: int | Tensor,
    num_columns: int | Tensor | None = None,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    out: Out = None,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """Ones on the diagonal and zeros off it, in the default dtype unless told.

    >>> eye(2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    rows, columns = read_shape([num_rows, num_rows if num_columns is None else num_columns], "eye")
    wanted = read_optional_dtype(dtype) or DEFAULTS.float_dtype
    handle = sources.eye(rows, columns, wanted, device_for(device))
    return made(Tensor._wrap(handle), requires_grad, out)


def assign(x: object, output: Tensor | None = None) -> Tensor:
    """A copy of a tensor, through which gradients flow, or of what `np.array` takes.

    >>> assign([0.1]).dtype
    opwire.float64
    """
    result = (
        x.clone() if isinstance(x, Tensor) else to_tensor(as_array([x] if np.isscalar(x) else x))
    )
    if output is not None and isinstance(handle_of(output, "output").grad_fn, Leaf):
        contents = result.astype(output.dtype)._handle
        output._check_shape(contents, "assign")
        output._write(contents, grad_enabled=False)  # A parameter stays one.
        return output
    return write_out(result, output)


def clone(x: Tensor, name: Name = None) -> Tensor:
    """A copy, through which gradients flow.

    >>> clone(to_tensor([1])).tolist()
    [1]
    """
    return checked(x, "x").clone()
