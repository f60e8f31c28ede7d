"""Reusing the memory of results that have been dropped.

glibc hands the top of its heap back whenever a few large arrays are freed together, and the next
call then pays for fresh pages.
"""

import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from opwire_core.dtypes import Array

SIZES = range(1 << 20, (32 << 20) + 1)
"""In bytes. Smaller blocks stay in the heap anyway, and larger ones are too much to hold idle."""
PAGE = 4096


class Recycler:
    """Holds up to `nbytes` of idle blocks. It takes no lock: a block may come back anywhere."""

    def __init__(self, nbytes: int) -> None:
        self._nbytes = nbytes
        self._idle: deque[Array] = deque()

    def empty(self, count: int, dtype: np.dtype[Any]) -> Array:
        size = count * dtype.itemsize
        if size not in SIZES or not self._nbytes:
            return np.empty(count, dtype)
        block = self._take(size)
        # Through a memoryview, so that all later views of the array keep it alive, not the block.
        result = np.frombuffer(block.data, dtype)
        weakref.finalize(result, self._give_back, block).atexit = False
        return result

    def copy(self, array: Array) -> Array:
        """In row-major order."""
        if array.nbytes not in SIZES:
            return array.copy()
        result = self.empty(array.size, array.dtype).reshape(array.shape)
        result[...] = array
        return result

    def _take(self, size: int) -> Array:
        with suppress(IndexError):  # other threads take from it too
            for _ in range(len(self._idle)):
                if (block := self._idle.pop()).size == size:
                    return block
                self._idle.appendleft(block)
        # From the start of a page. So no vector is stored across two cache lines, or just ahead
        # of where an operand is read in its own page, which the CPU takes for a clash.
        block = np.empty(size + PAGE, np.uint8)
        return block[-block.ctypes.data % PAGE :][:size]

    def _give_back(self, block: Array) -> None:
        self._idle.append(block)
        while sum(map(len, self._idle.copy())) > self._nbytes:
            with suppress(IndexError):
                self._idle.popleft()


CLIENT_MEMORY = Recycler(192 << 20)
"""For a client and its embedded engine. A server keeps none, to stay within its limits."""
