"""What a step of each model asks of the host and of the GPU, counted on the stand-in.

No kernel runs and no GPU is needed: `python -m tests.kernels.cuda.host_work`.
"""

import time
from contextlib import contextmanager
from itertools import islice
from unittest.mock import patch

import opwire
from benchmarks.__main__ import line
from benchmarks.gpu_models import LOOPS
from benchmarks.measure import Row
from benchmarks.models.libraries import Opwire
from opwire._transport import embedded
from opwire_kernels import disk_cache
from opwire_kernels.cpu import CpuBackend
from opwire_kernels.cuda.executor import CudaExecutor
from opwire_kernels.engine import Engine
from tests.kernels.cuda.emulation.stand_in import Machine
from tests.kernels.cuda.targets import EmulatedTarget


@contextmanager
def embedded_on(target):
    """Make a target's back end the GPU of embedded clients. Nothing is cached on disk."""
    engine = Engine([target.backend, CpuBackend(1)])
    with patch.object(embedded, "_engine", engine), patch.object(disk_cache, "write"):
        try:
            yield
        finally:
            opwire.connect("")


def rows(loops=LOOPS[:2]):
    for loop in loops:
        machine = Machine(capacity=1 << 36)
        machine.runs_kernels = False
        with embedded_on(EmulatedTarget(machine, is_strict=False)):
            yield from _rows_of(loop, machine)


def _rows_of(loop, machine):
    def counts():
        launches = machine.launches + len(machine.products)
        return launches, machine.waits, machine.copied_to_device, machine.copied_to_host

    def timed(*arguments):
        start = time.thread_time()
        execute(*arguments)
        seconds.append(time.thread_time() - start)

    opwire.connect("", device="cuda")
    execute, seconds = CudaExecutor.execute, []
    steps, _ = loop.started(Opwire())
    before = counts()
    with patch.object(CudaExecutor, "execute", timed):
        list(islice(steps, loop.steps))
    launches, waits, up, down = (
        (b - a) / loop.steps for a, b in zip(before, counts(), strict=True)
    )
    yield Row(f"{loop.name}: launches", launches, unit="a step")
    yield Row(f"{loop.name}: waits", waits, at_most=1, unit="a step")
    yield Row(f"{loop.name}: bytes up", up, unit="a step")
    yield Row(f"{loop.name}: bytes down", down, unit="a step")
    each = sum(seconds) / loop.steps / launches
    yield Row(f"{loop.name}: Python", each * 1e6, unit="µs a launch")


if __name__ == "__main__":
    table = list(rows())
    print(*map(line, table), sep="\n")
    raise SystemExit(any(row.missed for row in table))
