"""From a caller's arguments to a recorded op, and from its result to a tensor."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from opwire._arrays import as_number, private_array
from opwire._graph.scripts import Spelling
from opwire._graph.sources import element, from_array
from opwire._graph.tape import TAPING, Handle, Leaf, record
from opwire._graph.value_types import ValueType, fits
from opwire._paddle.state import T, TensorState
from opwire._paddle.storage import Storage
from opwire._paddle.views import View
from opwire_core.dtypes import Array, DType, Number
from opwire_core.errors import (
    InvalidArgumentError,
    InvalidDTypeError,
    InvalidShapeError,
    OpwireError,
    show,
)

F = TypeVar("F", bound=Callable[..., object])
Plain = complex | Array | np.generic
"""What may stand beside a tensor in an op."""
Integer = int | TensorState
Integers = int | Sequence[int | TensorState] | TensorState | Array


def checked(tensor: T, field: str) -> T:
    if not isinstance(tensor, TensorState):
        raise InvalidDTypeError(
            f"{field}: expected a Tensor, got {type(tensor).__name__}; "
            "make one with opwire.to_tensor"
        )
    return tensor


def handle_of(tensor: Any, field: str) -> Handle:
    handle: Handle = checked(tensor, field)._handle
    return handle


def type_of(tensor: TensorState, field: str = "x") -> ValueType:
    return checked(tensor, field)._type


def without_gradient(tensor: T, field: str) -> T:
    value = handle_of(tensor, field).value
    return tensor._of(Handle(value))


def call(spelling: Spelling, *operands: T | Plain) -> T:
    handles: list[Handle | Number] = []
    tensor: Any = None
    for operand in operands:
        if isinstance(operand, TensorState):
            tensor = operand
            handles.append(operand._own or operand._handle)
        else:
            handles.append(operand_of(operand))
    if tensor is None:
        handle_of(operands[0], "x")
    result: T = tensor._of(record(spelling, handles, TAPING.get()))
    return result


def operand_of(operand: object) -> Handle | Number:
    if type(operand) is float or type(operand) is int:
        return operand
    if isinstance(operand, TensorState):
        return operand._handle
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
    old, new, taping = handle_of(out, "out"), result._handle, TAPING.get()
    stays_a_leaf = not taping and isinstance(old.origin, Leaf) and old.value.type == new.value.type
    if stays_a_leaf or isinstance(out._link, View):
        out._write(new, taping)
        return out
    if isinstance(out._link, Storage) and old.value.type[:2] == new.value.type[:2]:
        out._link.replace(new)
    else:
        out._rebind(new)
    out._grad = None
    return out


def overwrite(x: T, result: T, reshapes: bool = False) -> T:
    """Give `x` the result of an op in place."""
    before, after = type_of(x).shape, result._type.shape
    if not fits(before, after) and (not reshapes or isinstance(x._handle.origin, Leaf)):
        raise InvalidShapeError(
            f"an op in place can't change the shape from {list(before)} to {list(after)}; "
            "use the form without the underscore"
        )
    x._write(result._handle, TAPING.get())
    return x


def read_integers(given: object, field: str) -> tuple[int, ...]:
    """One integer or several. A tensor among them is read now, since a shape may depend on it."""
    plain: Any = given.tolist() if hasattr(given, "tolist") else given
    items = plain if isinstance(plain, list | tuple | range) else [plain]
    try:
        return tuple(map(operator.index, items))
    except TypeError:
        raise InvalidDTypeError(f"{field}: expected integers, got {show(plain)}") from None


def read_integer(given: object, field: str) -> int:
    if len(integers := read_integers(given, field)) != 1:
        raise InvalidArgumentError(f"{field}: expected one integer, got {show(list(integers))}")
    return integers[0]


def read_axes(given: object, op: str) -> tuple[int, ...] | None:
    """None stands for all of them, and so does an empty list."""
    return None if given is None else read_integers(given, f"{op}: axis") or None


def read_number(given: object, field: str) -> Number:
    """A tensor is read now."""
    number = as_number(given.item() if hasattr(given, "item") else given)
    if number is None:
        raise InvalidDTypeError(f"{field}: expected a number, got {show(given)}")
    return number


def as_element(given: object, dtype: DType) -> Number:
    """A number as `dtype` holds it, so that beside such a tensor it leaves the dtype alone."""
    number: Number = element(read_number(given, "value"), dtype).item()
    return number


def one_by_one(first: object, more: Sequence[object], field: str) -> tuple[int, ...]:
    """Integers that are given as a list, or as arguments of their own. A `name` may follow."""
    rest = [each for each in more if not isinstance(each, str | None)]
    return read_integers([first, *rest] if rest else first, field)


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
            try:
                return function(*args, **keywords)
            except OpwireError as error:  # the caller's mistake, which our frames would only bury
                raise error.with_traceback(None) from None

        return cast(F, with_aliases)

    return decorate


unary = aliases(input="x")
binary = aliases(input="x", other="y")
along_axes = aliases(input="x", dim="axis")
