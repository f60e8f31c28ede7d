"""Running one block of a scan in plain doubles where that is safe, and else in `Scaled` ones.

A running product may leave the range of float64 and later come back. So between blocks a scan keeps
its state as a `Scaled` double, which has an exponent of its own. Arithmetic on those is slow. A
block therefore first runs on the mantissa alone, as a plain double, and tracks how large and small
its values get. If any lane comes near overflow or underflow, the block runs again in `Scaled`
doubles.

The two ways differ only by powers of two, so they give the same bits. That is why one line's result
never depends on whether a line in another lane forced the second run.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from opwire_core import dtypes
from opwire_core.dtypes import DType, float64, int32, int64
from opwire_kernels.arithmetic.complexes import Element, equals
from opwire_kernels.arithmetic.conversions import convert, number
from opwire_kernels.arithmetic.floats import bits_of, clamp
from opwire_kernels.arithmetic.scaled import Scaled, factors_between_checks
from opwire_kernels.arithmetic.scans import PRODUCT, SUM, Elements, ScanRule, State
from opwire_kernels.cpu.traversals import LANES, Columns, Traversal
from opwire_kernels.language import (
    Value,
    Variable,
    any_lane,
    constant,
    maximum,
    minimum,
    tree_leaves,
    when,
    where,
)

_STATE_RANGE = 2.0**400
_ELEMENT_RANGE = 2.0**150
"""A bound on float64 elements, which every float32 meets.

One step by such an element can't take a state from inside its range to 0 or inf unnoticed.
"""
_LONGEST_SHIFT = 700
"""The most that a term is shifted to match the state's exponent.

A term that needs more is either negligible, or is outside `_STATE_RANGE` and forces a second run.
"""
_ZERO_LAST = 2**31 - 1
"""Adding this to a `_rough_size` keeps the order, except that zero becomes the greatest."""


class Runner:
    """Advances a scan's state through the vectors of one block, in `Scaled` doubles or integers."""

    def __init__(
        self, traversal: Traversal, dtype: DType, rule: ScanRule, state: State, backward: bool
    ) -> None:
        self._walk, self._dtype, self._scanner, self._backward = traversal, dtype, rule, backward
        self._state = Variable(state, LANES)

    def advance(self, *elements: Element) -> State:
        """The state after each position of the next vector, in the runner's number format."""
        return self._take(tuple(map(self._own, elements)))

    def current(self) -> State:
        return self._state.value

    def whole(self, own: State) -> State:
        """A state in the runner's format, converted to the format kept between blocks."""
        return own

    def _own(self, x: Element) -> State:
        return carried(x, self._dtype)

    def _take(self, step: Elements) -> State:
        rule, before = self._scanner, self._state.value
        idle = tuple(self._own(number(role == "factor", self._dtype)) for role in rule.roles)
        after, self._state.value = self._walk.advance(rule, before, step, idle, self._backward)
        return after


Start = Callable[[ScanRule, State, bool], Runner]
"""Makes a runner from a rule, a first state, and whether it goes backward."""


def carried(x: Element, dtype: DType) -> State:
    return Scaled.of(convert(x, dtypes.widest(dtype))) if dtype.inexact else x


def rounded(state: State, dtype: DType) -> Element:
    if not dtype.inexact:
        return state
    return convert(state.value(steps=2 if _is_double(dtype) else 1), dtype)


