"""What the engine sees of a GPU."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from opwire_kernels.backend import StopCheck
from opwire_kernels.cuda.commands import CommandList, InPlace
from opwire_kernels.cuda.executor import CudaExecutor
from opwire_kernels.cuda.gpu import Gpu
from opwire_kernels.cuda.packing import PackedKernel
from opwire_kernels.cuda.run import CudaRun
from opwire_kernels.cuda.transfers import Transfers
from opwire_kernels.cuda.writers import commands_for, supports
from opwire_kernels.plans import Plan
from opwire_kernels.tasks import Task

IDLE_TRANSFERS = 16
"""How many programs' pinned memory is kept for later ones."""


class CudaBackend:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.device = gpu.name
        self.capacity: int = gpu.capacity
        self._idle: deque[Transfers] = deque(maxlen=IDLE_TRANSFERS)
        self._packed = WeakKeyDictionary[CommandList, PackedKernel]()

    @property
    def healthy(self) -> bool:
        return self.gpu.failure is None

    @property
    def memory_in_use(self) -> int:
        return self.gpu.pool.used_bytes()

    def supports(self, task: Task) -> bool:
        return supports(task)

    def executor(self, plan: Plan) -> CudaExecutor:
        return CudaExecutor(plan, self.compile)

    def meanwhile(self, chore: Callable[[], None]) -> None:
        """It is dropped, since launching holds Python's lock for most of a program's time."""

    def compile(self, task: Task, check_stop: StopCheck, in_place: InPlace = ()) -> PackedKernel:
        commands = commands_for(task, in_place)
        if (kernel := self._packed.get(commands)) is None:
            with self.gpu.in_use():
                kernel = self._packed[commands] = PackedKernel(self.gpu, commands, check_stop)
        return kernel

    @contextmanager
    def start(self, check_stop: StopCheck) -> Iterator[CudaRun]:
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
