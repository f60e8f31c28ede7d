"""`Tensor`, and the reading of several at once."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from opwire._arrays import private_array
from opwire._dlpack import to_dlpack
from opwire._graph import backward, spellings
from opwire._graph.scripts import Spelling, Term
from opwire._graph.sources import constant, from_array
from opwire._graph.tape import Handle, Leaf, TapeEntry, record
from opwire._graph.value_types import UNKNOWN, ValueType, fits, product
from opwire._graph.values import Placeholder
from opwire._paddle import (
    arithmetic,
    complex_numbers,
    exponential_sums,
    five,
    functions,
    in_place,
    logic,
    norms,
    picking,
    pieces,
    products,
    reductions,
    repeats,
    rounding,
    shapes,
)
from opwire._paddle.dispatch import Integers, call, handle_of, type_of
from opwire._paddle.dtype import CONSTANTS, DataType, DTypeLike, is_dtype, read_dtype
from opwire._paddle.missing import missing_name
from opwire._paddle.operators import Operators
from opwire._paddle.places import Place, PlaceLike, device_for, place_of
from opwire._paddle.printing import elements_as_text
from opwire._paddle.views import WHOLE_VIEW
from opwire._residency.connection import current
from opwire._residency.materialize import materialize
from opwire_core import dtypes
from opwire_core.dtypes import Array, DType, Kind
from opwire_core.errors import InvalidDTypeError, InvalidShapeError
from opwire_core.recycling import CLIENT_MEMORY

_CALL_METHODS = {
    *("all", "any", "amax", "amin", "max", "min", "argmax", "argmin", "prod", "cumsum", "var"),
    *("std", "clip", "round", "around", "real", "imag", "squeeze", "transpose", "moveaxis"),
    *("rollaxis", "flip"),
}
"""NumPy's functions that would call a method of ours, and expect it to follow NumPy's rules."""


class Tensor(Operators):
    """An array that is computed when it is read. Make one with `to_tensor`.

    An op checks shapes and dtypes at once, and sends nothing. A read, such as `numpy()`, `item()`
    or `print`, sends all that was recorded as one program.

    >>> x = opwire.to_tensor([0.5, 0.0, 2.0], stop_gradient=False)
    >>> opwire.cumprod(x**2, dim=0).sum().backward()
    >>> x.grad.numpy()
    array([1., 0., 0.], dtype=float32)
    """

    __slots__ = ()
    _grad: Tensor | None

    def __init__(self, data: object) -> None:
        self._rebind(from_array(private_array(data, None), device_for(None)))
        self._grad = self._cleared = None

    # What is known without a request

    @property
    def shape(self) -> list[int]:
        """The lengths. In a static graph, -1 is one that the feed decides."""
        return list(self._type.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements, or -1 if a feed decides it."""
        return product(self._type.shape)

    @property
    def dtype(self) -> DataType:
        return CONSTANTS[self._type.dtype]

    @property
    def place(self) -> Place:
        """The server's device that computes it."""
        return place_of(self._type.device)

    @property
    def name(self) -> str:
        """The name that `static.data` was given, or else a made-up one."""
        value = self._handle.value
        return value.name if isinstance(value, Placeholder) else f"tensor_{value.serial}"

    @property
    def device(self) -> Place:
        """`place`."""
        return self.place

    def dim(self) -> int:
        """`ndim`."""
        return self.ndim

    def numel(self) -> Tensor:
        """`size`, as an int64 tensor."""
        return numel(self)

    def is_floating_point(self) -> bool:
        return self._type.dtype.kind is Kind.FLOAT

    def is_complex(self) -> bool:
        return self._type.dtype.kind is Kind.COMPLEX

    def is_tensor(self) -> bool:
        return True

    # Reading

    def numpy(self, _: bool = False, /) -> Array:
        """The data, in an array that belongs to the caller. Paddle's old flag is ignored."""
        return CLIENT_MEMORY.copy(self._data())

    def item(self, *index: int) -> Any:
        """The only element, or the one at a flat or a full index, as a Python number."""
        if not index and self.size not in (1, UNKNOWN):
            raise InvalidShapeError(
                f"a tensor of shape {self.shape} is not one number; use .numpy(), or reduce it"
            )
        return self._data().item(*index)

    def tolist(self) -> Any:
        """The data as nested lists of Python numbers."""
        return self._data().tolist()

    def _data(self) -> Array:
        return materialize([self._handle.value])[0]

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> builtins.float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self._type.dtype.inexact or self.size != 1:
            raise InvalidDTypeError(f"{self.dtype.name} {self.shape} is not one integer")
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        is_number = spec or not (self.shape or self._type.is_variable)
        return format(self.item(), spec) if is_number else repr(self)

    def __repr__(self) -> str:
        about = f"shape={self.shape}, dtype={self.dtype.name}"
        if self._type.is_variable:
            return f"Variable({about}, stop_gradient={self.stop_gradient})"
        indent = " " * len("Tensor(")
        data = elements_as_text(self, indent)
        return (
            f"Tensor({about}, place={self.place}, stop_gradient={self.stop_gradient},\n"
            f"{indent}{data})"
        )

    def __array__(self, dtype: np.dtype[Any] | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a Tensor shares its memory with no array; allow a copy")
        return np.array(self._data(), dtype, order="C")

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Any, keywords: Any
    ) -> object:
        if function.__name__ in _CALL_METHODS:
            args = tuple(x.numpy() if isinstance(x, Tensor) else x for x in args)
            keywords = {
                key: x.numpy() if isinstance(x, Tensor) and key != "out" else x
                for key, x in keywords.items()
            }
        return np.empty(0).__array_function__(function, (np.ndarray,), args, keywords)

    def __dlpack__(self, **options: Any) -> Any:
        return to_dlpack(self.numpy(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self._data(),), (None, {"stop_gradient": self.stop_gradient})

    # Gradients

    @property
    def stop_gradient(self) -> bool:
        """Whether no gradient flows to it. Setting it cuts the graph here, or makes a leaf."""
        return self._handle.origin is None

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if bool(stop) != self.stop_gradient:
            self._set_origin(None if stop else Leaf(self))

    @property
    def requires_grad(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        self.stop_gradient = not required

    @property
    def is_leaf(self) -> bool:
        """Whether it is other than the result of an op that a gradient passes through."""
        return not isinstance(self._handle.origin, TapeEntry)

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has brought to this leaf."""
        return self._grad

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            self._check_shape(handle_of(gradient, "grad"), "grad")
        self._grad = (
            None
            if gradient is None
            else Tensor._of(Handle(gradient.astype(self.dtype)._handle.value))
        )

    def gradient(self) -> Array | None:
        """`grad`, as an array."""
        return None if self._grad is None else self._grad.numpy()

    def backward(self, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
        """Add this tensor's gradient to the `grad` of every leaf that it was made from.

        The seed is `grad_tensor`, or ones. Nothing is sent, and the graph is always retained.
        """
        seed = None if grad_tensor is None else handle_of(grad_tensor, "grad_tensor")
        tensors: list[Tensor] = []
        inputs = []
        for leaf in backward.leaves(self._handle):
            if (tensor := leaf.tensor()) is not None and tensor.is_leaf:
                tensors.append(tensor)
                inputs.append(Handle(tensor._handle.value, leaf))
        found = backward.gradients([self._handle], [seed], inputs)
        for tensor, gradient in zip(tensors, found, strict=True):
            assert gradient
            if tensor._grad is not None and tensor._grad._handle is not tensor._cleared:
                gradient = record(spellings.ADD, [tensor._grad._handle, gradient], False)
            tensor._grad, tensor._cleared = Tensor._of(gradient), None

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Make `grad` zeros, if there is one, or else None."""
        if self._grad is None or not set_to_zero or UNKNOWN in self.shape:
            self._grad = self._cleared = None
        elif self._grad._handle is not self._cleared:
            dtype, shape, device, _ = self._grad._handle.value.type
            self._cleared = constant(0, dtype, shape, device)
            self._grad = Tensor._of(self._cleared)

    clear_gradient = clear_grad

    def detach(self) -> Tensor:
        """A new tensor with this value, through which no gradient flows."""
        return Tensor._of(Handle(self._handle.value))._as_copy_of(self, "detach")

    @property
    def data(self) -> Tensor:
        """A view through which no gradient flows. Setting it replaces the contents."""
        pins = None if self._type.is_variable else self._linked().pins
        return self._view(WHOLE_VIEW, pins, follows=False)

    @data.setter
    def data(self, contents: Tensor) -> None:
        origin = self._handle.origin if self.is_leaf else None
        self._rebind(Handle(handle_of(contents, "data").value, origin))

    def clone(self) -> Tensor:
        """A new tensor with this value, whose gradient flows to this one."""
        if self.stop_gradient:
            return Tensor._of(Handle(self._handle.value))
        return call(spellings.CLONE, self)

    def set_value(self, value: object) -> None:
        """Take new data of the same shape, in this tensor's dtype. A leaf stays a leaf."""
        dtype, _, device, _ = self._type
        if isinstance(value, Tensor):
            new = (value if value.dtype is self.dtype else value.astype(self.dtype))._handle
        else:
            new = from_array(private_array(value, dtype), device)
        self._check_shape(new, "set_value")
        self._write(new, taping=False)

    def _check_shape(self, other: Handle, field: str) -> None:
        if not fits(shape := other.value.type.shape, self._type.shape):
            raise InvalidShapeError(f"{field}: got shape {list(shape)}, expected {self.shape}")

    # Conversions. Each gives this tensor itself if there is nothing to do, as in Paddle.

    def to(
        self,
        *targets: DTypeLike | PlaceLike | Tensor | bool | None,
        device: PlaceLike | None = None,
        dtype: DTypeLike | None = None,
        other: Tensor | None = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
    ) -> Tensor:
        """On a place, in a dtype, or both, or with those of another tensor. Gradients pass."""
        wanted, where = self._type.dtype, self._type.device
        for target in (*targets, device, dtype, other):
            if isinstance(target, Tensor):
                wanted, where = target._type.dtype, target._type.device or where
            elif isinstance(target, Place) or (isinstance(target, str) and not is_dtype(target)):
                where = device_for(target)
            elif not isinstance(target, bool | None):
                wanted = read_dtype(target)
        stays = where == self._type.device or place_of(where) == self.place
        if wanted is self._type.dtype and stays:
            return self
        back = self._type.device if stays else self._type.device or current().default_device
        return call(Spelling(_to, (wanted, back), pullbacks=_back, device=where), self)

    def cpu(self) -> Tensor:
        """On the server's CPU."""
        return self.to("cpu")

    def cuda(self, device_id: int | None = None, blocking: bool = True) -> Tensor:
        """On the server's GPU."""
        return self.to(f"gpu:{device_id or 0}")

    def float(self) -> Tensor:
        """In float32."""
        return self.to("float32")

    def contiguous(self) -> Tensor:
        """No layout in memory can be seen."""
        return self

    # Ops

    divide = div = five.divide
    true_divide = five.true_divide
    floor_divide = five.floor_divide
    pow = five.pow
    cumprod = five.cumprod
    sgn = five.sgn
    roll = five.roll
    add = arithmetic.add
    subtract = arithmetic.subtract
    multiply = arithmetic.multiply
    neg = arithmetic.neg
    square = arithmetic.square
    abs = arithmetic.abs
    sign = arithmetic.sign
    cast = astype = arithmetic.cast
    remainder = mod = arithmetic.remainder
    maximum = arithmetic.maximum
    minimum = arithmetic.minimum
    reciprocal = arithmetic.reciprocal
    lerp = arithmetic.lerp
    scale = arithmetic.scale
    clip = clamp = arithmetic.clip
    floor = rounding.floor
    ceil = rounding.ceil
    round = rounding.round
    trunc = rounding.trunc
    sqrt = functions.sqrt
    rsqrt = functions.rsqrt
    exp = functions.exp
    expm1 = functions.expm1
    log = functions.log
    log1p = functions.log1p
    log2 = functions.log2
    sin = functions.sin
    cos = functions.cos
    asin = functions.asin
    acos = functions.acos
    atan = functions.atan
    atan2 = functions.atan2
    tanh = functions.tanh
    erf = functions.erf
    sigmoid = functions.sigmoid
    conj = complex_numbers.conj
    real = complex_numbers.real
    imag = complex_numbers.imag
    angle = complex_numbers.angle
    equal = logic.equal
    not_equal = logic.not_equal
    less_than = logic.less_than
    less_equal = logic.less_equal
    greater_than = logic.greater_than
    greater_equal = logic.greater_equal
    logical_and = logic.logical_and
    logical_or = logic.logical_or
    logical_xor = logic.logical_xor
    logical_not = logic.logical_not
    isnan = logic.isnan
    isinf = logic.isinf
    isfinite = logic.isfinite
    isclose = logic.isclose
    allclose = logic.allclose
    all = logic.all
    any = logic.any
    sum = reductions.sum
    mean = reductions.mean
    prod = reductions.prod
    cumsum = reductions.cumsum
    max = reductions.max
    min = reductions.min
    argmax = reductions.argmax
    argmin = reductions.argmin
    var = reductions.var
    std = reductions.std
    logsumexp = exponential_sums.logsumexp
    norm = norms.norm
    matmul = products.matmul
    mm = products.mm
    bmm = products.bmm
    addmm = products.addmm
    outer = products.outer
    dot = products.dot
    where = picking.where
    masked_fill = picking.masked_fill
    gather = picking.gather
    gather_nd = picking.gather_nd
    index_select = picking.index_select
    take_along_axis = picking.take_along_axis
    tril = picking.tril
    triu = picking.triu
    unsqueeze = shapes.unsqueeze
    squeeze = shapes.squeeze
    flatten = shapes.flatten
    transpose = shapes.transpose
    t = shapes.t
    flip = shapes.flip
    expand = repeats.expand
    expand_as = repeats.expand_as
    broadcast_to = repeats.broadcast_to
    tile = repeats.tile
    repeat_interleave = repeats.repeat_interleave
    split = pieces.split
    chunk = pieces.chunk
    unbind = pieces.unbind
    slice = pieces.slice
    divide_ = div_ = in_place.divide_
    pow_ = in_place.pow_
    cumprod_ = in_place.cumprod_
    add_ = in_place.add_
    subtract_ = in_place.subtract_
    multiply_ = in_place.multiply_
    clip_ = in_place.clip_
    masked_fill_ = in_place.masked_fill_
    fill_ = in_place.fill_
    zero_ = in_place.zero_

    @property
    def T(self) -> Tensor:
        """A view with the axes in reverse order."""
        return shapes.transpose(self, range(self.ndim)[::-1])

    def softmax(self, dim: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
        """`nn.functional.softmax`. With no `dim` it is Paddle's guess: 0 or 1, by the rank."""
        guess = 0 if self.ndim in (0, 1, 3) else 1
        return exponential_sums.softmax(self, guess if dim is None else dim, dtype)

    def reshape(self, shape: Integers, *more: int, name: str | None = None) -> Tensor:
        """`opwire.reshape`. The lengths may also be given one by one."""
        return shapes.reshape(self, [shape, *more] if more else shape)  # type: ignore[list-item]

    if not TYPE_CHECKING:  # or a type checker would let every misspelling pass

        def __getattr__(self, name):
            raise missing_name("Tensor", name, dir(Tensor))


def _to(dtype: DType, back: str | None, x: Term) -> Term:
    return x.cast(dtype)


def _back(dtype: DType, back: str | None, types: Sequence[ValueType]) -> list[Spelling]:
    """The gradient goes to the device that the tensor came from."""
    return [Spelling(_to, (types[0].dtype, None), device=back)]


def is_tensor(x: object) -> TypeGuard[Tensor]:
    """Whether it is a `Tensor`.

    >>> is_tensor([1])
    False
    """
    return isinstance(x, Tensor)


def numel(x: Tensor, name: str | None = None) -> Tensor:
    """The number of elements, as an int64 tensor.

    >>> numel(ones([2, 3])).item()
    6
    """
    if (size := product(type_of(x).shape)) == UNKNOWN:
        return call(Spelling(_numel), x)
    return Tensor._of(constant(size, dtypes.int64, (), x._type.device))


def _numel(x: Term) -> Term:
    return x.cast(dtypes.bool_).op("add", True).op("sum")


def fetch(*tensors: Tensor) -> list[Array]:
    """Read several tensors with one request.

    >>> x = opwire.to_tensor([1, 2])
    >>> opwire.fetch(x + 1, x * 3)
    [array([2, 3]), array([3, 6])]
    """
    arrays = materialize([handle_of(each, "fetch").value for each in tensors])
    return list(map(CLIENT_MEMORY.copy, arrays))
