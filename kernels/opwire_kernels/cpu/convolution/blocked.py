"""A convolution with many filters, as a matrix product whose windows are never copied.

Tap `k` of window `r` lies at `windows[r] + taps[k]`, two offsets that come from small tables. A
vector runs along the filters, which are packed as in `gemm.py`. A unit's sums stay in scratch
memory, and are transposed into the result at the end.
"""

from opwire_core.dtypes import DType, int64
from opwire_kernels.access import Access, Axis
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.cpu.convolution.addressing import (
    SLACK,
    Numbers,
    Offsets,
    Padding,
    entry,
    in_bytes,
)
from opwire_kernels.cpu.gemm import DEPTH, HEIGHT, strip_width, sum_products
from opwire_kernels.cpu.kernel import Kernel, Loop
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.packing import pack_columns
from opwire_kernels.cpu.product_cuts import MAX_UNIT_PRODUCTS, MIN_HEIGHT
from opwire_kernels.cpu.product_units import Matrix, lanes_for
from opwire_kernels.cpu.vectors import WORD, load, store, transposed, words
from opwire_kernels.language import Value, Variable, constant, loop, minimum, parameter, when
from opwire_kernels.tasks import Conv

WIDTH = 64
"""The most filters in a unit."""
UNITS_PER_THREAD = 4
MAX_HEIGHT = 800
"""About the most windows in a unit, so that its sums stay in the second-level cache."""
_GRAIN = 24
"""A unit's height is a multiple of a tile's, and of the side of a square that is transposed."""
_PACKED_DEPTH = DEPTH + 8
"""Packing stores whole squares, which may reach past the end of a strip."""


