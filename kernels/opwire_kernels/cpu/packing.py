"""Copying a block of a matrix to scratch memory, in the dtype and order that a product reads."""

from opwire_core.dtypes import DType, int64
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.cpu.product_units import Matrix
from opwire_kernels.cpu.vectors import (
    AHEAD,
    ActiveLanes,
    join,
    prefetch,
    prefetch_ahead,
    shuffle,
    store,
    transposed,
)
from opwire_kernels.language import Value, constant, loop, maximum, minimum, where

SLACK = 16
"""Packing stores whole vectors, which may reach so many elements past the end of a strip."""
SQUARE = 8
"""The most rows and columns that are transposed at once."""
TINY_DEPTH = 4
"""Columns that would not fill a square are *tiny*. So many of their rows are read at once."""
_LEAD_ROWS, _LEAD_COLUMNS = 8, 32


def pack_rows(
    source: Matrix,
    depth: Value,
    columns: Value,
    strip: Matrix,
    column_bytes: Value | int,
    width: int,
    lanes: int,
) -> None:
    """Copy a row-major block into strips of `width` columns, padded with zeros.

    The strip that starts at column `c` lies `c * column_bytes` after the first.
    """
    dtype = strip.dtype
    for k in loop(0, depth):
        for column in loop(0, columns, width):
            prefetch_ahead(source.at(k + _LEAD_ROWS, column), width * source.dtype.itemsize, 0)
            prefetch(strip.at(k + 2, 0) + column * column_bytes)  # or each store would wait
            for at in range(0, width, lanes):
                line = source.read(
                    dtype, source.at(k, column + at), lanes, ActiveLanes(0, columns - column - at)
                )
                store(strip.at(k, at) + column * column_bytes, line, lanes)


def pack_columns(
    source: Matrix,
    depth: Value,
    columns: Value,
    strip: Matrix,
    column_bytes: Value | int,
    width: int,
    lanes: int,
    grain: int | None = None,
) -> None:
    """As `pack_rows`, for a column-major block.

    The last column is repeated, up to a multiple of `grain` or else to the end of its strip.
    """
    grain = grain or width
    dtype, side = strip.dtype, min(lanes, SQUARE)
    source = source._replace(row_step=source.dtype.itemsize)

    def place_of(column: Value) -> Value:
        return strip.at(0, column & (width - 1)) + (column & -width) * column_bytes

    in_vectors = where(depth < SQUARE, columns & -lanes, 0)
    for column in loop(0, in_vectors, lanes):
        for k in loop(0, depth, TINY_DEPTH):
            lines = rows_of_tiny_columns(source.from_(k, column), dtype, depth - k, lanes)
            for at, line in enumerate(lines):
                store(place_of(column) + (k + at) * strip.row_step, line, lanes)
    for column in loop(in_vectors, (columns + (grain - 1)) & -grain, side):
        starts = [source.at(0, minimum(column + at, columns - 1)) for at in range(side)]
        target = place_of(column)
        for k in loop(0, depth, side):
            addresses = [start + k * source.row_step for start in starts]
            lines = [
                source.read(dtype, address, side, ActiveLanes(0, depth - k))
                for address in addresses
            ]
            for address in addresses:
                prefetch(address + side * source.column_step)
            for at, line in enumerate(transposed(lines)):
                prefetch(target + (k + at + side) * strip.row_step)
                store(target + (k + at) * strip.row_step, line, side)


def rows_of_tiny_columns(source: Matrix, dtype: DType, depth: Value, lanes: int) -> list[Element]:
    """The first vector of each of `TINY_DEPTH` rows. Those from `depth` on are zeros."""
    for k in range(lanes):
        prefetch(later_column(source.from_(0, k)))
    active = ActiveLanes(0, depth, is_partial=True)
    block = join([source.read(dtype, source.at(0, k), TINY_DEPTH, active) for k in range(lanes)])
    return [shuffle(block, range(k, lanes * TINY_DEPTH, TINY_DEPTH)) for k in range(TINY_DEPTH)]


def later_column(source: Matrix) -> Value:
    """Where to prefetch among short columns. If they lie far apart, it is the start of one."""
    return source.address + maximum(constant(_LEAD_COLUMNS, int64) * source.column_step, 2 * AHEAD)


def convert_rows(source: Matrix, rows: Value, columns: Value, copy: Matrix, lanes: int) -> None:
    """Copy a row-major block in another dtype, with its rows padded to whole vectors."""
    for row in loop(0, rows):
        for k in loop(0, columns, lanes):
            line = source.read(copy.dtype, source.at(row, k), lanes, ActiveLanes(0, columns - k))
            store(copy.at(row, k), line, lanes)
