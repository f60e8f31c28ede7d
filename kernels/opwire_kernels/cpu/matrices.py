"""Matrix products by NumPy's BLAS, in pieces that depend on the shapes alone.

BLAS is held to one thread, and ours share out the pieces. So the setting for threads is kept, no
result depends on it, and a program can stop between any two pieces.
"""

import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from opwire_core.dtypes import Array
from opwire_core.forks import at_fork
from opwire_kernels.access import Access
from opwire_kernels.cpu.threads import Compile, Workers
from opwire_kernels.tasks import Matmul

# Work is counted in products of float32, of which a core does about 2**35 in a second.
LEAST_WORK, MOST_WORK = 1 << 27, 1 << 32
PIECES = 64
"""How many there are, as long as that keeps the work of each within those bounds."""
MARGIN = 16
"""Moving an element takes about as long as so many products."""
INTEGER_COST = 64
"""BLAS has no integers, and NumPy's own loop is slow."""
PACKED_BYTES = 32 << 20
"""OpenBLAS copies panels of the operands into a buffer of this size."""


class MatmulKernel:
    def __init__(self, task: Matmul) -> None:
        self._task, self._depth = task, task.x.axes[-1].length
        self._piece = piece = list(task.shape)
        most = min(max(self._work() // PIECES, LEAST_WORK), MOST_WORK)
        while self._work() > most and max(piece) > 1:  # cut batches first, then the longer side
            batches = (axis for axis, length in enumerate(piece[:-2]) if length > 1)
            axis = next(batches, -2 if piece[-2] >= piece[-1] else -1)
            piece[axis] = -(-piece[axis] // 2)
        self._starts = [range(0, n, step) for n, step in zip(task.shape, piece, strict=True)]

    def workspace(self, threads: int) -> int:
        panels = sum(self._piece[-2:]) * self._depth * self._task.dtype.itemsize
        return min(panels, PACKED_BYTES) * self._sharers(threads)

    def compile(self, compile: Compile) -> None:
        pass

    def __call__(self, workers: Workers, inputs: Sequence[Array]) -> Sequence[Array]:
        task, corners = self._task, itertools.product(*self._starts)
        out = workers.memory.empty(math.prod(task.shape), task.dtype.numpy)
        arrays = [_strided(inputs[0], task.x), _strided(inputs[1], task.y), out.reshape(task.shape)]
        is_open = [True]

        def take(busy: threading.Lock, check_stop: Callable[[], object] = lambda: None) -> None:
            with busy, np.errstate(all="ignore"):
                while is_open and (corner := next(corners, None)):
                    check_stop()
                    self._multiply(corner, *arrays)

        own, *others = (threading.Lock() for _ in range(self._sharers(workers.pool.threads)))
        with _blas.on_one_thread():
            try:
                for busy in others:
                    workers.pool.submit(partial(take, busy))
                take(own, workers.check_stop)
            finally:
                is_open.clear()
                for busy in others:
                    with busy:
                        pass
                arrays.clear()  # a helper that comes late finds no work, and holds no buffer
        return [out]

    def _multiply(self, corner: Sequence[int], x: Array, y: Array, out: Array) -> None:
        pairs = zip(corner, self._piece, strict=True)
        *batch, rows, columns = (slice(start, start + length) for start, length in pairs)
        np.matmul(x[*batch, rows], y[*batch, :, columns], out=out[*batch, rows, columns])

    def _sharers(self, threads: int) -> int:
        return min(threads, math.prod(map(len, self._starts)))

    def _work(self) -> int:
        """That of one piece."""
        (*batch, rows, columns), dtype = self._piece, self._task.dtype
        cost = dtype.itemsize // 4 if dtype.inexact else INTEGER_COST
        return cost * math.prod([*batch, *(n + MARGIN for n in (rows, self._depth, columns))])


class _Blas:
    """Its number of threads is the whole process's, so the last product to end puts that back."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._own_threads: list[int] = []

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._own_threads = [each.num_threads for each in _libraries()]
                _set_threads(itertools.repeat(1))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    _set_threads(self._own_threads)


@cache
def _libraries() -> list[Any]:
    """The kind of BLAS in NumPy's wheels for Linux and Windows. Any other keeps its threads."""
    from threadpoolctl import ThreadpoolController  # here, since most processes never need it

    found = ThreadpoolController().select(internal_api="openblas").lib_controllers
    return [each for each in found if each.threading_layer == "pthreads"]


def _set_threads(counts: Iterable[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=False):
        library.set_num_threads(count)
        library.clear_controlling_thread()  # or no other thread could set it again


_blas = _Blas()
at_fork(after_in_child=_blas.__init__)  # type: ignore[misc]


def _strided(buffer: Array, access: Access) -> Array:
    """NumPy checks that the view lies within the buffer."""
    shape, size = [axis.length for axis in access.axes], buffer.itemsize
    strides = [axis.stride * size for axis in access.axes]
    return np.ndarray(shape, buffer.dtype, buffer, access.offset * size, strides)
