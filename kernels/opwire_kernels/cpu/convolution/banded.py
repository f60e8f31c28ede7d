"""Convolutions with few filters, such as depthwise ones, and the search of a max pool.

A unit is a band of the result's rows, for one group of one example. It pads the rows that it needs
into scratch memory. A vector then runs along a row: of windows, or of taps if those are more, as
they are in a filter's gradient.
"""

import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

from opwire_core.dtypes import DType, int32, int64
from opwire_core.ops.convolution import Slide
from opwire_kernels.access import Access
from opwire_kernels.arithmetic.conversions import number
from opwire_kernels.cpu.compiler import KernelSpec
from opwire_kernels.cpu.convolution.addressing import (
    SLACK,
    Numbers,
    Offsets,
    Padding,
    SlideValues,
    entry,
    in_bytes,
)
from opwire_kernels.cpu.kernel import Kernel, Loop
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.product_units import lanes_for, multiply_add
from opwire_kernels.cpu.vectors import (
    WORD,
    ActiveLanes,
    fold_lanes,
    lane_numbers,
    load,
    shuffle,
    store,
    words,
)
from opwire_kernels.language import (
    Value,
    Variable,
    constant,
    loop,
    maximum,
    minimum,
    parameter,
    when,
    where,
)
from opwire_kernels.tasks import ArgmaxPool, Conv

BAND_BYTES = 24 << 10
"""The padded rows of a unit take about this much, where one row of windows allows it."""
LONGEST_STEP = 4
"""Elements that are further apart than this are loaded one by one."""
SEGMENTS, SUMS = 8, 9
"""How many vectors are summed at once along windows, and along taps, to hide an addition's latency.
The second covers the gradient of a 3 x 3 filter in one pass."""

_Sums = list[tuple[Value, Variable[Value]]]
"""The corner of each window that is being summed, and its sum so far."""


def conv_kernel(task: Conv) -> Kernel:
    kernel, across = Kernel(2), task.slides[1]
    kernel.allocate(task.dtype, task.out.size, is_output=True)
    along_taps = across.taps > across.windows
    body, step = (_along_taps, across.dilation) if along_taps else (_along_windows, across.stride)
    spec = body, task.dtype, min(step, LONGEST_STEP + 1)
    kernel.loops.append(_loop(spec, task, task.out, task.dtype, is_one_band=along_taps))
    return kernel


def argmax_pool_kernel(task: ArgmaxPool) -> Kernel:
    kernel, (batch, groups, _, rows, columns) = Kernel(1), task.x.axes
    out = Access.dense((batch.length, groups.length, 1, *(each.windows for each in task.slides)))
    kernel.allocate(int64, out.size, is_output=True)
    is_short = task.dtype.itemsize == 4 and rows.length * columns.length < 2**31
    step = min(task.slides[1].stride, LONGEST_STEP + 1)
    spec = _argmax, task.dtype, step, int32 if is_short else int64
    kernel.loops.append(_loop(spec, task, out, int64))
    return kernel


