"""Making tensors. The data is made on the client, and crosses when an op first needs it.

The keywords `device` and `requires_grad` are Paddle's other spellings of `to_tensor`'s `place`
and `not stop_gradient`.
"""

import math
from typing import Any

import numpy as np

from opwire._arrays import as_number
from opwire._graph import spellings
from opwire._graph.scripts import Spelling, Term
from opwire._graph.sources import constant, from_array, private_array
from opwire._graph.tape import Handle, record
from opwire._graph.value_types import UNKNOWN
from opwire._paddle.dispatch import Integers, aliases, handle_of, read_integers
from opwire._paddle.dtype import DTypeLike, read_dtype, read_optional_dtype
from opwire._paddle.places import PlaceLike, device_for, place_of
from opwire._paddle.tensor import Tensor
from opwire_core import conversion, dtypes
from opwire_core.dtypes import Array, DType, Kind, Number
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError, show
from opwire_core.graph import Shape
from opwire_core.limits import check_shape

Scalar = complex | np.generic | Tensor


def to_tensor(
    data: object,
    dtype: DTypeLike | None = None,
    place: PlaceLike | None = None,
    stop_gradient: bool = True,
) -> Tensor:
    """A tensor with a copy of `data`: a number, nested lists, an array or a tensor.

    Python data gives bool, int64, float32 or complex64. An array keeps its dtype.

    >>> to_tensor([1, 2], "float64", "cpu")
    Tensor(shape=[2], dtype=float64, place=Place(cpu), stop_gradient=True,
           [1., 2.])
    """
    device = device_for(place)
    if isinstance(data, Tensor) and (place is None or data.place == place_of(device)):
        handle = Handle((data if dtype is None else data.astype(dtype))._handle.value)
    else:
        handle = from_array(private_array(data, read_optional_dtype(dtype)), device)
    return new_tensor(handle, not stop_gradient)


def from_dlpack(dlpack: object) -> Tensor:
    """A tensor with a copy of anything that has `__dlpack__`.

    >>> import numpy as np
    >>> from_dlpack(np.arange(3)).tolist()
    [0, 1, 2]
    """
    if not hasattr(dlpack, "__dlpack__"):
        raise InvalidDTypeError(
            f"from_dlpack: got {show(dlpack)}; pass the array itself, which has __dlpack__"
        )
    return to_tensor(dlpack)