def run_block(
    traversal: Traversal,
    dtype: DType,
    block: Callable[[Start], Runner],
    only_rule: ScanRule | None = None,
) -> State:
    """Record a block, which may run twice. The result is the last state of its runner.

    Give `only_rule` if the block runs one scan and only rounds its states. Those may then stray
    further than states that are multiplied together, so their range needs fewer checks.
    """

    def run(start: Start) -> State:
        runner = block(start)
        return runner.whole(runner.current())

    start_scaled = partial(Runner, traversal, dtype)
    if not dtype.inexact:
        return run(start_scaled)
    if only_rule is SUM:
        # A sum loses nothing to underflow, so it runs unscaled. An overflow makes this NaN.
        spoiled = Variable(constant(0, float64), LANES)

        def note_overflow(step: Elements, after: State) -> None:
            for part in tree_leaves(after):
                spoiled.value += part * 0

        def start_unscaled(rule: ScanRule, state: Scaled, backward: bool) -> Runner:
            unscaled = Scaled(state.value(steps=2), constant(0, int64))
            return _DoubleRunner(traversal, dtype, rule, unscaled, backward, note_overflow)

        result = Variable(run(start_unscaled))
        if not _is_double(dtype):  # no sum of singles nears a double's ends
            return result.value
        out_of_range = spoiled.value != 0
    else:
        is_one_factor_a_step = only_rule is PRODUCT and isinstance(traversal, Columns)
        states = _RangeTracker(period=factors_between_checks(dtype) if is_one_factor_a_step else 1)
        elements = _RangeTracker(sees_subnormals=True)

        def note_ranges(step: Elements, after: State) -> None:
            elements.note(step)
            states.note(after)

        result = Variable(run(partial(_DoubleRunner, traversal, dtype, note=note_ranges)))
        out_of_range = states.are_past(_STATE_RANGE)
        if _is_double(dtype):
            out_of_range |= elements.are_past(_ELEMENT_RANGE)
    with when(any_lane(out_of_range), is_rare=True):
        result.value = run(start_scaled)
    return result.value


def _is_double(dtype: DType) -> bool:
    return dtypes.real_part(dtype) is float64


class _RangeTracker:
    """Tracks the least non-zero magnitude of some doubles, and the greatest, which shows a NaN.

    Unless it `sees_subnormals`, those below 2**-1042 count as zero. No state gets there at once.
    Of each `period` values that it is given, a power of two, it looks only at the last.
    """

    def __init__(self, sees_subnormals: bool = False, period: int = 1) -> None:
        self._period, self._count = period, Variable(constant(0, int32))
        self._rounding = 2**32 - 1 if sees_subnormals else 0
        self._seen = Variable((constant(_ZERO_LAST, int32), constant(0, int32)), LANES)

    def note(self, x: Element) -> None:
        self._count.value += 1
        is_due = (self._count.value & (self._period - 1)) == 0
        with when(is_due) if self._period > 1 else nullcontext():
            least, greatest = self._seen.value
            for size in map(self._rough_size, tree_leaves(x)):
                least, greatest = minimum(least, size + _ZERO_LAST), maximum(greatest, size)
            self._seen.value = least, greatest

    def are_past(self, bound: float) -> Value:
        least, greatest = self._seen.value
        low, high = (self._rough_size(constant(each, float64)) for each in (1 / bound, bound))
        return (least < low + _ZERO_LAST) | (greatest >= high)

    def _rough_size(self, x: Value) -> Value:
        """The upper 32 bits of a double's magnitude, which are quicker to compare."""
        return ((bits_of(x) + self._rounding) >> 32).to(int32) & (2**31 - 1)


class _DoubleRunner(Runner):
    """Runs on the state's mantissa. It gives `note` each step's elements, and the state after."""

    def __init__(
        self,
        traversal: Traversal,
        dtype: DType,
        rule: ScanRule,
        state: Scaled,
        backward: bool,
        note: Callable[[Elements, State], None],
    ) -> None:
        super().__init__(traversal, dtype, rule, state.mantissa, backward)
        self._note = note
        self._exponent = where(equals(state.mantissa, 0), 0, state.exponent)
        shift = clamp(-self._exponent, -_LONGEST_SHIFT, _LONGEST_SHIFT)
        self._term_factor = state.format.power_of_two(shift)

    def advance(self, *elements: Element) -> State:
        wide = tuple(map(self._own, elements))
        pairs = zip(wide, self._scanner.roles, strict=True)
        after = self._take(
            tuple(x * self._term_factor if role == "term" else x for x, role in pairs)
        )
        self._note(wide, after)
        return after

    def whole(self, own: State) -> State:
        return Scaled(own, self._exponent)

    def _own(self, x: Element) -> State:
        return convert(x, dtypes.widest(self._dtype))
