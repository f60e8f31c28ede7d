"""The stages that reduce tiles, in an order that depends on the layout alone.

A *line* is the elements that go into one result. It is cut into chunks. If it has several, the
accumulator of each goes to a buffer, and a further pass reduces those. Within a chunk of a
contiguous line, element `i` goes to accumulator `i % LANES` on every CPU. Lines that lie side by
side, as columns do, are each taken in order.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from opwire_core.dtypes import DType, int64
from opwire_kernels.arithmetic.conversions import convert
from opwire_kernels.arithmetic.reductions import REDUCERS, Accumulator, Product, accumulator_dtypes
from opwire_kernels.arithmetic.scaled import factors_between_checks
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.tiles import Pointer, Stage, TileLoop, Tiling
from opwire_kernels.cpu.vectors import (
    WORD,
    ActiveLanes,
    fold_lanes,
    lane_numbers,
    load,
    prefetch_ahead,
    reload,
    shuffle,
    spill,
    store,
)
from opwire_kernels.language import (
    Value,
    Variable,
    break_if,
    constant,
    loop,
    maximum,
    minimum,
    repeat,
    tree_leaves,
    tree_map,
    when,
    where,
)
from opwire_kernels.tasks import FUSED_SIZE, AxisLayout

LANES = 16
CHUNK = 1024
"""The elements in a chunk of a contiguous line."""
BAND = 64
"""The fewest rows in a chunk of lines that lie side by side."""


class Pass(NamedTuple):
    """One pass of a reduction.

    It reads elements or accumulators, and writes results or accumulators.
    """

    op: str
    source: DType
    dtype: DType
    takes_accumulators: bool
    gives_accumulators: bool


def chunk_length(layout: AxisLayout) -> int:
    return CHUNK if layout.inner == 1 else max(BAND, 4 * CHUNK // layout.inner)


def chunks_of(layout: AxisLayout) -> AxisLayout:
    """The layout of a buffer with an element for each chunk."""
    return layout._replace(length=-(-layout.length // chunk_length(layout)))


def tiling_for(layout: AxisLayout, tile: int) -> Tiling:
    """A tiling in which no chunk is split between units. `tile` is a multiple of `CHUNK`."""
    outer, length, inner = layout
    if (plane := length * inner) <= tile:
        return Tiling(1, outer, plane, tile // plane, plane, tile // plane * plane)
    if inner == 1:
        return Tiling(outer, length, 1, tile, 1, tile)
    width = min(inner, tile)
    return Tiling(outer, length, inner, chunk_length(layout), width, tile // width * width)


def add_reduction(
    tiles: TileLoop, kind: Pass, layout: AxisLayout, count: int, pointers: Sequence[Pointer]
) -> None:
    """Add a stage that reduces. `pointers` are to the tiles it reads, then the buffers it writes.

    `count` is the number of elements in a whole line, which `mean` divides by.
    """
    numbers = [layout.length, layout.inner, chunk_length(layout), count]
    if layout.inner == 1 and layout.length < LANES:
        # Only a large reduction is worth compiling a kernel for its own length.
        known_length = layout.length if layout.size >= FUSED_SIZE else None
        tiles.add((_along_short_rows, kind, known_length), pointers, [count, layout.length])
    elif layout.inner == 1:
        tiles.add((_along_rows, kind), pointers, numbers)
    else:
        columns = min(layout.inner, tiles.tiling.width * tiles.scale) + LANES
        open_accumulators = tiles.scratch(
            columns * WORD * len(accumulator_dtypes(kind.op, kind.source))
        )
        known_width = layout.inner if layout.inner < LANES and layout.size >= FUSED_SIZE else None
        tiles.add((_down_columns, kind, known_width), [*pointers, open_accumulators], numbers)


class _PassIo:
    """Records the loads and stores of a pass."""

    def __init__(self, stage: Stage, kind: Pass) -> None:
        self.reducer, self._kind = REDUCERS[kind.op], kind
        self.empty = self.reducer.empty(kind.source)
        leaves = [leaf.dtype for leaf in tree_leaves(self.empty)]
        parts, read = len(leaves), leaves if kind.takes_accumulators else [kind.source]
        self._sources = [stage.tile(dtype.itemsize) for dtype in read]
        self._targets = [stage.pointer() for _ in range(parts if kind.gives_accumulators else 1)]

    def read(
        self,
        index: Value,
        position: Value,
        lanes: int,
        active: ActiveLanes | None = None,
        step: int = 1,
    ) -> Accumulator:
        """Lanes that are not active get 1, since 0 would send a product down its rare path."""
        sources, source = iter(self._sources), self._kind.source

        def next_part(dtype: DType) -> Any:
            span = (lanes - 1) * step + 1
            line = load(dtype, next(sources) + index * dtype.itemsize, span, active, fill=1)
            return shuffle(line, range(0, span, step)) if span > lanes else line

        if self._kind.takes_accumulators:
            return tree_map(lambda part: next_part(part.dtype), self.empty)
        return self.reducer.single(next_part(source), position)

    def prefetch(self, index: Value, lanes: int) -> None:
        if not self._kind.takes_accumulators:
            size = self._kind.source.itemsize
            prefetch_ahead(self._sources[0] + index * size, lanes * size)

    def take(
        self, into: Variable[Accumulator], stop: Value, step: int, read: Callable[[Value], Any]
    ) -> None:
        """Combine `read(at)` into an accumulator, for each `at` in `range(0, stop, step)`."""
        kind, start = self._kind, constant(0, int64)
        is_product = isinstance(self.reducer, Product) and not kind.takes_accumulators
        if is_product and (run := factors_between_checks(kind.source)) > 1:
            start = stop & (-run * step)
            for at in loop(0, start, run * step):  # Only `combine` checks the range.
                *factors, last = (read(at + k * step) for k in range(run))
                into.value = self.reducer.combine(reduce(operator.mul, factors, into.value), last)
        for at in loop(start, stop, step):
            into.value = self.reducer.combine(into.value, read(at))

    def write(
        self,
        index: Value,
        accumulator: Accumulator,
        count: Value,
        lanes: int = 1,
        active: ActiveLanes | None = None,
    ) -> None:
        dtype = self._kind.dtype
        if self._kind.gives_accumulators:
            parts = [(part, part.dtype) for part in tree_leaves(accumulator)]
        else:
            parts = [(convert(self.reducer.result(accumulator, count), dtype), dtype)]
        for target, (part, own) in zip(self._targets, parts, strict=True):
            store(target + index * own.itemsize, part, lanes, active)


def _along_short_rows(target: Target, kind: Pass, known_length: int | None) -> None:
    """Each row is taken in order. Rows of a known length go side by side, one to each lane."""
    stage = Stage()
    io = _PassIo(stage, kind)
    count, length = stage.numbers(2)
    rows, first = stage.count // length, stage.start // length
    wide = target.vector_bytes // WORD
    whole = rows & -wide if known_length else 0
    for lanes, start, stop in [(wide, 0, whole), (1, whole, rows)][not known_length :]:
        assert isinstance(stop, Value)
        for row in loop(start, stop, lanes):
            accumulator = Variable(io.empty, lanes)
            for at in loop(0, length):
                own = io.read(row * length + at, at, lanes, step=known_length or 1)
                accumulator.value = io.reducer.combine(accumulator.value, own)
            io.write(first + row, accumulator.value, count, lanes)


def _along_rows(target: Target, kind: Pass) -> None:
    stage = Stage()
    io = _PassIo(stage, kind)
    length, _, _, count = stage.numbers(4)
    combine, lanes = io.reducer.combine, LANES
    first = stage.start % length
    chunk = stage.start // length * ((length + CHUNK - 1) // CHUNK) + first // CHUNK
    progress = Variable((constant(0, int64), first, chunk))
    with repeat():
        done, position, chunk = progress.value
        break_if(done >= stage.count)
        size = minimum(length - position, CHUNK)
        accumulators, whole = Variable(io.empty, lanes), size & -lanes
        numbers = lane_numbers(lanes, int64)

        def read(at: Value) -> Accumulator:
            io.prefetch(done + at, lanes)
            return io.read(done + at, position + at + numbers, lanes)

        io.take(accumulators, whole, lanes, read)
        with when(whole < size):
            last = io.read(
                done + whole, position + whole + numbers, lanes, ActiveLanes(0, size - whole)
            )
            accumulators.value = where(
                numbers < size - whole, combine(accumulators.value, last), accumulators.value
            )
        io.write(chunk, fold_lanes(combine, accumulators.value, lanes), count)
        progress.value = (
            done + size,
            where(position + size == length, 0, position + size),
            chunk + 1,
        )


def _down_columns(target: Target, kind: Pass, known_width: int | None) -> None:
    """Each column has a lane. Rows of a known width are each one vector, and need no mask."""
    stage = Stage()
    io = _PassIo(stage, kind)
    open_accumulators = stage.pointer()
    length, inner, band, count = stage.numbers(4)
    lanes = known_width or min(target.vector_bytes // 2, LANES)
    slot = WORD * len(tree_leaves(io.empty))
    line, first_column = stage.start // inner, stage.start % inner
    rows, columns = maximum(stage.count // inner, 1), minimum(stage.count, inner)
    first = line % length
    chunk = line // length * ((length + band - 1) // band) + first // band
    progress = Variable((constant(0, int64), first, first % band, chunk))
    with repeat():
        done, position, taken, chunk = progress.value
        break_if(done >= rows)
        due = minimum(band - taken, length - position)
        height = minimum(rows - done, due)
        for column in loop(0, columns, lanes):
            active, accumulator = ActiveLanes(0, columns - column), Variable(io.empty, lanes)
            with when(taken > 0):
                accumulator.value = reload(open_accumulators + column * slot, io.empty, lanes)
            is_whole = active.high >= lanes
            for applies, mask in (is_whole, None), (~is_whole, active._replace(is_partial=True)):

                def read(
                    row: Value, column: Value = column, mask: ActiveLanes | None = mask
                ) -> Any:
                    return io.read((done + row) * inner + column, position + row, lanes, mask)

                with when(applies):
                    io.take(accumulator, height, 1, read)
            with when(height == due):
                io.write(
                    chunk * inner + first_column + column, accumulator.value, count, lanes, active
                )
            with when(height < due):
                spill(open_accumulators + column * slot, accumulator.value, lanes)
        following = where(position + height == length, 0, position + height)
        progress.value = done + height, following, constant(0, int64), chunk + 1