def _loop(
    spec: KernelSpec, task: Conv | ArgmaxPool, out: Access, made: DType, is_one_band: bool = False
) -> Loop:
    """The loop over bands. `out` and `made` are the access and the dtype of the result."""
    (down, across), size = task.slides, task.dtype.itemsize
    batch, groups, channels = (axis.length for axis in task.x.axes[:3])
    padded_rows = BAND_BYTES // (channels * across.reach * size)
    # Neighbouring bands both pad the rows that they share, so a band spans one window at least.
    most_rows = max((padded_rows - down.span) // down.stride + 1, down.span // down.stride, 1)
    bands = 1 if is_one_band else -(-down.windows // most_rows)
    band = down._replace(windows=-(-down.windows // bands))
    plane, depth = band.reach * across.reach * size, channels * down.taps * across.taps
    table = [task.x.offset * size, down.windows, plane, *band, *across, *Padding.numbers(task)]
    table += in_bytes(task.x.axes[:3], task.dtype) + in_bytes(out.axes[:3], made)
    offsets = 2 * (band.windows * across.windows + (0 if is_one_band else depth))
    return Loop(
        spec,
        table,
        units=batch * groups * -(-down.windows // band.windows),
        work=out.size * (depth + 4 * size) + 2 * task.x.size * size,
        scratch_bytes=channels * plane + SLACK + offsets * WORD,
    )


class _Band(NamedTuple):
    top: Value
    """Its first row of the result."""
    rows: Value
    weight: Value
    """The offset of its group's filters."""
    out: Value
    """The offset of its first result."""


class _Bands:
    """What the three kernels share: their parameters, and the loop that pads each band.

    Scratch memory has a padded `plane` for each channel, and then the kernel's `tables` of
    offsets. Steps and offsets count bytes, but for `step`, the elements between a vector's lanes.
    """

    def __init__(self, target: Target, dtype: DType, step: int) -> None:
        table, self.frame, self.padded, *self._units = (parameter(int64) for _ in range(5))
        self._dtype, self._step, self._copied_lanes = dtype, step, lanes_for(target, dtype)
        self.lanes = self._copied_lanes if step <= LONGEST_STEP else 1
        numbers = Numbers(table)
        self._offset, self._height, self.plane = numbers.take(3)
        self.down, self.across = (SlideValues(*numbers.take(len(Slide._fields))) for _ in range(2))
        self.padding = Padding(*numbers.take(len(Padding._fields)))
        _, self._example_step, self._groups, self._group_step = numbers.take(4)
        self.channels, self._channel_step = numbers.take(2)
        _, self._out_example_step, _, self._out_group_step = numbers.take(4)
        self.filters, self.filter_step = numbers.take(2)
        self.row_step = self.padding.padded_width * dtype.itemsize
        self.depth = self.channels * self.down.taps * self.across.taps
        self.tables = self.padded + self.channels * self.plane + SLACK

    def each(self, result_size: int, fill: float = 0) -> Iterator[_Band]:
        """Record the loop over units, and the padding of each."""
        down, dtype, groups = self.down, self._dtype, self._groups
        bands = (self._height + down.windows - 1) // down.windows
        for unit in loop(*self._units):
            top, group = unit % bands * down.windows, unit // bands % groups
            example, rows = unit // bands // groups, minimum(self._height - top, down.windows)
            x = entry(self.frame, 0) + self._offset + example * self._example_step
            x += group * self._group_step
            first = top * down.stride
            count = (rows - 1) * down.stride + (down.taps - 1) * down.dilation + 1
            for c in loop(0, self.channels):
                source, target = x + c * self._channel_step, self.padded + c * self.plane
                self.padding.copy(dtype, self._copied_lanes, source, target, (first, count), fill)
            out = example * self._out_example_step + group * self._out_group_step
            out += top * self.across.windows * result_size
            yield _Band(top, rows, group * self.filters * self.depth * dtype.itemsize, out)

    def load(self, address: Value) -> Value:
        """A vector of the elements that lie `step` apart from there."""
        step = self._step if self.lanes > 1 else 1
        wide = load(self._dtype, address, self.lanes * step)
        line: Value = shuffle(wide, range(0, self.lanes * step, step)) if step > 1 else wide
        return line


def _tabulate(table: Value, *axes: tuple[Value, Value | int]) -> Value:
    """Write the offsets along two or three axes, each a length and a step. Gives their end."""
    numbers = (n for axis in [(1, 0), *axes][-3:] for n in axis)
    offsets = Offsets([n if isinstance(n, Value) else constant(n, int64) for n in numbers])
    offsets.tabulate(table, constant(0, int64), offsets.size)
    return table + offsets.size * WORD


def _along_windows(target: Target, dtype: DType, step: int) -> None:
    """A vector holds the sums of adjacent windows, and each tap adds one product to them all."""
    bands, size = _Bands(target, dtype, step), dtype.itemsize
    _, weight, out = words(bands.frame, 3)
    down, across, lanes = bands.down, bands.across, bands.lanes
    # A segment is one vector of a row. Where it overhangs the row, a later one overwrites that.
    per_row = (across.windows + lanes - 1) // lanes
    # Three tables follow each other: where each segment starts in the padded rows, which result
    # is its first, and how far each tap lies from the corner of its window.
    sources, rows = bands.tables, (down.windows, down.stride * bands.row_step)
    targets = _tabulate(sources, rows, (per_row, across.stride * (lanes * size)))
    taps = _tabulate(targets, (down.windows, across.windows), (per_row, lanes))
    rows = down.taps, down.dilation * bands.row_step
    _tabulate(taps, (bands.channels, bands.plane), rows, (across.taps, across.dilation * size))
    for band in bands.each(size):
        segments, results = band.rows * per_row, band.rows * across.windows
        for filter in loop(0, bands.filters):
            weights = weight + band.weight + filter * bands.depth * size
            corner = out + band.out + filter * bands.filter_step
            for first in loop(0, segments, SEGMENTS):
                # Past the end, the last segment is done again, so that no branch is needed.
                chosen = [minimum(first + n, segments - 1) for n in range(SEGMENTS)]
                starts = [bands.padded + entry(sources, n) for n in chosen]
                sums = [Variable(number(0, dtype), lanes) for _ in chosen]
                for k in loop(0, bands.depth):
                    factor, tap = load(dtype, weights + k * size).splat(lanes), entry(taps, k)
                    for start, total in zip(starts, sums, strict=True):
                        line = bands.load(start + tap)
                        total.value = multiply_add(target, line, factor, total.value)
                for n, total in zip(chosen, sums, strict=True):
                    at = entry(targets, n)
                    active = ActiveLanes(0, results - at) if lanes > 1 else None
                    store(corner + at * size, total.value, lanes, active)


def _along_taps(target: Target, dtype: DType, step: int) -> None:
    """A vector holds the products of adjacent taps of one window, and is added up at the end."""
    bands, size = _Bands(target, dtype, step), dtype.itemsize
    _, weight, out = words(bands.frame, 3)
    down, across, lanes = bands.down, bands.across, bands.lanes
    rows, results = (down.windows, down.stride * bands.row_step), down.windows * across.windows
    corners = bands.tables
    _tabulate(corners, rows, (across.windows, across.stride * size))
    in_whole_vectors = across.taps & -lanes

    def add_taps(
        sums: _Sums, row: Value, weights: Variable[Value], at: Value, is_last: bool
    ) -> None:
        """Add the products of one vector of taps, from tap `at` of a row, to each sum."""
        tap = row + at * across.dilation * size
        left = across.taps - at if is_last else None
        address = weights.value + at * size
        factors = load(dtype, address, lanes, None if left is None else ActiveLanes(0, left))
        for corner, total in sums:
            line = bands.load(corner + tap)
            if left is not None:  # What lies past the last tap may be NaN.
                line = where(lane_numbers(lanes) < left.to(int32), line, 0)
            total.value = multiply_add(target, line, factors, total.value)

    for band in bands.each(size):
        for filter in loop(0, bands.filters):
            for first in loop(0, results, SUMS):
                chosen = [minimum(first + n, results - 1) for n in range(SUMS)]
                starts = [bands.padded + entry(corners, n) for n in chosen]
                sums = [(start, Variable(number(0, dtype), lanes)) for start in starts]
                weights = Variable(weight + band.weight + filter * bands.depth * size)
                for channel in loop(0, bands.channels):
                    for line in loop(0, down.taps):
                        row = channel * bands.plane + line * down.dilation * bands.row_step
                        for at in loop(0, in_whole_vectors, lanes):
                            add_taps(sums, row, weights, at, is_last=False)
                        if lanes > 1:
                            with when(in_whole_vectors < across.taps):
                                add_taps(sums, row, weights, in_whole_vectors, is_last=True)
                        weights.value += across.taps * size
                for n, (_, each) in zip(chosen, sums, strict=True):
                    total = fold_lanes(operator.add, each.value, lanes)
                    store(out + band.out + filter * bands.filter_step + n * size, total)


def _argmax(target: Target, dtype: DType, step: int, index: DType) -> None:
    """A vector searches adjacent windows. `index` is a dtype that holds a position in a picture."""
    bands, size = _Bands(target, dtype, step), dtype.itemsize
    down, across, lanes, padding = bands.down, bands.across, bands.lanes, bands.padding
    # How far each tap lies from its window's corner: in the padded rows, and then in the picture.
    positions = _tabulate(bands.tables, (down.taps, bands.row_step), (across.taps, size))
    _tabulate(positions, (down.taps, padding.width), (across.taps, 1))
    lane_columns = lane_numbers(lanes, int64) * across.stride if lanes > 1 else constant(0, int64)

    for band in bands.each(WORD, -math.inf):
        for row in loop(0, band.rows):
            top = (band.top + row) * down.stride - down.padding
            out = entry(bands.frame, 1) + band.out + row * across.windows * WORD
            for at in loop(0, across.windows, lanes):
                left = lane_columns + (at * across.stride - across.padding)
                corner = bands.padded + row * down.stride * bands.row_step
                corner += at * across.stride * size
                # The search starts from the element nearest the corner, so padding never wins.
                nearest = _inside(top, padding.height) * padding.width
                nearest += _inside(left, padding.width)
                origin = top * padding.width + left
                best = Variable((constant(-math.inf, dtype), (nearest - origin).to(index)), lanes)
                for k in loop(0, bands.depth):
                    x, most = bands.load(corner + entry(bands.tables, k)), best.value[0]
                    found = x, entry(positions, k).to(index)
                    beats = ~(x <= most) & (most == most)  # A NaN beats all, and then stays.
                    best.value = where(beats, found, best.value)
                active = ActiveLanes(0, across.windows - at) if lanes > 1 else None
                winner = (origin.to(index) + best.value[1]).to(int64)
                store(out + at * WORD, winner, lanes, active)


def _inside(position: Value, length: Value) -> Value:
    return minimum(maximum(position, 0), length - 1)
