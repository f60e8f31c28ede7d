"""The kernels that reduce the columns of a matrix in memory, but in the order of rows."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from opwire_core.dtypes import int64
from opwire_kernels.arithmetic.reductions import RUN, Accumulator
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.reductions.orders import LANES
from opwire_kernels.cpu.reductions.passes import Pass, PassIo
from opwire_kernels.cpu.reductions.rows import SPILLED_LANES
from opwire_kernels.cpu.tiles import Stage
from opwire_kernels.cpu.vectors import (
    WORD,
    ActiveLanes,
    active_mask,
    load,
    prefetch_ahead,
    store,
)
from opwire_kernels.language import (
    Value,
    Variable,
    constant,
    loop,
    maximum,
    minimum,
    tree_leaves,
    tree_map,
    when,
    where,
)
from opwire_kernels.tasks import NARROW

PANEL = 512
"""The most lines that `side_by_side` takes at once."""
LEAF_BYTES = (LANES * PANEL + LANES) * WORD
"""The memory in which it keeps one leaf of all their accumulators."""
_LEAD = 512
"""The fewest elements that it prefetches ahead."""
ONE_RUN = RUN * LANES
"""The longest line that gives each accumulator no more than one run."""
_SHORT_LEAD = 256
"""How many bytes ahead each row of such lines is prefetched."""
_FOLDING_ORDER = [k + half for k in range(SPILLED_LANES) for half in (0, SPILLED_LANES)]
"""The accumulators, as neighbours where `along_rows` first combines their lanes."""


def side_by_side(target: Target, kind: Pass) -> None:
    """A first pass, down a matrix's columns. A tile starts at a whole run, and stays in one chunk.

    Each element of the first `LANES` rows starts an accumulator. Those rows are cut into *strips*,
    and the tile is read a strip at a time, from top to bottom. A strip is the tile's part of one
    row; or if rows are short, it runs on through several, so that no lane is idle. So only long
    rows may have gaps.
    """
    stage = Stage()
    io = PassIo(stage, kind)
    accumulators = _Accumulators(stage.pointer(), io.empty)
    length, inner, chunk_length, count, gap = stage.numbers(5)
    memory_row, first_column, rows, columns = stage.rectangle(inner)
    io.skip(memory_row * gap)
    stride, extent = inner + gap, stage.count + (rows - 1) * gap
    matrix, first_row = memory_row // length, memory_row % length
    reducer, step, in_runs = io.reducer, LANES * stride, (rows & (-RUN * LANES)) * stride
    has_short_rows, size = inner <= NARROW, kind.source.itemsize
    spacing = where(has_short_rows, PANEL, stride)  # from one strip's start to the next's
    widest = where(has_short_rows, PANEL, columns)
    pitch = where(has_short_rows, inner, PANEL)  # from one row's accumulators to the next's

    def single(start: Value, active: ActiveLanes | None = None) -> Accumulator:
        return io.run([io.read(start, LANES, active)], [start])

    def vectors(strip: Value, is_open: Value) -> Iterator[tuple[Value, Variable[Accumulator]]]:
        """Each vector's column and total, which starts empty unless earlier rows left it open.

        The last overlaps the one before it, which is quicker than a mask.
        """
        width = minimum(widest, step - strip * spacing)
        for column in loop(0, width, LANES):
            total = Variable(io.empty, LANES)
            with when(is_open):
                total.value = accumulators.load(strip * PANEL + column)
            yield minimum(column, width - LANES), total
            accumulators.store(strip * PANEL + column, total.value)

    was_open = first_row % chunk_length > 0
    for strip in loop(0, (step + spacing - 1) // spacing):
        top = strip * spacing
        following = where(top + spacing < step, top + spacing, rows * stride)
        for at in loop(top, in_runs, RUN * step):
            ahead = where(at + RUN * step < in_runs, maximum(RUN * step, _LEAD), following - at)
            # With these worked out beforehand, the loop has one index for them all.
            sources = [io.address(at + k * step) for k in range(RUN)]
            later = [io.address(at + k * step + ahead) for k in range(RUN)]
            for column, total in vectors(strip, was_open | (at > top)):
                for address in later:
                    prefetch_ahead(address + column * size, LANES * size, ahead=0)
                items = [load(kind.source, each + column * size, LANES) for each in sources]
                total.value = reducer.combine(total.value, io.run(items, [at] * RUN))
        with when(in_runs < extent):
            for column, total in vectors(strip, was_open | (in_runs > 0)):
                for start in loop(in_runs + top + column, extent, step):
                    io.prefetch(start + spacing, LANES)
                    ragged = ActiveLanes(0, extent - start, is_partial=True)
                    with when(ragged.high >= LANES):
                        total.value = reducer.extend(total.value, single(start))
                    with when(ragged.high < LANES):
                        last = where(active_mask(ragged, LANES), single(start, ragged), io.empty)
                        total.value = reducer.extend(total.value, last)
                total.value = reducer.settle(total.value)

    bottom, chunks = first_row + rows, (length + chunk_length - 1) // chunk_length
    with when((bottom == length) | (bottom % chunk_length == 0)):
        for column in loop(0, columns, LANES):  # The lanes past the last column are not written.
            totals = [accumulators.load(k * pitch + column) for k in range(LANES)]
            folded, start = (
                io.fold(totals.__getitem__, _FOLDING_ORDER),
                minimum(column, widest - LANES),
            )
            line = matrix * inner + first_column + start
            low, high = column - start, minimum(columns - start, LANES)
            if kind.gives_accumulators:
                accumulators.store(spare := constant(LANES * PANEL, int64), folded)
                for lane in loop(low, high):
                    chunk = (line + lane) * chunks + first_row // chunk_length
                    io.write(chunk, accumulators.load(spare + lane, lanes=1), count)
            else:
                io.write(line, folded, count, LANES, ActiveLanes(low, high))


def short_side_by_side(target: Target, kind: Pass, length: int) -> None:
    """As `side_by_side`, for up to `ONE_RUN` rows, whose accumulators need no memory.

    A line shorter than `LANES` is reduced from first to last, as in every other kernel. A tile has
    whole columns. Its last vector overlaps the columns before it, and stores their results again.
    """
    stage = Stage()
    io = PassIo(stage, kind)
    inner, count, gap = stage.numbers(3)
    memory_row, first_column, rows, columns = stage.rectangle(inner)
    io.skip(memory_row * gap)
    stride, settles = inner + gap, length > ONE_RUN // 2

    def in_order(top: Value) -> Accumulator:
        total, items = io.empty, [io.read(top + row * stride, LANES) for row in range(length)]
        for row in range(0, length, RUN):
            total = io.in_order(total, items[row : row + RUN], constant(row, int64))
        return total

    def accumulate(first_row: int, top: Value) -> Accumulator:
        starts = [top + row * stride for row in range(first_row, length, LANES)]
        for start in starts:
            io.prefetch(start, LANES, _SHORT_LEAD)
        run = io.run([io.read(start, LANES) for start in starts], [top] * len(starts), io.empty)
        return io.reducer.settle(run) if settles else run

    def folded(top: Value) -> Accumulator:
        return io.fold(partial(accumulate, top=top), _FOLDING_ORDER, are_settled=settles)

    results = memory_row // length * inner + first_column
    for matrix in loop(0, rows // length):
        for next_column in loop(0, columns, LANES):
            column = minimum(next_column, columns - LANES)
            total = (in_order if length < LANES else folded)(matrix * length * stride + column)
            io.write(results + matrix * inner + column, total, count, LANES)


class _Accumulators(NamedTuple):
    """Accumulators in memory, each leaf in an array of its own, so a vector may start anywhere."""

    address: Value
    like: Accumulator

    def load(self, index: Value, lanes: int = LANES) -> Accumulator:
        places = self._places(index)
        return tree_map(lambda leaf: load(leaf.dtype, next(places), lanes), self.like)

    def store(self, index: Value, accumulator: Accumulator) -> None:
        for place, leaf in zip(self._places(index), tree_leaves(accumulator), strict=True):
            store(place, leaf, LANES)

    def _places(self, index: Value) -> Iterator[Value]:
        for number, leaf in enumerate(tree_leaves(self.like)):
            yield self.address + number * LEAF_BYTES + index * leaf.dtype.itemsize
