"""The CPU back end: NumPy ufuncs and Numba kernels, run in tiles on a pool of threads."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Protocol

from opwire_core.dtypes import Array
from opwire_kernels.backend import RECENT_KERNELS, Run, StopCheck
from opwire_kernels.cpu.gather import RollKernel
from opwire_kernels.cpu.recycling import Recycler
from opwire_kernels.cpu.regions import RegionKernel
from opwire_kernels.cpu.scans import ScanKernel
from opwire_kernels.cpu.sums import SumKernel
from opwire_kernels.cpu.threads import Pool, Workers
from opwire_kernels.machine import usable_cpus
from opwire_kernels.tasks import Region, Scan, Sum, Task


class CpuKernel(Protocol):
    def workspace(self, threads: int) -> int: ...

    def compile(self) -> None: ...

    def __call__(self, workers: Workers, *inputs: Array) -> Sequence[Array]: ...


@lru_cache(maxsize=RECENT_KERNELS)
def _kernel(task: Task) -> CpuKernel:
    if isinstance(task, Region):
        return RegionKernel(task)
    if isinstance(task, Scan):
        return ScanKernel(task)
    return SumKernel(task) if isinstance(task, Sum) else RollKernel(task)


class CpuBackend:
    device = "cpu"
    healthy = True
    memory_in_use = None
    capacity = None

    def __init__(self, threads: int | None = None, idle_blocks: int = 0) -> None:
        self.threads = threads or usable_cpus()
        self._pool = Pool(self.threads)
        self._memory = Recycler(idle_blocks)

    def workspace(self, task: Task) -> int:
        return _kernel(task).workspace(self.threads)

    def compile(self, task: Task) -> CpuKernel:
        kernel = _kernel(task)
        kernel.compile()
        return kernel

    def start(self, check_stop: StopCheck) -> AbstractContextManager[Run]:
        return nullcontext(_CpuRun(Workers(self._pool, self._memory, check_stop)))


class _CpuRun:
    """Buffers are NumPy arrays, so there is nothing to move and nothing to wait for."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers

    def upload(self, array: Array) -> Array:
        return array

    def launch(self, kernel: CpuKernel, inputs: Sequence[Array]) -> Sequence[Array]:
        return kernel(self._workers, *inputs)

    def finish(self, fetch: Sequence[Array]) -> Sequence[Array]:
        return fetch
