"""The kernel for products that blocking would slow: `y` is small or narrow, or `x` has few rows.

`x` is read where it lies, and a tile of the result is stored only once it has all its terms. A tile
that would pass an edge overlaps the tile before it, or repeats a row, and so stores some results
twice. Only rows shorter than a vector need a mask.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from opwire_core.recycling import PAGE
from opwire_kernels.cpu.addresses import CACHE_LINE
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.packing import SLACK, SQUARE, convert_rows, pack_columns, pack_rows
from opwire_kernels.cpu.product_units import (
    Matrix,
    Product,
    TileSums,
    Unit,
    lanes_for,
    registers_for,
    units,
)
from opwire_kernels.cpu.vectors import ActiveLanes, Integer, prefetch, prefetch_ahead, store
from opwire_kernels.language import Value, loop, maximum, minimum, when, where

MAX_BYTES = 32 << 10
"""The largest `y` that stays in the first-level cache."""
MAX_STREAMED_BYTES = 1 << 20
"""The most of an operand that a unit should read again and again, from the second-level cache."""
HEIGHT, MAX_HEIGHT = 4, 6
"""The usual and the most rows of a tile. One that is two vectors wide may have twice as many."""
MAX_VECTORS, MAX_STREAMED_VECTORS = 4, 8
"""The most vectors across a tile. Wider strips jump about less in a streamed `y`."""
FEW_TILES = 3
"""The rows of up to so many tiles may get a height that they fill."""
WIDE_COLUMNS = 128
"""A streamed `y` with more is *wide*. Strips jump about in it, and threads may share columns."""
_LEAD_ROWS, _LEAD_BYTES = 32, 512
"""How far ahead a streamed `y` is prefetched: down a narrow one, and across a wide one."""
_LEAD_DOWN_X = 2 * CACHE_LINE
"""How far ahead each column of a tall, column-major `x` is prefetched."""
_LEAD_TILES = 3
"""How far ahead `x` and the result are prefetched, where `y` is small."""
_NEAR_BYTES = 256 << 10
"""The next matrix of a batch stays cached until its turn, if it starts within this distance."""


class Variant(NamedTuple):
    """What the kernel is compiled for, besides its `Product`."""

    streams_y: bool
    """A *streamed* `y` is row-major, and is never packed. Any other is small."""
    masks_y: bool
    """Whether a streamed `y` may be narrower than a vector, and so is read through a mask."""
    is_deep: bool
    """Whether the sums are added in steps, which gives long ones less error."""
    height: int
    """The rows of a tile."""
    splits_sums: bool
    """Whether odd terms have sums of their own. In a tiny tile, each would wait for the last."""
    follows_x: bool
    """Whether to prefetch down each column of `x`, in place of `y`.

    A tile reads a little of every column, which is more streams than a CPU's prefetcher follows.
    """


_Tile = Callable[[Value, Sequence[Value | int], Sequence[Value]], None]
"""Records a tile, from its top row, its rows counted from there, and its vectors' first columns."""


def scratch_elements(depth: Integer, lines: Integer) -> Integer:
    """The room to pack so many columns of `y`, or rows of `x`, with more than a vector to spare."""
    return (depth + SLACK) * (lines + SLACK)


