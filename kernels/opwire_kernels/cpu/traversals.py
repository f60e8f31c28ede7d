"""How a scan maps lines to vector lanes: a line to each lane, or one line across all lanes.

A traversal reads, writes and advances one vector at a time; `at` is that vector's first position.
Positions count in the direction of the scan. The layout and the dtype choose the traversal, so the
order of the arithmetic is the same on every CPU.
"""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, product

import numpy as np

from opwire_core.dtypes import INTEGERS, DType, int64
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.arithmetic.conversions import number
from opwire_kernels.arithmetic.floats import is_finite
from opwire_kernels.arithmetic.scaled import Scaled
from opwire_kernels.arithmetic.scans import PRODUCT, RECURRENCE, Elements, ScanRule, State
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.vectors import (
    WORD,
    ActiveLanes,
    join,
    lane_numbers,
    load,
    pick,
    shuffle,
    store,
    transposed,
)
from opwire_kernels.language import (
    Value,
    Variable,
    any_lane,
    constant,
    loop,
    minimum,
    tree_map,
    when,
)

LANES = 8
"""The doubles in a vector, on every CPU. Where that takes two registers, their work overlaps."""


class Columns:
    """Lines that lie side by side, one to each lane. A known number of them needs no mask."""

    def __init__(self, origin: Value, pitch: Value, columns: Value | int) -> None:
        self._origin, self._pitch = origin, pitch
        self._lanes = columns if isinstance(columns, int) else LANES
        self._active = None if isinstance(columns, int) else ActiveLanes(0, columns)

    def positions(self, at: Value) -> Value:
        return at

    def advance(
        self, rule: ScanRule, state: State, step: Elements, idle: Elements, backward: bool
    ) -> tuple[State, State]:
        """The state after each position of a vector, and the one to carry on with.

        `idle` is the step that changes nothing.
        """
        after = rule.apply(state, *step)
        return after, after

    def read(
        self,
        dtype: DType,
        buffer: Value,
        at: Value,
        start: int | None,
        stop: Value | None,
        fill: int = 0,
    ) -> Element:
        """Load a vector. Positions before `start`, or from `stop` on, give `fill`.

        A bound of None promises that `at` is not past that end.
        """
        limits = ([] if start is None else [at >= start]) + ([] if stop is None else [at < stop])
        if not limits:
            return self._load(dtype, buffer, at)
        result = Variable(number(fill, dtype), LANES)
        with when(reduce(operator.and_, limits)):
            result.value = self._load(dtype, buffer, at)
        return result.value

    def write(self, dtype: DType, buffer: Value, at: Value, x: Element) -> None:
        address = self._address(dtype, buffer, at)
        store(address, shuffle(x, range(self._lanes)), self._lanes, self._active)

    def _load(self, dtype: DType, buffer: Value, at: Value) -> Element:
        """Spare lanes hold 1 or repeat a column, since 0 would send a product down a rare path."""
        line = load(dtype, self._address(dtype, buffer, at), self._lanes, self._active, fill=1)
        return shuffle(line, [lane % self._lanes for lane in range(LANES)])

    def _address(self, dtype: DType, buffer: Value, at: Value) -> Value:
        return buffer + (self._origin + at * self._pitch) * dtype.itemsize