def conv_kernel(task: Conv, threads: int) -> Kernel:
    kernel, (down, across), dtype = Kernel(2), task.slides, task.dtype
    kernel.allocate(dtype, task.out.size, is_output=True)
    buffer, x = _padded(kernel, task)
    batch, groups, channels, rows, _ = x.axes
    windows = (
        batch,
        Axis(down.windows, down.stride * rows.stride),
        Axis(across.windows, across.stride),
    )
    taps = (
        channels,
        Axis(down.taps, down.dilation * rows.stride),
        Axis(across.taps, across.dilation),
    )
    out_batch, out_groups, out_filters, *out_plane = task.out.axes

    count, side_by_side = batch.length * down.windows * across.windows, -(-task.filters // WIDTH)
    wanted = 1 if threads == 1 else -(-UNITS_PER_THREAD * threads // (groups.length * side_by_side))
    wanted = max(wanted, count * task.depth * WIDTH // MAX_UNIT_PRODUCTS)
    stacked = max(min(wanted, count // MIN_HEIGHT), -(-count // MAX_HEIGHT))
    height = -(-count // (stacked * _GRAIN)) * _GRAIN
    step = -(-task.depth // -(-task.depth // DEPTH))
    table = [buffer, x.offset * dtype.itemsize, height, step]
    axes = groups, out_groups, out_filters, *windows, *taps, out_batch, *out_plane
    kernel.loops.append(
        Loop(
            (_multiply, dtype),
            table + in_bytes(axes, dtype),
            groups.length * side_by_side * -(-count // height),
            task.out.size * (task.depth + 24) * dtype.itemsize // 12,
            (2 * height + DEPTH) * WORD + (_PACKED_DEPTH + height) * WIDTH * dtype.itemsize,
        )
    )
    return kernel


def _padded(kernel: Kernel, task: Conv) -> tuple[int, Access]:
    """The buffer that holds `x` with its padding, and an access to it. It may be `x` itself."""
    if not task.has_padding:
        return 0, task.x
    (height, width), size = (slide.reach for slide in task.slides), task.dtype.itemsize
    plane = height * width + 64 // size  # A copy may overrun its plane by one vector.
    pictures = Access.dense((*(axis.length for axis in task.x.axes[:3]), plane))
    buffer = kernel.allocate(task.dtype, pictures.size + SLACK // size, is_output=False)
    table = [task.x.offset * size, plane * size, height, *Padding.numbers(task)]
    table += in_bytes(task.x.axes[:3], task.dtype)
    kernel.loops.append(
        Loop((_pad, task.dtype), table, pictures.size // plane, 3 * pictures.size * size)
    )
    return buffer, Access((*pictures.axes[:3], Axis(height, width), Axis(width, 1)))


def _pad(target: Target, dtype: DType) -> None:
    table, frame, _, first, stop = (parameter(int64) for _ in range(5))
    numbers, (x, _, _, padded) = Numbers(table), words(frame, 4)
    offset, plane, height = numbers.take(3)
    padding, pictures = Padding(*numbers.take(6)), Offsets(numbers.take(6))
    for unit in loop(first, stop):
        source = x + offset + pictures.of(unit)
        padding.copy(dtype, lanes_for(target, dtype), source, padded + unit * plane, (0, height))


def _multiply(target: Target, dtype: DType) -> None:
    table, frame, scratch, first, stop = (parameter(int64) for _ in range(5))
    numbers, (_, weight, out) = Numbers(table), words(frame, 3)
    buffer, offset, height, step, _, group_step, _, out_group_step = numbers.take(8)
    filters, filter_step = numbers.take(2)
    windows, taps, results = (Offsets(numbers.take(6)) for _ in range(3))
    size, lanes, depth = dtype.itemsize, lanes_for(target, dtype), taps.size
    width = strip_width(target, dtype)
    packed = Matrix(dtype, scratch, width * size, size)
    sums = Matrix(dtype, scratch + _PACKED_DEPTH * WIDTH * size, WIDTH * size, size)
    tap_table = sums.at(height, 0)
    window_table, result_table = (tap_table + (height * n + DEPTH) * WORD for n in (0, 1))
    stacked, side_by_side = (windows.size + height - 1) // height, (filters + WIDTH - 1) // WIDTH

    def tap_at(k: Value, ahead: int) -> Value:
        return entry(tap_table + k * WORD, ahead)

    for unit in loop(first, stop):
        top, left = unit % stacked * height, unit // stacked % side_by_side * WIDTH
        group = unit // stacked // side_by_side
        rows, columns = minimum(windows.size - top, height), minimum(filters - left, WIDTH)
        x = entry(frame, buffer) + offset + group * group_step
        own = Matrix(dtype, weight, size, depth * size).from_(0, group * filters + left)
        windows.tabulate(window_table, top, rows)
        for start in loop(0, depth, step):
            terms = minimum(depth - start, step)
            taps.tabulate(tap_table, start, terms)
            column_bytes = constant(_PACKED_DEPTH * size, int64)
            pack_columns(own.from_(start, 0), terms, columns, packed, column_bytes, width, lanes)
            for row in loop(0, rows, HEIGHT):
                starts = [
                    x + entry(window_table, minimum(row + n, rows - 1)) for n in range(HEIGHT)
                ]
                for column in loop(0, columns, width):
                    strip = packed._replace(address=packed.address + column * column_bytes)
                    totals = sum_products(target, starts, tap_at, strip, terms, width)
                    _store_tile(totals, sums.from_(row, column), lanes, adds=start > 0)
        results.tabulate(result_table, top, rows)
        corner = out + group * out_group_step + left * filter_step
        _store_transposed(sums, rows, columns, corner, result_table, filter_step, min(lanes, 8))


def _store_tile(
    totals: list[list[Variable[Element]]], out: Matrix, lanes: int, adds: Value
) -> None:
    places = [
        (out.at(row, vector * lanes), total)
        for row, vectors in enumerate(totals)
        for vector, total in enumerate(vectors)
    ]
    with when(adds):
        for place, total in places:
            total.value += load(out.dtype, place, lanes)
    for place, total in places:
        store(place, total.value, lanes)


def _store_transposed(
    sums: Matrix, rows: Value, columns: Value, out: Value, offsets: Value, step: Value, side: int
) -> None:
    """Element `[r, c]` goes to `out + offsets[r] + c * step`, by squares where `r` is adjacent."""
    dtype = sums.dtype
    for column in loop(0, columns, side):
        for row in loop(0, rows, side):
            first, last = entry(offsets, row), entry(offsets, minimum(row + side, rows) - 1)
            is_square = (row + side <= rows) & (last - first == (side - 1) * dtype.itemsize)
            with when(is_square):
                lines = [load(dtype, sums.at(row + n, column), side) for n in range(side)]
                for n, line in enumerate(transposed(lines)):
                    with when(column + n < columns):
                        store(out + first + (column + n) * step, line, side)
            with when(~is_square):
                for r in loop(row, minimum(row + side, rows)):
                    for c in loop(column, minimum(column + side, columns)):
                        store(out + entry(offsets, r) + c * step, load(dtype, sums.at(r, c)))
