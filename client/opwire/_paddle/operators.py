"""Python's operators, on tensors."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from opwire._graph import spellings
from opwire._graph.scripts import Spelling
from opwire._graph.spellings import single
from opwire._graph.value_types import UNKNOWN
from opwire._paddle import indexing, logic
from opwire._paddle.dispatch import Plain, call
from opwire._paddle.state import TensorState
from opwire_core.errors import InvalidDTypeError


def _is_comparable(other: object) -> bool:
    return isinstance(
        other, TensorState | complex | float | int | np.ndarray | np.generic | list | tuple
    )


class Operators(TensorState):
    """`x += y` makes a new tensor, as in Paddle."""

    __slots__ = ()
    __array_priority__ = 100  # so that `array / tensor` comes to `__rtruediv__`

    def __add__(self, other: Self | Plain) -> Self:
        return call(spellings.ADD, self, other)

    def __radd__(self, other: Self | Plain) -> Self:
        return call(spellings.ADD, other, self)

    def __sub__(self, other: Self | Plain) -> Self:
        return call(spellings.SUBTRACT, self, other)

    def __rsub__(self, other: Self | Plain) -> Self:
        return call(spellings.SUBTRACT, other, self)

    def __mul__(self, other: Self | Plain) -> Self:
        return call(spellings.MULTIPLY, self, other)

    def __rmul__(self, other: Self | Plain) -> Self:
        return call(spellings.MULTIPLY, other, self)

    def __truediv__(self, other: Self | Plain) -> Self:
        return call(spellings.DIVIDE, self, other)

    def __rtruediv__(self, other: Self | Plain) -> Self:
        return call(spellings.DIVIDE, other, self)

    def __floordiv__(self, other: Self | Plain) -> Self:
        return call(spellings.FLOOR_DIVIDE, self, other)

    def __rfloordiv__(self, other: Self | Plain) -> Self:
        return call(spellings.FLOOR_DIVIDE, other, self)

    def __pow__(self, other: Self | Plain) -> Self:
        return call(spellings.POW, self, other)

    def __rpow__(self, other: Self | Plain) -> Self:
        return call(spellings.POW, other, self)

    def __mod__(self, other: Self | Plain) -> Self:
        return call(single("remainder"), self, other)

    def __rmod__(self, other: Self | Plain) -> Self:
        return call(single("remainder"), other, self)

    def __matmul__(self, other: Self | Plain) -> Self:
        return call(single("matmul"), self, other)

    def __rmatmul__(self, other: Self | Plain) -> Self:
        return call(single("matmul"), other, self)

    def __and__(self, other: Self | Plain) -> Self:
        return call(single("bitwise_and"), self, other)

    def __rand__(self, other: Self | Plain) -> Self:
        return call(single("bitwise_and"), other, self)

    def __or__(self, other: Self | Plain) -> Self:
        return call(single("bitwise_or"), self, other)

    def __ror__(self, other: Self | Plain) -> Self:
        return call(single("bitwise_or"), other, self)

    def __xor__(self, other: Self | Plain) -> Self:
        return call(single("bitwise_xor"), self, other)

    def __rxor__(self, other: Self | Plain) -> Self:
        return call(single("bitwise_xor"), other, self)

    def __invert__(self) -> Self:
        return call(Spelling(logic.invert), self)

    def __pos__(self) -> Self:
        return self

    def __neg__(self) -> Self:
        return call(spellings.NEGATIVE, self)

    def __abs__(self) -> Self:
        return call(single("abs"), self)

    def __lt__(self, other: Self | Plain) -> Self:
        return call(spellings.LESS, self, other)

    def __le__(self, other: Self | Plain) -> Self:
        return call(spellings.LESS_EQUAL, self, other)

    def __gt__(self, other: Self | Plain) -> Self:
        return call(spellings.LESS, other, self)

    def __ge__(self, other: Self | Plain) -> Self:
        return call(spellings.LESS_EQUAL, other, self)

    def __eq__(self, other: Any) -> Self:  # type: ignore[override]
        if not _is_comparable(other):
            return NotImplemented
        return call(spellings.EQUAL, self, other)

    def __ne__(self, other: Any) -> Self:  # type: ignore[override]
        if not _is_comparable(other):
            return NotImplemented
        return call(spellings.NOT_EQUAL, self, other)

    def __hash__(self) -> int:
        return id(self)

    def __getitem__(self, index: object) -> Self:
        return indexing.get_item(self, index)

    def __setitem__(self, index: object, value: object) -> None:
        indexing.set_item(self, index, value)

    def __len__(self) -> int:
        shape = self._type.shape
        if not shape or shape[0] == UNKNOWN:
            raise InvalidDTypeError(f"a tensor of shape {list(shape)} has no len()")
        return shape[0]

    def __iter__(self) -> Iterator[Self]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, element: Self | Plain) -> bool:
        return bool(logic.any(self == element))
