"""The loops that copy one block of rows and columns, each for its own kind of strides."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Literal, NamedTuple

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.recycling import PAGE
from opwire_kernels.cpu.addresses import CACHE_LINE
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.vectors import (
    WORD,
    copy_bytes,
    join,
    load,
    prefetch,
    shuffle,
    store,
    transposed,
)
from opwire_kernels.language import Value, constant, loop, minimum, when, where

LONG_ROW = 8
SIDES = 16, 8, 4
"""The rows that may be transposed together."""


class Block(NamedTuple):
    """A block of rows and columns in memory. The steps are in bytes."""

    address: Value
    row_step: Value
    column_step: Value | int
    lead: Value | int = 0
    """The bytes from an element to one that is wanted a little later, and is worth a prefetch."""

    @property
    def has_lead(self) -> bool:
        """A flat tile that is being filled has none."""
        return isinstance(self.lead, Value)

    def at(self, row: Value | int, column: Value | int = 0) -> Value:
        return self.address + row * self.row_step + column * self.column_step

    def from_(self, row: Value | int, column: Value | int = 0) -> "Block":
        return self._replace(address=self.at(row, column))


class ListedBlock(NamedTuple):
    """A block whose columns are not evenly spaced. Their `offsets` are listed in memory."""

    address: Value
    row_step: int
    offsets: Value

    def at(self, row: Value | int, column: Value) -> Value:
        offset: Value = load(dtypes.int64, self.offsets + column * WORD)
        return self.address + offset + row * self.row_step


AnyBlock = Block | ListedBlock
Mover = Callable[[Target, DType, Block, Block, Value, Value], None]
"""Records a copy from the first block to the second, of so many rows and columns."""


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


def runs(
    target: Target, dtype: DType, source: Block, to: Block, rows: Value, columns: Value
) -> None:
    for row, column, lanes in _vectors(dtype, rows, columns):
        offset = column * dtype.itemsize
        prefetch(source.at(row) + offset + source.lead)
        if to.has_lead:  # A CPU doesn't foresee the stores after a gap.
            prefetch(to.at(row) + offset + to.lead)
        store(to.at(row) + offset, load(dtype, source.at(row) + offset, lanes), lanes)


def long_runs(
    target: Target, dtype: DType, source: Block, to: Block, rows: Value, columns: Value
) -> None:
    """By `memmove`, unless the target's offset in its page is just past the source's.

    On a Zen 3, `memmove` is known to be many times slower there (glibc's bug 30994).
    """
    for row in loop(0, rows):
        one, other = source.from_(row), to.from_(row)
        is_just_ahead = ((other.address - one.address - 1) & (PAGE - 1)) < CACHE_LINE
        with when(is_just_ahead):
            runs(target, dtype, one, other, constant(1, dtypes.int64), columns)
        with when(~is_just_ahead):
            copy_bytes(other.address, one.address, columns * dtype.itemsize)


def fills(
    target: Target, dtype: DType, source: Block, to: Block, rows: Value, columns: Value
) -> None:
    for row, column, lanes in _vectors(dtype, rows, columns):
        store(to.at(row) + column * dtype.itemsize, load(dtype, source.at(row)), lanes)


def flips(
    target: Target, dtype: DType, source: Block, to: Block, rows: Value, columns: Value
) -> None:
    for row, column, lanes in _vectors(dtype, rows, columns):
        prefetch(source.at(row, column + lanes - 1) + source.lead)
        line = load(dtype, source.at(row, column + lanes - 1), lanes)
        store(to.at(row, column), shuffle(line, range(lanes)[::-1]), lanes)


@cache
def every(step: int) -> Mover:
    """A mover for a short step along rows, which picks the elements out of whole vectors."""

    def move(
        target: Target, dtype: DType, source: Block, to: Block, rows: Value, columns: Value
    ) -> None:
        lanes = max(target.vector_bytes // dtype.itemsize, 2)
        whole = (columns - 1) & -lanes  # since the buffer may end at a row's last element
        for row in loop(0, rows):
            for column in loop(0, whole, lanes):
                line = load(dtype, source.at(row, column), lanes * step)
                store(to.at(row, column), shuffle(line, range(0, lanes * step, step)), lanes)
        source, to = source.from_(0, whole), to.from_(0, whole)
        elements(target, dtype, source, to, rows, columns - whole)

    return move


@cache
def short_rows(width: int, view: Literal["same rows", "same columns", "transposed"]) -> Mover:
    """A mover that shuffles a few vectors into many short rows, of a broadcast or a transpose."""

    def move(
        target: Target, dtype: DType, source: Block, to: Block, rows: Value, columns: Value
    ) -> None:
        lanes = max(target.vector_bytes // dtype.itemsize, 2)
        row_step, column_step = {"same rows": (0, 1), "same columns": (1, 0)}.get(view, (1, lanes))
        picks = [n // width * row_step + n % width * column_step for n in range(lanes * width)]
        whole = where((columns == width) & (rows >= lanes), rows, 0)
        for next_row in loop(0, whole, lanes):
            row = minimum(next_row, rows - lanes)  # The last rows overlap those before them.
            if view == "transposed":
                line = join([load(dtype, source.at(row, k), lanes) for k in range(width)])
            else:
                line = load(dtype, source.at(row), lanes if row_step else width)
            for at in range(0, len(picks), lanes):
                store(to.at(row, at), shuffle(line, picks[at : at + lanes]), lanes)
        source, to = source.from_(whole), to.from_(whole)
        elements(target, dtype, source, to, rows - whole, columns)

    return move


def elements(
    target: Target, dtype: DType, source: AnyBlock, to: Block, rows: Value, columns: Value
) -> None:
    """Move one element at a time. Short rows go by columns, so that the inner loop is long."""
    is_tall = (rows > columns) & (columns < LONG_ROW)
    with when(is_tall):
        for column in loop(0, columns):
            for row in loop(0, rows):
                store(to.at(row, column), load(dtype, source.at(row, column)))
    with when(~is_tall):
        for row in loop(0, rows):
            for column in loop(0, columns):
                store(to.at(row, column), load(dtype, source.at(row, column)))


def squares(
    target: Target, dtype: DType, source: AnyBlock, to: Block, rows: Value, columns: Value
) -> None:
    """Transpose in registers, in the largest squares that fit. At an edge, the last two overlap.

    Narrow squares go in pairs, to fill more of each cache line before another row evicts it.
    """
    largest, shorter = target.vector_bytes // dtype.itemsize, minimum(rows, columns)
    sides = [side for side in SIDES if side <= largest] or [largest]
    with when(shorter < sides[-1]):
        elements(target, dtype, source, to, rows, columns)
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
