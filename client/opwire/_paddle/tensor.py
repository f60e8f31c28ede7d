"""`Tensor`, and the reading of several at once."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from opwire._graph import backward, spellings
from opwire._graph.sources import constant, from_array, private_array
from opwire._graph.tape import Handle, Leaf, TapeEntry, record
from opwire._graph.value_types import UNKNOWN, fits
from opwire._graph.values import Placeholder
from opwire._paddle import (
    arithmetic,
    complex_numbers,
    five,
    functions,
    in_place,
    reductions,
    shapes,
)
from opwire._paddle.dispatch import Integers, Plain, TensorState, call, handle_of
from opwire._paddle.dtype import CONSTANTS, DataType
from opwire._paddle.missing import missing_name
from opwire._paddle.places import Place, device_for, place_of
from opwire._residency.materialize import materialize
from opwire_core.dtypes import Array
from opwire_core.errors import InvalidDTypeError, InvalidShapeError


def _is_comparable(other: object) -> bool:
    return isinstance(
        other, TensorState | complex | float | int | np.ndarray | np.generic | list | tuple
    )


class Tensor(TensorState):
    """An array that is computed when it is read. Make one with `to_tensor`.

    An op checks shapes and dtypes at once, and sends nothing. A read, such as `numpy()`, `item()`
    or `print`, sends all that was recorded as one program.

    >>> import opwire
    >>> x = opwire.to_tensor([0.5, 0.0, 2.0], stop_gradient=False)
    >>> opwire.cumprod(x**2, dim=0).sum().backward()
    >>> x.grad.numpy()
    array([1., 0., 0.], dtype=float32)
    """

    __slots__ = ()
    _grad: Tensor | None
    __array_priority__ = 100  # so that `array / tensor` comes to `__rtruediv__`

    def __init__(self, data: object) -> None:
        self._handle = from_array(private_array(data, None), device_for(None))
        self._grad = self._cleared = None

    # What is known without a request

    @property
    def shape(self) -> list[int]:
        """The lengths. In a static graph, -1 is one that the feed decides."""
        return list(self._handle.value.type.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements, or -1 if a feed decides it."""
        return UNKNOWN if UNKNOWN in self.shape else math.prod(self.shape)

    @property
    def dtype(self) -> DataType:
        return CONSTANTS[self._handle.value.type.dtype]

    @property
    def place(self) -> Place:
        """The server's device that computes it."""
        return place_of(self._handle.value.type.device)

    @property
    def name(self) -> str:
        """The name that `static.data` was given, or else a made-up one."""
        value = self._handle.value
        return value.name if isinstance(value, Placeholder) else f"tensor_{value.serial}"

    def __len__(self) -> int:
        if not self.shape or self.shape[0] == UNKNOWN:
            raise InvalidDTypeError(f"a tensor of shape {self.shape} has no len()")
        return self.shape[0]

    def __hash__(self) -> int:
        return id(self)

    # Reading

    def numpy(self, _: bool = False, /) -> Array:
        """The data, in an array that belongs to the caller. Paddle's old flag is ignored."""
        return self._data().copy()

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

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self._handle.value.type.dtype.inexact or self.size != 1:
            raise InvalidDTypeError(f"{self.dtype.name} {self.shape} is not one integer")
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        is_number = spec or not (self.shape or self._handle.value.type.is_variable)
        return format(self.item(), spec) if is_number else repr(self)

    def __repr__(self) -> str:
        about = f"shape={self.shape}, dtype={self.dtype.name}"
        if self._handle.value.type.is_variable:
            return f"Variable({about}, stop_gradient={self.stop_gradient})"
        indent = " " * len("Tensor(")
        data = np.array2string(self._data(), separator=", ", prefix=indent)
        return (
            f"Tensor({about}, place={self.place}, stop_gradient={self.stop_gradient},\n"
            f"{indent}{data})"
        )

    def __array__(self, dtype: np.dtype[Any] | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a Tensor shares its memory with no array; allow a copy")
        return np.array(self._data(), dtype, order="C")

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self._data(),), (None, {"stop_gradient": self.stop_gradient})

    def __getitem__(self, index: object) -> Any:
        raise InvalidDTypeError("a Tensor can't be indexed or iterated over; use x.numpy()[i]")

    def __setitem__(self, index: object, value: object) -> None:
        raise InvalidDTypeError("a Tensor can't be indexed; change x.numpy(), then x.set_value it")

    # Gradients

    @property
    def stop_gradient(self) -> bool:
        """Whether no gradient flows to it. Setting it cuts the graph here, or makes a leaf."""
        return self._handle.origin is None

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if bool(stop) != self.stop_gradient:
            self._handle = Handle(self._handle.value, None if stop else Leaf(self))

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
        self._grad = None if gradient is None else gradient.detach().astype(self.dtype)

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
        return Tensor._of(Handle(self._handle.value))

    def clone(self) -> Tensor:
        """A new tensor with this value, whose gradient flows to this one."""
        return self.detach() if self.stop_gradient else call(spellings.CLONE, self)

    def set_value(self, value: object) -> None:
        """Take new data of the same shape, in this tensor's dtype. A leaf stays a leaf."""
        dtype, _, device, _ = self._handle.value.type
        if isinstance(value, Tensor):
            new = (value if value.dtype is self.dtype else value.astype(self.dtype))._handle
        else:
            new = from_array(private_array(value, dtype), device)
        self._check_shape(new, "set_value")
        self._handle = Handle(new.value, self._handle.origin)

    def _check_shape(self, other: Handle, field: str) -> None:
        if not fits(shape := other.value.type.shape, self._handle.value.type.shape):
            raise InvalidShapeError(f"{field}: got shape {list(shape)}, expected {self.shape}")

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
    sum = reductions.sum
    mean = reductions.mean
    square = arithmetic.square
    sqrt = functions.sqrt
    exp = functions.exp
    log = functions.log
    abs = arithmetic.abs
    sign = arithmetic.sign
    conj = complex_numbers.conj
    unsqueeze = shapes.unsqueeze
    cast = astype = arithmetic.cast
    divide_ = div_ = in_place.divide_
    pow_ = in_place.pow_
    cumprod_ = in_place.cumprod_
    add_ = in_place.add_
    subtract_ = in_place.subtract_
    multiply_ = in_place.multiply_

    def reshape(self, shape: Integers, *more: int, name: str | None = None) -> Tensor:
        """`opwire.reshape`. The lengths may also be given one by one."""
        return shapes.reshape(self, [shape, *more] if more else shape)  # type: ignore[list-item]

    def __add__(self, other: Tensor | Plain) -> Tensor:
        return call(spellings.ADD, self, other)

    def __radd__(self, other: Tensor | Plain) -> Tensor:
        return call(spellings.ADD, other, self)

    def __sub__(self, other: Tensor | Plain) -> Tensor:
        return call(spellings.SUBTRACT, self, other)

    def __rsub__(self, other: Tensor | Plain) -> Tensor:
        return call(spellings.SUBTRACT, other, self)

    def __mul__(self, other: Tensor | Plain) -> Tensor:
        return call(spellings.MULTIPLY, self, other)

    def __rmul__(self, other: Tensor | Plain) -> Tensor:
        return call(spellings.MULTIPLY, other, self)

    def __truediv__(self, other: Tensor | Plain) -> Tensor:
        return call(spellings.DIVIDE, self, other)

    def __rtruediv__(self, other: Tensor | Plain) -> Tensor:
        return call(spellings.DIVIDE, other, self)

    def __floordiv__(self, other: Tensor | Plain) -> Tensor:
        return call(spellings.FLOOR_DIVIDE, self, other)

    def __rfloordiv__(self, other: Tensor | Plain) -> Tensor:
        return call(spellings.FLOOR_DIVIDE, other, self)

    def __pow__(self, other: Tensor | Plain) -> Tensor:
        return call(spellings.POW, self, other)

    def __rpow__(self, other: Tensor | Plain) -> Tensor:
        return call(spellings.POW, other, self)

    def __neg__(self) -> Tensor:
        return call(spellings.NEGATIVE, self)

    def __abs__(self) -> Tensor:
        return call(spellings.ABS, self)

    def __lt__(self, other: Tensor | Plain) -> Tensor:
        return call(spellings.LESS, self, other)

    def __le__(self, other: Tensor | Plain) -> Tensor:
        return call(spellings.LESS_EQUAL, self, other)

    def __gt__(self, other: Tensor | Plain) -> Tensor:
        return call(spellings.LESS, other, self)

    def __ge__(self, other: Tensor | Plain) -> Tensor:
        return call(spellings.LESS_EQUAL, other, self)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        if not _is_comparable(other):
            return NotImplemented
        return call(spellings.EQUAL, self, other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        if not _is_comparable(other):
            return NotImplemented
        return call(spellings.NOT_EQUAL, self, other)

    if not TYPE_CHECKING:  # or a type checker would let every misspelling pass

        def __getattr__(self, name):
            raise missing_name("Tensor", name, dir(Tensor))


def fetch(*tensors: Tensor) -> list[Array]:
    """Read several tensors with one request.

    >>> import opwire
    >>> x = opwire.to_tensor([1, 2])
    >>> opwire.fetch(x + 1, x * 3)
    [array([2, 3]), array([3, 6])]
    """
    return [
        array.copy() for array in materialize([handle_of(each, "fetch").value for each in tensors])
    ]
