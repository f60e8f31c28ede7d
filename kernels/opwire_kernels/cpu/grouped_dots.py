"""The kernel that multiplies several rows by a column-major matrix, which it reads where it lies.

A dot product that fills a whole vector ends by adding up all its lanes, which is slow. So here a
vector holds a short *run* of terms from each row of a *group*, and each result folds only a run.
That vector is multiplied by the same run of one column, repeated for each row.
"""

import operator
from collections.abc import Sequence

from opwire_core.dtypes import int64
from opwire_kernels.arithmetic.conversions import number
from opwire_kernels.cpu.gemv import DENSE_LEAD, copy_elements, readable_x
from opwire_kernels.cpu.machine_code import Target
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
    ActiveLanes,
    Integer,
    fold_lanes,
    join,
    load,
    prefetch,
    shuffle,
    store,
)
from opwire_kernels.language import Value, Variable, constant, loop, maximum, minimum, when

GROUP = 4
"""The rows in a group."""
MAX_GROUPS, _MAX_WIDTH = 3, 8
"""The most groups and the most columns of a tile."""


def scratch_elements(rows: Integer, depth: Integer) -> Integer:
    """The room for `x` interleaved, and for a row-major copy if it needs turning or converting."""
    return 2 * copy_elements(rows, depth)


def multiply(target: Target, product: Product, groups: int) -> None:
    """A tile has so many `groups`. Past the last row or column, that one is repeated."""
    dtype, lanes = product.dtype, max(lanes_for(target, product.dtype), GROUP)
    # Each group takes a register for each column's sums, and one for `x`.
    registers = registers_for(target, dtype)
    widest = _MAX_WIDTH if groups * (_MAX_WIDTH + 1) < registers else _MAX_WIDTH // 2

    for unit in units(product):
        x, last_group = _interleaved_x(target, product, unit, lanes), (unit.rows - 1) & -GROUP
        # The last few columns get a tile of half the width, if that holds them.
        in_wide_tiles = (unit.columns + (widest // 2 - 1)) & -widest
        spans = (0, in_wide_tiles, widest), (in_wide_tiles, unit.columns, widest // 2)
        for start, stop, width in spans:
            for column in loop(start, stop, width):
                for top in loop(0, unit.rows, groups * GROUP):
                    tops = [minimum(top + k * GROUP, last_group) for k in range(groups)]
                    _tile(target, unit, x, tops, column, width, lanes)


def _interleaved_x(target: Target, product: Product, unit: Unit, lanes: int) -> Matrix:
    """A copy of `x` in which each vector has one run of each row of a group, padded with zeros.

    Its addresses are right only for the first row of a group and the first term of a run.
    """
    dtype, size, run = product.dtype, product.dtype.itemsize, lanes // GROUP
    copy = Matrix(dtype, unit.scratch, ((unit.depth + (lanes - 1)) & -lanes) * size, GROUP * size)
    spare = unit.scratch + copy_elements(unit.rows, unit.depth) * size
    x = readable_x(target, product, unit._replace(scratch=spare), 0, unit.depth)
    for top in loop(0, unit.rows, GROUP):
        rows = [x.from_(minimum(top + at, unit.rows - 1), 0) for at in range(GROUP)]
        for k in loop(0, unit.depth, lanes):
            active = ActiveLanes(0, unit.depth - k)
            block = join([load(dtype, row.at(0, k), lanes, active) for row in rows])
            for first in range(0, lanes, run):
                picks = [lane // run * lanes + first + lane % run for lane in range(lanes)]
                store(copy.at(top, k + first), shuffle(block, picks), lanes)
    return copy


def _tile(
    target: Target,
    unit: Unit,
    x: Matrix,
    tops: Sequence[Value],
    column: Value,
    width: int,
    lanes: int,
) -> None:
    """Store the results of the groups that start at these rows, in `width` columns."""
    dtype, run, xs = x.dtype, lanes // GROUP, [x.from_(top, 0) for top in tops]
    ys = [unit.y.from_(0, minimum(column + at, unit.columns - 1)) for at in range(width)]
    sums = [[Variable(number(0, dtype), lanes) for _ in ys] for _ in xs]
    # Prefetches go to the columns of the next tile, or further if those are short.
    lead = maximum(constant(DENSE_LEAD, int64), _MAX_WIDTH * unit.y.column_step)

    def add_run(k: Value, offset: int = 0, active: ActiveLanes | None = None) -> None:
        factors = [load(dtype, each.from_(0, k).at(0, offset), lanes) for each in xs]
        for y, *totals in zip(ys, *sums, strict=True):
            terms = y.read(dtype, y.from_(k, 0).at(offset, 0), run, active)
            repeated = shuffle(terms, [lane % run for lane in range(lanes)])
            for factor, total in zip(factors, totals, strict=True):
                total.value = multiply_add(target, factor, repeated, total.value)

    def prefetch_terms(k: Value) -> None:
        for y in ys if unit.prefetches else ():
            prefetch(y.at(k, 0) + lead)

    in_vectors, in_runs = unit.depth & -lanes, unit.depth & -run
    for k in loop(0, in_vectors, lanes):
        prefetch_terms(k)
        for offset in range(0, lanes, run):
            add_run(k, offset)
    with when(in_vectors < unit.depth):
        prefetch_terms(unit.depth - 1)
        for k in loop(in_vectors, in_runs, run):
            add_run(k)
        if run > 1:
            with when(in_runs < unit.depth):
                add_run(in_runs, active=ActiveLanes(0, unit.depth - in_runs, is_partial=True))

    for top, totals in zip(tops, sums, strict=True):
        folded = fold_lanes(operator.add, join([each.value for each in totals]), run, width * GROUP)
        for at in range(GROUP):
            address = unit.out.at(minimum(top + at, unit.rows - 1), column)
            row = shuffle(folded, range(at, width * GROUP, GROUP))
            store(address, row, width, ActiveLanes(0, unit.columns - column))
