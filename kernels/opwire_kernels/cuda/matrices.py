"""Matrix products, in pieces between which a program can stop.

cuBLAS does those that it can. The rest, integers above all, are a region: a sum of products.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_kernels.access import Access, Axis
from opwire_kernels.cuda.commands import CommandList, Gemm, Loop, Matrices, Placeholder
from opwire_kernels.cuda.regions import write_kernels
from opwire_kernels.cuda.sizes import WIDEST_ACCESS, power_of_two
from opwire_kernels.formulas import Formula, Input, Instruction
from opwire_kernels.tasks import AxisLayout, Matmul, Reduce, Region

PIECE_WORK = 1 << 41
"""The most products in a piece for cuBLAS, each counted by the bytes of an element."""
REGION_PIECE_WORK = 1 << 30
"""The most products in a piece that is a region. Up to this many, its indices are int32."""
BLAS_RATES = {
    dtypes.float16: 1 << 39,
    dtypes.bfloat16: 1 << 39,
    dtypes.float32: 1 << 36,
    dtypes.complex64: 1 << 34,
    dtypes.float64: 1 << 31,
    dtypes.complex128: 1 << 29,
}
REGION_RATE = 1 << 32
"""These are about how many products one multiprocessor of a slow GPU makes in a second."""
MOST_SMALL_CALLS = 16
LEAST_PRODUCTS = 1 << 20
"""A call of cuBLAS with fewer products is small."""
BLAS_REACH = 1 << 31
"""cuBLAS takes lengths as int32."""
LEAST_WORKSPACE, MOST_WORKSPACE = 128 << 10, 32 << 20
"""cuBLAS needs a workspace for any product. NVIDIA recommends 32 MiB for its largest GPUs."""
WORKSPACE_PER_RESULT = 128
"""The bytes for each element of a result: room for 32 partial sums in float32."""


class _Stack(NamedTuple):
    """An axis of the result, with its strides in `x`, `y` and the result."""

    length: int
    strides: tuple[int, ...]


def supports_matmul(task: Matmul) -> bool:
    """cuBLAS takes operands of one dtype. From 16-bit ones it gives that dtype or float32."""
    x, y = task.operands
    return x is y and (task.dtype is x or task.dtype is dtypes.float32)


def write_matmul(commands: CommandList, task: Matmul) -> None:
    memory = [*commands.inputs(2), commands.output(task.dtype, math.prod(task.shape))]
    dtype, by_blas = task.operands[0], _suits_blas(task)
    itemsizes = dtype.itemsize, dtype.itemsize, task.dtype.itemsize

    def as_loops(stacks: Sequence[_Stack]) -> list[Loop]:
        return [
            Loop(length, dict(zip(memory, map(operator.mul, strides, itemsizes), strict=True)))
            for length, strides in stacks
            if length > 1
        ]

    most = PIECE_WORK // dtype.itemsize if by_blas else REGION_PIECE_WORK
    for piece, offsets, repeats in _pieces(task, most):
        x, y, out = map(Placeholder.plus, memory, map(operator.mul, offsets, itemsizes))
        if by_blas:
            looped, whole = _stacks(piece)
            gemm = _gemm(commands, piece, whole, [x, y, out])
            products = gemm.batch * gemm.rows * gemm.depth * gemm.columns
            commands.begin_section(as_loops([*repeats, *looped]), products / BLAS_RATES[dtype])
            commands.add(gemm)
        else:
            loops = as_loops(repeats)
            commands.begin_section(loops, _products(piece) / REGION_RATE)
            steps = [loop.strides[each] for loop in loops for each in memory[:2]]
            is_aligned = not any(step % WIDEST_ACCESS for step in (x.offset, y.offset, *steps))
            write_kernels(commands, _as_region(piece), [x, y], [out], is_aligned)


def _pieces(task: Matmul, most: int) -> Iterator[tuple[Matmul, list[int], list[_Stack]]]:
    """Each shape of piece, where the first starts in the three buffers, and how others follow.

    A piece is a stretch of the result: some steps along one axis, and at least a row. Where the
    axis does not divide evenly, the last piece along it is shorter.
    """
    shape, depth = task.shape, task.x.axes[-1].length
    per_step = [depth * math.prod(shape[axis + 1 :]) for axis in range(len(shape) - 1)]
    axis = next((n for n, work in enumerate(per_step) if work <= most), len(shape) - 2)
    steps = max(most // per_step[axis], 1)
    # All the rows of a matrix meet the same `y`.
    operands = task.x.axes, (*task.y.axes[:-2], Axis(1, 0)), Access.dense(shape).axes
    *before, along = (
        _Stack(shape[n], tuple(axes[n].stride for axes in operands)) for n in range(axis + 1)
    )

    def cut(access: Access, lengths: Sequence[int]) -> tuple[Access, int]:
        """The access with shorter first axes, from its lowest address, and that address."""
        axes = [Axis(n, each.stride) for n, each in zip(lengths, access.axes, strict=False)]
        axes += access.axes[len(axes) :]
        below = sum((length - 1) * max(-stride, 0) for length, stride, _ in axes)
        return Access(tuple(axes), below), access.offset - below

    count, rest = divmod(along.length, steps)
    for start, length, turns in (0, steps, count), (count * steps, rest, 1):
        if length and turns:
            lengths = [*[1] * axis, length]
            (x, x_at), (y, y_at) = cut(task.x, lengths), cut(task.y, lengths[: len(shape) - 2])
            offsets = [at + start * n for at, n in zip((x_at, y_at, 0), along.strides, strict=True)]
            stepping = _Stack(turns, tuple(steps * n for n in along.strides))
            yield replace(task, x=x, y=y), offsets, [*before, stepping]


def _products(task: Matmul) -> int:
    return task.x.size * task.shape[-1]


def _as_region(task: Matmul) -> Region:
    (*batch, rows, depth), (*others, down, columns), dtype = task.x.axes, task.y.axes, task.dtype
    x = task.x.with_axes([*batch, rows, depth, Axis(columns.length, 0)])
    y = task.y.with_axes([*others, Axis(rows.length, 0), down, columns])
    work = dtypes.float32 if dtype.inexact and dtype.itemsize == 2 else dtype
    multiply = Instruction("multiply", (0, 1), work, work)
    formula = Formula(tuple(map(Input, task.operands)), (multiply,), (2,))
    total = Reduce(
        "sum", AxisLayout(math.prod(task.shape[:-1]), depth.length, columns.length), dtype
    )
    return Region(x.size, formula, (x.coalesced(), y.coalesced()), (total,))


def _stacks(task: Matmul) -> tuple[list[_Stack], _Stack]:
    """The batch axes to loop over, and the one that each call of cuBLAS takes whole."""
    stacks = [_Stack(1, (0, 0, 0))]
    for axes in zip(task.x.axes[:-2], task.y.axes, Access.dense(task.shape).axes, strict=False):
        length, strides = axes[0].length, tuple(axis.stride for axis in axes)
        if stacks[-1].strides == tuple(length * stride for stride in strides):
            length *= stacks.pop().length
        stacks += [_Stack(length, strides)] * (length > 1)
    whole = max((each for each in stacks if min(each.strides) >= 0), key=lambda each: each.length)
    return [each for each in stacks if each is not whole], whole


def _suits_blas(task: Matmul) -> bool:
    looped, whole = _stacks(task)
    calls = math.prod(each.length for each in looped)
    matrices = task.x.axes[-2:] + task.y.axes[-2:]
    numbers = whole.length, *(n for axis in matrices for n in (axis.length, axis.stride))
    is_worth_calling = calls <= MOST_SMALL_CALLS or _products(task) >= calls * LEAST_PRODUCTS
    return task.dtype.inexact and max(numbers) < BLAS_REACH and is_worth_calling


def _gemm(
    commands: CommandList, task: Matmul, batch: _Stack, memory: Sequence[Placeholder]
) -> Gemm:
    def matrices(access: Access, dtype: DType, address: Placeholder, stride: int) -> Matrices:
        (*_, rows, columns), offset = access
        in_rows = columns.stride == 1 and rows.stride >= columns.length
        line_stride = (rows if in_rows else columns).stride
        address = address.plus(offset * dtype.itemsize)
        return Matrices(address, dtype, line_stride, stride, is_transposed=not in_rows)

    accesses = task.x, task.y, Access.dense(task.shape)
    x, y, out = map(matrices, accesses, (*task.operands, task.dtype), memory, batch.strides)
    (rows, columns), depth = task.shape[-2:], task.x.axes[-1].length
    workspace = blas_workspace(commands, batch.length * rows * columns)
    return Gemm(batch.length, rows, depth, columns, x, y, out, *workspace)


def blas_workspace(commands: CommandList, results: int) -> tuple[Placeholder, int]:
    nbytes = min(max(power_of_two(WORKSPACE_PER_RESULT * results), LEAST_WORKSPACE), MOST_WORKSPACE)
    return commands.temporary(nbytes), nbytes
