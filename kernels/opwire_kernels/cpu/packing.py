"""Copying a block of a matrix to scratch memory, in the dtype and order that a product reads."""

from opwire_kernels.cpu.product_units import Matrix
from opwire_kernels.cpu.vectors import ActiveLanes, prefetch, store, transposed
from opwire_kernels.language import Value, loop, minimum

SLACK = 16
"""Packing stores whole vectors, which may reach so many elements past the end of a strip."""
SQUARE = 8
"""The most rows and columns that are transposed at once."""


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
            prefetch(source.at(k + 8, column))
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
    for column in loop(0, (columns + (grain - 1)) & -grain, side):
        starts = [source.at(0, minimum(column + at, columns - 1)) for at in range(side)]
        target = strip.at(0, column & (width - 1)) + (column & -width) * column_bytes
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


def convert_rows(source: Matrix, rows: Value, columns: Value, copy: Matrix, lanes: int) -> None:
    """Copy a block in another dtype, with its rows padded to whole vectors.

    It is row-major, unless the vectors have one lane.
    """
    for row in loop(0, rows):
        for k in loop(0, columns, lanes):
            active = ActiveLanes(0, columns - k) if lanes > 1 else None
            line = source.read(copy.dtype, source.at(row, k), lanes, active)
            store(copy.at(row, k), line, lanes)
