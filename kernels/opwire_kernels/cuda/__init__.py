"""The CUDA back end: our own kernels, compiled by NVRTC and launched through CuPy.

Nothing here imports CuPy but `discovery.open_gpu`, which hands `cupy.cuda` to the rest.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from opwire_kernels.backend import RECENT_KERNELS, Run, StopCheck
from opwire_kernels.cuda.gpu import Gpu
from opwire_kernels.cuda.kernel import CudaKernel
from opwire_kernels.cuda.regions import RegionKernel
from opwire_kernels.cuda.rolls import RollKernel
from opwire_kernels.cuda.run import CudaRun
from opwire_kernels.cuda.scans import ScanKernel
from opwire_kernels.cuda.sums import SumKernel
from opwire_kernels.cuda.transfers import Transfers
from opwire_kernels.tasks import Region, Scan, Sum, Task

IDLE_TRANSFERS = 16
"""How many programs' pinned memory is kept for later ones."""


@lru_cache(maxsize=RECENT_KERNELS)
def kernel_for(task: Task) -> CudaKernel:
    if isinstance(task, Region):
        return RegionKernel(task)
    if isinstance(task, Scan):
        return ScanKernel(task)
    return SumKernel(task) if isinstance(task, Sum) else RollKernel(task)


class CudaBackend:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.device = gpu.name
        self.capacity: int = gpu.capacity
        self._idle: deque[Transfers] = deque(maxlen=IDLE_TRANSFERS)

    @property
    def healthy(self) -> bool:
        return self.gpu.failure is None

    @property
    def memory_in_use(self) -> int:
        return self.gpu.pool.used_bytes()

    def workspace(self, task: Task) -> int:
        return kernel_for(task).workspace

    def compile(self, task: Task, check_stop: StopCheck) -> CudaKernel:
        kernel = kernel_for(task)
        with self.gpu.in_use():
            for source in kernel.sources:
                self.gpu.modules.load(source)
        return kernel

    @contextmanager
    def start(self, check_stop: StopCheck) -> Iterator[Run]:
        with self.gpu.in_use():
            try:
                transfers = self._idle.pop()
            except IndexError:
                transfers = Transfers(self.gpu)
            run = CudaRun(self.gpu, transfers, check_stop)
            try:
                yield run
            finally:
                run.wait()  # a program that stopped early may still have copies under way
                self._idle.append(transfers)
