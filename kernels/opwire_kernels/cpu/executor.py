"""Running a whole plan on the CPU, as a list of commands on memory that is laid out beforehand."""

from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opwire_core import pacing
from opwire_core.dtypes import Array
from opwire_core.graph import TensorType
from opwire_core.recycling import Recycler
from opwire_kernels.backend import Claim, StopCheck
from opwire_kernels.cpu import dispatch
from opwire_kernels.cpu.builtin_functions import as_builtin, record_builtin
from opwire_kernels.cpu.compiler import Code, KernelSpec, compiled
from opwire_kernels.cpu.dispatch import FAULTS_AT, FRAME_AT, KERNELS, POSITION, STATE_WORDS
from opwire_kernels.cpu.kernel import FAULTS
from opwire_kernels.cpu.linking import LinkedPlan, Sized
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.matrices import cached_products
from opwire_kernels.cpu.memory_plan import ARENA
from opwire_kernels.cpu.pool import Pool
from opwire_kernels.cpu.runner import NO_MEMORY, Compiled, Runner, Segment
from opwire_kernels.cpu.vectors import WORD
from opwire_kernels.host_arrays import shaper
from opwire_kernels.plans import Order, Plan, Slot
from opwire_kernels.tasks import Task

# These are amounts of `Loop.work`, in the loops of a plan that threads could share.
WAKING_WORK = 1 << 22
"""A plan with this much always wakes the workers.

That takes a system call, and a worker then spins for a while, on a core that a client on this
machine may need. For less work, that costs more than the worker saves.
"""
SHARED_WORK = 1 << 19
"""A plan with this much has the workers only while such plans come in quick succession."""


class Machine(NamedTuple):
    """What the executors of one back end share."""

    kernel_for: Callable[[Task, int, bool], Sized]
    """Given the threads, and whether the task is among the plan's `cached_products`."""
    pool: Pool
    memory: Recycler
    target: Target | None


class Output(NamedTuple):
    """A fetched value, which a repeated call allocates in its final shape and order."""

    name: str
    slot: Slot
    type: TensorType
    order: Order | None


