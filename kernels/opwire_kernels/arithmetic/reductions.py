"""Reductions: the accumulator that each keeps for a run of elements, and how two are combined."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from operator import or_
from typing import Any

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.ops import along_axes, sums
from opwire_kernels.arithmetic.complexes import Complex, Element, equals, larger_part
from opwire_kernels.arithmetic.conversions import convert, dtype_of, number
from opwire_kernels.arithmetic.floats import bits_of, is_finite
from opwire_kernels.arithmetic.scaled import Scaled
from opwire_kernels.language import (
    Value,
    Variable,
    add_by_fma,
    any_lane,
    constant,
    fma,
    maximum,
    minimum,
    rarely,
    recording,
    tree_leaves,
    tree_map,
    when,
    where,
)

Accumulator = Any
"""A tree of values."""


RUN = 4
"""The most elements that `Reducer.extend` may take before the accumulator is settled."""


class Reducer(ABC):
    """Accumulators may be combined in any order, which a back end fixes by the layout alone."""

    @abstractmethod
    def empty(self, dtype: DType) -> Accumulator:
        """The accumulator of no elements of `dtype`."""

    @abstractmethod
    def single(self, x: Element, position: Value) -> Accumulator:
        """The accumulator of one element, which is at an int64 position along the axis."""

    @abstractmethod
    def combine(self, a: Accumulator, b: Accumulator) -> Accumulator: ...

    def extend(self, a: Accumulator, b: Accumulator) -> Accumulator:
        """As `combine`, but it may leave work to `settle`. `b` is settled, or a few elements."""
        return self.combine(a, b)

    def run(self, xs: Sequence[Element], at: Sequence[Value], *start: Accumulator) -> Accumulator:
        """The accumulator of up to `RUN` elements at these positions. It has yet to be settled.

        They are taken in order, after the accumulator `start` if one is given.
        """
        return reduce(self.extend, [*start, *map(self.single, xs, at)])

    def settle(self, accumulator: Accumulator) -> Accumulator:
        """Do what `extend` has put off. Only a product has any such work: a check of its range."""
        return accumulator

    @abstractmethod
    def result(self, accumulator: Accumulator, count: Value) -> Element:
        """The result for a whole line of `count` elements. The back end rounds it to its dtype."""


class Sum(Reducer):
    """Sums in the widest dtype. float64 keeps a second, scaled-down total, in case of overflow."""

    SHRINK = 2.0**-64
    WIDEST_VECTOR = 8
    """The float64s in a CPU's widest register."""

    def empty(self, dtype: DType) -> Accumulator:
        return self._totals(number(0, dtypes.widest(dtype)), dtype)

    def single(self, x: Element, position: Value) -> Accumulator:
        return self._totals(convert(x, dtypes.widest(dtype_of(x))), dtype_of(x))

    def combine(self, a: Accumulator, b: Accumulator) -> Accumulator:
        return tree_map(lambda x, y: x + y, a, b)

    def run(self, xs: Sequence[Element], at: Sequence[Value], *start: Accumulator) -> Accumulator:
        """Widening keeps a CPU's adders busy, so its multipliers take over the additions.

        They take longer over each, which would hold up a lone vector that goes on from `start`.
        """
        dtype = dtype_of(xs[0])
        is_one_chain = start and tree_leaves(xs[0])[0].lanes <= self.WIDEST_VECTOR
        if is_one_chain or not dtype.inexact or dtype is dtypes.widest(dtype):
            return super().run(xs, at, *start)
        return reduce(partial(tree_map, add_by_fma), [*start, *map(self.single, xs, at)])

    def result(self, accumulator: Accumulator, count: Value) -> Element:
        def choose(plain: Value, shrunken: Value) -> Element:
            grown = self.scale(shrunken, count) * (1 / self.SHRINK)
            return where(is_finite(plain), self.scale(plain, count), grown)

        if len(accumulator) == 1:
            return tree_map(lambda total: self.scale(total, count), *accumulator)
        return tree_map(choose, *accumulator)

    def scale(self, total: Value, count: Value) -> Value:
        return total

    def _totals(self, x: Element, source: DType) -> Accumulator:
        return (x, x * self.SHRINK) if dtypes.real_part(source) is dtypes.float64 else (x,)


