import numpy as np
import pytest

from opwire_core import dtypes
from opwire_core.recycling import Recycler

COUNT = 1 << 20


def empty(recycler, count, dtype):
    return recycler.allocator((count,), dtype)()


@pytest.mark.parametrize("dtype", [dtypes.bfloat16, dtypes.complex64], ids=str)
def test_a_block_is_reused_only_once_its_last_view_has_gone(dtype):
    recycler = Recycler(32 * COUNT)
    view = empty(recycler, COUNT, dtype.numpy).reshape(2, -1).view(np.uint8)[:, ::2]
    address = view.ctypes.data
    other = empty(recycler, COUNT, dtype.numpy)
    assert not np.shares_memory(view, other)
    del view
    assert empty(recycler, 2 * COUNT, dtype.numpy).ctypes.data != address
    again = empty(recycler, COUNT, dtype.numpy)
    assert (again.ctypes.data, again.flags.writeable) == (address, True)


def test_an_arrays_base_keeps_its_block_from_reuse():
    recycler, byte = Recycler(4 * COUNT), np.dtype(np.uint8)
    held = np.frombuffer(empty(recycler, COUNT, byte).base, byte)
    assert not np.shares_memory(held, empty(recycler, COUNT, byte))


def test_idle_blocks_are_bounded_in_bytes():
    recycler = Recycler(3 * COUNT)
    arrays = [empty(recycler, COUNT, np.dtype(np.uint8)) for _ in range(5)]
    del arrays
    assert list(map(len, recycler._idle)) == [COUNT] * 3


def test_a_copy_is_row_major_and_shares_nothing():
    x = np.arange(COUNT, dtype=np.float32).reshape(512, -1).T
    copy = Recycler(8 * COUNT).copy(x)
    assert (copy == x).all()
    assert (copy.flags.c_contiguous, copy.flags.writeable) == (True, True)
    assert not np.shares_memory(copy, x)


def test_arrays_of_ever_new_sizes_leave_few_blocks_behind():
    recycler = Recycler(100 * COUNT)
    for count in range(2 * COUNT, 2 * COUNT + 200_000, 1000):
        assert empty(recycler, count, np.dtype(np.uint8)).size == count
    assert len(recycler._idle) <= 2


def test_a_block_that_ctrl_c_has_lost_stops_counting():
    recycler, byte = Recycler(COUNT), np.dtype(np.uint8)
    empty(recycler, COUNT, byte)
    recycler._idle.pop()
    for _ in range(2):
        empty(recycler, COUNT, byte)
    assert len(recycler._idle) == 1
