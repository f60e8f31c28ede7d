"""The stages that reduce tiles, in an order that depends on the layout alone.

A *line* is the elements that go into one result. It is cut into its `Reduce.parts`, and those into
chunks. If it has several, the accumulator of each goes to a buffer, and a further pass reduces
those. Within a chunk of a contiguous line, element `i` goes to accumulator `i % LANES` on every
CPU. Lines that lie side by side, as columns do, each have one accumulator or a few: see `ways_of`.

`transposed_reductions.py` follows the same orders, and must change with them.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from opwire_core.dtypes import DType, Kind, int64
from opwire_core.ops.along_axes import prod
from opwire_core.ops.sums import mean, sum_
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
WAYS = 8
"""The accumulators of a long column of floats. A transposed one then fills a vector as it lies."""
_BATCH = 32
"""The chunks whose lanes are folded together."""
_SPILLED_LANES = LANES // 2
"""The lanes that a chunk has left when it joins a batch."""
_PANEL = 1024
"""The most columns whose accumulators stay in the fastest cache."""
_STREAMED = 2 << 20
"""The elements from which a reduction of columns waits on memory."""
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


def ways_of(op: str, source: DType, layout: AxisLayout) -> int:
    """How many accumulators a column of elements has. Row `i` of a chunk goes to `i % ways`.

    One is a little quicker for a row-major operand. So it serves where the order changes no bit,
    for short columns, and for `sum_of_widened`, whose terms seldom come straight from memory.
    """
    follows_order = source.kind is Kind.FLOAT and op in (sum_.name, mean.name, prod.name)
    return WAYS if follows_order and layout.inner > 1 and layout.length > BAND else 1


def chunks_of(layout: AxisLayout, parts: int) -> AxisLayout:
    """The layout of a buffer with an element for each chunk.

    If the lines of `layout` are `parts` of longer ones, their chunks make one line again.
    """
    chunks = -(-layout.length // chunk_length(layout))
    return AxisLayout(layout.outer // parts, chunks * parts, layout.inner)


def tiling_for(layout: AxisLayout, tile: int, only_reduces: bool, ways: int = 1) -> Tiling:
    """A tiling in which no chunk is split between units. `tile` is a multiple of `CHUNK`.

    A loop that `only_reduces` has no other stage, so its tiles need not be contiguous. If its
    columns have several `ways`, a tile is a whole chunk, so that each accumulator gets many rows.
    """
    outer, length, inner = layout
    if (plane := length * inner) <= tile:
        return Tiling(1, outer, plane, tile // plane, plane, tile // plane * plane)
    if inner == 1:
        return Tiling(outer, length, 1, tile, 1, tile)
    if only_reduces and (ways > 1 or inner > _PANEL or _is_streamed(layout)):
        rows = chunk_length(layout) if ways > 1 else RUN if _is_streamed(layout) else _PANEL_ROWS
        return Tiling(outer, length, inner, chunk_length(layout), min(inner, _PANEL), rows * inner)
    rows = max(tile // inner, 1)
    return Tiling(outer, length, inner, chunk_length(layout), min(inner, tile), rows * inner)


def _is_streamed(layout: AxisLayout) -> bool:
    """Whether columns are read a run of rows at a time, while the next run is prefetched."""
    return layout.size >= _STREAMED and layout.inner > _PANEL // 4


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
        # With room for a last vector, and so that each way starts a cache line.
        columns = (min(layout.inner, tiles.tiling.width * tiles.scale) + MAX_LANES) & -LANES
        ways = 1 if kind.takes_accumulators else ways_of(kind.op, kind.source, layout)
        open_accumulators = tiles.scratch(ways * columns * accumulator_bytes)
        known_width = layout.inner if layout.inner < LANES and layout.size >= FUSED_SIZE else None
        reads_memory = pointers[0].buffer != SCRATCH and not kind.takes_accumulators
        prefetches = reads_memory and ways == 1 and _is_streamed(layout)
        spec = _down_columns, kind, known_width, ways, prefetches
        tiles.add(spec, [*pointers, open_accumulators], [*numbers, columns])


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

    def in_order(
        self, start: Accumulator, items: Sequence[Item], first: Value, step: int = 1
    ) -> Accumulator:
        """Take up to `RUN` items, whose positions are `step` apart, from `first` on."""
        positions = [first + k * step for k in range(len(items))]
        return self.reducer.settle(self.run(items, positions, start))

    def fold_pair(self, first: Accumulator, second: Accumulator, lanes: int) -> Accumulator:
        """Combine neighbouring lanes. Those of `first` give the lower half of the result."""
        even, odd = (
            tree_map(partial(pick, picks=range(start, 2 * lanes, 2)), first, second)
            for start in (0, 1)
        )
        return self.reducer.combine(even, odd)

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
            low, high = (reload(address + each * slot, io.empty, lanes) for each in (first, second))
            spill(address + first * (slot // 2), io.fold_pair(low, high, lanes), lanes)
        left.value = (left.value + 1) >> 1


def in_pairs(combine: Callable[[Any, Any], Any], items: Sequence[Any]) -> Any:
    """Combine neighbours, again and again, until one is left. Their count is a power of two."""
    while len(items) > 1:
        items = list(map(combine, items[::2], items[1::2]))
    return items[0]


def _down_columns(
    target: Target, kind: Pass, known_width: int | None, ways: int, prefetches: bool
) -> None:
    """Each column has a lane. Rows of a known width are each one vector, and need no mask."""
    stage = Stage()
    io = PassIo(stage, kind)
    open_accumulators = stage.pointer()
    length, inner, band, count, most_columns = stage.numbers(5)
    lanes = known_width or target.vector_bytes // 2
    slot = WORD * len(tree_leaves(io.empty))

    def place(way: Value | int, column: Value) -> Value:
        return open_accumulators + (way * most_columns + column) * slot

    def take_rows(
        into: Variable[Accumulator],
        first: Value,
        position: Value,
        height: Value,
        active: ActiveLanes | None,
    ) -> None:
        """Take one in every `ways` of so many rows. A tile may end at any, so they go in order."""

        def take(row: Value, run: int) -> None:
            rows = [row + k * ways for k in range(run)]
            for each in rows if prefetches else ():
                io.prefetch(first + (each + RUN) * inner, lanes)
            items = [io.read(first + each * inner, lanes, active) for each in rows]
            into.value = io.in_order(into.value, items, position + row, ways)

        in_runs = (height + (ways - 1)) & (-RUN * ways)
        for row in loop(0, in_runs, RUN * ways):
            take(row, RUN)
        for row in loop(in_runs, height, ways):
            take(row, 1)

    def write(chunk: Value, column: Value, total: Accumulator) -> None:
        active = ActiveLanes(0, columns - column)
        io.write(chunk * inner + first_column + column, total, count, lanes, active)

    line, first_column, rows, columns = stage.rectangle(inner)
    first = line % length
    chunk = line // length * ((length + band - 1) // band) + first // band
    progress = Variable((constant(0, int64), first, first % band, chunk))
    with repeat():
        done, position, taken, chunk = progress.value
        break_if(done >= rows)
        due = minimum(band - taken, length - position)
        height = minimum(rows - done, due)
        for top in loop(0, minimum(height, ways) if ways > 1 else constant(1, int64)):
            way = (taken + top) & (ways - 1)
            for column in loop(0, columns, lanes):
                total, left = Variable(io.empty, lanes), columns - column
                with when(taken + top >= ways):
                    total.value = reload(place(way, column), io.empty, lanes)
                start, ragged = (done + top) * inner + column, ActiveLanes(0, left, is_partial=True)
                for applies, mask in (left >= lanes, None), (left < lanes, ragged):
                    with when(applies):
                        take_rows(total, start, position + top, height - top, mask)
                is_complete = (height == due) & (ways == 1)
                with when(is_complete):
                    write(chunk, column, total.value)
                with when(~is_complete):
                    spill(place(way, column), total.value, lanes)
        if ways > 1:
            with when(height == due):
                for way in loop(taken + height, constant(ways, int64)):  # in a very short chunk
                    for column in loop(0, columns, lanes):
                        spill(place(way, column), io.empty, lanes)
                for column in loop(0, columns, lanes):
                    totals = [reload(place(k, column), io.empty, lanes) for k in range(ways)]
                    write(chunk, column, in_pairs(io.reducer.combine, totals))
        following = where(position + height == length, 0, position + height)
        progress.value = done + height, following, constant(0, int64), chunk + 1