class SumOfWidened(Sum):
    def _totals(self, x: Element, source: DType) -> Accumulator:
        return (x,)


class SumWithSquares(Sum):
    """For narrow floats. The result is their sum, plus `1j` times a rough sum of their squares."""

    def empty(self, dtype: DType) -> Accumulator:
        return super().empty(dtype), number(0, dtypes.float32)

    def single(self, x: Element, position: Value) -> Accumulator:
        return self.run([x], [position])

    def run(self, xs: Sequence[Element], at: Sequence[Value], *start: Accumulator) -> Accumulator:
        squares = start[0][1] if start else number(0, dtypes.float32)
        for x in (convert(x, dtypes.float32) for x in xs):
            squares = fma(x, x, squares)
        return Sum().run(xs, at, *(total for total, _ in start)), squares

    def result(self, accumulator: Accumulator, count: Value) -> Element:
        (total,), squares = accumulator
        return Complex(total, squares.to(total.dtype))


class Mean(Sum):
    def scale(self, total: Value, count: Value) -> Value:
        return total / count.to(total.dtype)


class Product(Reducer):
    """Integers wrap. Floats are `Scaled` doubles, which are normalized once they drift far.

    A *near* mantissa is from 2**-127 to 2**129 in size. One that is near stays finite and normal
    through `RUN` factors that are near too, or that a float32 can hold.
    """

    def empty(self, dtype: DType) -> Accumulator:
        return self.single(number(1, dtype), number(0, dtypes.int64))

    def single(self, x: Element, position: Value) -> Accumulator:
        if not (dtype := dtype_of(x)).inexact:
            return x
        factor = Scaled(convert(x, dtypes.widest(dtype)), number(0, dtypes.int64))
        if dtypes.real_part(dtype) is not dtypes.float64:
            return factor
        return rarely(_drift_of_factor(x) != 0, Scaled.of, x, otherwise=factor)

    def run(self, xs: Sequence[Element], at: Sequence[Value], *start: Accumulator) -> Accumulator:
        """A run of float64 factors shares one check that they are near."""
        if dtype_of(xs[0]) is not dtypes.float64:
            return super().run(xs, at, *start)
        factors = (Scaled(x, number(0, dtypes.int64)) for x in xs)
        product = Variable(reduce(self.extend, [*start, *factors]))
        with when(any_lane(reduce(or_, map(_drift_of_factor, xs)) != 0), is_rare=True):
            product.value = super().run(xs, at, *start)
        return product.value

    def combine(self, a: Accumulator, b: Accumulator) -> Accumulator:
        return self.settle(a * b)

    def extend(self, a: Accumulator, b: Accumulator) -> Accumulator:
        """A complex product is settled at once, or its smaller part might underflow meanwhile."""
        is_complex = isinstance(a, Scaled) and isinstance(a.mantissa, Complex)
        return self.combine(a, b) if is_complex else a * b

    def result(self, accumulator: Accumulator, count: Value) -> Element:
        if not isinstance(accumulator, Scaled):
            return accumulator
        if isinstance(accumulator.mantissa, Complex):
            return _unscaled(accumulator)
        is_scaled = accumulator.exponent != 0
        return rarely(is_scaled, _unscaled, accumulator, otherwise=accumulator.mantissa)

    def settle(self, x: Accumulator) -> Accumulator:
        """The same number with a near mantissa, unless it is 0 or not finite."""
        if not isinstance(x, Scaled):
            return x
        # With the exponent's top bit ignored, 0, inf and NaN pass for near. So do sizes past
        # 2**-895 and 2**897, but no run gets that far.
        is_far = _drift(x.mantissa, exponent_bits=10) != 0
        if isinstance(x.mantissa, Complex):  # Its smaller part may round, so other lanes stay.
            return rarely(is_far, Scaled.normalize, x, otherwise=x)
        settled = Variable(x)
        with when(any_lane(is_far), is_rare=True):
            settled.value = x.normalize()  # in all lanes, which puts off the next time
        return settled.value


def _unscaled(x: Scaled) -> Element:
    return x.normalize().value(steps=2)


def _drift(x: Element, exponent_bits: int) -> Value:
    """An integer that is 0 where `x` is near. It compares only the low `exponent_bits` of 11."""
    part = larger_part(x) if isinstance(x, Complex) else x
    above_least = bits_of(part) - ((1023 - 127) << 52)
    drift: Value = above_least & (((1 << exponent_bits) - 256) << 52)
    return drift


