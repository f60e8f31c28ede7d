"""The stages that reduce tiles, in an order that depends on the layout alone.

A *line* is the elements that go into one result. It is cut into its `Reduce.parts`, and those into
chunks. If it has several, the accumulator of each goes to a buffer, and a further pass reduces
those. Within a chunk of a contiguous line, element `i` goes to accumulator `i % LANES` on every
CPU. Lines that lie side by side, as columns do, are each taken in order.

`transposed_reductions.py` follows the same orders, and must change with them.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from opwire_core.dtypes import DType, int64
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.arithmetic.conversions import convert
from opwire_kernels.arithmetic.reductions import REDUCERS, RUN, Accumulator, accumulator_dtypes
from opwire_kernels.cpu.kernel import SCRATCH
from opwire_kernels.cpu.llvm_ir import MAX_LANES
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.tiles import Pointer, Stage, TileLoop, Tiling
from opwire_kernels.cpu.vectors import (
    WORD,
    ActiveLanes,
    active_mask,
    lane_numbers,
    load,
    pick,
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
_BATCH = 32
"""The chunks whose lanes are folded together."""
_SPILLED_LANES = LANES // 2
"""The lanes that a chunk has left when it joins a batch."""
_PANEL = 1024
"""The most columns whose accumulators stay in the fastest cache."""
_STREAMED = 2 << 20
"""The elements from which a reduction of columns waits on memory."""
_NARROW, _VERY_NARROW, _NARROW_STREAMED = 256, 64, 1 << 19
"""Between these widths it waits from this size on, since the CPU's prefetcher loses its way."""
_PANEL_ROWS = 8
"""The rows that are read together. They may all compete for one set of that cache's lines."""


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


