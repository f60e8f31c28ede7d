import os
import sys
from queue import SimpleQueue

import pytest

from opwire_kernels.cpu.pool import Pool


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's helpers are moved")
def test_a_helper_keeps_off_one_core_and_the_caller_stays_free():
    cores, seen, pool = os.sched_getaffinity(0), SimpleQueue(), Pool(2)
    pool.submit(lambda: seen.put(os.sched_getaffinity(0)))
    assert len(cores - seen.get(timeout=30)) == (len(cores) > 1)
    assert os.sched_getaffinity(0) == cores
