"""The kernel that multiplies two matrices, blocked for the caches in the way of Goto and BLIS.

A panel of `y` is packed into strips, and stays in the second-level cache. A few rows of `x` at a
time stay in the first-level cache, and meet each strip in turn. Each meeting makes one tile of the
result, whose sums are all in registers.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from opwire_core.dtypes import DType, int64
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.packing import SLACK, convert_rows, pack_columns, pack_rows
from opwire_kernels.cpu.product_units import (
    Matrix,
    Product,
    TileSums,
    Unit,
    lanes_for,
    registers_for,
    units,
)
from opwire_kernels.cpu.vectors import ActiveLanes, load, prefetch, prefetch_ahead, store
from opwire_kernels.language import (
    Value,
    Variable,
    break_if,
    constant,
    loop,
    minimum,
    repeat,
    when,
    where,
)

DEPTH = 256
"""The most terms of each sum that a panel has."""
PANEL_BYTES = 256 << 10
"""The size of a packed panel of `y`."""
HEIGHT, SHORT_HEIGHT = 6, 4
"""The rows of a tile. A unit ends in one or two short tiles, if those waste fewer rows."""
NARROW_BYTES = 128
"""A result whose rows are no longer than this gets strips of this width at most."""
_BAND = 16 * HEIGHT
"""How many rows of a column-major `x` are packed side by side."""
_UNROLL = 4
_FETCHED_BYTES = 256
"""About what memory can deliver while a tile adds `_UNROLL` terms."""


def scratch_elements(step: int, panel: int, packed_rows: int) -> int:
    return (step + SLACK) * (panel + -(-packed_rows // HEIGHT) * HEIGHT)


def strip_width(target: Target, dtype: DType) -> int:
    """The columns of a tile. Its sums fill three quarters of the registers."""
    vectors = registers_for(target, dtype) // 8
    return vectors * lanes_for(target, dtype)


def multiply(target: Target, product: Product, is_narrow: bool) -> None:
    dtype, size, lanes = product.dtype, product.dtype.itemsize, lanes_for(target, product.dtype)
    width = strip_width(target, dtype)
    if is_narrow:
        width = min(width, NARROW_BYTES // size)

    for unit in units(product):
        line_bytes = (unit.step + SLACK) * size
        for start in loop(0, unit.depth, unit.step):
            depth = minimum(unit.depth - start, unit.step)
            x, packed_x = unit.x.from_(0, start), unit.scratch + unit.panel * line_bytes
            row_of_x = _readable_rows(target, product, x, unit.rows, depth, packed_x, line_bytes)
            for panel in loop(0, unit.columns, unit.panel):
                columns = minimum(unit.columns - panel, unit.panel)
                y = unit.y.from_(start, panel)
                strip_at = _packed_strips(product, unit, y, depth, columns, width, lanes)
                fetch = _fetcher_of_next_panel(product, unit, start, panel)
                # The columns up to here take whole tiles, and any after that narrower ones.
                in_strips = (columns + (lanes - 1)) & -width

                for row, is_short in _rows_of_tiles(unit.rows):
                    # Rows past the end repeat the last row, and are not stored.
                    left = [row_of_x(minimum(row + at, unit.rows - 1)) for at in range(HEIGHT)]
                    following = [row_of_x(row + HEIGHT + at) for at in range(HEIGHT)]
                    for column in loop(0, in_strips, width):
                        # Each tile fetches a part of the rows of `x` that come next.
                        for each in following if product.x_is_row_major else ():
                            prefetch(each.at(0, column))
                        right, out = strip_at(column), unit.out.from_(row, panel + column)
                        extent = unit.rows - row, columns - column, depth
                        for needed, own in (~is_short, left), (is_short, left[:SHORT_HEIGHT]):
                            with when(needed):
                                _tile(target, own, right, out, extent, start > 0, width, fetch)
                    with when(in_strips < columns):
                        right, out = strip_at(in_strips), unit.out.from_(row, panel + in_strips)
                        rows = minimum(unit.rows - row, HEIGHT)
                        rows = where(is_short, minimum(rows, SHORT_HEIGHT), rows)
                        extent = rows, columns - in_strips, depth
                        _narrow_tiles(target, left, right, out, extent, start > 0, width)


def _readable_rows(
    target: Target,
    product: Product,
    x: Matrix,
    rows: Value,
    depth: Value,
    packed: Value,
    line_bytes: Value,
) -> Callable[[Value], Matrix]:
    """Pack a block of `x`, unless tiles can read it in place. Gives where each row of it is."""
    dtype, size, lanes = product.dtype, product.dtype.itemsize, lanes_for(target, product.dtype)
    if product.x_is_row_major:
        if product.x is not dtype:
            source, x = x, Matrix(dtype, packed, line_bytes, size)
            convert_rows(source, rows, depth, x, lanes)
        return lambda row: x.from_(row, 0)

    def in_its_strip(row: Value) -> Matrix:
        address = packed + (row - row % HEIGHT) * line_bytes + row % HEIGHT * size
        return Matrix(dtype, address, size, HEIGHT * size)

    for band in loop(0, rows, _BAND):
        source, strip = x.from_(band, 0).transposed(), in_its_strip(band).transposed()
        x_lanes = min(lanes, 8)  # a wider vector would mostly be stored over again
        pack_rows(source, depth, minimum(rows - band, _BAND), strip, line_bytes, HEIGHT, x_lanes)
    return in_its_strip


def _packed_strips(
    product: Product, unit: Unit, y: Matrix, depth: Value, columns: Value, width: int, lanes: int
) -> Callable[[Value], Matrix]:
    """Pack a panel of `y`. Gives the strip that starts at a column."""
    size = product.dtype.itemsize
    strip = Matrix(product.dtype, unit.scratch, width * size, size)
    column_bytes = (unit.step + SLACK) * size
    pack = pack_rows if product.y_is_row_major else partial(pack_columns, grain=lanes)
    pack(y, depth, columns, strip, column_bytes, width, lanes)
    return lambda column: strip._replace(address=strip.address + column * column_bytes)


def _fetcher_of_next_panel(
    product: Product, unit: Unit, start: Value, panel: Value
) -> Callable[[], None]:
    """A function that prefetches the next few cache lines of the panel that follows this one.

    Tiles call it as they add, so memory is read while they work, and packing need not wait for it.
    """
    is_beside = panel + unit.panel < unit.columns
    is_below = start + unit.step < unit.depth
    row = where(is_beside, start, where(is_below, start + unit.step, 0))
    column = where(is_beside, panel + unit.panel, 0)
    first = unit.y.at(row, column) + where(is_beside | is_below, 0, unit.batch_steps[1])
    lines = minimum(unit.depth - row, unit.step)
    length = minimum(unit.columns - column, unit.panel)
    line_step = unit.y.row_step
    if not product.y_is_row_major:
        lines, length, line_step = length, lines, unit.y.column_step
    last, place = first + (lines - 1) * line_step, Variable((first, constant(0, int64)))

    def fetch() -> None:
        line, offset = place.value
        prefetch_ahead(line + offset, _FETCHED_BYTES, ahead=0)
        offset += _FETCHED_BYTES
        next_line = minimum(line + line_step, last), constant(0, int64)
        place.value = where(offset < length * product.y.itemsize, (line, offset), next_line)

    return fetch


def _rows_of_tiles(rows: Value) -> Iterator[tuple[Value, Value]]:
    """Loop down a unit. Yields the first row of each row of tiles, and whether those are short."""
    following = Variable(constant(0, int64))
    with repeat():
        row = following.value
        break_if(row >= rows)
        left = rows - row
        is_short = (left <= SHORT_HEIGHT) | ((left > HEIGHT) & (left <= 2 * SHORT_HEIGHT))
        following.value = where(is_short, row + SHORT_HEIGHT, row + HEIGHT)
        yield row, is_short


def _tile(
    target: Target,
    x: Sequence[Matrix],
    y: Matrix,
    out: Matrix,
    extent: tuple[Value, Value, Value],
    adds: Value,
    width: int,
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Store `x @ y` in a tile of `out`, or add it. `x` is given row by row."""
    (rows, columns, depth), dtype = extent, out.dtype
    lanes, step, height = lanes_for(target, dtype), x[0].column_step, len(x)
    starts = [row.address for row in x]
    for row in range(height):  # These are the next tile's, since a shallow one is soon done.
        prefetch_ahead(out.at(row, width), width * dtype.itemsize, ahead=0)
    sums = sum_products(
        target, starts, lambda k, ahead: (k + ahead) * step, y, depth, width, meanwhile
    )

    def write(row: int, is_whole: bool) -> None:
        for vector, total in enumerate(sums[row]):
            active = None if is_whole else ActiveLanes(0, columns - vector * lanes)
            address = out.at(row, vector * lanes)
            with when(adds):
                total.value += load(dtype, address, lanes, active)
            store(address, total.value, lanes, active)

    is_whole = (rows >= height) & (columns >= width)
    with when(is_whole):
        for row in range(height):
            write(row, is_whole=True)
    with when(~is_whole):
        for row in range(height):
            with when(rows > row):
                write(row, is_whole=False)


