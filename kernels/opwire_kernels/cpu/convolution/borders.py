"""Takes the padding out of a convolution's sums, where a weight that is not finite met it.

The fast kernels multiply the padding like any other zero. This loop follows them. For a filter
that is finite, as nearly all are, it only reads the weights once.
"""

import operator

from opwire_core.dtypes import DType, int64
from opwire_kernels.arithmetic.conversions import number
from opwire_kernels.cpu.convolution.addressing import Numbers, Offsets, SlideValues, in_bytes
from opwire_kernels.cpu.kernel import Loop
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.product_units import lanes_for
from opwire_kernels.cpu.vectors import ActiveLanes, fold_lanes, load, store, words
from opwire_kernels.language import Value, Variable, break_if, loop, parameter, when
from opwire_kernels.tasks import Conv


def repair_loop(task: Conv) -> Loop:
    """A unit is one filter."""
    dtype, (down, across) = task.dtype, task.slides
    batch, groups, filters, *plane = task.out.axes
    table = [task.x.offset * dtype.itemsize, *down, *across]
    table += in_bytes((*task.x.axes, groups, filters, batch, *plane), dtype)
    units = groups.length * filters.length
    return Loop((_repair, dtype), table, units, work=units * task.depth * dtype.itemsize)


def _repair(target: Target, dtype: DType) -> None:
    table, frame, _, first, stop = (parameter(int64) for _ in range(5))
    numbers, (x, weight, out), size = Numbers(table), words(frame, 3), dtype.itemsize
    (offset,) = numbers.take(1)
    down, across = (SlideValues(*numbers.take(len(SlideValues._fields))) for _ in range(2))
    _, example_step, _, group_step, channels, channel_step = numbers.take(6)
    height, row_step, width, _, _, out_group_step, filters, filter_step = numbers.take(8)
    results, depth = Offsets(numbers.take(6)), channels * down.taps * across.taps

    def exact_sum(picture: Value, weights: Value, top: Value, left: Value) -> Value:
        total, own = Variable(number(0, dtype)), Variable(weights)
        for channel in loop(0, channels):
            break_if(total.value != total.value)
            for row in loop(top, top + down.taps * down.dilation, down.dilation):
                line = picture + channel * channel_step + row * row_step
                for column in loop(left, left + across.taps * across.dilation, across.dilation):
                    with when((row >= 0) & (row < height) & (column >= 0) & (column < width)):
                        total.value += load(dtype, line + column * size) * load(dtype, own.value)
                    own.value += size
        exact: Value = total.value
        return exact

    for unit in loop(first, stop):
        group, weights = unit // filters, weight + unit * depth * size
        corner = out + group * out_group_step + unit % filters * filter_step
        with when(_has_non_finite(dtype, lanes_for(target, dtype), weights, depth), is_rare=True):
            for n in loop(0, results.size):
                place, line = corner + results.of(n), n // across.windows
                found = load(dtype, place)
                with when(found != found):
                    picture = x + offset + group * group_step + line // down.windows * example_step
                    top = line % down.windows * down.stride - down.padding
                    left = n % across.windows * across.stride - across.padding
                    store(place, exact_sum(picture, weights, top, left))


def _has_non_finite(dtype: DType, lanes: int, address: Value, count: Value) -> Value:
    """Zero times each of these numbers is zero, unless it is infinite or NaN."""
    zeros = Variable(number(0, dtype), lanes)
    for at in loop(0, count, lanes):
        active = ActiveLanes(0, count - at)
        zeros.value += load(dtype, address + at * dtype.itemsize, lanes, active) * 0
    total: Value = fold_lanes(operator.add, zeros.value, lanes)
    return total != total
