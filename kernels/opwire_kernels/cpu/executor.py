"""Running a whole plan on the CPU, as a list of commands on memory that is laid out beforehand."""

from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opwire_core import pacing
from opwire_core.dtypes import Array
from opwire_core.recycling import Recycler
from opwire_kernels.backend import Claim, StopCheck
from opwire_kernels.cpu import dispatch
from opwire_kernels.cpu.compiler import Code, KernelSpec, compiled
from opwire_kernels.cpu.dispatch import FAULTED, FAULTS_AT, FRAME_AT, KERNELS, POSITION, STATE_WORDS
from opwire_kernels.cpu.kernel import FAULTS
from opwire_kernels.cpu.linking import LinkedPlan, Sized
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.memory_plan import ARENA
from opwire_kernels.cpu.pool import Pool
from opwire_kernels.cpu.vectors import WORD
from opwire_kernels.plans import Plan, Slot
from opwire_kernels.tasks import Task

# These are amounts of `Loop.work`, in the loops of a plan that threads could share.
WAKING_WORK = 1 << 22
"""A plan with this much always wakes the workers.

That takes a system call, and a worker then spins for a while, on a core that a client on this
machine may need. For less work, that costs more than the worker saves.
"""
SHARED_WORK = 1 << 19
"""A plan with this much has the workers only while such plans come in quick succession."""

_BYTE = np.dtype(np.uint8)
_NO_MEMORY = np.empty(0, _BYTE)
"""A block that is not allocated. Empty buffers lie in the arena, even in a plan that has none."""


class Machine(NamedTuple):
    """What the executors of one back end share."""

    kernel_for: Callable[[Task, int], Sized]
    pool: Pool
    memory: Recycler
    target: Target | None


class _Compiled(NamedTuple):
    descriptors: "array[int]"
    code: list[Code]
    """The code whose addresses the descriptors hold."""


_Segment = tuple[list[tuple[int, Callable[[], Array]]], bool, int, list[int]]
"""The blocks to allocate, each with its allocator; whether the donated inputs are to be claimed;
the address just past the last command; and the blocks to free. A plain tuple unpacks fastest.
"""


class _Program(NamedTuple):
    run_commands: Code
    kernels: list[_Compiled]
    addresses: "array[int]"
    """The address of each kernel's descriptors."""
    state: "array[int]"
    """What each run's state starts as. It ends with the words for faults, and then the frame."""
    segments: list[_Segment]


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

        self._kernels: list[Sized] = []
        self._inherited: dict[int, _Compiled] = {}
        changed = set()
        for number, task in enumerate(self._tasks):
            if like and task is like._tasks[number]:
                self._kernels.append(like._kernels[number])
                if program := like._program:
                    self._inherited[number] = program.kernels[number]
            else:
                pacing.check()
                self._kernels.append(machine.kernel_for(task, threads))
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
        self._program: _Program | None = None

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

    def compile(self, check_stop: StopCheck) -> _Program:
        if self._program:
            return self._program
        pool, target = self._machine.pool, self._machine.target

        def compile(spec: KernelSpec) -> Code:
            return compiled(spec, target, check_stop)

        kernels = [
            self._inherited.get(number) or _compile_kernel(each, pool.threads, compile)
            for number, each in enumerate(self._kernels)
        ]
        if self._is_shared:
            pool.compile(compile)
        addresses = array("q", [each.descriptors.buffer_info()[0] for each in kernels])
        linked, commands = self._linked, self._linked.commands.buffer_info()[0]
        past_faults = STATE_WORDS + linked.fault_words
        state = array("q", [0]) * (past_faults + linked.frame_words)
        state[POSITION], state[KERNELS] = commands, addresses.buffer_info()[0]
        state[FAULTS_AT], state[FRAME_AT] = STATE_WORDS, past_faults - FAULTS
        run_commands = compile((dispatch.run_commands,))
        self._program = _Program(run_commands, kernels, addresses, state, self._segments(commands))
        return self._program

    def _segments(self, commands: int) -> list[_Segment]:
        linked, memory, segments = self._linked, self._machine.memory, []
        for index, (own, end) in enumerate(zip(linked.segments, linked.ends, strict=True)):
            sizes = {block: self._sizes[block] for block in own.allocates}
            if index == 0 and linked.arena_bytes:
                sizes[ARENA] = linked.arena_bytes
            allocates = [
                (block, memory.allocator(nbytes, linked.dtypes.get(block, _BYTE)))
                for block, nbytes in sizes.items()
            ]
            overwrites = index == linked.first_overwriting
            segments.append((allocates, overwrites, commands + end * WORD, own.frees))
        return segments

    def execute(
        self, run: object, values: dict[Slot, Any], check_stop: StopCheck, claim: Claim
    ) -> None:
        # Two threads may each have compiled the plan, so this one holds on to the copy it runs.
        program, linked = self._program or self.compile(check_stop), self._linked
        state, blocks = program.state[:], [_NO_MEMORY] * linked.blocks
        for slot, block in linked.inputs:
            blocks[block] = values[slot]
        for allocates, overwrites, end, frees in program.segments:
            for block, allocate in allocates:
                blocks[block] = allocate()
            if overwrites:
                check_stop()
                claim(linked.overwritten)
                for slot, block in linked.overwritten.items():
                    blocks[block] = values[slot].view(linked.dtypes.get(block, _BYTE))
            while state[POSITION] < end:
                check_stop()
                team = self._machine.pool.team(self._is_large) if self._is_shared else 0
                program.run_commands.call(state.buffer_info()[0], id(blocks), end, team)
                if state[FAULTED]:
                    raise self._error(state[FAULTED] - 1, state[state[FAULTS_AT] :])
            for block in frees:
                blocks[block] = _NO_MEMORY
        for slot, block in linked.results:
            values[slot] = blocks[block]

    def _error(self, number: int, words: Sequence[int]) -> Exception:
        faults = zip(self._kernels[number].kernel.errors, words, strict=False)
        return next(error(word) for error, word in faults if word)


def _compile_kernel(sized: Sized, threads: int, compile: Callable[[KernelSpec], Code]) -> _Compiled:
    code = []

    def address_of_code(spec: KernelSpec) -> int:
        code.append(compile(spec))
        return code[-1].address

    return _Compiled(dispatch.describe(sized.kernel, threads, address_of_code), code)
