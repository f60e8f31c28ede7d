"""Sliding windows.

With many filters, windows are copied into a matrix, a piece at a time, and cuBLAS multiplies that.
With few, as in a depthwise convolution, threads sum each result from where the picture lies.
"""

import math
from collections.abc import Iterator, Sequence

from opwire_core.dtypes import DType, int32, int64
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.arithmetic.conversions import number
from opwire_kernels.cuda.addressing import Sizes, Table, reach_of
from opwire_kernels.cuda.commands import CommandList, Gemm, Matrices, Placeholder
from opwire_kernels.cuda.grids import Grid
from opwire_kernels.cuda.intrinsics import Buffer, from_partner, thread_number
from opwire_kernels.cuda.matrices import (
    BLAS_RATES,
    BLAS_REACH,
    REGION_PIECE_WORK,
    REGION_RATE,
    blas_workspace,
)
from opwire_kernels.cuda.sizes import WARP, ceil_div
from opwire_kernels.language import (
    Value,
    Variable,
    constant,
    fma,
    loop,
    maximum,
    minimum,
    parameter,
    when,
    where,
)
from opwire_kernels.tasks import ArgmaxPool, Conv

FEW_FILTERS = 8
"""With no more filters in a group than this, copying the windows costs more than cuBLAS saves."""
LEAST_PIECE_BYTES = 32 << 20
"""A piece of windows may take this much, or as much as `x` and the result if that is more."""
LONG_SUM = 256
"""A warp shares a sum of this many terms, if its rows are longer than those of the result."""
RUN = 9
"""How many elements of a matrix of windows one thread copies, so that it need divide only once."""

Index = tuple[Value, Value, Value]
"""A window's picture, row and column; or a tap's channel, row and column."""


def _table_for(task: Conv | ArgmaxPool, filters: int, reach: int) -> Table:
    padded = math.prod(x.reach + abs(x.padding) for x in task.slides)
    table, (down, across) = Table(max(reach, reach_of(task.x), padded)), task.slides
    batch, groups, channels, rows, columns = task.x.axes
    table.name_divisors(window_rows=down.windows, window_columns=across.windows)
    table.name_divisors(tap_rows=down.taps, tap_columns=across.taps)
    table.name_divisors(batch=batch.length, groups=groups.length, filters=filters)
    table.name(stride_down=down.stride, dilation_down=down.dilation, padding_down=down.padding)
    table.name(stride_across=across.stride, dilation_across=across.dilation)
    table.name(padding_across=across.padding, height=rows.length, width=columns.length)
    table.name(offset=task.x.offset, example_step=batch.stride, group_step=groups.stride)
    table.name(channel_step=channels.stride, row_step=rows.stride)
    return table


def _index(sizes: Sizes, kind: str, n: Value) -> Index:
    """The `n`th "window" or "tap", in row-major order."""
    line, column = sizes.divide(n, f"{kind}_columns")
    return *sizes.divide(line, f"{kind}_rows"), column


def _after(sizes: Sizes, kind: str, index: Index) -> Index:
    outer, row, column = index
    row, column = where(column + 1 == sizes[f"{kind}_columns"], (row + 1, 0), (row, column + 1))
    outer, row = where(row == sizes[f"{kind}_rows"], (outer + 1, 0), (outer, row))
    return outer, row, column


def _place(sizes: Sizes, window: Index, tap: Index) -> list[Value]:
    """The row and the column of a window's tap."""
    return [
        i * sizes[f"stride_{way}"] - sizes[f"padding_{way}"] + t * sizes[f"dilation_{way}"]
        for way, i, t in zip(("down", "across"), window[1:], tap[1:], strict=True)
    ]


def _is_inside(sizes: Sizes, row: Value, column: Value) -> Value:
    return (row >= 0) & (row < sizes["height"]) & (column >= 0) & (column < sizes["width"])


def _read(sizes: Sizes, x: Buffer, index: Sequence[Value], fill: float = 0) -> Element:
    """The element at these five indices, or `fill` in the padding."""
    (*_, row, column), found = index, Variable(constant(fill, x.dtype))
    with when(_is_inside(sizes, row, column)):
        axes = zip(index, ("example", "group", "channel", "row"), strict=False)
        found.value = x[sum((at * sizes[f"{a}_step"] for at, a in axes), sizes["offset"] + column)]
    return found.value


