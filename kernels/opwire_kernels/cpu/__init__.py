"""The CPU back end: the kernel language compiled by LLVM, and run in tiles on a pool of threads."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import assert_never

from opwire_core.dtypes import Array, uint8
from opwire_core.graph import TensorType
from opwire_core.recycling import Recycler
from opwire_kernels.access import Access
from opwire_kernels.backend import RECENT_KERNELS, StopCheck, Transfers, claim_nothing
from opwire_kernels.cpu import convolution, copies, indexing, matrices, regions, scans, sorting
from opwire_kernels.cpu.executor import WAKING_WORK, CpuExecutor, Machine
from opwire_kernels.cpu.kernel import Kernel
from opwire_kernels.cpu.linking import Sized
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.pool import Pool
from opwire_kernels.machine import usable_cpus
from opwire_kernels.plans import Launch, Plan
from opwire_kernels.tasks import (
    Arange,
    ArgmaxPool,
    Argsort,
    Conv,
    Copy,
    Gather,
    Matmul,
    Move,
    Region,
    Rows,
    Scan,
    Scatter,
    Task,
)


class CpuBackend:
    """Compiles for this machine, or for a `target` that this machine can run."""

    device = "cpu"
    healthy = True
    memory_in_use = None
    capacity = None

    def __init__(
        self,
        threads: int | None = None,
        memory: Recycler | None = None,
        target: Target | None = None,
    ) -> None:
        self.threads = threads or usable_cpus()
        self._machine = Machine(_sized_kernel, Pool(self.threads), memory or Recycler(0), target)

    def supports(self, task: Task) -> bool:
        if isinstance(task, Matmul):
            return matrices.is_supported(task)
        return isinstance(task, Rows) and regions.is_worth_fusing(task)

    def executor(self, plan: Plan) -> CpuExecutor:
        return CpuExecutor(plan, self._machine)

    def copy(self, array: Array) -> Array:
        """A row-major copy. Threads share a large one, as their caches may each hold a part."""
        work = 2 * array.nbytes  # read, and written
        if work < WAKING_WORK or not array.flags.c_contiguous:
            return self._machine.memory.copy(array)
        values = {0: array}
        _copier(self, array.nbytes).execute(None, values, lambda: None, claim_nothing)
        return values[1].view(array.dtype).reshape(array.shape)

    def meanwhile(self, chore: Callable[[], None]) -> None:
        self._machine.pool.offer(chore)

    def start(self, check_stop: StopCheck) -> AbstractContextManager[Transfers]:
        return _IN_HOST_MEMORY


@lru_cache(maxsize=RECENT_KERNELS)
def _copier(backend: CpuBackend, nbytes: int) -> CpuExecutor:
    whole = Access.flat(nbytes)
    launch = Launch(Copy(uint8, nbytes, (Move(whole, whole),)), (0,), (1,), ())
    outputs = ((1, TensorType(uint8, (nbytes,))),)
    return backend.executor(Plan({0: "x"}, {}, (launch,), outputs, {1: nbytes}, (), 1))


@lru_cache(maxsize=RECENT_KERNELS)
def _sized_kernel(task: Task, threads: int, is_cached: bool) -> Sized:
    return Sized.of(_kernel_for(task, threads, is_cached), threads)


def _kernel_for(task: Task, threads: int, is_cached: bool) -> Kernel:
    match task:
        case Region():
            return regions.region_kernel(task)
        case Rows():
            return regions.rows_kernel(task)
        case Scan():
            return scans.scan_kernel(task)
        case Copy():
            return copies.copy_kernel(task)
        case Arange():
            return indexing.arange_kernel(task)
        case Gather():
            return indexing.gather_kernel(task)
        case Scatter():
            return indexing.scatter_kernel(task)
        case Matmul():
            return matrices.matmul_kernel(task, threads, is_cached)
        case Argsort():
            return sorting.argsort_kernel(task)
        case Conv():
            return convolution.conv_kernel(task, threads)
        case ArgmaxPool():
            return convolution.argmax_pool_kernel(task)
    assert_never(task)


class _InHostMemory:
    """Buffers are NumPy arrays, so there is nothing to move and nothing to wait for."""

    def upload(self, array: Array) -> Array:
        return array

    def finish(self, fetch: Sequence[Array]) -> Sequence[Array]:
        return fetch


_IN_HOST_MEMORY = nullcontext(_InHostMemory())