def chunk_length(layout: AxisLayout) -> int:
    return CHUNK if layout.inner == 1 else max(BAND, 4 * CHUNK // layout.inner)


def chunks_of(layout: AxisLayout, parts: int) -> AxisLayout:
    """The layout of a buffer with an element for each chunk.

    If the lines of `layout` are `parts` of longer ones, their chunks make one line again.
    """
    chunks = -(-layout.length // chunk_length(layout))
    return AxisLayout(layout.outer // parts, chunks * parts, layout.inner)


def tiling_for(layout: AxisLayout, tile: int, only_reduces: bool) -> Tiling:
    """A tiling in which no chunk is split between units. `tile` is a multiple of `CHUNK`.

    A loop that `only_reduces` has no other stage, so its tiles need not be contiguous.
    """
    outer, length, inner = layout
    if (plane := length * inner) <= tile:
        return Tiling(1, outer, plane, tile // plane, plane, tile // plane * plane)
    if inner == 1:
        return Tiling(outer, length, 1, tile, 1, tile)
    if only_reduces and (inner > _PANEL or _is_streamed(layout)):
        rows = RUN if _is_streamed(layout) else _PANEL_ROWS
        return Tiling(outer, length, inner, chunk_length(layout), min(inner, _PANEL), rows * inner)
    rows = max(tile // inner, 1)
    return Tiling(outer, length, inner, chunk_length(layout), min(inner, tile), rows * inner)


def _is_streamed(layout: AxisLayout) -> bool:
    """Whether columns are read a run of rows at a time, while the next run is prefetched."""
    return layout.size >= _STREAMED and layout.inner > _NARROW


def _rows_to_prefetch(layout: AxisLayout) -> int | None:
    """How far ahead a reduction of columns fetches, if at all."""
    if layout.size >= _NARROW_STREAMED and _VERY_NARROW < layout.inner <= _NARROW:
        return _PANEL_ROWS * _PANEL // layout.inner
    return RUN if _is_streamed(layout) else None


def add_reduction(
    tiles: TileLoop, kind: Pass, layout: AxisLayout, count: int, pointers: Sequence[Pointer]
) -> None:
    """Add a stage that reduces. `pointers` are to the tiles it reads, then the buffers it writes.

    `count` is the number of elements in a whole line, which `mean` divides by.
    """
    numbers = [layout.length, layout.inner, chunk_length(layout), count]
    accumulator_bytes = WORD * len(accumulator_dtypes(kind.op, kind.source))
    if layout.inner == 1 and layout.length < LANES:
        # Only a large reduction is worth compiling a kernel for its own length.
        known_length = layout.length if layout.size >= FUSED_SIZE else None
        tiles.add((_along_short_rows, kind, known_length), pointers, [count, layout.length])
    elif layout.inner == 1:
        unfolded = tiles.scratch(_BATCH * _SPILLED_LANES * accumulator_bytes)
        tiles.add((_along_rows, kind), [*pointers, unfolded], numbers)
    else:
        columns = min(layout.inner, tiles.tiling.width * tiles.scale) + MAX_LANES
        open_accumulators = tiles.scratch(columns * accumulator_bytes)
        known_width = layout.inner if layout.inner < LANES and layout.size >= FUSED_SIZE else None
        reads_memory = pointers[0].buffer != SCRATCH and not kind.takes_accumulators
        rows_ahead = _rows_to_prefetch(layout) if reads_memory else None
        spec = _down_columns, kind, known_width, rows_ahead is not None
        tiles.add(spec, [*pointers, open_accumulators], [*numbers, rows_ahead or 0])


class PassIo:
    """Records the loads and stores of a pass."""

    def __init__(self, stage: Stage, kind: Pass) -> None:
        self.reducer, self._kind = REDUCERS[kind.op], kind
        self.empty = self.reducer.empty(kind.source)
        leaves = [leaf.dtype for leaf in tree_leaves(self.empty)]
        parts, read = len(leaves), leaves if kind.takes_accumulators else [kind.source]
        self._sources = [stage.tile(dtype.itemsize) for dtype in read]
        self._targets = [stage.pointer() for _ in range(parts if kind.gives_accumulators else 1)]

    def read(
        self, index: Value, lanes: int, active: ActiveLanes | None = None, step: int = 1
    ) -> Item:
        """Lanes that are not active get 1, since 0 would send a product down its rare path."""
        sources, source = iter(self._sources), self._kind.source

        def next_part(dtype: DType) -> Any:
            span = (lanes - 1) * step + 1
            line = load(dtype, next(sources) + index * dtype.itemsize, span, active, fill=1)
            return shuffle(line, range(0, span, step)) if span > lanes else line

        if self._kind.takes_accumulators:
            return tree_map(lambda part: next_part(part.dtype), self.empty)
        return next_part(source)

    def address(self, index: Value) -> Value:
        """Where an element of the tile is, in a pass that reads elements."""
        return self._sources[0] + index * self._kind.source.itemsize

    def prefetch(self, index: Value, lanes: int) -> None:
        prefetch_ahead(self.address(index), lanes * self._kind.source.itemsize, ahead=0)

    def run(self, items: Sequence[Item], at: Sequence[Value], *start: Accumulator) -> Accumulator:
        """As `Reducer.run`. The result has yet to be settled."""
        if self._kind.takes_accumulators:
            return reduce(self.reducer.combine, [*start, *items])
        return self.reducer.run(items, at, *start)

    def in_order(self, start: Accumulator, items: Sequence[Item], first: Value) -> Accumulator:
        """Take up to `RUN` consecutive items, of which the first is at position `first`."""
        return self.reducer.settle(self.run(items, [first + k for k in range(len(items))], start))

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
    io = PassIo(stage, kind)
    count, length = stage.numbers(2)
    rows, first = stage.count // length, stage.start // length
    wide = target.vector_bytes // WORD
    whole = rows & -wide if known_length else 0
    for lanes, start, stop in [(wide, 0, whole), (1, whole, rows)][not known_length :]:
        assert isinstance(stop, Value)
        for row in loop(start, stop, lanes):
            accumulator = Variable(io.empty, lanes)
            for at in loop(0, length):
                item = io.read(row * length + at, lanes, step=known_length or 1)
                accumulator.value = io.in_order(accumulator.value, [item], at)
            io.write(first + row, accumulator.value, count, lanes)


def _along_rows(target: Target, kind: Pass) -> None:
    """Each chunk goes into a vector of accumulators. A batch of those is then folded together."""
    stage = Stage()
    io = PassIo(stage, kind)
    unfolded = stage.pointer()
    length, _, _, count = stage.numbers(4)
    reducer, numbers = io.reducer, lane_numbers(LANES, int64)
    slot = _SPILLED_LANES * WORD * len(tree_leaves(io.empty))
    # Only a line's last chunk can end within a vector, so one mask serves them all.
    ragged = ActiveLanes(0, length & (LANES - 1), is_partial=True)
    is_in_row = active_mask(ragged, LANES)

    def accumulate(first: Value, position: Value, size: Value) -> Accumulator:
        def run(at: Value, vectors: int, active: ActiveLanes | None = None) -> Accumulator:
            starts = [at + k * LANES for k in range(vectors)]
            items = [io.read(first + each, LANES, active) for each in starts]
            return io.run(items, [position + each + numbers for each in starts])

        lanes = Variable(io.empty, LANES)
        in_runs, in_vectors = size & (-RUN * LANES), size & -LANES
        for at in loop(0, in_runs, RUN * LANES):
            lanes.value = reducer.combine(lanes.value, run(at, RUN))
        with when(in_runs < size):
            for at in loop(in_runs, in_vectors, LANES):
                lanes.value = reducer.extend(lanes.value, run(at, 1))
            with when(in_vectors < size):
                last = where(is_in_row, run(in_vectors, 1, ragged), io.empty)
                lanes.value = reducer.extend(lanes.value, last)
            lanes.value = reducer.settle(lanes.value)
        halves = range(_SPILLED_LANES), range(_SPILLED_LANES, LANES)
        return reducer.combine(*(shuffle(lanes.value, half) for half in halves))

    def chunks_before(element: Value) -> Value:
        return element // length * ((length + CHUNK - 1) // CHUNK) + element % length // CHUNK

    progress = Variable((constant(0, int64), stage.start % length))
    stop = chunks_before(stage.start + stage.count)
    for batch in loop(chunks_before(stage.start), stop, _BATCH):
        chunks = minimum(stop - batch, _BATCH)
        for chunk in loop(0, chunks):
            done, position = progress.value
            if kind.gives_accumulators:
                size = minimum(length - position, CHUNK)
            else:  # Each chunk is a whole line, so its bounds are worked out only once.
                position, size = constant(0, int64), length
            spill(unfolded + chunk * slot, accumulate(done, position, size), _SPILLED_LANES)
            progress.value = done + size, where(position + size == length, 0, position + size)
        _fold_together(io, unfolded, slot, chunks)
        for chunk in loop(0, chunks, _SPILLED_LANES):
            folded = reload(unfolded + chunk * (slot // _SPILLED_LANES), io.empty, _SPILLED_LANES)
            io.write(batch + chunk, folded, count, _SPILLED_LANES, ActiveLanes(0, chunks - chunk))


def _fold_together(io: PassIo, address: Value, slot: int, count: Value) -> None:
    """Fold each of these spilled vectors into one lane, and leave those side by side at the start.

    Each round combines neighbouring lanes, of two vectors at once, so that no lane is idle.
    """
    lanes, left = _SPILLED_LANES, Variable(count)
    for _ in loop(0, constant(lanes.bit_length() - 1, int64)):
        for first in loop(0, left.value, 2):
            second = minimum(first + 1, left.value - 1)
            pair = [reload(address + each * slot, io.empty, lanes) for each in (first, second)]
            even, odd = (
                tree_map(partial(pick, picks=range(start, 2 * lanes, 2)), *pair) for start in (0, 1)
            )
            spill(address + first * (slot // 2), io.reducer.combine(even, odd), lanes)
        left.value = (left.value + 1) >> 1


def _down_columns(target: Target, kind: Pass, known_width: int | None, prefetches: bool) -> None:
    """Each column has a lane. Rows of a known width are each one vector, and need no mask."""
    stage = Stage()
    io = PassIo(stage, kind)
    open_accumulators = stage.pointer()
    length, inner, band, count, rows_ahead = stage.numbers(5)
    lanes = known_width or target.vector_bytes // 2
    slot = WORD * len(tree_leaves(io.empty))

    def take_rows(
        into: Variable[Accumulator],
        first: Value,
        position: Value,
        height: Value,
        active: ActiveLanes | None,
    ) -> None:
        def read(row: Value) -> Item:
            if prefetches:
                io.prefetch(first + (row + rows_ahead) * inner, lanes)
            return io.read(first + row * inner, lanes, active)

        in_runs = height & -RUN
        for row in loop(0, in_runs, RUN):  # in order, since a tile may end at any row
            into.value = io.in_order(
                into.value, [read(row + k) for k in range(RUN)], position + row
            )
        for row in loop(in_runs, height):
            into.value = io.in_order(into.value, [read(row)], position + row)

    line, first_column, rows, columns = stage.rectangle(inner)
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
                with when(applies):
                    take_rows(accumulator, done * inner + column, position, height, mask)
            with when(height == due):
                io.write(
                    chunk * inner + first_column + column, accumulator.value, count, lanes, active
                )
            with when(height < due):
                spill(open_accumulators + column * slot, accumulator.value, lanes)
        following = where(position + height == length, 0, position + height)
        progress.value = done + height, following, constant(0, int64), chunk + 1
