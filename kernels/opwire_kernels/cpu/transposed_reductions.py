"""The first pass of a float reduction whose operand is a transpose, reading memory as it lies.

No result may depend on strides. So these stages combine each line's elements in exactly the order
that those of `reductions.py` would, if the operand were row-major.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

from opwire_core.dtypes import Kind, int64
from opwire_kernels.access import Access
from opwire_kernels.arithmetic.reductions import RUN, Accumulator, accumulator_dtypes
from opwire_kernels.cpu import reductions
from opwire_kernels.cpu.addresses import CACHE_LINE
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.reductions import CHUNK, LANES, WAYS, Pass, PassIo, chunk_length
from opwire_kernels.cpu.tiles import Pointer, Stage, TileLoop, Tiling
from opwire_kernels.cpu.vectors import (
    WORD,
    ActiveLanes,
    active_mask,
    lane_numbers,
    load,
    reload,
    spill,
    store,
    transposed,
)
from opwire_kernels.language import (
    Value,
    Variable,
    constant,
    loop,
    minimum,
    tree_leaves,
    when,
    where,
)
from opwire_kernels.tasks import AxisLayout, Region

_UNIT = 16 * CHUNK
"""About how many elements a unit has, where its shape is free."""
_PANEL = 512
"""The most rows whose accumulators `_along_rows` keeps at once."""
_MAX_ROWS_IN_VECTOR = 32
"""A matrix with fewer rows than a vector takes gets a kernel for just that many."""


class TransposedLines(NamedTuple):
    """The rows or columns of a stack of transposed matrices."""

    layout: AxisLayout
    in_memory: AxisLayout
    """The same lines in the buffer, where rows are columns and columns are rows."""

    @classmethod
    def of(cls, region: Region) -> Self | None:
        """None, unless all that a large region does is to reduce such lines of real floats."""
        if region.formula.instructions or not region.is_fused:
            return None
        (input,), (access,), (reduction,) = (
            region.formula.inputs,
            region.accesses,
            region.reductions,
        )
        if not (access and reduction and input.dtype.kind is Kind.FLOAT and len(access.axes) > 1):
            return None
        rows, columns = (axis.length for axis in access.axes[-2:])
        matrices, layout = region.size // (rows * columns), reduction.layout_of_parts
        if access != Access.dense((matrices, columns, rows)).permuted((0, 2, 1)).coalesced():
            return None
        if layout == (matrices * rows, columns, 1):
            return cls(layout, AxisLayout(matrices, columns, rows))
        if layout == (matrices, rows, columns):
            return cls(layout, AxisLayout(matrices * columns, rows, 1))
        return None

    @property
    def are_short(self) -> bool:
        """A short line is taken in order however it lies, so the usual stages serve."""
        return self.layout.length < LANES

    @property
    def tiling(self) -> Tiling:
        """Its items are the elements in memory."""
        if self.are_short:
            return reductions.tiling_for(self.in_memory, _UNIT, only_reduces=True)
        if self.layout.inner == 1:
            matrices, length, rows = self.in_memory
            return Tiling(matrices, length, rows, CHUNK, min(rows, _PANEL), CHUNK * rows)
        (matrices, length, columns), band = self.layout, chunk_length(self.layout)
        height = min(length, max(_UNIT // WAYS // band, 1) * band)
        width = max(_UNIT // WAYS // height, 1) * WAYS
        return Tiling(matrices, columns, length, width, height, width * length)

    def add_reduction(
        self, tiles: TileLoop, kind: Pass, count: int, pointers: Sequence[Pointer]
    ) -> None:
        """As `reductions.add_reduction`, for a loop that has this `tiling`."""
        _, length, columns = self.layout
        if self.are_short:
            reductions.add_reduction(tiles, kind, self.in_memory, count, pointers)
        elif columns == 1:
            rows, leaves = self.in_memory.inner, accumulator_dtypes(kind.op, kind.source)
            accumulators = tiles.scratch(LANES * _PANEL * WORD * len(leaves))
            spec = _along_rows, kind, min(rows, _MAX_ROWS_IN_VECTOR)
            tiles.add(spec, [*pointers, accumulators], [length, rows, count])
        else:
            numbers = [length, columns, chunk_length(self.layout), count]
            if reductions.ways_of(kind.op, kind.source, self.layout) > 1:
                tiles.add((_down_columns, kind), pointers, numbers)
            else:
                last_square = tiles.scratch(WAYS * CACHE_LINE)
                tiles.add((_down_columns_in_order, kind), [*pointers, last_square], numbers)


def _along_rows(target: Target, kind: Pass, most_lanes: int) -> None:
    """The rows lie side by side. Each has `LANES` accumulators, which are filled one by one."""
    stage = Stage()
    io = PassIo(stage, kind)
    accumulators = stage.pointer()
    length, all_rows, count = stage.numbers(3)
    lanes, slot = min(target.vector_bytes // 2, most_lanes), WORD * len(tree_leaves(io.empty))
    # The tile is one chunk of some rows. Each row of memory is one of the operand's columns.
    memory_row, first_row, size, rows = stage.rectangle(all_rows)
    matrix, first_column = memory_row // length, memory_row % length
    in_runs = size & (-RUN * LANES)

    def place(number: Value | int, row: Value) -> Value:
        return accumulators + (number * _PANEL + row) * slot

    def held(number: Value | int, row: Value) -> Accumulator:
        return reload(place(number, row), io.empty, lanes)

    def start(row: Value) -> Value:
        """The last vector overlaps the one before it, which is quicker than a mask."""
        return minimum(row, rows - lanes)

    def first_of(number: Value) -> Value:
        """The first column that an accumulator takes: 0, 8, 1, 9 and so on, as they are folded."""
        return (number >> 1) + (number & 1) * (LANES // 2)

    def take(number: Value, at: Value, run_length: int) -> None:
        columns = [at + k * LANES for k in range(run_length)]
        next_run = where(at + RUN * LANES < in_runs, at + RUN * LANES, first_of(number + 1))
        for row in loop(0, rows, lanes):
            for k in range(run_length):
                io.prefetch((next_run + k * LANES) * all_rows + row, lanes)
            items = [io.read(column * all_rows + start(row), lanes) for column in columns]
            run = io.run(items, [first_column + column for column in columns])
            spill(place(number, row), io.reducer.combine(held(number, row), run), lanes)

    for number in loop(0, constant(LANES, int64)):
        for row in loop(0, rows, lanes):
            spill(place(number, row), io.empty, lanes)
        for at in loop(first_of(number), in_runs, RUN * LANES):
            take(number, at, RUN)
        for at in loop(in_runs + first_of(number), size, LANES):
            take(number, at, 1)

    chunks, chunk = (length + CHUNK - 1) // CHUNK, first_column // CHUNK
    for row in loop(0, rows, lanes):
        # As in a circular queue, the two accumulators at the head are combined and join the tail.
        for tail in loop(0, constant(LANES - 1, int64)):
            pair = (held((2 * tail + k) & (LANES - 1), row) for k in (0, 1))
            spill(place(tail, row), io.reducer.combine(*pair), lanes)
        line, overlap = matrix * all_rows + first_row + start(row), row - start(row)
        if kind.gives_accumulators:
            for lane in loop(overlap, constant(lanes, int64)):
                total = reload(place(LANES - 2, row), io.empty, lanes, only_lane=lane)
                io.write((line + lane) * chunks + chunk, total, count)
        else:
            active = ActiveLanes(overlap, constant(lanes, int64))
            io.write(line, held(LANES - 2, row), count, lanes, active)


def _down_columns(target: Target, kind: Pass) -> None:
    """Each column's accumulators are one vector. `WAYS` columns are read and folded together."""
    stage = Stage()
    io = PassIo(stage, kind)
    length, inner, band, count = stage.numbers(4)
    # Each row of memory is one of the operand's columns.
    memory_row, first_row, columns, rows = stage.rectangle(length)
    matrix, first_column = memory_row // inner, memory_row % inner
    first_chunk = matrix * ((length + band - 1) // band) + first_row // band
    positions = first_row + lane_numbers(WAYS, int64)

    for column in loop(0, columns, WAYS):
        starts = [minimum(column + k, columns - 1) * length for k in range(WAYS)]
        result = Variable(first_chunk * inner + first_column + column)
        for top in loop(0, rows, band):
            totals, bottom = [Variable(io.empty, WAYS) for _ in starts], minimum(top + band, rows)
            in_runs = top + ((bottom - top) & (-RUN * WAYS))
            for row in loop(top, in_runs, RUN * WAYS):
                for total, start in zip(totals, starts, strict=True):
                    items = [io.read(start + row + k * WAYS, WAYS) for k in range(RUN)]
                    total.value = io.in_order(total.value, items, positions + row, WAYS)
            for row in loop(in_runs, bottom, WAYS):
                active = ActiveLanes(0, bottom - row, is_partial=True)
                for total, start in zip(totals, starts, strict=True):
                    item = io.read(start + row, WAYS, active)
                    longer = io.in_order(total.value, [item], positions + row)
                    total.value = where(active_mask(active, WAYS), longer, total.value)
            folded = reductions.in_pairs(
                partial(io.fold_pair, lanes=WAYS), [total.value for total in totals]
            )
            io.write(result.value, folded, count, WAYS, ActiveLanes(0, columns - column))
            result.value += inner


def _down_columns_in_order(target: Target, kind: Pass) -> None:
    """Each column has one accumulator. Squares are transposed in registers, to give each a lane."""
    stage = Stage()
    io = PassIo(stage, kind)
    last_square = stage.pointer()
    length, inner, band, count = stage.numbers(4)
    dtype, side = kind.source, WAYS
    # Each row of memory is one of the operand's columns.
    memory_row, first_row, columns, rows = stage.rectangle(length)
    matrix, first_column = memory_row // inner, memory_row % inner
    first_chunk = matrix * ((length + band - 1) // band) + first_row // band

    for column in loop(0, columns, side):
        starts = [io.address(minimum(column + k, columns - 1) * length) for k in range(side)]
        result = Variable(first_chunk * inner + first_column + column)
        for top in loop(0, rows, band):
            total, bottom = Variable(io.empty, side), minimum(top + band, rows)
            for next_row in loop(top, bottom, side):
                row = minimum(next_row, length - side - first_row)  # to stay within the column
                square = transposed([load(dtype, at + row * dtype.itemsize, side) for at in starts])
                position = first_row + row
                with when(next_row + side <= bottom):
                    for k in range(0, side, RUN):
                        total.value = io.in_order(total.value, square[k : k + RUN], position + k)
                with when(next_row + side > bottom):
                    for k, each in enumerate(square):
                        store(last_square + k * CACHE_LINE, each, side)
                    for due in loop(next_row - row, bottom - row):
                        item = load(dtype, last_square + due * CACHE_LINE, side)
                        total.value = io.in_order(total.value, [item], position + due)
            io.write(result.value, total.value, count, side, ActiveLanes(0, columns - column))
            result.value += inner
