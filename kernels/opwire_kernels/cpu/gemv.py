"""The kernels that multiply a few vectors by a matrix, which they read once, where it lies."""

import operator
from collections.abc import Iterator, Sequence
from typing import Literal

from opwire_core.dtypes import DType, int64
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.arithmetic.conversions import dtype_of, number
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.packing import (
    SLACK,
    SQUARE,
    TINY_DEPTH,
    convert_rows,
    later_column,
    pack_columns,
    rows_of_tiny_columns,
)
from opwire_kernels.cpu.product_units import (
    Matrix,
    Product,
    Unit,
    lanes_for,
    multiply_add,
    registers_for,
    units,
)
from opwire_kernels.cpu.vectors import (
    AHEAD,
    ActiveLanes,
    Integer,
    fold_lanes,
    join,
    load,
    prefetch,
    prefetch_ahead,
    shuffle,
    store,
)
from opwire_kernels.language import Value, Variable, constant, loop, minimum, when

Columns = Literal["long", "gapped", "dense", "spread"]
"""*Long* columns are read as streams, far apart. So are *gapped* ones, which have up to a page
between gaps, and each prefetch the next. Short ones are taken with their neighbours, whose results
share one store. Those are *dense* if they lie end to end, and *spread* if there are gaps.
"""
SHORT_COLUMNS: tuple[Columns, ...] = "dense", "spread"

FEW_ROWS = 4
"""The most vectors that these kernels take at once, `dot_products` apart."""
MAX_HEIGHT = 6
"""The most vectors that `dot_products` takes in a pass. Their sums fill 3/4 of the registers."""
STREAMS = 8
"""The most rows or columns of the matrix that are read side by side.

Rows and long columns are far apart, so each moves straight on, as the CPU's prefetcher expects.
"""
NEIGHBOURS = 5
"""How many neighbouring rows are read together.

They and the next group, which is being prefetched, fit the fastest cache if each is up to a page.
"""
SHORT_DEPTH = 384
"""The most terms of a short column. For a lone row of `x` it is half that."""
THIN_DEPTH = 12
"""The most rows of a *thin* matrix, which can all be read side by side."""
SUMS_BYTES = 64 << 10
"""The most partial sums that `sum_of_rows` should have, so that they stay in the cache."""
DEPTH = 1 << 14
"""The most terms of each sum that `dot_products` takes at a time."""
DENSE_LEAD = 4 * AHEAD
"""The bytes ahead that dense columns are prefetched. A constant takes no register from the loop."""
_ONE_STRIP = 1 << 62
"""A width at which packing never starts a second strip, and so makes a plain row-major copy."""


def sum_of_rows(target: Target, product: Product) -> None:
    """For a row-major matrix: the result is the sum of its rows, each times an element of `x`."""
    lanes = lanes_for(target, product.dtype)
    for unit in units(product):
        _clear_results(unit, lanes)
        done: Value | int = 0
        for count in STREAMS, 2, 1:
            length = (unit.depth - done) // count
            streams = [done + at * length for at in range(count)]
            with when(unit.columns <= lanes):
                _add_short_rows(target, unit, streams, length)
            with when(unit.columns > lanes):
                for k in loop(0, length):
                    _take_long_rows(target, unit, k, streams, adds=True, lead=_stream_lead(target))
            done += count * length


def sum_of_neighbouring_rows(target: Target, product: Product) -> None:
    """As `sum_of_rows`, for rows of up to a page, which come faster from a cache in their order.

    Each group of rows prefetches the next group, so no gap between rows is fetched.
    """
    for unit in units(product):
        _clear_results(unit, lanes_for(target, product.dtype))
        whole = unit.depth - unit.depth % NEIGHBOURS
        for first, stop, count in (0, whole, NEIGHBOURS), (whole, unit.depth, 1):
            for k in loop(first, stop, count):
                lead = count * unit.y.row_step
                _take_long_rows(target, unit, k, range(count), adds=True, lead=lead)


def sum_of_few_rows(target: Target, product: Product, depth: int) -> None:
    """As `sum_of_rows`, for a thin matrix, in one pass."""
    for unit in units(product):
        _take_long_rows(target, unit, 0, range(depth), adds=False)


def _clear_results(unit: Unit, lanes: int) -> None:
    for row in loop(0, unit.rows):
        for column in loop(0, unit.columns, lanes):
            active = ActiveLanes(0, unit.columns - column)
            store(unit.out.at(row, column), number(0, unit.out.dtype), lanes, active)


def _take_long_rows(
    target: Target,
    unit: Unit,
    k: Value | int,
    streams: Sequence[Value | int],
    *,
    adds: bool,
    lead: Value | int = 0,
) -> None:
    """Sum row `k` of each stream. That is stored as the result, unless it `adds` to it.

    A pass that adds prefetches `lead` bytes ahead.
    """
    dtype, y = unit.out.dtype, unit.y
    for row in loop(0, unit.rows):
        weights = [unit.x.read(dtype, unit.x.at(row, k + start)) for start in streams]
        for column, lanes, active in _vectors(unit.columns, lanes_for(target, dtype)):
            total = number(0, dtype)
            for start, weight in zip(streams, weights, strict=True):
                address = y.from_(k, 0).at(start, column)
                if adds and unit.prefetches:  # The CPU foresees a lone pass better by itself.
                    prefetch_ahead(address + lead, lanes * y.dtype.itemsize, 0)
                line = y.read(dtype, address, lanes, active)
                total = multiply_add(target, weight, line, total)
            address = unit.out.at(row, column)
            if adds:
                total = load(dtype, address, lanes, active) + total
            store(address, total, lanes, active)


