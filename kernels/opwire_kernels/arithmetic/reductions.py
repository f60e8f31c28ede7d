"""Reductions: how each carries a stretch of elements, and combines two stretches."""

from typing import Any, Protocol

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.ops import sums
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.arithmetic.conversions import convert, dtype_of, number
from opwire_kernels.arithmetic.floats import is_finite
from opwire_kernels.language import Value, map_parts, where

Carry = Any
"""A compound."""


class Reducer(Protocol):
    """Stretches may be combined in any order, which a back end fixes by the layout alone."""

    def empty(self, dtype: DType) -> Carry:
        """The carry of no elements of `dtype`."""

    def single(self, x: Element, position: Value) -> Carry:
        """That of one element, at an int64 position along the axis."""

    def combine(self, a: Carry, b: Carry) -> Carry: ...

    def result(self, carry: Carry, count: Value) -> Element:
        """Of a whole line of `count` elements. The back end rounds it to the result's dtype."""


class Sum:
    """In the widest dtype. Doubles keep a second, shrunken total, in case the first overflows."""

    SHRINK = 2.0**-64

    def empty(self, dtype: DType) -> Carry:
        return self._totals(number(0, dtypes.widest(dtype)), dtype)

    def single(self, x: Element, position: Value) -> Carry:
        return self._totals(convert(x, dtypes.widest(dtype_of(x))), dtype_of(x))

    def combine(self, a: Carry, b: Carry) -> Carry:
        return map_parts(lambda x, y: x + y, a, b)

    def result(self, carry: Carry, count: Value) -> Element:
        def choose(plain: Value, shrunken: Value) -> Element:
            grown = self.scale(shrunken, count) * (1 / self.SHRINK)
            return where(is_finite(plain), self.scale(plain, count), grown)

        if len(carry) == 1:
            return map_parts(lambda total: self.scale(total, count), *carry)
        return map_parts(choose, *carry)

    def scale(self, total: Value, count: Value) -> Value:
        return total

    def _totals(self, x: Element, source: DType) -> Carry:
        return (x, x * self.SHRINK) if dtypes.real_part(source) is dtypes.float64 else (x,)


class Mean(Sum):
    def scale(self, total: Value, count: Value) -> Value:
        return total / count.to(total.dtype)


REDUCERS: dict[str, Reducer] = {sums.sum_.name: Sum(), sums.mean.name: Mean()}
