"""The machine code that runs a list of commands, so that Python is not entered for each task.

A *descriptor* is a compiled `Loop`, as an array of int64: a `Header`, and then the loop's table.
The descriptors of a kernel lie end to end. A *command* is the number of a kernel, how many of its
loops to skip, a count, and that many pairs of a block's number and an offset. The addresses that
those pairs stand for are written to the frame, from `SCRATCH` on.
"""

from array import array
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from opwire_core.dtypes import int64
from opwire_kernels.cpu.addresses import ARRAY_DATA, CACHE_LINE, LIST_ITEMS
from opwire_kernels.cpu.compiler import KernelSpec
from opwire_kernels.cpu.kernel import FAULTS, SCRATCH, Kernel, Loop
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.memory_plan import ARENA
from opwire_kernels.cpu.vectors import WORD, Integer, default_float_mode, invoke, load, store, words
from opwire_kernels.language import (
    Value,
    Variable,
    break_if,
    constant,
    loop,
    minimum,
    repeat,
    when,
    where,
)

T = TypeVar("T")

# These are amounts of `Loop.work`.
CHUNK_WORK = 1 << 17
"""The least that a thread claims at once. A loop needs two such chunks to be shared."""
SLICE_WORK = 1 << 27
"""What each thread does between returns to Python, where a program can be stopped or paused."""
COMMAND_WORK = 1 << 11
"""What starting a loop counts for."""
CHUNKS_PER_THREAD = 16
"""A long loop gets larger chunks, down to this many for each thread."""

# The words of a run's state:
POSITION = 0
"""The address of the current command."""
LOOP, UNIT = 1, 2
"""The address of the current descriptor, or 0 between commands; and that loop's next unit."""
FAULTED = 3
"""One more than the number of a kernel that has met a fault, or 0."""
KERNELS = 4
"""The address of the list of kernels."""
FAULTS_AT, FRAME_AT = 5, 6
"""Where in the state the words for faults start, and where the frame's first input is."""
STATE_WORDS = 7
"""How many of those there are. The words for faults and the frame follow them."""


class Header(NamedTuple, Generic[T]):
    body: T
    units: T
    threads: T
    chunk: T
    """The units that a thread claims at once."""
    slice: T
    """The most units to do between checks of whether to return to Python."""
    unit_work: T
    """The work that each thread does, on average, for each unit."""
    scratch_bytes: T
    fault_words: T
    next: T
    """The bytes from here to the kernel's next descriptor, or 0 in the last."""


HEADER_WORDS = len(Header._fields)


def threads_for(loop: Loop, threads: int) -> int:
    return 1 if loop.is_serial else max(min(threads, loop.units, loop.work // CHUNK_WORK), 1)


def scratch_for(loop: Loop, threads: int) -> int:
    """The bytes of scratch for all its threads, with room to align them."""
    each = _aligned(loop.scratch_bytes)
    return each and each * threads_for(loop, threads) + CACHE_LINE


def describe(kernel: Kernel, threads: int, address_of: Callable[[KernelSpec], int]) -> "array[int]":
    descriptors = array("q")
    for own in kernel.loops:
        count, unit_work = threads_for(own, threads), max(own.work // own.units, 1)
        per_slice = min(max(SLICE_WORK // unit_work, 1) * count, own.units)
        chunk = max(CHUNK_WORK // unit_work, per_slice // (count * CHUNKS_PER_THREAD), 1)
        header = Header(
            address_of(own.body),
            own.units,
            count,
            min(chunk, -(-own.units // count)),
            per_slice,
            unit_work // count,
            _aligned(own.scratch_bytes),
            len(kernel.errors),
            0 if own is kernel.loops[-1] else (HEADER_WORDS + len(own.table)) * WORD,
        )
        descriptors.extend(header)
        start = len(descriptors)
        descriptors.extend(own.table)
        for place, spec in own.code.items():
            descriptors[start + place] = address_of(spec)
    return descriptors


def _aligned(nbytes: Integer) -> Integer:
    return (nbytes + (CACHE_LINE - 1)) & -CACHE_LINE


def header_at(descriptor: Value) -> Header[Value]:
    return Header(*words(descriptor, HEADER_WORDS))


def run_units(
    descriptor: Value, frame: Value, thread: Value | int, first: Value, stop: Value
) -> None:
    """Record a call of a loop's body, with the scratch memory of that thread."""
    header = header_at(descriptor)
    scratch = _aligned(load(int64, frame + SCRATCH * WORD))
    table = descriptor + HEADER_WORDS * WORD
    invoke(header.body, table, frame, scratch + header.scratch_bytes * thread, first, stop)


def run_commands(target: Target, state: Value, blocks: Value, end: Value, team: Value) -> Value:
    """Run up to the command at `end`. Gives whether a fault or a slice's end stopped it early.

    `blocks` is the `id` of a list that has each block's array. `team` is the address of `Team`
    memory, whose first word is the code that shares a loop; or 0.
    """
    arrays = load(int64, blocks + LIST_ITEMS)
    kernels, faults_at, frame_at = words(state + KERNELS * WORD, 3)
    faults, frame = state + faults_at * WORD, state + frame_at * WORD
    store(frame + FAULTS * WORD, faults)
    spent = Variable(constant(0, int64))
    with default_float_mode(target), repeat():
        command, resumed, first, faulted = words(state, 4)
        break_if((command >= end) | (faulted != 0) | (spent.value >= SLICE_WORK // 2))
        kernel, skips, count = words(command, 3)
        pairs, current = command + 3 * WORD, Variable(resumed)
        with when(resumed == 0):
            for index in loop(0, count):
                block, offset = words(pairs + index * (2 * WORD), 2)
                start = load(int64, load(int64, arrays + block * WORD) + ARRAY_DATA)
                start = where(block == ARENA, _aligned(start), start)
                store(frame + (index + SCRATCH) * WORD, start + offset)
            current.value = load(int64, kernels + kernel * WORD)
            for _ in loop(0, skips):
                current.value += header_at(current.value).next

        descriptor = current.value
        header = header_at(descriptor)
        stop = minimum(first + header.slice, header.units)
        is_shared = (header.threads > 1) & (team != 0)
        with when(is_shared):
            invoke(load(int64, team), team, descriptor, frame, first, stop)
        with when(~is_shared):
            run_units(descriptor, frame, 0, first, stop)
        spent.value += (stop - first) * header.unit_work + COMMAND_WORK

        is_done = stop == header.units
        store(state + UNIT * WORD, where(is_done, 0, stop))
        is_last = is_done & (header.next == 0)
        store(state + LOOP * WORD, where(is_last, 0, descriptor + where(is_done, header.next, 0)))
        with when(is_last):
            store(state + POSITION * WORD, pairs + count * (2 * WORD))
            for index in loop(0, header.fault_words):
                with when(load(int64, faults + index * WORD) != 0):
                    store(state + FAULTED * WORD, kernel + 1)
    command, _, _, faulted = words(state, 4)
    return (command < end) | (faulted != 0)
