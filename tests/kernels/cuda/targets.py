"""The back end as a target of the op tests: emulated, or on a real GPU."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import pytest

from opwire_core.errors import DeviceUnavailableError, OpwireError
from opwire_kernels.cuda.backend import CudaBackend
from opwire_kernels.cuda.discovery import open_gpu
from opwire_kernels.cuda.gpu import Gpu
from opwire_kernels.cuda.writers import commands_for
from tests.kernels.cuda.emulation import nvrtc
from tests.kernels.cuda.emulation.stand_in import Machine, StrictPool
from tests.sweep import FULL_SWEEP
from tests.targets import EngineTarget


def tries_every_case(target):
    """The longest lists of cases run under the newest CUDA alone. Others get the short ones."""
    is_newest = target.is_hardware or target.machine.version == max(nvrtc.VERSIONS)
    return target.is_thorough and is_newest


class EmulatedTarget(EngineTarget):
    is_hardware = False
    is_thorough = FULL_SWEEP

    def __init__(self, machine=None, index=0, is_strict=True):
        """Unless `is_strict`, the back end keeps its own pool."""
        if not shutil.which("g++"):
            pytest.skip("g++ is not installed")
        self.machine = machine or Machine()
        if not nvrtc.library_path(version := self.machine.version or max(nvrtc.VERSIONS)):
            pytest.skip(f"{nvrtc.VERSIONS[version]} is not installed")
        major, minor = self.machine.capability
        gpu = Gpu(self.machine.cuda, self.machine.cublas, index, 10 * major + minor)
        if is_strict:
            gpu.pool = StrictPool(self.machine, gpu.stream)
        self.backend = CudaBackend(gpu)
        super().__init__(self.backend)

    def prebuild(self, requests):
        """Nothing is gained by that here."""


class GpuTarget(EngineTarget):
    is_hardware = is_thorough = True

    def __init__(self):
        self.backend = CudaBackend(_real_gpu())
        super().__init__(self.backend)

    def prebuild(self, requests):
        def load(source):
            with self.backend.gpu.in_use():
                self.backend.gpu.modules.load(source)

        with ThreadPoolExecutor() as pool:  # NVRTC lets go of the GIL
            list(pool.map(load, sources_of(requests)))


@cache
def _real_gpu():
    try:
        gpu, _ = open_gpu(0)
    except DeviceUnavailableError as error:
        pytest.skip(f"needs a GPU: {error}")
    if os.environ.get("WITHOUT_POOL"):
        gpu.pool = _NoPool(gpu)
    return gpu


class _NoPool:
    """For compute-sanitizer, which sees an overrun only at the end of a whole allocation."""

    def __init__(self, gpu):
        self._cuda = gpu.cuda

    def malloc(self, size):
        # Freeing such memory waits for the device, so queued kernels keep theirs.
        return self._cuda.Memory(size)

    def free_all_blocks(self):
        pass


class _Rehearsal(CudaBackend):
    """A back end that notes what it is asked to compile, and runs nothing."""

    device, healthy, memory_in_use, capacity = "cuda:0", True, None, None

    def __init__(self):
        self.sources = {}

    def compile(self, task, check_stop, in_place):
        self.sources.update(dict.fromkeys(commands_for(task, in_place).sources))

    def start(self, check_stop):
        raise OpwireError("this is a rehearsal")


def sources_of(requests):
    """The source of every kernel that these need. Each is a function of an `EngineTarget`."""
    rehearsal = _Rehearsal()
    target = EngineTarget(rehearsal)
    for request in requests:
        with suppress(OpwireError):
            request(target)
    return list(rehearsal.sources)