@aliases(size="shape")
def full(
    shape: Integers,
    fill_value: Scalar,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """One number throughout. With no `dtype`, an integer gives float32, as in Paddle.

    >>> full([2], 7).tolist()
    [7.0, 7.0]
    """
    number = _number(fill_value, "fill_value")
    found = dtypes.of_number(number)
    default = dtypes.float32 if found.kind in (Kind.INTEGER, Kind.FLOAT) else found
    handle = constant(
        number, read_optional_dtype(dtype) or default, read_shape(shape), device_for(device)
    )
    return new_tensor(handle, requires_grad)


@aliases(size="shape")
def zeros(
    shape: Integers,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Zeros, in float32 unless told.

    >>> zeros([2]).tolist()
    [0.0, 0.0]
    """
    return full(shape, 0, dtype, device=device, requires_grad=requires_grad)


@aliases(size="shape")
def ones(
    shape: Integers,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Ones, in float32 unless told.

    >>> ones([2]).tolist()
    [1.0, 1.0]
    """
    return full(shape, 1, dtype, device=device, requires_grad=requires_grad)


@aliases(input="x")
def full_like(
    x: Tensor,
    fill_value: Scalar,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """One number throughout, with the shape of `x`, and its dtype and place unless told.

    >>> full_like(to_tensor([1, 2]), 7).tolist()
    [7, 7]
    """
    like = handle_of(x, "x")
    own_dtype, lengths, own_device, _ = like.value.type
    number, wanted = _number(fill_value, "fill_value"), read_optional_dtype(dtype) or own_dtype
    if UNKNOWN in lengths:
        operands = [like, conversion.scalar(number, wanted).item()]
        return new_tensor(record(Spelling(_full_like, (wanted,)), operands, False), requires_grad)
    where = own_device if device is None else device_for(device)
    return new_tensor(constant(number, wanted, lengths, where), requires_grad)


def _full_like(dtype: DType, like: Term, number: Term) -> Term:
    return spellings.ONES(like.cast(dtypes.float32)).cast(dtype) * number


@aliases(input="x")
def zeros_like(
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Zeros, with the shape of `x`, and its dtype and place unless told.

    >>> zeros_like(to_tensor([5, 6])).tolist()
    [0, 0]
    """
    return full_like(x, 0, dtype, device=device, requires_grad=requires_grad)


@aliases(input="x")
def ones_like(
    x: Tensor,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Ones, with the shape of `x`, and its dtype and place unless told.

    >>> ones_like(to_tensor([5, 6])).tolist()
    [1, 1]
    """
    return full_like(x, 1, dtype, device=device, requires_grad=requires_grad)


# Zeros cost no memory on the client, so there is nothing to gain by leaving data undefined.
empty, empty_like = zeros, zeros_like


def arange(
    start: Scalar = 0,
    end: Scalar | None = None,
    step: Scalar = 1,
    dtype: DTypeLike | None = None,
    *,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
    name: str | None = None,
) -> Tensor:
    """From `start` to just short of `end`. Integers give int64, and any float gives float32.

    >>> arange(1, 7, 2).tolist()
    [1, 3, 5]
    """
    given = (0, start, step) if end is None else (start, end, step)
    bounds: list[Any] = [_number(each, "arange") for each in given]
    if not bounds[2] or not all(isinstance(n, int | float) and math.isfinite(n) for n in bounds):
        raise InvalidArgumentError(f"arange: got {bounds}; expected finite reals, and a step not 0")
    array = np.arange(*bounds)
    default = "float32" if array.dtype.kind == "f" else "int64"
    return from_numbers(array, dtype or default, device, requires_grad)


@aliases(end="stop", steps="num")
def linspace(
    start: Scalar,
    stop: Scalar,
    num: int | Tensor,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    device: PlaceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`num` evenly spaced numbers, both ends included, in float32 unless told.

    >>> linspace(0, 1, 3).tolist()
    [0.0, 0.5, 1.0]
    """
    (count,) = read_shape([num], "num")
    array = np.linspace(_number(start, "start"), _number(stop, "stop"), count)
    return from_numbers(array, dtype or "float32", device, requires_grad)


def shape(input: Tensor) -> Tensor:
    """The lengths of a tensor, as an int64 tensor.

    >>> shape(ones([2, 3])).tolist()
    [2, 3]
    """
    lengths = handle_of(input, "input").value.type.shape
    if UNKNOWN in lengths:
        raise InvalidShapeError(f"shape: {list(lengths)} is not known until the graph is fed")
    return to_tensor(lengths, "int64")


def new_tensor(handle: Handle, requires_grad: bool) -> Tensor:
    tensor = Tensor._of(handle)
    tensor.stop_gradient = not requires_grad
    return tensor


def from_numbers(
    array: Array, dtype: DTypeLike, place: PlaceLike | None, requires_grad: bool
) -> Tensor:
    """A tensor of an array that was made for it, and so needs no copy."""
    converted = conversion.convert(array, read_dtype(dtype))
    return new_tensor(from_array(converted, device_for(place)), requires_grad)


def read_shape(given: object, field: str = "shape") -> Shape:
    lengths = read_integers(given, field)
    if min(lengths, default=0) < 0:
        raise InvalidShapeError(f"{field}: got {list(lengths)}, expected lengths from 0 up")
    check_shape(lengths)
    return lengths


def _number(given: object, field: str) -> Number:
    number = as_number(given.item() if isinstance(given, Tensor | np.generic) else given)
    if number is None:
        raise InvalidDTypeError(f"{field}: expected a number, got {show(given)}")
    return number
