"""The kernels that reduce lines in the order of columns: of a matrix, and of a transposed one."""

import math
from collections.abc import Iterator

from opwire_core.dtypes import int64
from opwire_kernels.arithmetic.reductions import RUN, Accumulator
from opwire_kernels.cpu.addresses import CACHE_LINE
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.reductions.orders import BAND, WAYS
from opwire_kernels.cpu.reductions.passes import Pass, PassIo
from opwire_kernels.cpu.tiles import Stage
from opwire_kernels.cpu.vectors import (
    AHEAD,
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
    break_if,
    constant,
    loop,
    minimum,
    repeat,
    tree_leaves,
    when,
    where,
)


def down_columns(
    target: Target, kind: Pass, known_width: int | None, ways: int, prefetches: bool
) -> None:
    """Each column has a lane. Rows of a known width are each one vector, and need no mask."""
    stage = Stage()
    io = PassIo(stage, kind)
    open_accumulators = stage.pointer()
    length, inner, band, count, most_columns, gap = stage.numbers(6)
    stride = inner + gap
    lanes = known_width or 2 * target.vector_bytes // max(kind.source.itemsize, 4)
    slot = WORD * len(tree_leaves(io.empty))

    def place(way: Value | int, column: Value) -> Value:
        return open_accumulators + (way * most_columns + column) * slot

    def take_rows(
        into: Variable[Accumulator],
        first: Value,
        position: Value,
        height: Value,
        lead: Value,
        active: ActiveLanes | None,
    ) -> None:
        """Take one in every `ways` of so many rows. A tile may end at any, so they go in order.

        The `lead` is how many elements ahead to prefetch.
        """

        def take(row: Value, run: int) -> None:
            rows = [row + k * ways for k in range(run)]
            for each in rows if prefetches else ():
                io.prefetch(first + each * stride + lead, lanes)
            items = [io.read(first + each * stride, lanes, active) for each in rows]
            into.value = io.in_order(into.value, items, position + row, ways)

        # A CPU prefetches for a load instruction that keeps to one row. A tile gives each way two
        # runs of rows, so both are recorded, and no instruction has to take turns between rows.
        in_runs = (height + (ways - 1)) & (-RUN * ways)
        in_two_runs = in_runs & (-2 * RUN * ways)
        for row in loop(0, in_two_runs, 2 * RUN * ways):
            take(row, RUN)
            take(row + RUN * ways, RUN)
        with when(in_two_runs < in_runs):
            take(in_two_runs, RUN)
        for row in loop(in_runs, height, ways):
            take(row, 1)

    def vectors() -> Iterator[tuple[Value, ActiveLanes | None]]:
        """The first column of each whole vector, and then that of a ragged one, with its lanes."""
        whole = columns if known_width else columns & -lanes
        for column in loop(0, whole, lanes):
            yield column, None
        if not known_width:
            with when(whole < columns):
                yield whole, ActiveLanes(0, columns - whole, is_partial=True)

    def write(chunk: Value, column: Value, total: Accumulator) -> None:
        active = ActiveLanes(0, columns - column)
        io.write(chunk * inner + first_column + column, total, count, lanes, active)

    line, first_column, rows, columns = stage.rectangle(inner)
    io.skip(line * gap)
    first = line % length
    chunk = line // length * ((length + band - 1) // band) + first // band
    progress = Variable((constant(0, int64), first, first % band, chunk))
    with repeat():
        done, position, taken, chunk = progress.value
        break_if(done >= rows)
        due = minimum(band - taken, length - position)
        height = minimum(rows - done, due)
        # After a chunk's last rows come its first ones again, in the next panel of columns.
        ends_panel = (height == due) & (first_column + columns < inner)
        lead = where(ends_panel, columns - taken * stride, RUN * stride)
        for top in loop(0, minimum(height, ways) if ways > 1 else constant(1, int64)):
            way = (taken + top) & (ways - 1)
            for column, active in vectors():
                total = Variable(io.empty, lanes)
                with when(taken + top >= ways):
                    total.value = reload(place(way, column), io.empty, lanes)
                start = (done + top) * stride + column
                take_rows(total, start, position + top, height - top, lead, active)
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
                    write(chunk, column, io.fold(totals.__getitem__, range(ways)))
        following = where(position + height == length, 0, position + height)
        progress.value = done + height, following, constant(0, int64), chunk + 1