def _add_short_rows(target: Target, unit: Unit, streams: Sequence[Value], length: Value) -> None:
    """Add `length` rows of each stream, with the bits of long rows. The sums stay in a register."""
    x, y, dtype, lanes = unit.x, unit.y, unit.out.dtype, lanes_for(target, unit.out.dtype)
    active = ActiveLanes(0, unit.columns, is_partial=True)
    for row in loop(0, unit.rows):
        sums = Variable(load(dtype, unit.out.at(row, 0), lanes, active))
        for k in loop(0, length):
            total = number(0, dtype)
            for start in streams:
                weight = x.read(dtype, x.from_(row, start).at(0, k))
                address = y.from_(start, 0).at(k, 0)
                if unit.prefetches:
                    prefetch_ahead(address, lanes * y.dtype.itemsize, _stream_lead(target))
                total = multiply_add(target, weight, y.read(dtype, address, lanes, active), total)
            sums.value += total
        store(unit.out.at(row, 0), sums.value, lanes, active)


def _vectors(length: Value, lanes: int) -> Iterator[tuple[Value, int, ActiveLanes | None]]:
    """Loop along a line, by two registers while it can. Yields each step's start and lanes."""
    in_pairs, in_registers = length & (-2 * lanes), length & -lanes
    for start in loop(0, in_pairs, 2 * lanes):
        yield start, 2 * lanes, None
    with when(in_pairs < in_registers):
        yield in_pairs, lanes, None
    with when(in_registers < length):
        yield in_registers, lanes, ActiveLanes(0, length - in_registers, is_partial=True)


def dot_products(target: Target, product: Product, height: int, kind: Columns) -> None:
    """For a column-major matrix: each result is the dot product of a column with a row of `x`.

    It takes `height` rows at a time. Past the last row, that one is repeated.
    """
    dtype, streams, lanes = product.dtype, STREAMS, lanes_for(target, product.dtype)
    lone_lanes, is_short = lanes, kind in SHORT_COLUMNS
    if height > 1:  # A column meets all the rows at once.
        streams = registers_for(target, dtype) * 3 // 4 // MAX_HEIGHT
    elif not is_short:  # A lone column has still more registers to spare.
        streams, lanes, lone_lanes = STREAMS // 2, 2 * lanes, 4 * lanes

    for unit in units(product):
        for start, depth in _steps_of_terms(unit, is_short):
            x, y = readable_x(target, product, unit, start, depth), unit.y.from_(start, 0)
            for top in loop(0, unit.rows, height):
                rows = [top, *(minimum(top + at, unit.rows - 1) for at in range(1, height))]
                xs = [x.from_(row, 0) for row in rows]
                for columns in _groups(unit.columns, streams, are_neighbours=is_short):
                    lines = [y.from_(0, column) for column in columns]
                    own_lanes = lanes if len(lines) > 1 else lone_lanes
                    dots = _dots(target, xs, lines, depth, own_lanes, kind, unit.prefetches)
                    if is_short:
                        for row, totals in zip(rows, dots, strict=True):
                            store(unit.out.at(row, columns[0]), totals, len(columns))
                    else:
                        _store_apart(unit, top, columns, dots, adds=start > 0)


def _steps_of_terms(unit: Unit, is_short: bool) -> Iterator[tuple[Value, Value]]:
    """Loop over each step's first term and count. Short columns are spared a loop of one turn."""
    if is_short:
        yield constant(0, int64), unit.depth
        return
    for start in loop(0, unit.depth, unit.step):
        yield start, minimum(unit.depth - start, unit.step)


def tiny_dot_products(target: Target, product: Product, depth: int, is_dense: bool) -> None:
    """For columns of a few elements, which each get one lane. The matrix is at least a vector wide.

    A unit's last vector overlaps the columns before it, and stores their results again.
    """
    dtype, lanes = product.dtype, lanes_for(target, product.dtype)
    read_rows = _rows_of_dense_columns if is_dense else _rows_of_spread_columns
    for unit in units(product):
        for next_column in loop(0, unit.columns, lanes):
            column = minimum(next_column, unit.columns - lanes)
            lines = read_rows(unit.y.from_(0, column), dtype, depth, lanes)
            for row in loop(0, unit.rows):
                total = number(0, dtype)
                for k, line in enumerate(lines):
                    total = multiply_add(target, unit.x.read(dtype, unit.x.at(row, k)), line, total)
                store(unit.out.at(row, column), total, lanes)


