"""Matrix products by NumPy's BLAS, in pieces between which a program can stop."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from opwire_core.dtypes import Array
from opwire_kernels.access import Access
from opwire_kernels.cpu.threads import Compile, Workers
from opwire_kernels.tasks import Matmul

PIECE_WORK = 1 << 34
"""Products, each counted by its bytes. One core takes about a tenth of a second."""
INTEGER_PIECE_WORK = 1 << 26
"""Products. BLAS has no integers, and NumPy's own loop is slow."""
PACKED_BYTES = 32 << 20
"""OpenBLAS copies panels of the operands into a buffer of this size for each thread."""


class MatmulKernel:
    def __init__(self, task: Matmul) -> None:
        self._task, self._depth = task, task.x.axes[-1].length
        most = PIECE_WORK // task.dtype.itemsize if task.dtype.inexact else INTEGER_PIECE_WORK
        self._piece = _piece(task.shape, max(most // self._depth, 1))

    def workspace(self, threads: int) -> int:
        panels = sum(self._piece[-2:]) * self._depth * self._task.dtype.itemsize
        return min(panels, threads * PACKED_BYTES)

    def compile(self, compile: Compile) -> None:
        pass

    def __call__(self, workers: Workers, inputs: Sequence[Array]) -> Sequence[Array]:
        task, shape = self._task, self._task.shape
        x, y = _strided(inputs[0], task.x), _strided(inputs[1], task.y)
        flat = workers.memory.empty(math.prod(shape), task.dtype.numpy)
        out = flat.reshape(shape)
        cuts = (
            [slice(start, start + step) for start in range(0, length, step)]
            for length, step in zip(shape, self._piece, strict=True)
        )
        with np.errstate(all="ignore"):
            for *batch, rows, columns in itertools.product(*cuts):
                workers.check_stop()
                left, right = x[*batch, rows], y[*batch, :, columns]
                np.matmul(left, right, out=out[*batch, rows, columns])
        return [flat]


def _piece(shape: Sequence[int], most: int) -> list[int]:
    """The shape of a piece of the result. Batches are cut first, and then the longer side."""
    piece = list(shape)
    while math.prod(piece) > most:
        batches = (axis for axis, length in enumerate(piece[:-2]) if length > 1)
        axis = next(batches, -2 if piece[-2] >= piece[-1] else -1)
        piece[axis] = -(-piece[axis] // 2)
    return piece


def _strided(buffer: Array, access: Access) -> Array:
    """NumPy checks that the view lies within the buffer."""
    shape, size = [axis.length for axis in access.axes], buffer.itemsize
    strides = [axis.stride * size for axis in access.axes]
    return np.ndarray(shape, buffer.dtype, buffer, access.offset * size, strides)
