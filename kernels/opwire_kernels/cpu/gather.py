"""Copying with an index map on each axis, which both broadcasts and rolls."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from opwire_core.dtypes import Array, DType
from opwire_core.graph import Shape
from opwire_kernels.cpu.jit import INT, compiled, reads, writes
from opwire_kernels.cpu.threads import Workers
from opwire_kernels.tasks import Roll


def _gather(x: Array, shape: Array, strides: Array, offsets: Array, start: int, out: Array) -> None:
    length, moving = shape[-1], strides[-1] != 0
    row, column = divmod(start, length)
    done = 0
    while done < out.size:
        source, rest = 0, row
        for axis in range(shape.size - 2, 0, -1):
            rest, index = divmod(rest, shape[axis])
            index += offsets[axis]
            source += (index - shape[axis] if index >= shape[axis] else index) * strides[axis]
        index = rest + offsets[0]
        source += (index - shape[0] if index >= shape[0] else index) * strides[0]

        while column < length and done < out.size:  # twice, where the row wraps round
            first = column + offsets[-1]
            first -= length if first >= length else 0
            count = min(length - max(first, column), out.size - done)
            to = out[done : done + count]
            if moving:
                run = x[source + first : source + first + count]
                for i in range(count):
                    to[i] = run[i]
            else:
                value = x[source]
                for i in range(count):
                    to[i] = value
            done += count
            column += count
        row, column = row + 1, 0


class Gather:
    """Element `i` of `shape` is the source's element `sum((i + offsets) % shape * strides)`.

    The last stride is 0 or 1.
    """

    def __init__(
        self, dtype: DType, shape: Shape, strides: Sequence[int], offsets: Sequence[int]
    ) -> None:
        self._view = np.dtype(f"u{dtype.itemsize}" if dtype.itemsize < 16 else np.complex128)
        axes = list(zip(shape, strides, offsets, strict=True))
        self._axes = np.array(axes if len(axes) > 1 else [(1, 0, 0), *axes], np.int64).T.copy()

    def compile(self) -> None:
        axis = reads(self._axes.dtype)
        self._kernel = compiled(_gather, reads(self._view), *[axis] * 3, INT, writes(self._view))

    def __call__(self, x: Array, start: int, out: Array) -> None:
        """Write the elements from the flat position `start` on."""
        self._kernel(x.view(self._view), *self._axes, start, out.view(self._view))


class RollKernel:
    def __init__(self, task: Roll) -> None:
        strides = [math.prod(task.shape[axis + 1 :]) for axis in range(len(task.shape))]
        offsets = [-shift % n for shift, n in zip(task.shifts, task.shape, strict=True)]
        self._gather = Gather(task.dtype, task.shape, strides, offsets)

    def workspace(self, threads: int) -> int:
        return 0

    def compile(self) -> None:
        self._gather.compile()

    def __call__(self, workers: Workers, *inputs: Array) -> Sequence[Array]:
        (x,) = inputs
        out = workers.memory.empty(x.size, x.dtype)

        def worker(pieces: Iterator[slice]) -> None:
            for piece in pieces:
                self._gather(x, piece.start, out[piece])

        workers.share(x.size, workers.piece(x.size, x.size), x.size, worker)
        return [out]