def _rows_of_dense_columns(y: Matrix, dtype: DType, depth: int, lanes: int) -> list[Element]:
    """The first vector of each row, where the columns lie end to end."""
    nbytes = lanes * y.dtype.itemsize
    prefetch_ahead(y.address, depth * nbytes, AHEAD)
    block = join([y.read(dtype, y.address + k * nbytes, lanes) for k in range(depth)])
    return [shuffle(block, range(k, depth * lanes, depth)) for k in range(depth)]


def _rows_of_spread_columns(y: Matrix, dtype: DType, depth: int, lanes: int) -> list[Element]:
    """As `_rows_of_dense_columns`, where there may be gaps between the columns."""
    lines = []
    for k in range(0, depth, TINY_DEPTH):
        rows = min(depth - k, TINY_DEPTH)
        lines += rows_of_tiny_columns(y.from_(k, 0), dtype, constant(rows, int64), lanes)[:rows]
    return lines


def _store_apart(
    unit: Unit, top: Value, columns: Sequence[Value], dots: Sequence[Element], *, adds: Value
) -> None:
    """Store each lane in its own column, or add it to what is there. Repeated rows are left out."""
    for at, totals in enumerate(dots):
        with when(top + at < unit.rows):
            for lane, column in enumerate(columns):
                address, total = unit.out.at(top + at, column), Variable(shuffle(totals, [lane]))
                with when(adds):
                    total.value += load(dtype_of(totals), address)
                store(address, total.value)


def copy_elements(rows: Integer, step: Integer) -> Integer:
    """The room for any copy that `readable_x` makes."""
    return (rows + SQUARE) * (step + SLACK)


def readable_x(
    target: Target, product: Product, unit: Unit, start: Value | int, depth: Value
) -> Matrix:
    """So many columns of `x` from `start` on, row-major and in the result's dtype."""
    dtype, source = product.dtype, unit.x.from_(0, start)
    if product.x_is_row_major and product.x is dtype:
        return source
    copy = Matrix(dtype, unit.scratch, (unit.step + SLACK) * dtype.itemsize, dtype.itemsize)
    lanes = lanes_for(target, dtype)
    if product.x_is_row_major:
        convert_rows(source, unit.rows, depth, copy, lanes)
    else:
        pack_columns(source, unit.rows, depth, copy, 0, _ONE_STRIP, lanes, grain=min(lanes, SQUARE))
    return copy


def _groups(columns: Value, streams: int, *, are_neighbours: bool) -> Iterator[list[Value]]:
    """Loop over the columns, so many at a time, and then over any that are left."""
    groups = columns // streams
    pitch, spacing = (streams, 1) if are_neighbours else (1, groups)
    for group in loop(0, groups):
        yield [group * pitch + at * spacing for at in range(streams)]
    for column in loop(groups * streams, columns):
        yield [column]


def _dots(
    target: Target,
    xs: list[Matrix],
    lines: list[Matrix],
    depth: Value,
    lanes: int,
    kind: Columns,
    prefetches: bool,
) -> list[Element]:
    """The first row of each of `xs` by the first column of each of `lines`, in a lane for each."""
    dtype, rows = xs[0].dtype, len(xs)
    totals = [[Variable(number(0, dtype), lanes) for _ in lines] for _ in xs]

    def add(k: Value, active: ActiveLanes | None) -> None:
        # The vectors of `y` stay in registers, which then have room for only one row of `x`.
        terms = []
        for y in lines:
            if kind == "dense":
                prefetch(y.at(k, 0) + DENSE_LEAD)
            elif kind == "spread":
                prefetch(later_column(y.from_(k, 0)))
            elif prefetches and len(lines) > 1:  # The CPU foresees a lone column by itself.
                lead = y.column_step if kind == "gapped" else _stream_lead(target, is_far=rows > 1)
                prefetch_ahead(y.at(k, 0) + lead, lanes * y.dtype.itemsize, 0)
            terms.append(y.read(dtype, y.at(k, 0), lanes, active))
        for x, row in zip(xs, totals, strict=True):
            factor = x.read(dtype, x.at(0, k), lanes, active)
            for term, total in zip(terms, row, strict=True):
                total.value = multiply_add(target, factor, term, total.value)

    whole = depth & -lanes
    for k in loop(0, whole, lanes):
        add(k, None)
    with when(whole < depth):
        add(whole, ActiveLanes(0, depth - whole, is_partial=True))
    if kind == "spread":  # Before a gap, a column's last vector may end in a further cache line.
        for y in lines:
            prefetch(later_column(y.from_((depth - 1) | (lanes - 1), 0)))
    joined, width = join([total.value for row in totals for total in row]), len(lines)
    folded = fold_lanes(operator.add, joined, lanes, rows * width)
    return [shuffle(folded, range(row * width, (row + 1) * width)) for row in range(rows)]


def _stream_lead(target: Target, is_far: bool = False) -> int:
    """How many bytes ahead to prefetch a long row or column.

    Only a core with 64-byte vectors draws enough from memory to gain by asking early. The lead is
    doubled where it `is_far`, which suits columns that several rows of `x` meet.
    """
    ahead = AHEAD if target.vector_bytes >= 64 else AHEAD // 4
    return 2 * ahead if is_far else ahead
