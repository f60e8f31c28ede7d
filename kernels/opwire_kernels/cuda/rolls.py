"""Roll, which moves bytes and so needs only the size of an element."""

import math

import numpy as np

from opwire_kernels.cuda.kernel import (
    WIDEST_ACCESS,
    Memory,
    Queue,
    ceil_div,
    shape_struct,
    struct,
)
from opwire_kernels.cuda.sources import instantiate
from opwire_kernels.tasks import Roll

_WORDS = {1: "uint8", 2: "int16", 4: "int32", 8: "int64", 16: "complex128"}


class RollKernel:
    workspace = 0

    def __init__(self, task: Roll) -> None:
        # Elements that stay together move as one wider word.
        row, shift = task.shape[-1] * task.dtype.itemsize, task.shifts[-1] * task.dtype.itemsize
        word = math.gcd(row, shift, WIDEST_ACCESS)
        shape, shifts = (*task.shape[:-1], row // word), (*task.shifts[:-1], shift // word)
        lanes = WIDEST_ACCESS // word

        self.sources = [instantiate("roll.cu", Word=_WORDS[word], LANES=lanes, RANK=len(shape))]
        self.outputs = [(task.dtype.numpy, math.prod(task.shape))]
        self._threads = ceil_div(math.prod(shape), lanes)
        self._geometry = np.int64(math.prod(shape)), shape_struct(shape), struct(shifts)

    def __call__(self, queue: Queue, *inputs_then_outputs: Memory) -> None:
        queue.call(self.sources[0], "roll", self._threads, *self._geometry, *inputs_then_outputs)