class CpuExecutor:
    """Runs one plan.

    `like` is an executor of the same plan at other lengths. Whatever doesn't depend on the changed
    lengths is reused from it.
    """

    def __init__(self, plan: Plan, machine: Machine, like: "CpuExecutor | None" = None) -> None:
        self._machine, threads = machine, machine.pool.threads
        if like:
            self._numbers: list[int] = like._numbers
            self._first_launches: list[int] = like._first_launches
        else:  # launches that have the same task share a kernel
            by_task: dict[int, int] = {}
            self._numbers = [
                by_task.setdefault(id(each.task), len(by_task)) for each in plan.launches
            ]
            firsts = {number: index for index, number in reversed(list(enumerate(self._numbers)))}
            self._first_launches = sorted(firsts.values())
        self._tasks: list[Task] = [plan.launches[index].task for index in self._first_launches]
        self._are_cached: list[bool] = cached_products(self._tasks, self._numbers)

        self._kernels: list[Sized] = []
        self._inherited: dict[int, Compiled] = {}
        changed = set()
        for number, (task, is_cached) in enumerate(zip(self._tasks, self._are_cached, strict=True)):
            if like and task is like._tasks[number] and is_cached == like._are_cached[number]:
                self._kernels.append(like._kernels[number])
                if runner := like._runner:
                    self._inherited[number] = runner.kernels[number]
            else:
                pacing.check()
                self._kernels.append(machine.kernel_for(task, threads, is_cached))
                changed.add(number)

        if like and (sizes := like._linked.block_sizes(plan, self._kernels)) is not None:
            self._linked: LinkedPlan = like._linked
        else:
            self._linked = LinkedPlan(plan, self._kernels, self._numbers, changed if like else ())
            sizes = self._linked.block_sizes(plan, self._kernels)
            assert sizes is not None
        self._sizes, self.peak_bytes = sizes, self._peak(sizes)
        shared_work = [each.shared_work for each in self._kernels]
        work = sum(map(shared_work.__getitem__, self._numbers))
        self._is_shared, self._is_large = work >= SHARED_WORK, work >= WAKING_WORK
        self._runner: Runner | None = None

    def _peak(self, sizes: dict[int, int]) -> int:
        """A donated input counts too, since it is copied first if anything else shares it."""
        linked = self._linked
        peak = held = 0
        for segment in linked.segments:
            held += sum(map(sizes.__getitem__, segment.allocates))
            peak = max(peak, held)
            held -= sum(map(sizes.__getitem__, segment.frees))
        return peak + linked.arena_bytes + sum(map(sizes.__getitem__, linked.overwritten.values()))

    def resized(self, plan: Plan) -> "CpuExecutor":
        return CpuExecutor(plan, self._machine, like=self)

    def compile(self, check_stop: StopCheck) -> Runner:
        if self._runner:
            return self._runner
        pool, target, linked = self._machine.pool, self._machine.target, self._linked

        def compile(spec: KernelSpec) -> Code:
            return compiled(spec, target, check_stop)

        kernels = [
            self._inherited.get(number) or _compile_kernel(each, pool.threads, compile)
            for number, each in enumerate(self._kernels)
        ]
        if self._is_shared:
            pool.compile(compile)
        addresses = array("q", [each.descriptors.buffer_info()[0] for each in kernels])
        commands, past_faults = linked.commands, STATE_WORDS + linked.fault_words
        state = array("q", [0]) * (past_faults + linked.frame_words)
        state[POSITION], state[KERNELS] = commands.buffer_info()[0], addresses.buffer_info()[0]
        state[FAULTS_AT], state[FRAME_AT] = STATE_WORDS, past_faults - FAULTS
        self._runner = Runner(
            [NO_MEMORY] * linked.blocks,
            state,
            linked.inputs,
            linked.results,
            self._segments({}),
            as_builtin(compile((record_builtin, dispatch.run_commands))),
            partial(pool.team, self._is_large) if self._is_shared else None,
            self.peak_bytes,
            kernels,
            (commands, addresses),
        )
        return self._runner

    def _segments(self, allocators: Mapping[int, Callable[[], Array]]) -> list[Segment]:
        """A block is flat, unless it has one of these `allocators`."""
        linked, memory, segments = self._linked, self._machine.memory, []

        def flat(block: int) -> Callable[[], Array]:
            nbytes = linked.arena_bytes if block == ARENA else self._sizes[block]
            return memory.allocator((nbytes // dtype_of(block).itemsize,), dtype_of(block))

        def dtype_of(block: int) -> np.dtype[Any]:
            return linked.dtypes.get(block, NO_MEMORY.dtype)

        donated = {slot: (block, dtype_of(block)) for slot, block in linked.overwritten.items()}
        for index, (own, end) in enumerate(zip(linked.segments, linked.ends, strict=True)):
            blocks = [*own.allocates, ARENA] if index == 0 and linked.arena_bytes else own.allocates
            allocates = [(block, allocators.get(block) or flat(block)) for block in blocks]
            overwrites = donated if index == linked.first_overwriting else None
            address = linked.commands.buffer_info()[0] + end * WORD
            segments.append((allocates, overwrites, address, own.frees))
        return segments

    def execute(
        self, run: object, values: dict[Slot, Any], check_stop: StopCheck, claim: Claim
    ) -> None:
        values.update(self.compile(check_stop).run(values, check_stop, claim))

    def as_function(
        self,
        places: Mapping[Slot, int],
        fixed: Mapping[Slot, Array],
        outputs: Sequence[Output],
        check_stop: StopCheck,
    ) -> Callable[[Sequence[Any], StopCheck], dict[str, Array]]:
        """A function of the inputs that are not `fixed`, each at its place in a sequence.

        It reads only where an array starts, so none has to be flattened.
        """
        linked, runner = self._linked, self.compile(check_stop)
        block_of, blocks = dict([*linked.inputs, *linked.results]), runner.blocks[:]
        for slot, value in fixed.items():
            blocks[block_of[slot]] = value
        allocators = {block_of[each.slot]: self._allocator(each) for each in outputs}
        return replace(
            runner,
            blocks=blocks,
            inputs=[(place, block_of[slot]) for slot, place in places.items()],
            results=[(each.name, block_of[each.slot]) for each in outputs],
            segments=self._segments(allocators),
        ).run

    def _allocator(self, output: Output) -> Callable[[], Array]:
        _, _, (dtype, shape), order = output
        allocate = self._machine.memory.allocator(shape, dtype.numpy)
        if order is None:
            return allocate
        shaped = shaper(shape, order)
        return lambda: shaped(allocate())


def _compile_kernel(sized: Sized, threads: int, compile: Callable[[KernelSpec], Code]) -> Compiled:
    code = []

    def address_of_code(spec: KernelSpec) -> int:
        code.append(compile(spec))
        return code[-1].address

    descriptors = dispatch.describe(sized.kernel, threads, address_of_code)
    return Compiled(sized.kernel, descriptors, code)
