"""From a caller's arguments to a recorded op, and from its result to a tensor."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar, cast

import numpy as np

from opwire._arrays import as_number
from opwire._graph.scripts import Spelling
from opwire._graph.sources import from_array, private_array
from opwire._graph.tape import TAPING, Handle, Leaf, record
from opwire._graph.value_types import fits
from opwire_core.dtypes import Array, Number
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError, show

F = TypeVar("F", bound=Callable[..., object])


class TensorState:
    """What a `Tensor` holds. The ops are written on this, as `Tensor` imports them."""

    __slots__ = ("__weakref__", "_cleared", "_grad", "_handle")

    _handle: Handle
    _grad: Any
    _cleared: Handle | None
    """The zeros that `clear_grad` left, which the next gradient need not be added to."""

    @classmethod
    def _of(cls, handle: Handle) -> Self:
        tensor = object.__new__(cls)
        tensor._handle = handle
        tensor._grad = tensor._cleared = None
        return tensor


T = TypeVar("T", bound=TensorState)
"""`Tensor`, in the files that it imports."""
Plain = complex | Array | np.generic
"""What may stand beside a tensor in an op."""
Integers = int | Sequence[int | TensorState] | TensorState | Array


def handle_of(tensor: object, field: str) -> Handle:
    if not isinstance(tensor, TensorState):
        raise InvalidDTypeError(
            f"{field}: expected a Tensor, got {type(tensor).__name__}; "
            "make one with opwire.to_tensor"
        )
    return tensor._handle


def call(spelling: Spelling, *operands: T | Plain) -> T:
    handles: list[Handle | Number] = []
    tensor: Any = None
    for operand in operands:
        if isinstance(operand, TensorState):
            tensor = operand
            handles.append(operand._handle)
        else:
            handles.append(_plain_operand(operand))
    if tensor is None:
        handle_of(operands[0], "x")
    result: T = tensor._of(record(spelling, handles, TAPING.get()))
    return result


def _plain_operand(operand: object) -> Handle | Number:
    if type(operand) is float or type(operand) is int:
        return operand
    if isinstance(operand, np.ndarray):
        return from_array(private_array(operand, None), None)
    # A NumPy scalar is weak too, as in Paddle.
    number = as_number(operand.item() if isinstance(operand, np.generic) else operand)
    if number is None:
        raise InvalidDTypeError(
            f"expected a Tensor or a number, got {type(operand).__name__}; "
            "make one with opwire.to_tensor"
        )
    return number


def deliver(result: T, out: T | None) -> T:
    """The result, in `out` if there is one."""
    if out is None:
        return result
    old, new = handle_of(out, "out"), result._handle
    if not TAPING.get() and isinstance(old.origin, Leaf) and old.value.type == new.value.type:
        out._handle = Handle(new.value, old.origin)
    else:
        out._handle, out._grad = new, None
    return out


def overwrite(x: T, result: T, flattens: bool = False) -> T:
    """Rebind `x` to the result of an op in place."""
    old, new = handle_of(x, "x"), result._handle
    before, after = old.value.type, new.value.type
    keeps_shape = fits(before.shape, after.shape)
    is_leaf = isinstance(old.origin, Leaf)
    if not keeps_shape and (is_leaf or not flattens):
        raise InvalidShapeError(
            f"an op in place can't change the shape from {list(before.shape)} to "
            f"{list(after.shape)}; use the form without the underscore"
        )
    if TAPING.get() and is_leaf:
        raise InvalidArgumentError(
            "a leaf that needs a gradient can't be changed in place; do it under opwire.no_grad()"
        )
    stays_taped = not TAPING.get() and keeps_shape and (is_leaf or before.dtype is after.dtype)
    x._handle = Handle(new.value, old.origin) if stays_taped else new
    return x


def read_integers(given: object, field: str) -> tuple[int, ...]:
    """One integer or several. A tensor among them is read now, since a shape may depend on it."""
    plain: Any = given.tolist() if hasattr(given, "tolist") else given
    items = plain if isinstance(plain, list | tuple | range) else [plain]
    try:
        return tuple(map(operator.index, items))
    except TypeError:
        raise InvalidDTypeError(f"{field}: expected integers, got {show(plain)}") from None


def aliases(**names: str) -> Callable[[F], F]:
    """Let a function take each keyword on the left for its parameter on the right."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def with_aliases(*args: object, **keywords: object) -> object:
            for alias in names.keys() & keywords.keys() if keywords else ():
                if names[alias] in keywords:
                    raise InvalidArgumentError(
                        f"{function.__name__}: {alias} is another name for {names[alias]}; give one"
                    )
                keywords[names[alias]] = keywords.pop(alias)
            return function(*args, **keywords)

        return cast(F, with_aliases)

    return decorate


unary = aliases(input="x")
binary = aliases(input="x", other="y")
