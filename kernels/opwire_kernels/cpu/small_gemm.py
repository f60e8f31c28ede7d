"""The kernel that multiplies by a matrix so small that it stays in the first-level cache.

Blocking would cost more than it saves. So `x` is read where it lies, and each tile of the result
takes all its terms at once. A tile that would pass an edge repeats its last row, or overlaps its
last two vectors, and so stores some results twice. Only rows shorter than a vector need a mask.
"""

from collections.abc import Sequence
from typing import TypeVar

from opwire_core.dtypes import Kind
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.packing import SLACK, SQUARE, convert_rows, pack_columns, pack_rows
from opwire_kernels.cpu.product_units import Matrix, Product, TileSums, Unit, lanes_for, units
from opwire_kernels.cpu.vectors import ActiveLanes, load, prefetch, store
from opwire_kernels.language import Value, loop, maximum, minimum, when, where

Integer = TypeVar("Integer", int, Value)

MAX_BYTES = 32 << 10
"""The largest `y` that this kernel takes. It packs one whose rows are spread over more."""
MAX_ROW_SPAN = 128 << 10
"""The most bytes that a row of `x` may span. Elements further apart often evict each other."""
HEIGHT, MAX_VECTORS = 4, 4
"""The rows of a tile, and the most vectors across it."""


def scratch_elements(depth: Integer, lines: Integer) -> Integer:
    """The room to pack so many columns of `y`, or rows of `x`."""
    return (depth + SLACK) * (lines + SLACK)


def multiply(target: Target, product: Product) -> None:
    dtype, lanes = product.dtype, lanes_for(target, product.dtype)
    # Each vector across a tile takes a register for each row's sums, and one for `y`.
    registers = target.vector_registers // (2 if dtype.kind is Kind.COMPLEX else 1)
    most = min((registers - 1) // (HEIGHT + 1), MAX_VECTORS)

    for unit in units(product):
        operands = _readable_x(product, unit, lanes), _readable_y(product, unit, lanes)
        for column in loop(0, unit.columns, most * lanes):
            needed = minimum((unit.columns - column + (lanes - 1)) // lanes, most)
            for vectors in range(1, most + 1):
                with when(needed == vectors):
                    *starts, last = (column + k * lanes for k in range(vectors))
                    starts.append(maximum(minimum(last, unit.columns - lanes), 0))
                    _strip(target, unit, operands, starts, is_narrow=2 * vectors <= most)


def _readable_x(product: Product, unit: Unit, lanes: int) -> Matrix:
    """`x` in the result's dtype. A converted one keeps its order in memory."""
    dtype, size = product.dtype, product.dtype.itemsize
    if product.x is dtype:
        return unit.x
    source, lines, length = unit.x, unit.rows, unit.depth
    if not product.x_is_row_major:
        source, lines, length = source.transposed(), length, lines
    after_y = unit.scratch + (scratch_elements(unit.depth, unit.columns) & -lanes) * size
    converted = Matrix(dtype, after_y, _in_vectors(length, lanes) * size, size)
    convert_rows(source, lines, length, converted, lanes)
    return converted if product.x_is_row_major else converted.transposed()


def _readable_y(product: Product, unit: Unit, lanes: int) -> Matrix:
    """`y` with rows of at least a whole vector. It is packed unless it lies so already."""
    dtype, size = product.dtype, product.dtype.itemsize
    packed = Matrix(dtype, unit.scratch, _in_vectors(unit.columns, lanes) * size, size)
    arguments = unit.y, unit.depth, unit.columns, packed, size, lanes, lanes
    if not product.y_is_row_major:
        pack_columns(*arguments, grain=min(lanes, SQUARE))
        return packed
    if product.y is not dtype:
        pack_rows(*arguments)
        return packed
    stays = (unit.depth * unit.y.row_step <= MAX_BYTES) & (unit.columns >= lanes)
    with when(~stays):
        pack_rows(*arguments)
    address, row_step = where(stays, unit.y[1:3], packed[1:3])
    return Matrix(dtype, address, row_step, size)


def _in_vectors(length: Value, lanes: int) -> Value:
    return (length + (lanes - 1)) & -lanes


def _strip(
    target: Target,
    unit: Unit,
    operands: Sequence[Matrix],
    columns: Sequence[Value],
    *,
    is_narrow: bool,
) -> None:
    """The results in the vectors that start at these columns.

    A narrow strip's tiles are twice as high, or each sum would wait for its last multiply-add.
    """
    in_high_tiles: Value | int = 0
    if is_narrow:
        in_high_tiles = unit.rows & (-2 * HEIGHT)
        for top in loop(0, in_high_tiles, 2 * HEIGHT):
            _tile(target, unit, operands, top, range(2 * HEIGHT), columns)
    for top in loop(in_high_tiles, unit.rows, HEIGHT):
        rows = [minimum(unit.rows - 1 - top, at) if at else 0 for at in range(HEIGHT)]
        _tile(target, unit, operands, top, rows, columns)


def _tile(
    target: Target,
    unit: Unit,
    operands: Sequence[Matrix],
    top: Value,
    rows: Sequence[Value | int],
    columns: Sequence[Value],
) -> None:
    (x, y), dtype, lanes = operands, unit.out.dtype, lanes_for(target, unit.out.dtype)
    x, out, height = x.from_(top, 0), unit.out.from_(top, 0), len(rows)
    sums = TileSums(target, dtype, height, len(columns))
    for k in loop(0, unit.depth):
        if len(columns) > 1:
            _prefetch_next_operands(unit, top * unit.depth, k * height)
        factors = [load(dtype, y.at(0, column) + k * y.row_step, lanes) for column in columns]
        sums.add([x.at(row, k) for row in rows], factors)
    active = ActiveLanes(0, unit.columns) if len(columns) == 1 else None
    for row, totals in zip(rows, sums.rows, strict=True):
        for column, total in zip(columns, totals, strict=True):
            store(out.at(row, column), total.value, lanes, active)


def _prefetch_next_operands(unit: Unit, above: Value, in_tile: Value) -> None:
    """Small matrices are used too briefly to hide their own loads, so each fetches the next.

    It gets as far through those as it is through `x`: so many elements above its tile, and in it.
    """
    y_pace = (unit.columns * unit.y.dtype.itemsize + unit.rows - 1) // unit.rows
    paces: list[Value | int] = [unit.x.dtype.itemsize, y_pace]
    for own, step, pace in zip((unit.x, unit.y), unit.batch_steps, paces, strict=True):
        prefetch(own.address + step + above * pace + in_tile * pace)
