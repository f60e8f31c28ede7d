import numpy as np
import pytest

import opwire
from opwire._graph.inference import check_op


def test_a_new_integer_each_time_is_checked_once():
    x = opwire.ones([3])
    x / 1000
    before = check_op.cache_info().misses
    quotients = [x / step for step in range(1001, 3000)]
    assert check_op.cache_info().misses == before
    assert quotients[-1].tolist() == [np.float32(1) / 2999] * 3


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64"])
def test_an_integer_is_refused_exactly_where_its_dtype_ends(dtype):
    x, limits = opwire.zeros([1], dtype), np.iinfo(dtype)
    for inside, outside in (limits.max, limits.max + 1), (limits.min, limits.min - 1):
        assert (x + inside).item() == inside
        with pytest.raises(OverflowError, match=f"add: {outside} does not fit"):
            x + outside
