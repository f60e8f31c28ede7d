"""Reading the integers and numbers that a caller passes. A tensor among them is read at once."""

import operator
from collections.abc import Sequence
from typing import Any

from opwire._captures import check_not_captured
from opwire._graph.sources import element
from opwire._lists import as_number
from opwire._tensor.state import TensorState
from opwire_core.dtypes import Array, DType, Number
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError, show
from opwire_core.graph import Shape
from opwire_core.limits import check_shape

Integer = int | TensorState
Integers = int | Sequence[int | TensorState] | TensorState | Array
_SEQUENCES = list, tuple, range


def read_integers(given: object, field: str) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    if type(given) is int:
        return (given,)
    plain: Any = given
    if not isinstance(items := plain, _SEQUENCES):
        plain = plain.tolist() if hasattr(plain, "tolist") else plain
        items = plain if isinstance(plain, _SEQUENCES) else [plain]
    try:
        return tuple(map(operator.index, items))
    except TypeError:
        raise InvalidDTypeError(f"{field}: expected integers, got {show(plain)}") from None


def read_integer(given: object, field: str) -> int:
    if type(given) is int:
        return given
    if len(integers := read_integers(given, field)) != 1:
        raise InvalidArgumentError(f"{field}: expected one integer, got {show(list(integers))}")
    return integers[0]


def read_axes(given: object, op: str) -> tuple[int, ...] | None:
    """Some axes, or None for all of them. An empty list stands for all too."""
    return None if given is None else read_integers(given, f"{op}: axis") or None


def read_number(given: object, field: str) -> Number:
    check_not_captured(given, may_be_constant=True)
    number = as_number(given.item() if hasattr(given, "item") else given)
    if number is None:
        raise InvalidDTypeError(f"{field}: expected a number, got {show(given)}")
    return number


def as_element(given: object, dtype: DType) -> Number:
    """A number converted to `dtype`, so that it does not promote a tensor of that dtype."""
    number: Number = element(read_number(given, "value"), dtype).item()
    return number


def read_varargs(first: object, more: Sequence[object], field: str) -> tuple[int, ...]:
    """Integers that are given as a list, or as arguments of their own. A `name` may follow."""
    rest = [each for each in more if not isinstance(each, str | None)]
    return read_integers([first, *rest] if rest else first, field)


def read_shape(given: object, field: str = "shape") -> Shape:
    lengths = read_integers(given, field)
    if min(lengths, default=0) < 0:
        raise InvalidShapeError(f"{field}: got {list(lengths)}, expected lengths from 0 up")
    check_shape(lengths)
    return lengths
