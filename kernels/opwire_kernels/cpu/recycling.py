"""Reusing the memory of results that have been dropped.

glibc hands the top of its heap back whenever a few large arrays are freed together, and the next
call then pays for fresh pages.
"""

import ctypes
import weakref
from array import array
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from opwire_core.dtypes import Array

SIZES = range(1 << 20, (32 << 20) + 1)
"""In bytes. Smaller blocks stay in the heap anyway, and larger ones are too much to hold idle."""


CACHE_LINE, PAGE = 64, 4096


def address_of(one: Array) -> int:
    """`PyArray_DATA`, of NumPy's C interface. `ndarray.ctypes.data` takes four times as long."""
    return _pointer_at(id(one) + _DATA).value


def addresses_of(arrays: Sequence[Array]) -> "array[int]":
    return array("q", [_pointer_at(id(each) + _DATA).value for each in arrays])


_DATA = object.__basicsize__
_pointer_at = ctypes.c_ssize_t.from_address


class Recycler:
    """Holds up to `blocks` idle blocks. It takes no lock, since a block may come back anywhere."""

    def __init__(self, blocks: int) -> None:
        self._idle: deque[Array] = deque(maxlen=blocks)

    def empty(self, count: int, dtype: np.dtype[Any]) -> Array:
        size = count * dtype.itemsize
        if size not in SIZES or not self._idle.maxlen:
            return np.empty(count, dtype)
        block = self._take(size)
        # Through a memoryview, so that all later views of the array keep it alive, not the block.
        result = np.frombuffer(block.data, dtype)
        weakref.finalize(result, self._idle.append, block).atexit = False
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
        return block[-address_of(block) % PAGE :][:size]
