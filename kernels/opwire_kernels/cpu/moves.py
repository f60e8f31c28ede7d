"""The stages that copy elements between a tile and a strided view, whatever their dtype."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Literal, NamedTuple

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.recycling import PAGE
from opwire_kernels.access import Access, Axis
from opwire_kernels.cpu.addresses import CACHE_LINE
from opwire_kernels.cpu.kernel import SCRATCH
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.tiles import Pointer, Stage, TileLoop
from opwire_kernels.cpu.vectors import (
    WORD,
    copy_bytes,
    join,
    load,
    prefetch,
    shuffle,
    store,
    transposed,
    words,
)
from opwire_kernels.language import (
    Value,
    Variable,
    break_if,
    constant,
    loop,
    maximum,
    minimum,
    repeat,
    when,
    where,
)
from opwire_kernels.tasks import FUSED_SIZE

_OF_SIZE = {each.itemsize: each for each in (*dtypes.INTEGERS, dtypes.complex128)}
_LONG_ROW = 8
_LONG_RUN_BYTES = 2048
_SHORT_STEPS = 2, 3, 4
_SIDES = 16, 8, 4
"""The rows that may be transposed together."""
_TALL_TILE, _USUAL_TILE = 32, 16 << 10
"""The rows and the elements that a transposed tile wants, if it then fits in `_CACHED_BYTES`."""
_CACHED_BYTES = 512 << 10
_LONGEST_TILE = 1 << 19
"""The most elements of a transposed tile. Each of its temporaries takes that many."""
_FEW_TILES = 4
"""A large view is cut into at least this many, if it can be, for threads to share."""


class _Block(NamedTuple):
    """A block of rows and columns in memory. The steps are in bytes."""

    address: Value
    row_step: Value
    column_step: Value

    def at(self, row: Value | int, column: Value | int = 0) -> Value:
        return self.address + row * self.row_step + column * self.column_step


_Mover = Callable[[Target, DType, _Block, _Block, Value, Value], None]


def add_move(
    tiles: TileLoop,
    dtype: DType,
    flat: Pointer,
    strided: Pointer,
    access: Access,
    writes: bool = False,
) -> None:
    """Add a stage that copies a tile from a view of `strided` to `flat`, or `writes` it back."""
    size = dtype.itemsize
    axes = [*reversed(access.axes), Axis(1, 0), Axis(1, 0)][: max(len(access.axes), 2)]
    numbers = [n for length, stride, shift in axes for n in (length, stride * size, shift)]
    mover = _mover(access, dtype, writes)
    # Vectors are quicker where either end is in the cache: a temporary, or a row that is repeated.
    columns, rows, *_ = axes
    is_cached = SCRATCH in (flat.buffer, strided.buffer) or (rows.length > 1 and not rows.stride)
    if mover is _runs and columns.length * size >= _LONG_RUN_BYTES and not is_cached:
        mover = _long_runs
    spec = _move, _OF_SIZE[size], mover, writes
    tiles.add(spec, [flat, strided.plus(access.offset * size)], [len(axes), *numbers])


def elements_to_transpose(access: Access, dtype: DType) -> int:
    """The elements of a tile that has whole rows and cache lines of a transposed view; else 0."""
    if _mover(access, dtype, False) is not _squares:
        return 0
    width, side = access.axes[-1].length, _SIDES[0]
    wanted = max(_TALL_TILE, 2 * CACHE_LINE // dtype.itemsize, _USUAL_TILE // width)
    cached = min(wanted, _CACHED_BYTES // (width * dtype.itemsize)) // side * side
    share = max(access.size // _FEW_TILES, _USUAL_TILE, _SIDES[-1] * width)
    tiles = (rows * width for rows in (cached, *_SIDES))
    return next((tile for tile in tiles if 0 < tile <= min(share, _LONGEST_TILE)), _USUAL_TILE)


def _mover(access: Access, dtype: DType, writes: bool) -> _Mover:
    rows, columns = (Axis(1, 0), Axis(1, 0), *access.axes)[-2:]
    if columns.length >= _LONG_ROW and columns.stride in (0, 1):
        return _runs if columns.stride else _fills
    if not writes and columns.length >= _LONG_ROW and columns.stride == -1:
        return _flips
    if not writes and columns.length >= _LONG_ROW and columns.stride in _SHORT_STEPS:
        return _every(columns.stride)
    if not writes and columns.length < _LONG_ROW <= rows.length and access.size >= FUSED_SIZE:
        if {rows.stride, columns.stride} == {0, 1}:
            return _short_rows(columns.length, "same rows" if columns.stride else "same columns")
        if rows.stride == 1 and columns.length < _SIDES[-1]:
            return _short_rows(columns.length, "transposed")
    if columns.stride == 1 and columns.length > 1 and not columns.shift:
        return _runs
    is_square = min(rows.length, columns.length) >= _SIDES[-1] and dtype.itemsize <= WORD
    return _squares if is_square and rows.stride == 1 and not writes else _elements


def _move(target: Target, dtype: DType, mover: _Mover, writes: bool) -> None:
    """Cut the tile into blocks with even strides: whole rows, between the wrap-rounds of rolls."""
    stage = Stage()
    tile, buffer, (rank,) = stage.tile(dtype.itemsize), stage.pointer(), stage.numbers(1)
    width, column_step, column_shift, height, row_step, row_shift = stage.numbers(6)
    size = constant(dtype.itemsize, dtypes.int64)

    def wrapped(index: Value, length: Value) -> Value:
        inside: Value = where(index >= length, index - length, index)
        return inside

    progress = Variable(constant(0, dtypes.int64))
    with repeat():
        done = progress.value
        break_if(done >= stage.count)
        line, column = (stage.start + done) // width, (stage.start + done) % width
        row, left = line % height, stage.count - done
        from_row = wrapped(row + row_shift, height)
        outer = Variable((line // height, buffer + from_row * row_step))
        for axis in loop(2, rank):
            length, step, shift = words(stage.table + (axis - 2) * (3 * WORD), 3)
            rest, address = outer.value
            outer.value = rest // length, address + wrapped(rest % length + shift, length) * step

        is_whole = (column == 0) & (left >= width)
        rows = where(is_whole, minimum(left // width, height - maximum(row, from_row)), 1)
        columns = minimum(width - column, left)
        first = wrapped(column + column_shift, width)
        before_wrap = minimum(columns, width - first)
        for part in loop(0, 1 + (before_wrap < columns).to(dtypes.int64)):
            skip, start, count = where(
                part == 0, (0, first, before_wrap), (before_wrap, 0, columns - before_wrap)
            )
            flat = _Block(tile + (done + skip) * size, width * size, size)
            strided = _Block(outer.value[1] + start * column_step, row_step, column_step)
            mover(target, dtype, *((flat, strided) if writes else (strided, flat)), rows, count)
        progress.value = done + rows * columns


def _vectors(dtype: DType, rows: Value, columns: Value) -> Iterator[tuple[Value, Value, int]]:
    """Cover a block with vectors. Yields each one's row, first column and lanes.

    The last of a row overlaps the one before it, which is much quicker than a mask. A row that is
    shorter than a cache line takes two narrower vectors.
    """
    widest = CACHE_LINE // dtype.itemsize
    with when(columns >= widest):
        for row in loop(0, rows):
            for column in loop(0, columns - widest, widest):
                yield row, column, widest
            yield row, columns - widest, widest
    for lanes in (widest >> k for k in range(1, widest.bit_length())):
        with when((columns >= lanes) & (columns < 2 * lanes)):
            for row in loop(0, rows):
                yield row, constant(0, dtypes.int64), lanes
                yield row, columns - lanes, lanes


def _runs(
    target: Target, dtype: DType, source: _Block, to: _Block, rows: Value, columns: Value
) -> None:
    for row, column, lanes in _vectors(dtype, rows, columns):
        offset = column * dtype.itemsize
        prefetch(source.at(row + 1) + offset)  # which the CPU's own prefetcher would find late
        store(to.at(row) + offset, load(dtype, source.at(row) + offset, lanes), lanes)


def _long_runs(
    target: Target, dtype: DType, source: _Block, to: _Block, rows: Value, columns: Value
) -> None:
    """By `memmove`, unless the target's offset in its page is just past the source's.

    On a Zen 3, `memmove` is known to be many times slower there (glibc's bug 30994).
    """
    for row in loop(0, rows):
        one, other = (side._replace(address=side.at(row)) for side in (source, to))
        is_just_ahead = ((other.address - one.address - 1) & (PAGE - 1)) < CACHE_LINE
        with when(is_just_ahead):
            _runs(target, dtype, one, other, constant(1, dtypes.int64), columns)
        with when(~is_just_ahead):
            copy_bytes(other.address, one.address, columns * dtype.itemsize)


def _fills(
    target: Target, dtype: DType, source: _Block, to: _Block, rows: Value, columns: Value
) -> None:
    for row, column, lanes in _vectors(dtype, rows, columns):
        store(to.at(row) + column * dtype.itemsize, load(dtype, source.at(row)), lanes)


def _flips(
    target: Target, dtype: DType, source: _Block, to: _Block, rows: Value, columns: Value
) -> None:
    for row, column, lanes in _vectors(dtype, rows, columns):
        prefetch(source.at(row + 1, column + lanes - 1))
        line = load(dtype, source.at(row, column + lanes - 1), lanes)
        store(to.at(row, column), shuffle(line, range(lanes)[::-1]), lanes)


@cache
def _every(step: int) -> _Mover:
    """A mover for a short step along rows, which picks the elements out of whole vectors."""

    def move(
        target: Target, dtype: DType, source: _Block, to: _Block, rows: Value, columns: Value
    ) -> None:
        lanes = max(target.vector_bytes // dtype.itemsize, 2)
        whole = (columns - 1) & -lanes  # since the buffer may end at a row's last element
        for row in loop(0, rows):
            for column in loop(0, whole, lanes):
                line = load(dtype, source.at(row, column), lanes * step)
                store(to.at(row, column), shuffle(line, range(0, lanes * step, step)), lanes)
        source, to = (side._replace(address=side.at(0, whole)) for side in (source, to))
        _elements(target, dtype, source, to, rows, columns - whole)

    return move


@cache
def _short_rows(width: int, view: Literal["same rows", "same columns", "transposed"]) -> _Mover:
    """A mover that shuffles a few vectors into many short rows, of a broadcast or a transpose."""

    def move(
        target: Target, dtype: DType, source: _Block, to: _Block, rows: Value, columns: Value
    ) -> None:
        lanes = max(target.vector_bytes // dtype.itemsize, 2)
        row_step, column_step = {"same rows": (0, 1), "same columns": (1, 0)}.get(view, (1, lanes))
        picks = [n // width * row_step + n % width * column_step for n in range(lanes * width)]
        whole = where(columns == width, rows & -lanes, 0)
        for row in loop(0, whole, lanes):
            if view == "transposed":
                line = join([load(dtype, source.at(row, k), lanes) for k in range(width)])
            else:
                line = load(dtype, source.at(row), lanes if row_step else width)
            for at in range(0, len(picks), lanes):
                store(to.at(row, at), shuffle(line, picks[at : at + lanes]), lanes)
        source, to = (side._replace(address=side.at(whole)) for side in (source, to))
        _elements(target, dtype, source, to, rows - whole, columns)

    return move


def _elements(
    target: Target, dtype: DType, source: _Block, to: _Block, rows: Value, columns: Value
) -> None:
    """Move one element at a time. Short rows go by columns, so that the inner loop is long."""
    is_tall = (rows > columns) & (columns < _LONG_ROW)

    def turned(one: Value, other: Value) -> tuple[Value, Value]:
        pair: tuple[Value, Value] = where(is_tall, (other, one), (one, other))
        return pair

    source, to = (_Block(side.address, *turned(*side[1:])) for side in (source, to))
    rows, columns = turned(rows, columns)
    for row in loop(0, rows):
        for column in loop(0, columns):
            store(to.at(row, column), load(dtype, source.at(row, column)))


def _squares(
    target: Target, dtype: DType, source: _Block, to: _Block, rows: Value, columns: Value
) -> None:
    """Transpose in registers, in the largest squares that fit. At an edge, the last two overlap.

    Narrow squares go in pairs, to fill more of each cache line before another row evicts it.
    """
    largest, shorter = target.vector_bytes // dtype.itemsize, minimum(rows, columns)
    sides = [side for side in _SIDES if side <= largest] or [largest]
    with when(shorter < sides[-1]):
        _elements(target, dtype, source, to, rows, columns)
    for side in sides:
        width = side if side * dtype.itemsize >= CACHE_LINE else 2 * side
        with when((shorter >= side) & ((shorter < 2 * side) | (side == sides[0]))):
            for next_column in loop(0, columns, width):
                for next_row in loop(0, rows, side):
                    row = minimum(next_row, rows - side)
                    for beside in range(0, width, side):
                        column = minimum(next_column + beside, columns - side)
                        lines = [load(dtype, source.at(row, column + k), side) for k in range(side)]
                        for k, line in enumerate(transposed(lines)):
                            store(to.at(row + k, column), line, side)
