"""Reusing the memory of results that have been dropped.

glibc hands the top of its heap back whenever a few large arrays are freed together, and the next
call then pays for fresh pages.
"""

import ctypes
import math
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from opwire_core.dtypes import Array

MIN_BYTES, MAX_BYTES = 1 << 20, 32 << 20
"""The sizes in bytes that are reused. Smaller blocks stay in the heap, and larger cost too much."""
PAGE = 4096
_MAX_SLACK = 1.4
"""How many times as large as its array a reused block may be."""


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """As `np.empty`, but a large array starts at the start of a page.

    So JAX takes it with no copy, and no vector is stored across two cache lines. It also avoids 4K
    aliasing, where the CPU takes a store for a conflict with a load at the same offset in another
    page.
    """
    if (size := math.prod(shape) * dtype.itemsize) < MIN_BYTES:
        return np.empty(shape, dtype)
    block = np.empty(size + PAGE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(block.data))  # `block.ctypes` is slow
    return np.ndarray(shape, dtype, block.data, -address % PAGE)


class Recycler:
    """An allocator that keeps up to `nbytes` of freed blocks for reuse.

    It takes no lock, since a block may come back on any thread, at any moment.
    """

    def __init__(self, nbytes: int) -> None:
        self._nbytes = nbytes
        self._idle: deque[memoryview] = deque()
        self._idle_bytes = 0
        """The bytes of the idle blocks, which would be slow to add up at every free.

        Python switches threads only at calls and jumps, so `+=` on it needs no lock.
        """
        self._lent: dict[int, tuple[memoryview, weakref.ref[Array]]] = {}
        """Each block in use and the weak reference that will return it, by the reference's `id`."""

    def allocator(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], Array]:
        """A function that gives a new array at each call."""
        if MIN_BYTES <= (size := math.prod(shape) * dtype.itemsize) <= MAX_BYTES and self._nbytes:
            return partial(self._lend, size, shape, dtype)
        return partial(np.empty, shape, dtype)

    def _lend(self, size: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        block = self._take(size)
        # Through a memoryview, so that all later views of the array keep it alive, not the block.
        result = np.frombuffer(block, dtype, size // dtype.itemsize)
        watcher = weakref.ref(result, self._give_back)
        self._lent[id(watcher)] = block, watcher
        return result.reshape(shape)

    def copy(self, array: Array) -> Array:
        """A copy of the array, in row-major order."""
        if not MIN_BYTES <= array.nbytes <= MAX_BYTES:
            return array.copy()
        result = self.allocator(array.shape, array.dtype)()
        result[...] = array
        return result

    def _take(self, size: int) -> memoryview:
        for _ in range(len(self._idle)):
            try:
                block = self._idle.pop()
            except IndexError:  # Other threads take from it too.
                break
            if size <= (room := len(block)) <= size * _MAX_SLACK:
                self._idle_bytes -= room
                return block
            self._idle.appendleft(block)
        # A size is rounded up by at most an eighth, so that tensors of ever new sizes share blocks.
        grain = 1 << size.bit_length() >> 4
        return aligned_empty((-(-size // grain) * grain,), np.dtype(np.uint8)).data

    def _give_back(self, watcher: "weakref.ref[Array]") -> None:
        block, _ = self._lent.pop(id(watcher))
        room = len(block)
        self._idle_bytes += room
        self._idle.append(block)
        while self._idle_bytes > self._nbytes and self._idle:
            with suppress(IndexError):
                room = len(self._idle.popleft())
                self._idle_bytes -= room
        if not self._idle:  # Ctrl-C may have lost a block before it was counted out.
            self._idle_bytes = 0


CLIENT_MEMORY = Recycler(192 << 20)
"""The allocator of a client and its embedded engine. A server, to keep its limits, reuses nothing.
"""
