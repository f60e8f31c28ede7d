"""The numbers that a block of a scan works in.

Between blocks a state is a `Scaled` double, so no prefix is ever lost. A block first tries plain
doubles, beside the exponent that it starts with. If a value strays far from 1, it is done again in
`Scaled` ones. Powers of two change no digit, so a line's bits don't depend on its neighbours' luck.
"""

from collections.abc import Callable
from typing import Protocol

from opwire_core import dtypes
from opwire_core.dtypes import DType, float64, int64
from opwire_kernels.arithmetic.complexes import Element, equals
from opwire_kernels.arithmetic.conversions import convert, number
from opwire_kernels.arithmetic.floats import bits_of, clamp
from opwire_kernels.arithmetic.scaled import Scaled
from opwire_kernels.arithmetic.scans import Scanner, State, Step
from opwire_kernels.cpu.walks import Walk
from opwire_kernels.language import (
    Value,
    Variable,
    any_lane,
    constant,
    minimum,
    parts_of,
    when,
    where,
)

_STATE_RANGE = 2.0**400
_ELEMENT_RANGE = 2.0**150
"""No float32 is past it. So a state can't leave its own range for 0 or inf in one step."""
_LONGEST_SHIFT = 700
"""A term that is shifted this far is outside the states' range, where it is seen or negligible."""
_TURN = 2**63 - 1
"""Added to the bits of sizes, this keeps their order, but for zero, which becomes the greatest."""


class Runner(Protocol):
    """Takes a state through the vectors of one block."""

    def advance(self, *elements: Element) -> State:
        """The state after each position of the next vector, in the runner's own numbers."""

    def current(self) -> State:
        """The state so far, in those numbers."""

    def whole(self, own: State) -> State:
        """One of its own numbers, with its exponent."""


Start = Callable[[Scanner, State, bool], Runner]
"""Makes a runner from a state, that goes backward or not."""


def carried(x: Element, dtype: DType) -> State:
    return Scaled.of(convert(x, dtypes.widest(dtype))) if dtype.inexact else x


def rounded(state: State, dtype: DType) -> Element:
    if not dtype.inexact:
        return state
    return convert(state.value(steps=2 if _is_double(dtype) else 1), dtype)


def run_block(walk: Walk, dtype: DType, block: Callable[[Start], Runner]) -> State:
    """Record a block, which may run twice. The result is the last state of its runner."""

    def run(start: Start) -> State:
        runner = block(start)
        return runner.whole(runner.current())

    def start_careful(scanner: Scanner, state: State, backward: bool) -> Runner:
        return _Careful(walk, dtype, scanner, state, backward)

    if not dtype.inexact:
        return run(start_careful)
    states, elements = _Extremes(walk.lanes), _Extremes(walk.lanes)

    def start_quick(scanner: Scanner, state: State, backward: bool) -> Runner:
        return _Quick(walk, dtype, scanner, state, backward, states, elements)

    result = Variable(run(start_quick))
    strayed = states.are_past(_STATE_RANGE)
    if _is_double(dtype):
        strayed |= elements.are_past(_ELEMENT_RANGE)
    with when(any_lane(strayed), is_rare=True):
        result.value = run(start_careful)
    return result.value


def _is_double(dtype: DType) -> bool:
    return dtypes.real_part(dtype) is float64


class _Careful:
    def __init__(
        self, walk: Walk, dtype: DType, scanner: Scanner, state: State, backward: bool
    ) -> None:
        self._walk, self._dtype, self._scanner, self._backward = walk, dtype, scanner, backward
        self._state = Variable(state, walk.lanes)

    def advance(self, *elements: Element) -> State:
        return self._take(tuple(map(self._own, elements)))

    def current(self) -> State:
        return self._state.value

    def whole(self, own: State) -> State:
        return own

    def _own(self, x: Element) -> State:
        return carried(x, self._dtype)

    def _take(self, step: Step) -> State:
        scanner, before = self._scanner, self._state.value
        idle = tuple(self._own(number(role == "factor", self._dtype)) for role in scanner.roles)
        after, self._state.value = self._walk.advance(scanner, before, step, idle, self._backward)
        return after


class _Extremes:
    """The least size of some doubles, zeros apart, and their total size, which shows NaN too."""

    def __init__(self, lanes: int) -> None:
        self._seen = Variable((constant(_TURN, int64), constant(0, float64)), lanes)

    def note(self, x: Element) -> None:
        least, total = self._seen.value
        sizes = [abs(part) for part in parts_of(x)]
        for size in sizes:
            least = minimum(least, bits_of(size) + _TURN)
        self._seen.value = least, total + sum(sizes[1:], sizes[0])

    def are_past(self, bound: float) -> Value:
        least, total = self._seen.value
        return (least < bits_of(constant(1 / bound, float64)) + _TURN) | ~(total < bound)


class _Quick(_Careful):
    def __init__(
        self,
        walk: Walk,
        dtype: DType,
        scanner: Scanner,
        state: Scaled,
        backward: bool,
        states: _Extremes,
        elements: _Extremes,
    ) -> None:
        super().__init__(walk, dtype, scanner, state.mantissa, backward)
        self._states, self._elements = states, elements
        self._exponent = where(equals(state.mantissa, 0), 0, state.exponent)
        shift = clamp(-self._exponent, -_LONGEST_SHIFT, _LONGEST_SHIFT)
        self._term_factor = state.format.power_of_two(shift)

    def advance(self, *elements: Element) -> State:
        wide = list(map(self._own, elements))
        self._elements.note(tuple(wide))
        pairs = zip(wide, self._scanner.roles, strict=True)
        after = self._take(
            tuple(x * self._term_factor if role == "term" else x for x, role in pairs)
        )
        self._states.note(after)
        return after

    def whole(self, own: State) -> State:
        return Scaled(own, self._exponent)

    def _own(self, x: Element) -> State:
        return convert(x, dtypes.widest(self._dtype))