def _narrow_tiles(
    target: Target,
    x: Sequence[Matrix],
    y: Matrix,
    out: Matrix,
    extent: tuple[Value, Value, Value],
    adds: Value,
    width: int,
) -> None:
    """As `_tile`, for a strip with vectors to spare: by half a tile, a quarter, or both."""
    (rows, columns, depth), lanes = extent, lanes_for(target, out.dtype)
    covered = (columns + (lanes - 1)) & -lanes
    for part in (width >> k for k in range(1, (width // lanes).bit_length())):
        with when((covered & part) != 0):
            at = covered & (-2 * part)
            own = y.from_(0, at), out.from_(0, at), (rows, columns - at, depth)
            _tile(target, x, *own, adds, part)


def sum_products(
    target: Target,
    rows: Sequence[Value],
    offset_of: Callable[[Value, int], Value],
    strip: Matrix,
    depth: Value,
    width: int,
    meanwhile: Callable[[], None] = lambda: None,
) -> list[list[Variable[Element]]]:
    """The sums of a tile, in registers: for each row of `x`, the vectors across a strip.

    Term `k + ahead` of a row lies `offset_of(k, ahead)` bytes after the address in `rows`.
    """
    dtype, lanes = strip.dtype, lanes_for(target, strip.dtype)
    columns = range(0, width, lanes)
    sums = TileSums(target, dtype, len(rows), len(columns))
    whole = depth & -_UNROLL
    for start, stop, step in (0, whole, _UNROLL), (whole, depth, 1):
        for k in loop(start, stop, step):
            if step == _UNROLL:
                meanwhile()
            for ahead in range(step):
                offset = offset_of(k, ahead)
                factors = [load(dtype, strip.from_(k, 0).at(ahead, at), lanes) for at in columns]
                sums.add([row + offset for row in rows], factors)
    return sums.rows
