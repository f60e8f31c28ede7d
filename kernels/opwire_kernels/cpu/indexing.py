"""Ranges, gathers and scatters. Neighbouring picks that share an index move as one run."""

import math
from collections.abc import Callable
from typing import NamedTuple

from opwire_core.dtypes import DType, int64
from opwire_kernels.access import Axis
from opwire_kernels.cpu.copies import copy_kernel
from opwire_kernels.cpu.kernel import FAULTS, Kernel
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.moves import add_move
from opwire_kernels.cpu.tiles import Pointer, Stage, TileLoop, Tiling
from opwire_kernels.cpu.vectors import (
    AHEAD,
    WORD,
    ActiveLanes,
    is_index,
    lane_numbers,
    load,
    prefetch,
    prefetch_ahead,
    store,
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
from opwire_kernels.tasks import FUSED_SIZE, Arange, Gather, Picks, Scatter

TILE = 1 << 13
LONG_PLANE = 1 << 18
"""A scatter with more picks than this in a plane runs on one thread, so it can stop midway."""
_INDEX = 1
_UNROLL = 8
_SHORT_ROW = 3 * _UNROLL
"""Along the last axis, rows with fewer picks are not worth a loop each."""
_ROWS_TOGETHER = 4
"""More rows that share their indices could evict each other, if they lie whole pages apart."""
_PICKS_AHEAD = 12
"""How many runs ahead to prefetch, since the CPU can't foresee where an index leads."""


def arange_kernel(task: Arange) -> Kernel:
    kernel, tiles = Kernel(0), TileLoop(Tiling.flat(task.size, TILE))
    tiles.add((_count,), [Pointer(kernel.allocate(int64, task.size, is_output=True))])
    kernel.loops.append(tiles.finish(task.size * WORD))
    return kernel


def _count(target: Target) -> None:
    stage, lanes = Stage(), target.vector_bytes // WORD
    out = stage.tile(WORD)
    for at in loop(0, stage.count, lanes):
        numbers = stage.start + at + lane_numbers(lanes, int64)
        store(out + at * WORD, numbers, lanes, ActiveLanes(0, stage.count - at))


class _Variant(NamedTuple):
    dtype: DType
    writes: bool = False
    adds: bool = False
    is_uniform: bool = False
    """Whether one value serves every pick."""


_Transfer = Callable[[Value, Value, ActiveLanes | None], None]
"""Records a move between a picked place and the pick's own place among the values."""


def gather_kernel(task: Gather) -> Kernel:
    kernel = Kernel(2)
    out = kernel.allocate(task.dtype, task.picks.index.size, is_output=True)
    _add_loop(kernel, task.picks, _Variant(task.dtype), Pointer(0), Pointer(out))
    return kernel


def scatter_kernel(task: Scatter) -> Kernel:
    kernel = copy_kernel(task.start, inputs=3)
    kind = _Variant(task.dtype, True, task.adds, task.values.is_uniform)
    values = Pointer(2, task.values.offset * task.dtype.itemsize)
    _add_loop(kernel, task.picks, kind, Pointer(kernel.outputs[0]), values)
    return kernel


def _add_loop(
    kernel: Kernel, picks: Picks, kind: _Variant, indexed: Pointer, values: Pointer
) -> None:
    """Add a loop over runs of picks, which moves them between `indexed` and `values`."""
    (outer, length, inner), size = picks.layout, kind.dtype.itemsize
    *axes, last = picks.index.axes or [Axis(1, 0)]
    run = 1 if last.stride else math.gcd(last.length, inner)
    index = picks.index.with_axes([*axes, last._replace(length=last.length // run)]).coalesced()
    plane, tile = picks.count * inner // run, max(TILE // run, 1)
    work = index.size * (2 * run * size + 2 * WORD)
    if not picks.is_checked:
        kernel.errors.append(picks.out_of_range)

    # In a large task, rows with the same indices go a few at a time, as in `x[:, ids]`. Very long
    # rows don't, since a program can stop only between units.
    is_shared = inner == 1 and index.axes == (Axis(outer, 0), Axis(plane, 1))
    if is_shared and _ROWS_TOGETHER * plane <= LONG_PLANE and index.size >= FUSED_SIZE:
        tiles = TileLoop(Tiling.flat(outer, -(-TILE // (_ROWS_TOGETHER * plane)) * _ROWS_TOGETHER))
        pointers = [indexed, Pointer(_INDEX, index.offset * WORD), values, Pointer(FAULTS)]
        tiles.add((_pick_columns, kind), pointers, [length, plane])
        kernel.loops.append(tiles.finish(work))
        return

    # Only picks of one plane can collide, so one thread must take each plane in order.
    is_serial = kind.writes and plane * run > LONG_PLANE
    if kind.writes and not is_serial:
        tiles = TileLoop(Tiling(1, outer, plane, max(tile // plane, 1), plane, tile))
    else:
        tiles = TileLoop(Tiling.flat(index.size, tile))
    indices = Pointer(_INDEX, index.offset * WORD)
    if not index.is_contiguous:
        add_move(tiles, int64, indices := tiles.temporary(WORD), Pointer(_INDEX), index)
    # A row is a stretch of runs whose sources lie a fixed step apart, but for their indices.
    row, step = (plane, 0) if inner == run else (inner // run, run * size)
    numbers = [length, inner * size, run, row, step, plane // row]
    pointers = [indexed, indices, values, Pointer(FAULTS)]
    has_short_rows = inner == 1 and row < _SHORT_ROW
    tiles.add((_pick, kind, run > 1, inner == 1, has_short_rows), pointers, numbers)
    kernel.loops.append(tiles.finish(work)._replace(is_serial=is_serial))


def _transfer_for(kind: _Variant, values: Value, lanes: int = 1) -> _Transfer:
    dtype = kind.dtype
    uniform = load(dtype, values) if kind.is_uniform else None

    def move(place: Value, own: Value, active: ActiveLanes | None) -> None:
        if not kind.writes:
            store(own, load(dtype, place, lanes, active), lanes, active)
            return
        value = load(dtype, own, lanes, active) if uniform is None else uniform
        store(
            place, load(dtype, place, lanes, active) + value if kind.adds else value, lanes, active
        )

    return move


def _checked_index(address: Value, length: Value, fault: Value) -> Value:
    """An index that is out of range is reported, and then counts as 0."""
    given = load(int64, address)
    index = Variable(given)
    with when(~is_index(given, length), is_rare=True):
        is_inside = (given < 0) & (given >= -length)
        index.value = where(is_inside, given + length, 0)
        with when(~is_inside):
            store(fault, given)
    checked: Value = index.value
    return checked


def _pick_columns(target: Target, kind: _Variant) -> None:
    """For a tile of rows that all have the same indices. Each is checked once for a few rows."""
    stage, size = Stage(), kind.dtype.itemsize
    picked, indices, values, fault = (stage.pointer() for _ in range(4))
    (length, count), move = stage.numbers(2), _transfer_for(kind, values)
    stop = stage.start + stage.count
    whole = stop - stage.count % _ROWS_TOGETHER
    for start, end, height in (stage.start, whole, _ROWS_TOGETHER), (whole, stop, 1):
        for top in loop(start, end, height):
            places = [picked + (top + k) * length * size for k in range(height)]
            owns = [values + (top + k) * count * size for k in range(height)]
            for at in loop(0, count):
                offset = _checked_index(indices + at * WORD, length, fault) * size
                for place, own in zip(places, owns, strict=True):
                    move(place + offset, own + at * size, None)


def _pick(
    target: Target, kind: _Variant, has_runs: bool, is_last_axis: bool, has_short_rows: bool
) -> None:
    """The tile is taken a row at a time. If it `has_short_rows`, it is taken in one go."""
    stage, size = Stage(), kind.dtype.itemsize
    picked, indices, values = stage.pointer(), stage.tile(WORD), stage.pointer()
    fault, (length, pitch, run, row, step, rows) = stage.pointer(), stage.numbers(6)
    if is_last_axis:  # As constants, these take no instruction of their own.
        pitch, step, rows = (constant(each, int64) for each in (size, 0, 1))
    lanes = max(target.vector_bytes // size, 2) if has_runs else 1
    move = _transfer_for(kind, values, lanes)

    def index_at(at: Value) -> Value:
        return _checked_index(indices + at * WORD, length, fault)

    # Rows may be short, so they are counted, with no division for each.
    zero, first_line = constant(0, int64), stage.start // row
    reciprocal = ((1 << 32) + row - 1) // row
    first_plane = picked + first_line // rows * length * pitch
    progress = Variable((zero, stage.start % row, first_line % rows, first_plane))
    with repeat():
        done, column, line, plane = progress.value
        break_if(done >= stage.count)
        origin = plane + (column - done) * step
        stop = stage.count if has_short_rows else minimum(done + row - column, stage.count)
        line, plane = where(line + 1 < rows, (line + 1, plane), (zero, plane + length * pitch))
        progress.value = stop, zero, line, plane
        if has_runs:
            for at in loop(done, stop):
                place = origin + at * step + index_at(at) * pitch
                own = values + (stage.start + at) * run * size
                later = load(int64, indices + minimum(at + _PICKS_AHEAD, stop - 1) * WORD)
                for part in loop(0, run, lanes):
                    prefetch(origin + at * step + later * pitch + part * size)
                    move(place + part * size, own + part * size, ActiveLanes(0, run - part))
            return
        later_plane = origin + maximum(length * pitch, AHEAD)
        whole = stop - ((stop - done) & (_UNROLL - 1))
        for start, end, count in (done, whole, _UNROLL), (whole, stop, 1):
            for first in loop(start, end, count):
                if count > 1:
                    # A later plane, in order, since its picks will come in no order.
                    prefetch(later_plane + (column + first - done) * size)
                    prefetch_ahead(indices + first * WORD, count * WORD)
                    prefetch_ahead(values + (stage.start + first) * size, count * size)
                for at in (first + ahead for ahead in range(count)):
                    place = origin + at * step + index_at(at) * pitch
                    if has_short_rows:
                        rows_passed = (column + at) * reciprocal >> 32  # `// row`, within a tile
                        place += rows_passed * (length * pitch)
                    move(place, values + (stage.start + at) * size, None)
