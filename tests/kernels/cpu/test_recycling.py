import numpy as np
import pytest

from opwire_core import dtypes
from opwire_kernels.cpu.recycling import Recycler

COUNT = 1 << 20


@pytest.mark.parametrize("dtype", [dtypes.bfloat16, dtypes.complex64], ids=str)
def test_a_block_is_reused_only_once_its_last_view_has_gone(dtype):
    recycler = Recycler(2)
    view = recycler.empty(COUNT, dtype.numpy).reshape(2, -1).view(np.uint8)[:, ::2]
    address = view.ctypes.data
    other = recycler.empty(COUNT, dtype.numpy)
    assert not np.shares_memory(view, other)
    del view
    assert recycler.empty(2 * COUNT, dtype.numpy).ctypes.data != address
    again = recycler.empty(COUNT, dtype.numpy)
    assert (again.ctypes.data, again.flags.writeable) == (address, True)
