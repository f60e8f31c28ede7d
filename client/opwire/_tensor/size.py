"""What `Tensor.shape` gives."""

from collections.abc import Iterable
from typing import Any


class Size(list[int]):
    """A list of lengths. As in Paddle, it equals a tuple of the same ones, and joins with one."""

    __slots__ = ()

    def __eq__(self, other: object) -> bool:
        return list(self) == (list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getitem__(self, index: Any) -> Any:
        found = list.__getitem__(self, index)
        return Size(found) if type(index) is slice else found

    def __add__(self, other: Iterable[Any]) -> Any:
        return Size([*self, *other])

    def __radd__(self, other: Iterable[Any]) -> "Size":
        return Size([*other, *self])

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle of it opens without opwire."""
        return list, (list(self),)