class Line:
    def __init__(self, origin: Value, length: Value, reverse: bool) -> None:
        self._origin, self._length, self._reverse = origin, length, reverse

    def positions(self, at: Value) -> Value:
        numbers = lane_numbers(LANES, int64)
        return at + (LANES - 1 - numbers if self._reverse else numbers)

    def read(
        self,
        dtype: DType,
        buffer: Value,
        at: Value,
        start: int | None,
        stop: Value | None,
        fill: int = 0,
    ) -> Element:
        index, active = self._place(at, start, self._length if stop is None else stop)
        return load(dtype, buffer + index * dtype.itemsize, LANES, active, fill)

    def write(self, dtype: DType, buffer: Value, at: Value, x: Element) -> None:
        index, active = self._place(at, None, self._length)
        store(buffer + index * dtype.itemsize, x, LANES, active)

    def advance(
        self, rule: ScanRule, state: State, step: Elements, idle: Elements, backward: bool
    ) -> tuple[State, State]:
        """A Hillis-Steele scan: each round joins every lane's step to one twice as far back."""
        descends, last = self._reverse != backward, LANES - 1
        if rule is PRODUCT and isinstance(state, Value) and state.dtype is int64:
            # Most CPUs multiply vectors of these slowly, and any order gives the same integers.
            factors = [shuffle(step[0], [lane]) for lane in range(LANES)][:: -1 if descends else 1]
            products = [shuffle(state, [0]) * each for each in accumulate(factors, operator.mul)]
            return join(products[:: -1 if descends else 1]), products[-1].splat(LANES)

        def earlier(tree: Elements, distance: int, first: Elements) -> State:
            sources = (lane + (distance if descends else -distance) for lane in range(LANES))
            picks = [lane if 0 <= lane <= last else lane % LANES + LANES for lane in sources]
            return tree_map(lambda x, y: pick(x, y, picks), tree, first)

        joined = step
        for distance in (1 << k for k in range(last.bit_length())):
            joined = rule.then(earlier(joined, distance, idle), joined)
        after = Variable(rule.apply(state, *joined))
        factor = step[0].mantissa if isinstance(step[0], Scaled) else None
        if rule is RECURRENCE and isinstance(factor, Value):
            # Joining goes wrong here: inf * (2 - 1) is inf, but inf * 2 - inf * 1 is NaN.
            with when(any_lane(~is_finite(factor)), is_rare=True):
                for _ in loop(0, constant(LANES, int64)):  # each round settles one more lane
                    after.value = rule.apply(earlier(after.value, 1, state), *step)
        return after.value, shuffle(after.value, [0 if descends else last] * LANES)

    def _place(self, at: Value, start: int | None, stop: Value) -> tuple[Value, ActiveLanes]:
        if not self._reverse:
            return self._origin + at, ActiveLanes(0 if start is None else start - at, stop - at)
        end = at + LANES
        high = constant(LANES, int64) if start is None else end - start
        return self._origin - (end - 1), ActiveLanes(end - stop, high)


Traversal = Columns | Line


def transpose_rows(
    target: Target,
    dtype: DType,
    rows: Sequence[Value],
    columns: Value,
    length: Value,
    back: bool = False,
) -> None:
    """Copy the `LANES` rows at these addresses so that they lie side by side, or `back`.

    Rows of a known length must follow each other in memory.
    """
    size = dtype.itemsize
    word = next(each for each in INTEGERS if each.itemsize == min(size, WORD))
    is_whole = size < WORD or size * LANES <= target.vector_bytes
    side, parts = LANES if is_whole else LANES // 2, size // word.itemsize

    if (known := length.known) is not None and known < side:  # Shuffle them all as one vector.
        shape = (known, LANES, parts) if back else (LANES, known, parts)
        picks = np.arange(math.prod(shape)).reshape(shape).swapaxes(0, 1).ravel().tolist()
        source, to = (columns, rows[0]) if back else (rows[0], columns)
        store(to, shuffle(load(word, source, len(picks)), picks), len(picks))
        return

    def move_square(top: int, at: Value, side: int) -> None:
        if side > 1 and parts > 1:  # such an element fills a vector by itself
            for row, k in product(range(top, top + side), range(side)):
                move_square(row, at + k, 1)
            return
        in_rows = [row + at * size for row in rows[top : top + side]]
        in_columns = [columns + ((at + k) * LANES + top) * size for k in range(side)]
        sources, targets = (in_columns, in_rows) if back else (in_rows, in_columns)
        lines = transposed([load(word, each, side * parts) for each in sources])
        for address, line in zip(targets, lines, strict=True):
            store(address, line, side * parts)

    with when(length >= side):
        for top in range(0, LANES, side):
            for at in loop(0, length, side):  # The last square overlaps the one before it.
                move_square(top, minimum(at, length - side), side)
    with when(length < side):
        for at in loop(0, length):
            for top in range(LANES):
                move_square(top, at, 1)
