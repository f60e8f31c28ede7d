"""The two ways that a scan's vectors lie: along one line, or across lines that are side by side.

Positions count in the direction of the scan. Neither way depends on the CPU for its bits.
"""

from typing import Protocol

from opwire_core.dtypes import DType, int64
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.arithmetic.scans import Scanner, State, Step
from opwire_kernels.cpu.vectors import Live, lane_numbers, load, shuffle, store
from opwire_kernels.language import Value, Variable, any_lane, constant, loop, when, where

LINE_LANES = 8


class Walk(Protocol):
    lanes: int
    stride: int
    """The positions in one vector."""

    def positions(self, first: Value) -> Value: ...

    def place(self, first: Value, start: Value | None, stop: Value) -> tuple[Value, Live]:
        """The index of the vector at `first`, and its lanes with positions from start to stop."""

    def advance(
        self, scanner: Scanner, state: State, step: Step, backward: bool = False
    ) -> tuple[State, State]:
        """The state after each position of a vector, and the one to carry on with."""


def read(
    walk: Walk, dtype: DType, buffer: Value, first: Value, start: Value | None, stop: Value
) -> Element:
    """Positions before `start`, or from `stop` on, give 0."""
    index, live = walk.place(first, start, stop)
    return load(dtype, buffer + index * dtype.itemsize, walk.lanes, live)


def write(walk: Walk, dtype: DType, buffer: Value, first: Value, stop: Value, x: Element) -> None:
    index, live = walk.place(first, None, stop)
    store(buffer + index * dtype.itemsize, x, walk.lanes, live)


class Across:
    stride = 1

    def __init__(self, lanes: int, origin: Value, pitch: Value, columns: Value) -> None:
        self.lanes, self._origin, self._pitch, self._columns = lanes, origin, pitch, columns

    def positions(self, first: Value) -> Value:
        return first

    def place(self, first: Value, start: Value | None, stop: Value) -> tuple[Value, Live]:
        is_inside = first < stop if start is None else (first >= start) & (first < stop)
        return self._origin + first * self._pitch, Live(0, where(is_inside, self._columns, 0))

    def advance(
        self, scanner: Scanner, state: State, step: Step, backward: bool = False
    ) -> tuple[State, State]:
        after = scanner.apply(state, step)
        return after, after


class Along:
    lanes = stride = LINE_LANES

    def __init__(self, origin: Value, reverse: bool) -> None:
        self._origin, self._reverse = origin, reverse

    def positions(self, first: Value) -> Value:
        return first + self._ranks(self._reverse)

    def place(self, first: Value, start: Value | None, stop: Value) -> tuple[Value, Live]:
        if not self._reverse:
            return self._origin + first, Live(0 if start is None else start - first, stop - first)
        end = first + self.lanes
        high = constant(self.lanes, int64) if start is None else end - start
        return self._origin - (end - 1), Live(end - stop, high)

    def advance(
        self, scanner: Scanner, state: State, step: Step, backward: bool = False
    ) -> tuple[State, State]:
        """Each round joins every lane's step to those twice as far back."""
        descends, last = self._reverse != backward, self.lanes - 1
        ranks = self._ranks(descends)

        def earlier(compound: Step, distance: int) -> Step:
            shift = distance if descends else -distance
            return shuffle(compound, [(lane + shift) % self.lanes for lane in range(self.lanes)])

        joined = step
        for distance in (1 << k for k in range(last.bit_length())):
            joined = where(
                ranks >= distance, scanner.then(earlier(joined, distance), joined), joined
            )
        after = Variable(scanner.apply(state, joined))
        if (resists := scanner.resists_joining(step)) is not None:
            with when(any_lane(resists), is_rare=True):
                for _ in loop(0, constant(self.lanes, int64)):  # each round settles one more lane
                    before = where(ranks == 0, state, earlier(after.value, 1))
                    after.value = scanner.apply(before, step)
        return after.value, shuffle(after.value, [0 if descends else last] * self.lanes)

    def _ranks(self, descends: bool) -> Value:
        numbers = lane_numbers(self.lanes, int64)
        return self.lanes - 1 - numbers if descends else numbers