def write_conv(commands: CommandList, task: Conv) -> None:
    out = commands.output(task.dtype, task.out.size)
    if task.filters <= FEW_FILTERS or max(task.depth, task.out.size) >= BLAS_REACH:
        _write_direct(commands, task, out)
        return
    _write_by_blas(commands, task, out)
    if task.skips_padding and task.has_padding:
        _write_direct(commands, task, out, only_nans=True)


def _write_direct(
    commands: CommandList, task: Conv, out: Placeholder, only_nans: bool = False
) -> None:
    """With `only_nans`, it redoes the sums that cuBLAS may have spoiled by multiplying padding."""
    across, size, weights = task.slides[1], task.out.size, task.x.axes[1].length * task.filters
    team = WARP if task.depth >= LONG_SUM and across.taps > across.windows else 1
    table = _table_for(task, task.filters, max(size * team, weights * task.depth))
    table.name(depth=task.depth)
    recipe = task.dtype, team, task.is_batch_inside, task.skips_padding, only_nans
    memory, index = (*commands.inputs(2), out), table.type.dtype.numpy
    work = 1 if only_nans else task.depth
    for first, count in _pieces(size, max(REGION_PIECE_WORK // work, 1 << 16)):
        commands.begin_section((), count * work / REGION_RATE)
        bounds = index.type(first), index.type(first + count)
        commands.add(Grid(count * team, table, _sum_windows, *recipe).launch(*bounds, *memory))


def _sum_windows(
    sizes: Sizes,
    dtype: DType,
    team: int,
    is_batch_inside: bool,
    skips_padding: bool,
    only_nans: bool,
) -> None:
    """Each `team` of adjacent threads makes one result."""
    first, stop = parameter(sizes.index), parameter(sizes.index)
    x, weight, out = Buffer(dtype), Buffer(dtype), Buffer(dtype, is_written=True)
    thread = thread_number(sizes.index)
    n, member = first + (thread >> team.bit_length() - 1), thread & team - 1
    is_due = Variable(n < stop)
    if only_nans:
        with when(is_due.value):
            found = out[n]
            is_due.value = found != found
    with when(is_due.value):
        window = _index(sizes, "window", n)
        if is_batch_inside:
            rest, example = sizes.divide(window[0], "batch")
            group, filter = sizes.divide(rest, "filters")
        else:
            rest, filter = sizes.divide(window[0], "filters")
            example, group = sizes.divide(rest, "groups")
        own = (group * sizes["filters"] + filter) * sizes["depth"]
        total, due = Variable(number(0, dtype)), Variable(_index(sizes, "tap", member))
        for k in loop(member, sizes["depth"], team):
            tap = due.value if team == 1 else _index(sizes, "tap", k)
            index = example, group, tap[0], *_place(sizes, window, tap)
            factor = weight[own + k]
            if skips_padding:
                factor = where(_is_inside(sizes, *index[3:]), factor, 0)
            total.value = fma(_read(sizes, x, index), factor, total.value)
            due.value = _after(sizes, "tap", tap)
        for bit in range(team.bit_length() - 1):
            total.value += from_partner(total.value, constant(1 << bit, int32))
        with when(member == 0):
            out[n] = total.value


def _write_by_blas(commands: CommandList, task: Conv, out: Placeholder) -> None:
    """The result is a stack of matrices, each a group's filters times a matrix of its windows."""
    dtype, depth, rows, size = task.dtype, task.depth, task.filters, task.dtype.itemsize
    x, weight = commands.inputs(2)
    batch, groups = (axis.length for axis in task.x.axes[:2])
    stack = groups if task.is_batch_inside else batch * groups
    columns = task.out.size // (stack * rows)
    fitting = max(max(LEAST_PIECE_BYTES // size, task.x.size + task.out.size) // depth, 1)
    width, height = min(fitting, columns), min(max(fitting // columns, 1), stack)
    windows = commands.temporary(height * depth * width * size)
    workspace = blas_workspace(commands, height * rows * width)
    for first, count in _pieces(stack, height):
        for left, wide in _pieces(columns, width):
            commands.begin_section((), count * rows * depth * wide / BLAS_RATES[dtype])
            table = _table_for(task, rows, max(count * depth * wide, task.out.size))
            # A filter's gradient has long rows of taps, so there a window is a line of the matrix.
            by_windows = task.is_batch_inside
            lines, length = (wide, depth) if by_windows else (depth, wide)
            runs = ceil_div(lines, RUN)
            threads = count * runs * length
            table.name(threads=threads, first_matrix=first, first_window=left, lines=lines)
            table.name_divisors(length=length, runs=runs)
            commands.add(Grid(threads, table, _copy_windows, dtype, by_windows).launch(x, windows))
            # One call takes matrices whose filters are evenly spaced: all the same, or all in turn.
            start = first
            while start < first + count:
                group, left_over = start % groups, first + count - start
                many = left_over if groups == 1 else min(left_over, groups - group)
                filters = weight.plus(group * rows * depth * size)
                own = windows.plus((start - first) * depth * wide * size)
                corner = out.plus((start * rows * columns + left) * size)
                matrices = (
                    Matrices(filters, dtype, depth, rows * depth * (groups > 1)),
                    Matrices(own, dtype, depth if by_windows else wide, depth * wide, by_windows),
                    Matrices(corner, dtype, columns, rows * columns),
                )
                commands.add(Gemm(many, rows, depth, wide, *matrices, *workspace))
                start += many


def _copy_windows(sizes: Sizes, dtype: DType, by_windows: bool) -> None:
    """Adjacent threads go along a line of a matrix, and each goes down a run of lines."""
    x, out, n = Buffer(dtype), Buffer(dtype, is_written=True), thread_number(sizes.index)
    with when(n < sizes["threads"]):
        rest, at = sizes.divide(n, "length")
        matrix, run = sizes.divide(rest, "runs")
        example, group = sizes.divide(sizes["first_matrix"] + matrix, "groups")
        orders = [("tap", constant(0, sizes.index)), ("window", sizes["first_window"])]
        (down, top), (along, left) = orders[::-1] if by_windows else orders
        fixed, moving = (
            _index(sizes, along, left + at),
            Variable(_index(sizes, down, top + run * RUN)),
        )
        for line in loop(run * RUN, minimum(run * RUN + RUN, sizes["lines"])):
            window, tap = (moving.value, fixed) if by_windows else (fixed, moving.value)
            picture = window[0] if by_windows else example, group, tap[0]
            element = _read(sizes, x, (*picture, *_place(sizes, window, tap)))
            out[(matrix * sizes["lines"] + line) * sizes["length"] + at] = element
            moving.value = _after(sizes, down, moving.value)


def _pieces(length: int, most: int) -> Iterator[tuple[int, int]]:
    """Cut a length into pieces of at most `most`. Gives the start and the length of each."""
    return ((start, min(most, length - start)) for start in range(0, length, most))


def write_argmax_pool(commands: CommandList, task: ArgmaxPool) -> None:
    size = math.prod(
        [*(axis.length for axis in task.x.axes[:2]), *(x.windows for x in task.slides)]
    )
    table = _table_for(task, 1, size)
    table.name(size=size)
    grid = Grid(size, table, _argmax, task.dtype)
    commands.add(grid.launch(*commands.inputs(1), commands.output(int64, size)))


def _argmax(sizes: Sizes, dtype: DType) -> None:
    x, out, n = Buffer(dtype), Buffer(int64, is_written=True), thread_number(sizes.index)
    lengths, zero = (sizes["height"], sizes["width"]), constant(0, sizes.index)
    with when(n < sizes["size"]):
        window = _index(sizes, "window", n)
        picture = *sizes.divide(window[0], "groups"), zero
        top, left = corner = _place(sizes, window, (zero, zero, zero))
        # The search starts from the element nearest the corner, so padding never wins.
        nearest = (
            minimum(maximum(at, 0), end - 1) for at, end in zip(corner, lengths, strict=True)
        )
        best = Variable((constant(-math.inf, dtype), *nearest))
        for row in loop(top, top + sizes["tap_rows"]):
            for column in loop(left, left + sizes["tap_columns"]):
                own = _read(sizes, x, (*picture, row, column), -math.inf)
                most = best.value[0]
                best.value = where(~(own <= most) & (most == most), (own, row, column), best.value)
        _, row, column = best.value
        out[n] = (row * lengths[1] + column).to(int64)
