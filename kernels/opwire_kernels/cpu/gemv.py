"""The kernels that multiply a few vectors by a matrix, which they read once, where it lies."""

import operator

from opwire_kernels.arithmetic.conversions import number
from opwire_kernels.cpu.addresses import CACHE_LINE
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.product_units import Matrix, Product, Unit, lanes_for, multiply_add, units
from opwire_kernels.cpu.vectors import ActiveLanes, fold_lanes, load, prefetch, store
from opwire_kernels.language import Value, Variable, loop, minimum, when

STREAMS = 8
"""How many rows or columns of the matrix are read side by side.

They are spaced evenly, so each moves straight on through memory, as the CPU's prefetcher expects.
"""
SUMS_BYTES = 16 << 10
"""The most partial sums that `sum_of_rows` should have, so that they stay in the cache."""
DEPTH = 4096
"""The most terms of each sum that `dot_products` takes at a time."""
_AHEAD = 512
"""How many bytes ahead it prefetches, since the CPU's own prefetcher stops at each page's end."""


def sum_of_rows(target: Target, product: Product) -> None:
    """For a row-major matrix: the result is the sum of its rows, each times an element of `x`."""
    dtype, lanes = product.dtype, 2 * lanes_for(target, product.dtype)

    def add_rows(unit: Unit, k: Value, count: int, spacing: Value) -> None:
        y = unit.y._replace(column_step=product.y.itemsize).from_(k, 0)
        for row in loop(0, unit.rows):
            weights = [unit.x.read(dtype, unit.x.at(row, k + at * spacing)) for at in range(count)]

            def add(
                column: Value, left: Value | None, row: Value = row, weights: list[Value] = weights
            ) -> None:
                total = number(0, dtype)
                for at, weight in enumerate(weights):
                    address = y.at(at * spacing, column)
                    # The stream's next row, which the CPU's own prefetcher would find late.
                    for offset in range(0, lanes * product.y.itemsize, CACHE_LINE):
                        prefetch(address + y.row_step + offset)
                    total = multiply_add(target, weight, y.read(dtype, address, lanes, left), total)
                active = None if left is None else ActiveLanes(0, left)
                address = unit.out.at(row, column)
                store(address, load(dtype, address, lanes, active) + total, lanes, active)

            whole = unit.columns & -lanes
            for column in loop(0, whole, lanes):
                add(column, None)
            with when(whole < unit.columns):
                add(whole, unit.columns - whole)

    for unit in units(product):
        for row in loop(0, unit.rows):
            for column in loop(0, unit.columns, lanes):
                active = ActiveLanes(0, unit.columns - column)
                store(unit.out.at(row, column), number(0, dtype), lanes, active)
        spacing = unit.depth // STREAMS
        for k in loop(0, spacing):
            add_rows(unit, k, STREAMS, spacing)
        for k in loop(spacing * STREAMS, unit.depth):
            add_rows(unit, k, 1, spacing)


def dot_products(target: Target, product: Product) -> None:
    """For a column-major matrix: each result is the dot product of a column with a row of `x`."""
    dtype, size = product.dtype, product.dtype.itemsize
    lanes, streams = 2 * lanes_for(target, dtype), STREAMS // 2

    for unit in units(product):
        x = Matrix(dtype, unit.scratch, unit.step * size, size)
        for start in loop(0, unit.depth, unit.step):
            depth = minimum(unit.depth - start, unit.step)
            chunk = lanes if product.x_is_row_major else 1
            for row in loop(0, unit.rows):
                for k in loop(0, depth, chunk):
                    left = depth - k if chunk > 1 else None
                    line = unit.x.read(dtype, unit.x.at(row, start + k), chunk, left)
                    store(x.at(row, k), line, chunk, None if left is None else ActiveLanes(0, left))
            y = unit.y.from_(start, 0)._replace(row_step=product.y.itemsize)
            spacing = (unit.columns + (streams - 1)) // streams
            for first in loop(0, spacing):
                # Columns past the end repeat the last one, and are not stored.
                columns = [first + at * spacing for at in range(streams)]
                starts = [y.at(0, minimum(column, unit.columns - 1)) for column in columns]
                for row in loop(0, unit.rows):
                    totals = _dots(target, x.from_(row, 0), y, starts, depth, lanes)
                    for column, total in zip(columns, totals, strict=True):
                        with when(column < unit.columns):
                            address, value = unit.out.at(row, column), Variable(total)
                            with when(start > 0):
                                value.value += load(dtype, address)
                            store(address, value.value)


def _dots(
    target: Target, x: Matrix, y: Matrix, starts: list[Value], depth: Value, lanes: int
) -> list[Value]:
    """The dot product of the first row of `x` with each column of `y` that starts at `starts`."""
    dtype = x.dtype
    sums = [Variable(number(0, dtype), lanes) for _ in starts]

    def add(k: Value, left: Value | None) -> None:
        factor = x.read(dtype, x.at(0, k), lanes, left)
        for start, total in zip(starts, sums, strict=True):
            address = start + k * y.row_step
            prefetch(address + _AHEAD)
            total.value = multiply_add(
                target, factor, y.read(dtype, address, lanes, left), total.value
            )

    whole = depth & -lanes
    for k in loop(0, whole, lanes):
        add(k, None)
    with when(whole < depth):
        add(whole, depth - whole)
    return [fold_lanes(operator.add, total.value, lanes) for total in sums]