def _drift_of_factor(x: Element) -> Value:
    """An integer that is 0 where `x` is near or is 0, and so needs no scaling as a factor."""
    drift: Value = where(equals(x, 0), 0, _drift(x, exponent_bits=11))
    return drift


@dataclass(frozen=True)
class Extremum(Reducer):
    """Accumulates an integer of 32 bits or more. For a float that is its rank, in a tuple.

    A rank is an integer that sorts as the float does, with -0 below +0 and NaN above everything. So
    ranks take one comparison where floats take three. Floats are negated for a minimum, so it is
    always the greatest rank that wins.
    """

    is_greatest: bool

    def empty(self, dtype: DType) -> Accumulator:
        return self.single(self._worst(dtype), number(0, dtypes.int64))

    def single(self, x: Element, position: Value) -> Accumulator:
        x = convert(x, _comparable(x.dtype))
        return (_ranked(bits_of(self._signed(x))),) if x.dtype.inexact else x

    def combine(self, a: Accumulator, b: Accumulator) -> Accumulator:
        are_ranks = isinstance(a, tuple)
        return tree_map(maximum if self.is_greatest or are_ranks else minimum, a, b)

    def result(self, accumulator: Accumulator, count: Value) -> Element:
        if isinstance(accumulator, Value):
            return accumulator
        (rank,) = accumulator
        best = _ranked(rank).view(_float_of_width(rank))
        return where(best == best, self._signed(best), math.nan)

    def _signed(self, x: Value) -> Value:
        return x if self.is_greatest else -x

    def _worst(self, dtype: DType) -> Element:
        wide = _comparable(dtype)
        ends = (-math.inf, math.inf) if dtype.inexact else dtypes.integer_range(wide)
        return number(ends[0 if self.is_greatest else -1], wide)


def _comparable(dtype: DType) -> DType:
    return dtype if dtype.itemsize >= 4 else dtypes.float32 if dtype.inexact else dtypes.int32


def _ranked(bits: Value) -> Value:
    """A float's bits as its rank, or the other way round.

    The difference wraps: -inf becomes the least integer, and a NaN loses its sign.
    """
    rank: Value = where(bits < 0, bits_of(constant(math.inf, _float_of_width(bits))) - bits, bits)
    return rank


def _float_of_width(bits: Value) -> DType:
    return dtypes.float32 if bits.dtype is dtypes.int32 else dtypes.float64


class Position(Extremum):
    """Accumulates the best element and its position. A NaN beats every number."""

    def empty(self, dtype: DType) -> Accumulator:
        return self._worst(dtype), number(2**63 - 1, dtypes.int64)

    def single(self, x: Element, position: Value) -> Accumulator:
        return convert(x, _comparable(x.dtype)), position

    def combine(self, a: Accumulator, b: Accumulator) -> Accumulator:
        def is_as_good(x: Value, y: Value) -> Value:
            reaches = x >= y if self.is_greatest else x <= y
            return reaches | (x != x) if x.dtype.inexact else reaches

        (x, own), (y, other) = a, b
        return where(is_as_good(x, y) & (~is_as_good(y, x) | (own < other)), a, b)

    def result(self, accumulator: Accumulator, count: Value) -> Element:
        return accumulator[1]


SUM_WITH_SQUARES = "sum_with_squares"
REDUCERS: dict[str, Reducer] = {
    sums.sum_.name: Sum(),
    sums.sum_of_widened.name: SumOfWidened(),
    SUM_WITH_SQUARES: SumWithSquares(),
    sums.mean.name: Mean(),
    along_axes.prod.name: Product(),
    along_axes.max_.name: Extremum(is_greatest=True),
    along_axes.min_.name: Extremum(is_greatest=False),
    along_axes.argmax.name: Position(is_greatest=True),
    along_axes.argmin.name: Position(is_greatest=False),
}


@cache
def accumulator_dtypes(op: str, source: DType) -> list[DType]:
    """The dtype of each leaf of an accumulator. In memory, each leaf has a buffer of its own."""
    with recording(op):
        return [part.dtype for part in tree_leaves(REDUCERS[op].empty(source))]
