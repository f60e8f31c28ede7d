"""The stages that copy elements between a tile and a strided view, whatever their dtype.

A stage cuts its tile into blocks of rows and columns, and gives each to one of the `movers`.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opwire_core import dtypes
from opwire_core.dtypes import DType, int64
from opwire_kernels.access import Access, Axis
from opwire_kernels.cpu import movers
from opwire_kernels.cpu.addresses import CACHE_LINE
from opwire_kernels.cpu.kernel import SCRATCH
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.movers import LONG_ROW, SIDES, Block, ListedBlock, Mover
from opwire_kernels.cpu.tiles import Pointer, Stage, TileLoop
from opwire_kernels.cpu.vectors import AHEAD, WORD, store, words
from opwire_kernels.language import (
    Value,
    Variable,
    break_if,
    constant,
    loop,
    maximum,
    minimum,
    repeat,
    where,
)
from opwire_kernels.tasks import FUSED_SIZE

_OF_SIZE = {each.itemsize: each for each in (*dtypes.INTEGERS, dtypes.complex128)}
_LONG_RUN_BYTES = 2048
_SHORT_STEPS = 2, 3, 4
_TALL_TILE, _USUAL_TILE = 32, 16 << 10
"""The rows and the elements that a transposed tile wants, if it then fits in `_CACHED_BYTES`."""
_CACHED_BYTES = 512 << 10
_LONGEST_TILE = 1 << 19
"""The most elements of a transposed tile. Each of its temporaries takes that many."""
_FEW_TILES = 4
"""A large view is cut into at least this many, if it can be, for threads to share."""
_LISTED_COLUMNS = 512
"""How many columns have their offsets listed at a time."""
_SMALL_BLOCK_BYTES = 32 << 10
"""A block up to this size prefetches the next block, and not its own later rows."""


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
    pointers = [flat, strided.plus(access.offset * size)]
    if not writes and len(inner := _transposed_columns(access, dtype)) > 1:
        outer, offsets = access.axes[: -len(inner)], tiles.scratch(_LISTED_COLUMNS * WORD)
        numbers = [_size(inner), len(inner), len(outer), *_table(access.axes, size)]
        tiles.add((_transpose, _OF_SIZE[size]), [*pointers, offsets], numbers)
        return
    axes = (Axis(1, 0),) * (2 - len(access.axes)) + access.axes
    *_, rows, columns = axes
    mover = _mover(axes, dtype, writes)
    # Vectors are quicker where either end is in the cache: a temporary, or a row that is repeated.
    is_cached = SCRATCH in (flat.buffer, strided.buffer) or (rows.length > 1 and not rows.stride)
    if mover is movers.runs and columns.length * size >= _LONG_RUN_BYTES and not is_cached:
        mover = movers.long_runs
    numbers = [_lead(axes, size), len(axes) - 1, *_table(axes, size)]
    tiles.add((_move, _OF_SIZE[size], mover, writes), pointers, numbers)


def elements_to_transpose(access: Access, dtype: DType) -> int:
    """The elements of a tile that has whole rows and cache lines of a transposed view; else 0."""
    if not (columns := _transposed_columns(access, dtype)):
        return 0
    width, side = _size(columns), SIDES[0]
    wanted = max(_TALL_TILE, 2 * CACHE_LINE // dtype.itemsize, _USUAL_TILE // width)
    cached = min(wanted, _CACHED_BYTES // (width * dtype.itemsize)) // side * side
    share = max(access.size // _FEW_TILES, _USUAL_TILE, SIDES[-1] * width)
    tiles = (rows * width for rows in (cached, *SIDES))
    return next((tile for tile in tiles if 0 < tile <= min(share, _LONGEST_TILE)), _USUAL_TILE)


def _transposed_columns(access: Access, dtype: DType) -> Sequence[Axis]:
    """The axes after the one that lies along memory, if the view is best read in squares."""
    axes = access.axes
    if len(axes) > 1 and _mover(axes, dtype, False) is movers.squares:
        return axes[-1:]
    if access.size < FUSED_SIZE or dtype.itemsize > WORD:
        return ()
    if _mover(axes, dtype, False) is not movers.elements:
        return ()
    rows = (k for k, axis in enumerate(axes[:-2]) if axis.stride == 1 and axis.length >= SIDES[-1])
    columns = next((axes[k + 1 :] for k in rows), ())
    return columns if SIDES[-1] * _size(columns) <= _LONGEST_TILE else ()


def _mover(axes: Sequence[Axis], dtype: DType, writes: bool) -> Mover:
    rows, columns = (Axis(1, 0), Axis(1, 0), *axes)[-2:]
    if columns.length >= LONG_ROW and columns.stride in (0, 1):
        return movers.runs if columns.stride else movers.fills
    if not writes and columns.length >= LONG_ROW and columns.stride == -1:
        return movers.flips
    if not writes and columns.length >= LONG_ROW and columns.stride in _SHORT_STEPS:
        return movers.every(columns.stride)
    if not writes and columns.length < LONG_ROW <= rows.length and _size(axes) >= FUSED_SIZE:
        if {rows.stride, columns.stride} == {0, 1}:
            view = "same rows" if columns.stride else "same columns"
            return movers.short_rows(columns.length, view)
        fills_vectors = rows.length * dtype.itemsize >= CACHE_LINE
        if rows.stride == 1 and (fills_vectors or columns.length < SIDES[-1]):
            return movers.short_rows(columns.length, "transposed")
    if columns.stride == 1 and columns.length > 1 and not columns.shift:
        return movers.runs
    is_square = min(rows.length, columns.length) >= SIDES[-1] and dtype.itemsize <= WORD
    return movers.squares if is_square and rows.stride == 1 and not writes else movers.elements


def _lead(axes: Sequence[Axis], itemsize: int) -> int:
    """See `Block.lead`. A CPU's own prefetcher would find the next row late."""
    *outer, rows, columns = axes
    row_bytes = columns.length * itemsize
    if outer and rows.length * row_bytes <= _SMALL_BLOCK_BYTES:
        return outer[-1].stride * itemsize
    return -(-AHEAD // max(row_bytes, CACHE_LINE)) * rows.stride * itemsize


def _size(axes: Sequence[Axis]) -> int:
    return math.prod([axis.length for axis in axes])


def _table(axes: Sequence[Axis], itemsize: int) -> list[int]:
    return [n for length, stride, shift in axes[::-1] for n in (length, stride * itemsize, shift)]


class _Axes(NamedTuple):
    """Some axes of a `_table`, in a stage that is being recorded. The innermost is first."""

    table: Value
    rank: Value | int

    def after(self, count: Value | int) -> Value:
        return self.table + count * (3 * WORD)

    def offset_of_row(self, row: Value) -> Value:
        """In bytes. A *row* runs along the first axis, and the others count the rows."""
        progress = Variable((row, constant(0, int64)))
        for axis in loop(0, self.rank - constant(1, int64)):
            length, step, shift = words(self.after(axis + 1), 3)
            rest, offset = progress.value
            progress.value = rest // length, offset + _wrapped(rest % length + shift, length) * step
        return progress.value[1]


def _wrapped(index: Value, length: Value) -> Value:
    inside: Value = where(index >= length, index - length, index)
    return inside


class _Piece(NamedTuple):
    """A part of a tile: some whole rows between the wrap-rounds of rolls, or a part of one row."""

    flat: Block
    offset: Value
    """The bytes from the start of the view to the start of the first row."""
    rows: Value
    first_column: Value
    columns: Value


def _pieces(stage: Stage, tile: Value, size: int, width: Value, outer: _Axes) -> Iterator[_Piece]:
    height, row_step, row_shift = words(outer.table, 3)
    progress = Variable(constant(0, int64))
    with repeat():
        done = progress.value
        break_if(done >= stage.count)
        line, column = (stage.start + done) // width, (stage.start + done) % width
        row, left = line % height, stage.count - done
        from_row = _wrapped(row + row_shift, height)
        is_whole = (column == 0) & (left >= width)
        rows = where(is_whole, minimum(left // width, height - maximum(row, from_row)), 1)
        columns = minimum(width - column, left)
        offset = outer.offset_of_row(line // height) + from_row * row_step
        yield _Piece(Block(tile + done * size, width * size, size), offset, rows, column, columns)
        progress.value = done + rows * columns


def _move(target: Target, dtype: DType, mover: Mover, writes: bool) -> None:
    """For a mover whose columns are the view's last axis."""
    stage = Stage()
    tile, buffer = stage.tile(dtype.itemsize), stage.pointer()
    lead, rank, width, column_step, column_shift = stage.numbers(5)
    outer, (_, row_step) = _Axes(stage.table, rank), stage.numbers(2)
    for piece in _pieces(stage, tile, dtype.itemsize, width, outer):
        first = _wrapped(piece.first_column + column_shift, width)
        before_wrap = minimum(piece.columns, width - first)
        for part in loop(0, 1 + (before_wrap < piece.columns).to(int64)):
            skip, start, count = where(
                part == 0, (0, first, before_wrap), (before_wrap, 0, piece.columns - before_wrap)
            )
            flat = piece.flat.from_(0, skip)
            strided = Block(
                buffer + piece.offset + start * column_step, row_step, column_step, lead
            )
            if writes:
                flat = flat._replace(lead=flat.row_step)
            ends = (flat, strided) if writes else (strided, flat)
            mover(target, dtype, *ends, piece.rows, count)


def _transpose(target: Target, dtype: DType) -> None:
    """Read a view in squares. Its rows lie along memory, and its columns span several axes."""
    stage = Stage()
    tile, buffer, offsets = stage.tile(dtype.itemsize), stage.pointer(), stage.pointer()
    width, inner_rank, outer_rank = stage.numbers(3)
    inner = _Axes(stage.table, inner_rank)
    outer = _Axes(inner.after(inner_rank), outer_rank)
    for piece in _pieces(stage, tile, dtype.itemsize, width, outer):
        for column in loop(0, piece.columns, _LISTED_COLUMNS):
            count = minimum(piece.columns - column, _LISTED_COLUMNS)
            _list_offsets(inner, piece.first_column + column, count, offsets)
            source = ListedBlock(buffer + piece.offset, dtype.itemsize, offsets)
            movers.squares(target, dtype, source, piece.flat.from_(0, column), piece.rows, count)


def _list_offsets(axes: _Axes, first: Value, count: Value, to: Value) -> None:
    """Store the offsets of so many elements, from the `first` on."""
    length, step, shift = words(axes.table, 3)
    for row in loop(first // length, (first + count - 1) // length + 1):
        offset, start = axes.offset_of_row(row), row * length - first
        for k in loop(maximum(-start, 0), minimum(count - start, length)):
            store(to + (start + k) * WORD, offset + _wrapped(k + shift, length) * step)
