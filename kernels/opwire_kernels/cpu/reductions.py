"""The stages that reduce tiles, in an order that depends on the layout alone.

A line is cut into chunks. If it has several, their carries go to buffers, which are reduced in
turn. Within a chunk, adjacent elements are dealt out to `LANES` carries, on any CPU, and lines that
lie side by side are taken in order.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from opwire_core.dtypes import DType, int64
from opwire_kernels.arithmetic.conversions import convert
from opwire_kernels.arithmetic.reductions import REDUCERS, Carry, carry_dtypes
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.tiles import Pointer, Stage, TileLoop, Tiling
from opwire_kernels.cpu.vectors import WORD, Live, lane_numbers, load, reload, shuffle, spill, store
from opwire_kernels.language import (
    Value,
    Variable,
    constant,
    leave_if,
    loop,
    map_parts,
    maximum,
    minimum,
    parts_of,
    repeat,
    when,
    where,
)
from opwire_kernels.tasks import Layout

LANES = 16
CHUNK = 1024
"""Elements of a contiguous line."""
BAND = 128
"""The fewest rows in a chunk of lines that lie side by side."""


class Pass(NamedTuple):
    """One pass of a reduction, which takes elements or carries and gives results or carries."""

    op: str
    source: DType
    dtype: DType
    takes_carries: bool
    gives_carries: bool


def chunk_length(layout: Layout) -> int:
    return CHUNK if layout.inner == 1 else max(BAND, 4 * CHUNK // layout.inner)


def chunks_of(layout: Layout) -> Layout:
    """The layout of a buffer with an element for each chunk."""
    return layout._replace(length=-(-layout.length // chunk_length(layout)))


def tiling_for(layout: Layout, tile: int) -> Tiling:
    """No chunk is shared between units. `tile` is a multiple of `CHUNK`."""
    outer, length, inner = layout
    if (plane := length * inner) <= tile:
        return Tiling(1, outer, plane, tile // plane, plane, tile // plane * plane)
    if inner == 1:
        return Tiling(outer, length, 1, tile, 1, tile)
    width = min(inner, tile)
    return Tiling(outer, length, inner, chunk_length(layout), width, tile // width * width)


def add_reduction(
    tiles: TileLoop, kind: Pass, layout: Layout, count: int, pointers: Sequence[Pointer]
) -> None:
    """`pointers` are to the tiles to read, and then the buffers to write. `count` is for `mean`."""
    numbers = [layout.length, layout.inner, chunk_length(layout), count]
    if layout.inner == 1 and layout.length < LANES:
        tiles.add((_along_short_rows, kind, layout.length), pointers, [count])
    elif layout.inner == 1:
        tiles.add((_along_rows, kind), pointers, numbers)
    else:
        columns = min(layout.inner, tiles.tiling.width) + LANES
        open_carries = tiles.scratch(columns * WORD * len(carry_dtypes(kind.op, kind.source)))
        tiles.add((_down_columns, kind), [*pointers, open_carries], numbers)


class _Ends:
    """The reading and writing of a pass that is being recorded."""

    def __init__(self, stage: Stage, kind: Pass) -> None:
        self.reducer, self._kind = REDUCERS[kind.op], kind
        self.empty = self.reducer.empty(kind.source)
        parts = len(parts_of(self.empty))
        self._sources = [stage.pointer() for _ in range(parts if kind.takes_carries else 1)]
        self._targets = [stage.pointer() for _ in range(parts if kind.gives_carries else 1)]

    def read(
        self, index: Value, position: Value, lanes: int, live: Live | None = None, step: int = 1
    ) -> Carry:
        sources, source = iter(self._sources), self._kind.source

        def next_part(dtype: DType) -> Any:
            span = (lanes - 1) * step + 1
            line = load(dtype, next(sources) + index * dtype.itemsize, span, live)
            return shuffle(line, range(0, span, step)) if span > lanes else line

        if self._kind.takes_carries:
            return map_parts(lambda part: next_part(part.dtype), self.empty)
        return self.reducer.single(next_part(source), position)

    def write(
        self, index: Value, carry: Carry, count: Value, lanes: int = 1, live: Live | None = None
    ) -> None:
        dtype = self._kind.dtype
        if self._kind.gives_carries:
            parts = [(part, part.dtype) for part in parts_of(carry)]
        else:
            parts = [(convert(self.reducer.result(carry, count), dtype), dtype)]
        for target, (part, own) in zip(self._targets, parts, strict=True):
            store(target + index * own.itemsize, part, lanes, live)


def _along_short_rows(target: Target, kind: Pass, length: int) -> None:
    """Each row is taken in order, in a lane of its own."""
    stage = Stage()
    ends = _Ends(stage, kind)
    (count,) = stage.numbers(1)
    wide = target.vector_bytes // WORD
    rows = stage.count // length
    whole = rows & -wide
    for lanes, start, stop in ((wide, 0, whole), (1, whole, rows)):
        for row in loop(start, stop, lanes):
            carry = Variable(ends.empty, lanes)
            for at in loop(0, constant(length, int64)):
                own = ends.read(row * length + at, at, lanes, step=length)
                carry.value = ends.reducer.combine(carry.value, own)
            ends.write(stage.start // length + row, carry.value, count, lanes)


def _along_rows(target: Target, kind: Pass) -> None:
    stage = Stage()
    ends = _Ends(stage, kind)
    length, _, _, count = stage.numbers(4)
    combine, lanes = ends.reducer.combine, LANES
    first = stage.start % length
    chunk = stage.start // length * ((length + CHUNK - 1) // CHUNK) + first // CHUNK
    progress = Variable((constant(0, int64), first, chunk))
    with repeat():
        done, position, chunk = progress.value
        leave_if(done >= stage.count)
        size = minimum(length - position, CHUNK)
        carries, whole = Variable(ends.empty, lanes), size & -lanes
        numbers = lane_numbers(lanes, int64)
        for at in loop(0, whole, lanes):
            carries.value = combine(
                carries.value, ends.read(done + at, position + at + numbers, lanes)
            )
        with when(whole < size):
            last = ends.read(done + whole, position + whole + numbers, lanes, Live(0, size - whole))
            carries.value = where(
                numbers < size - whole, combine(carries.value, last), carries.value
            )
        carry = carries.value
        for half in (lanes >> k for k in range(1, lanes.bit_length())):
            carry = combine(shuffle(carry, range(half)), shuffle(carry, range(half, 2 * half)))
        ends.write(chunk, carry, count)
        progress.value = (
            done + size,
            where(position + size == length, 0, position + size),
            chunk + 1,
        )


def _down_columns(target: Target, kind: Pass) -> None:
    stage = Stage()
    ends = _Ends(stage, kind)
    open_carries = stage.pointer()
    length, inner, band, count = stage.numbers(4)
    lanes, slot = min(target.vector_bytes // 4, LANES), WORD * len(parts_of(ends.empty))
    line, first_column = stage.start // inner, stage.start % inner
    rows, columns = maximum(stage.count // inner, 1), minimum(stage.count, inner)
    first = line % length
    chunk = line // length * ((length + band - 1) // band) + first // band
    progress = Variable((constant(0, int64), first, first % band, chunk))
    with repeat():
        done, position, taken, chunk = progress.value
        leave_if(done >= rows)
        due = minimum(band - taken, length - position)
        height = minimum(rows - done, due)
        for column in loop(0, columns, lanes):
            live, carry = Live(0, columns - column), Variable(ends.empty, lanes)
            with when(taken > 0):
                carry.value = reload(open_carries + column * slot, ends.empty, lanes)
            for row in loop(0, height):
                own = ends.read((done + row) * inner + column, position + row, lanes, live)
                carry.value = ends.reducer.combine(carry.value, own)
            with when(height == due):
                ends.write(chunk * inner + first_column + column, carry.value, count, lanes, live)
            with when(height < due):
                spill(open_carries + column * slot, carry.value, lanes)
        following = where(position + height == length, 0, position + height)
        progress.value = done + height, following, constant(0, int64), chunk + 1