def multiply(target: Target, product: Product, variant: Variant) -> None:
    dtype, lanes = product.dtype, lanes_for(target, product.dtype)
    # Each vector across a tile takes a register for each row's sums, and one for `y`.
    registers = registers_for(target, dtype)
    widest = MAX_STREAMED_VECTORS if variant.streams_y else MAX_VECTORS
    sums = variant.height * (2 if variant.splits_sums else 1)
    most_vectors = max(min((registers - 1) // (sums + 1), widest), 1)

    for unit in units(product):
        x, free = _readable_x(product, unit, lanes)
        y = unit.y if variant.streams_y else _readable_y(product, unit, free, lanes)
        tile = partial(_tile, target, unit, x, y, variant)
        for column in loop(0, unit.columns, most_vectors * lanes):
            needed = minimum((unit.columns - column + (lanes - 1)) // lanes, most_vectors)
            for vectors in range(1, most_vectors + 1):
                with when(needed == vectors):
                    *starts, last = (column + k * lanes for k in range(vectors))
                    starts.append(maximum(minimum(last, unit.columns - lanes), 0))
                    is_high = 2 * vectors <= most_vectors and variant.height == sums == HEIGHT
                    _strip(tile, unit.rows, starts, variant.height, is_high=is_high)


def _readable_x(product: Product, unit: Unit, lanes: int) -> tuple[Matrix, Value]:
    """`x` in the result's dtype and its own order, and where the free scratch memory starts."""
    dtype, size = product.dtype, product.dtype.itemsize
    if product.x is dtype:
        return unit.x, unit.scratch
    source, lines, length = unit.x, unit.rows, unit.depth
    if not product.x_is_row_major:
        source, lines, length = source.transposed(), length, lines
    converted = Matrix(dtype, unit.scratch, _in_vectors(length, lanes) * size, size)
    convert_rows(source, lines, length, converted, lanes)
    return converted if product.x_is_row_major else converted.transposed(), converted.at(lines, 0)


def _readable_y(product: Product, unit: Unit, scratch: Value, lanes: int) -> Matrix:
    """`y` with rows of at least a whole vector, close together. It is packed unless it lies so."""
    dtype, size = product.dtype, product.dtype.itemsize
    packed = Matrix(dtype, scratch, _in_vectors(unit.columns, lanes) * size, size)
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
    address = where(stays, unit.y.address, packed.address)
    return Matrix(dtype, address, where(stays, unit.y.row_step, packed.row_step), size)


def _in_vectors(length: Value, lanes: int) -> Value:
    return (length + (lanes - 1)) & -lanes


def _strip(
    tile: _Tile, rows: Value, columns: Sequence[Value], height: int, *, is_high: bool
) -> None:
    """The results in the vectors that start at these columns.

    A strip of few vectors `is_high`, with tiles of twice the rows. Otherwise each sum would wait
    for its last term.
    """
    in_high_tiles: Value | int = 0
    if is_high:
        in_high_tiles = rows & (-2 * height)
        for top in loop(0, in_high_tiles, 2 * height):
            tile(top, range(2 * height), columns)
    last_top = maximum(rows - height, 0)
    own_rows = [minimum(rows - 1, at) if at else 0 for at in range(height)]
    for top in loop(in_high_tiles, rows, height):
        tile(minimum(top, last_top), own_rows, columns)


def _tile(
    target: Target,
    unit: Unit,
    x: Matrix,
    y: Matrix,
    variant: Variant,
    top: Value,
    rows: Sequence[Value | int],
    columns: Sequence[Value],
) -> None:
    dtype, lanes = unit.out.dtype, lanes_for(target, unit.out.dtype)
    x, out, height = x.from_(top, 0), unit.out.from_(top, 0), len(rows)
    in_row = ActiveLanes(0, unit.columns, is_partial=True)
    in_y = in_row if variant.masks_y and len(columns) == 1 else None

    def add_term(sums: TileSums, k: Value) -> None:
        addresses = [y.at(0, column) + k * y.row_step for column in columns]
        if variant.follows_x:
            prefetch(x.at(0, k) + _LEAD_DOWN_X)
        elif unit.prefetches and variant.streams_y:
            for address in addresses:
                prefetch(address + _lead(unit))
        elif unit.prefetches and len(columns) > 1:  # A tile of one vector has no load to spare.
            _prefetch_next_operands(unit, top * unit.depth, k * height)
        factors = [y.read(dtype, address, lanes, in_y) for address in addresses]
        sums.add([x.at(row, k) for row in rows], factors)

    def sums_of_terms(first: Value | int, stop: Value) -> TileSums:
        sums = TileSums(target, dtype, height, len(columns))
        if variant.splits_sums:
            odd, in_pairs = TileSums(target, dtype, height, len(columns)), stop & -2
            for k in loop(first, in_pairs, 2):
                add_term(sums, k)
                add_term(odd, k + 1)
            sums.absorb(odd)
            first = in_pairs
        for k in loop(first, stop):
            add_term(sums, k)
        return sums

    if unit.prefetches and not variant.streams_y:
        with when(unit.rows > _LEAD_TILES * height):  # The CPU foresees a run of tiny matrices.
            _prefetch_later_tile(unit, top + _LEAD_TILES * height, height, columns)
    elif variant.streams_y and len(columns) > 1:
        _prefetch_next_strip(unit, [out.at(row, columns[0]) for row in rows], len(columns) * lanes)
    if variant.is_deep:
        sums = TileSums(target, dtype, height, len(columns))
        for k in loop(0, unit.depth, unit.step):
            sums.absorb(sums_of_terms(k, minimum(k + unit.step, unit.depth)))
    else:
        sums = sums_of_terms(0, unit.depth)

    def store_sums(active: ActiveLanes | None = None) -> None:
        for row, totals in zip(rows, sums.rows, strict=True):
            for column, total in zip(columns, totals, strict=True):
                store(out.at(row, column), total.value, lanes, active)

    if len(columns) > 1:
        store_sums()
        return
    with when(unit.columns >= lanes):
        store_sums()
    with when(unit.columns < lanes):
        store_sums(in_row)


def _lead(unit: Unit) -> Value:
    """How many bytes ahead a streamed `y` is prefetched.

    A narrow one is read nearly in order. Strips jump about in a wide one, so they fetch the next
    matrix of a batch if that is near, and otherwise a later strip.
    """
    rows_ahead, next_matrix = _LEAD_ROWS * unit.y.row_step, unit.batch_steps[1]
    in_wide = where((next_matrix > 0) & (next_matrix <= _NEAR_BYTES), next_matrix, _LEAD_BYTES)
    lead: Value = where(unit.columns <= WIDE_COLUMNS, rows_ahead, in_wide)
    return lead


def _prefetch_next_strip(unit: Unit, results: Sequence[Value], width: int) -> None:
    """A CPU doesn't foresee stores that go down long rows, a strip at a time."""
    size = unit.out.dtype.itemsize
    with when(unit.columns * size > PAGE):
        for address in results:
            prefetch_ahead(address, width * size, ahead=width * size)


def _prefetch_later_tile(unit: Unit, top: Value, height: int, columns: Sequence[Value]) -> None:
    """Fetch the places of its results, and its rows of a row-major `x`."""
    x, out = unit.x.from_(top, 0), unit.out.from_(top, 0)
    for row in range(height):
        for column in columns:
            prefetch(out.at(row, column))
    if isinstance(x.row_step, Value):
        in_line = CACHE_LINE // x.dtype.itemsize
        # A row's last cache line is the next row's first, unless there is a gap.
        length = minimum(unit.depth + (in_line - 1), x.row_step // x.dtype.itemsize)
        for k in loop(0, length, in_line):
            for row in range(height):
                prefetch(x.at(row, k))


def _prefetch_next_operands(unit: Unit, above_tile: Value, in_tile: Value) -> None:
    """Small matrices are used too briefly to hide their own loads, so each pair fetches the next.

    The arguments count the elements of `x` that have been used. For each of them it moves on by so
    many bytes, in the next `x` and the next `y`, that it ends where those do.
    """
    y_bytes = (unit.columns * unit.y.dtype.itemsize + unit.rows - 1) // unit.rows
    paces: list[Value | int] = [unit.x.dtype.itemsize, y_bytes]
    for own, step, nbytes in zip((unit.x, unit.y), unit.batch_steps, paces, strict=True):
        prefetch(own.address + step + above_tile * nbytes + in_tile * nbytes)
