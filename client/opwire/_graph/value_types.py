"""What is known of a lazy value before it is computed."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from opwire_core.dtypes import DType
from opwire_core.graph import Shape

UNKNOWN = -1
"""A length that only the feed of a static graph will tell."""


class ValueType(NamedTuple):
    dtype: DType
    shape: Shape
    device: str | None = None
    """None is the connection's default."""
    is_variable: bool = False
    """Whether it depends on the feed of a static graph."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def fits(shape: Shape, other: Shape) -> bool:
    """Whether two shapes are the same, as far as they are known."""
    return len(shape) == len(other) and all(
        a == b or UNKNOWN in (a, b) for a, b in zip(shape, other, strict=True)
    )


def product(lengths: Iterable[int]) -> int:
    """The number of elements along these axes, which may be unknown."""
    factors = list(lengths)
    return UNKNOWN if UNKNOWN in factors and 0 not in factors else math.prod(factors)
