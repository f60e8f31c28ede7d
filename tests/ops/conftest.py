import zlib

import numpy as np
import pytest

from opwire_kernels.cpu import CpuBackend
from tests.targets import EngineTarget


@pytest.fixture(scope="session")
def cpu():
    return EngineTarget(CpuBackend(threads=2))


@pytest.fixture
def rng(request):
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