def down_transposed_columns(target: Target, kind: Pass, band: int) -> None:
    """Each chunk's accumulators are one vector. Those of `WAYS` columns are folded together.

    The columns are read one after another, since memory comes fastest in a single stream.
    """
    stage = Stage()
    io = PassIo(stage, kind)
    unfolded = stage.pointer()
    length, inner, count, gap = stage.numbers(4)
    # Each row of memory is one of the operand's columns.
    first_column, first_row, columns, rows = stage.rectangle(length)
    io.skip(first_column * gap)
    positions = first_row + lane_numbers(WAYS, int64)
    slot, chunks = WAYS * WORD * len(tree_leaves(io.empty)), (rows + band - 1) // band
    # Only a column's last chunk can end within a vector, so one mask serves them all.
    ragged = ActiveLanes(0, length & (WAYS - 1), is_partial=True)
    is_in_column = active_mask(ragged, WAYS)

    in_chunks, in_runs, in_vectors = rows - rows % band, rows & (-RUN * WAYS), rows & -WAYS

    def with_rows(
        total: Accumulator,
        start: Value,
        row: Value,
        vectors: int,
        active: ActiveLanes | None = None,
    ) -> Accumulator:
        io.prefetch(start + row, vectors * WAYS, AHEAD)
        items = [io.read(start + row + k * WAYS, WAYS, active) for k in range(vectors)]
        return io.in_order(total, items, positions + row, WAYS)

    def whole_chunk(start: Value, top: Value) -> Accumulator:
        """Unrolled, since a chunk is so short that a loop's own steps would slow it."""
        total, step = Variable(io.empty, WAYS), math.gcd(band, 2 * BAND)
        for first in loop(0, constant(band, int64), step):
            for row in range(0, step, RUN * WAYS):
                total.value = with_rows(total.value, start, top + first + row, RUN)
        return total.value

    def last_chunk(start: Value) -> Accumulator:
        total = Variable(io.empty, WAYS)
        for first, stop, vectors in (in_chunks, in_runs, RUN), (in_runs, in_vectors, 1):
            for row in loop(first, stop, vectors * WAYS):
                total.value = with_rows(total.value, start, row, vectors)
        with when(in_vectors < rows):
            with_last = with_rows(total.value, start, in_vectors, 1, ragged)
            total.value = where(is_in_column, with_last, total.value)
        return total.value

    for column in loop(0, columns, WAYS):
        for k in loop(0, constant(WAYS, int64)):
            start = minimum(column + k, columns - 1) * (length + gap)
            place = Variable(unfolded + k * slot)
            for top in loop(0, in_chunks, band):
                spill(place.value, whole_chunk(start, top), WAYS)
                place.value += WAYS * slot
            with when(in_chunks < rows):
                spill(place.value, last_chunk(start), WAYS)
        for chunk in loop(0, chunks):
            folded = io.fold_together([unfolded + (chunk * WAYS + k) * slot for k in range(WAYS)])
            result = (first_row // band + chunk) * inner + first_column + column
            io.write(result, folded, count, WAYS, ActiveLanes(0, columns - column))


def down_transposed_columns_in_order(target: Target, kind: Pass, band: int) -> None:
    """Each column has one accumulator. Squares are transposed in registers, to give each a lane."""
    stage = Stage()
    io = PassIo(stage, kind)
    last_square = stage.pointer()
    length, inner, count, gap = stage.numbers(4)
    dtype, side, stride = kind.source, WAYS, length + gap
    # Each row of memory is one of the operand's columns.
    first_column, first_row, columns, rows = stage.rectangle(length)
    io.skip(first_column * gap)

    for column in loop(0, columns, side):
        starts = [io.address(minimum(column + k, columns - 1) * stride) for k in range(side)]
        result = Variable(first_row // band * inner + first_column + column)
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
