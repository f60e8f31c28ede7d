"""One pass of a reduction: what it reads and writes, and the loads and stores that do so."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from opwire_core.dtypes import DType, bool_, uint8
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.arithmetic.conversions import convert
from opwire_kernels.arithmetic.reductions import REDUCERS, Accumulator
from opwire_kernels.cpu.tiles import Stage
from opwire_kernels.cpu.vectors import (
    ActiveLanes,
    load,
    pick,
    prefetch_ahead,
    reload,
    shuffle,
    store,
)
from opwire_kernels.language import (
    Value,
    tree_leaves,
    tree_map,
)

Item = Element | Accumulator
"""What a pass reads."""


class Pass(NamedTuple):
    """One pass of a reduction.

    It reads elements or accumulators, and writes results or accumulators.
    """

    op: str
    source: DType
    dtype: DType
    takes_accumulators: bool
    gives_accumulators: bool


class PassIo:
    """Records the loads and stores of a pass."""

    def __init__(self, stage: Stage, kind: Pass, *, has_source: bool = True) -> None:
        self.reducer, self.kind = REDUCERS[kind.op], kind
        self.empty = self.reducer.empty(kind.source)
        leaves = [leaf.dtype for leaf in tree_leaves(self.empty)]
        parts, read = len(leaves), leaves if kind.takes_accumulators else [kind.source]
        self._sources = [stage.tile(dtype.itemsize) for dtype in read if has_source]
        self._targets = [stage.pointer() for _ in range(parts if kind.gives_accumulators else 1)]

    def skip(self, elements: Value) -> None:
        """Move the tile on, past the gaps of earlier rows. Accumulators never have gaps."""
        self._sources[0] = self.address(elements)

    def read(
        self, index: Value, lanes: int, active: ActiveLanes | None = None, step: int = 1
    ) -> Item:
        """Lanes that are not active get 1, since 0 would send a product down its rare path."""
        sources, source = iter(self._sources), self.kind.source

        def next_part(dtype: DType) -> Any:
            if dtype is bool_:  # Bytes are shuffled far faster than the bits of a mask.
                return next_part(uint8) != 0
            span = (lanes - 1) * step + 1
            line = load(dtype, next(sources) + index * dtype.itemsize, span, active, fill=1)
            return shuffle(line, range(0, span, step)) if span > lanes else line

        if self.kind.takes_accumulators:
            return tree_map(lambda part: next_part(part.dtype), self.empty)
        return next_part(source)

    def address(self, index: Value) -> Value:
        """Where an element of the tile is, in a pass that reads elements."""
        return self._sources[0] + index * self.kind.source.itemsize

    def prefetch(self, index: Value, lanes: int, ahead: int = 0) -> None:
        """Fetch what lies `ahead` bytes after these elements. Accumulators are still cached."""
        if not self.kind.takes_accumulators:
            prefetch_ahead(self.address(index), lanes * self.kind.source.itemsize, ahead)

    def run(self, items: Sequence[Item], at: Sequence[Value], *start: Accumulator) -> Accumulator:
        """As `Reducer.run`. The result has yet to be settled."""
        if self.kind.takes_accumulators:
            return reduce(self.reducer.combine, [*start, *items])
        return self.reducer.run(items, at, *start)

    def in_order(
        self, start: Accumulator, items: Sequence[Item], first: Value, step: int = 1
    ) -> Accumulator:
        """Take up to `RUN` items, whose positions are `step` apart, from `first` on."""
        positions = [first + k * step for k in range(len(items))]
        return self.reducer.settle(self.run(items, positions, start))

    def fold_together(self, addresses: Sequence[Value]) -> Accumulator:
        """Fold each of these spilled vectors into one lane. They are as many as their lanes.

        Each step combines neighbouring lanes, of two vectors at once, so that no lane is idle.
        """
        lanes = len(addresses)

        def even_and_odd(*pair: Accumulator) -> list[Accumulator]:
            return [tree_map(partial(pick, picks=range(k, 2 * lanes, 2)), *pair) for k in (0, 1)]

        def vector(number: int) -> Accumulator:
            return reload(addresses[number], self.empty, lanes)

        return self.fold(vector, range(lanes), even_and_odd, are_settled=False)

    def fold(
        self,
        accumulator: Callable[[int], Accumulator],
        numbers: Sequence[int],
        arrange: Callable[..., Sequence[Accumulator]] = lambda *pair: pair,
        *,
        are_settled: bool = True,
    ) -> Accumulator:
        """Combine neighbours, again and again, until one is left. Their count is a power of two.

        Each is made only when it is due, which spares registers. Only every other round settles,
        so if they are not settled themselves, each must be at most half a run.
        """

        def fold_part(part: Sequence[int]) -> tuple[Accumulator, bool]:
            if not (half := len(part) // 2):
                return accumulator(part[0]), are_settled
            (first, were_settled), (second, _) = fold_part(part[:half]), fold_part(part[half:])
            settles = not were_settled or len(part) == len(numbers)
            step = self.reducer.combine if settles else self.reducer.extend
            return step(*arrange(first, second)), settles

        return fold_part(numbers)[0]

    def write(
        self,
        index: Value,
        accumulator: Accumulator,
        count: Value,
        lanes: int = 1,
        active: ActiveLanes | None = None,
    ) -> None:
        dtype = self.kind.dtype
        if self.kind.gives_accumulators:
            parts = [(part, part.dtype) for part in tree_leaves(accumulator)]
        else:
            parts = [(convert(self.reducer.result(accumulator, count), dtype), dtype)]
        for target, (part, own) in zip(self._targets, parts, strict=True):
            store(target + index * own.itemsize, part, lanes, active)
