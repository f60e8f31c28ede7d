"""The kernels that multiply a few vectors by a matrix, which they read once, where it lies."""

import operator

from opwire_kernels.arithmetic.conversions import number
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.product_units import Matrix, Product, Unit, lanes_for, multiply_add, units
from opwire_kernels.cpu.vectors import ActiveLanes, fold_lanes, load, prefetch_ahead, store
from opwire_kernels.language import Value, Variable, loop, minimum, when

STREAMS = 8
"""How many rows of the matrix `sum_of_rows` reads side by side. `dot_products` reads half as many
columns.

They are spaced evenly, so each moves straight on through memory, as the CPU's prefetcher expects.
"""
SUMS_BYTES = 64 << 10
"""The most partial sums that `sum_of_rows` should have, so that they stay in the cache."""
DEPTH = 1 << 14
"""The most terms of each sum that `dot_products` takes at a time."""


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
                    _prefetch_stream(target, address, lanes * product.y.itemsize)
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
    lanes = 2 * lanes_for(target, dtype)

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
            spacing = unit.columns // (streams := STREAMS // 2)
            for first, stop, count in (0, spacing, streams), (spacing * streams, unit.columns, 1):
                for column in loop(first, stop):
                    columns = [column + at * spacing for at in range(count)]
                    lines = [y.from_(0, each) for each in columns]
                    for row in loop(0, unit.rows):
                        totals = _dots(target, x.from_(row, 0), lines, depth)
                        for each, total in zip(columns, map(Variable, totals), strict=True):
                            with when(start > 0):
                                total.value += load(dtype, unit.out.at(row, each))
                            store(unit.out.at(row, each), total.value)


def _dots(target: Target, x: Matrix, lines: list[Matrix], depth: Value) -> list[Value]:
    """The first row of `x` times the first column of each of the `lines`."""
    dtype, lanes = x.dtype, 2 * lanes_for(target, x.dtype)
    totals = [Variable(number(0, dtype), lanes) for _ in lines]

    def add(k: Value, left: Value | None) -> None:
        factor = x.read(dtype, x.at(0, k), lanes, left)
        for y, total in zip(lines, totals, strict=True):
            _prefetch_stream(target, y.at(k, 0), lanes * y.dtype.itemsize)
            line = y.read(dtype, y.at(k, 0), lanes, left)
            total.value = multiply_add(target, factor, line, total.value)

    whole = depth & -lanes
    for k in loop(0, whole, lanes):
        add(k, None)
    with when(whole < depth):
        add(whole, depth - whole)
    return [fold_lanes(operator.add, total.value, lanes) for total in totals]


def _prefetch_stream(target: Target, address: Value, nbytes: int) -> None:
    """Only a core with 64-byte vectors draws enough from memory to gain by asking early."""
    prefetch_ahead(address, nbytes, 2048 if target.vector_bytes >= 64 else 512)
