"""Worker threads, which wait for loops and claim chunks of them in machine code.

A worker takes Python's lock only for a chore. After its last work it spins for a fraction of a
millisecond, so the next loop reaches it within a microsecond. Then it sleeps, and uses no CPU. It
sleeps on one of CPython's own C locks, which exist on every platform and need no interpreter.

Each thread claims chunks from its own share of a loop first, and then helps with the others. So
loops over the same arrays find their data in the caches of the cores that last touched it.

The workers serve one loop at a time. A caller that finds them taken does its slice alone, and
tries again for the next. A caller returns only once every worker has left its loop, so no worker
touches a buffer while the caller is in Python.
"""

import ctypes
import math
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np

from opwire_core.dtypes import int64
from opwire_core.forks import at_fork
from opwire_kernels.cpu.builtin_functions import Builtin, as_builtin, record_builtin
from opwire_kernels.cpu.compiler import Code, KernelSpec
from opwire_kernels.cpu.dispatch import header_at, run_units
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.vectors import (
    WORD,
    atomic_add,
    atomic_compare_exchange,
    atomic_exchange,
    atomic_load,
    call_python,
    default_float_mode,
    load,
    pause,
    store,
    words,
)
from opwire_kernels.language import (
    Value,
    Variable,
    break_if,
    constant,
    loop,
    minimum,
    parameter,
    repeat,
    when,
)

SPINS = 1 << 14
"""How many times a waiting thread polls before it sleeps. A poll takes 10 to 50 ns."""
SOON = 0.0004
"""Seconds. Work that comes this often keeps a worker from sleeping."""

# A team is a pool's running threads. These are the words of the memory that they share. Those that
# change for each loop have a cache line of their own.
_SHARE, _CALLER_LOCK, _QUIT, _CALLED_AWAY = range(4)
_TAKEN, _STATE, _HAS_CHUNKS, _THREADS, _DESCRIPTOR, _FRAME = range(16, 22)
"""`_HAS_CHUNKS` is 0 once some thread has found every share claimed."""
_SEATS, _SEAT_WORDS = 32, 16
"""From here each thread has a `_Seat`, in a cache line of its own. A caller is thread 0."""

# `_STATE` is the number of workers in the loop, plus these flags.
_OPEN, _CALLER_ASLEEP = 1 << 32, 1 << 33

_allocate_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_release_lock = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(
    ("PyThread_release_lock", ctypes.pythonapi)
)
if sys.platform == "linux":
    _current_core = ctypes.PyDLL(None).sched_getcpu


class _Seat(NamedTuple):
    """The addresses of a thread's words."""

    lock: Value
    is_asleep: Value
    next: Value
    stop: Value
    """The units that are left of its share of the loop are `range(next, stop)`."""

    @classmethod
    def of(cls, team: Value, thread: Value) -> "_Seat":
        first = team + (thread * _SEAT_WORDS + _SEATS) * WORD
        return cls(*(first + index * WORD for index in range(4)))


class Pool:
    """`threads - 1` workers, which start on first use, and again in a forked child."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._code: tuple[Code, Code] | None = None
        self._team: _Team | None = None
        self._starting = threading.Lock()
        self._last_asked, self._last_given = -math.inf, 0
        """When `team` was last called, and what it gave."""
        _pools.add(self)

    def compile(self, compile: Callable[[KernelSpec], Code]) -> None:
        self._code = self._code or (compile((_share,)), compile((record_builtin, _serve)))

    def team(self, is_worth_waking: bool) -> int:
        """The address of the workers' shared memory, for `run_commands`. Call `compile` first.

        Work that is not worth waking them for gets 0, unless it comes soon after other work.
        """
        before, self._last_asked = self._last_asked, time.perf_counter()
        is_soon = self._last_asked - before <= SOON
        if is_soon and self._last_given:  # Only sleeping workers need to be kept off this core.
            return self._last_given
        self._last_given = self._ready_team().address if is_soon or is_worth_waking else 0
        return self._last_given

    def _ready_team(self) -> "_Team":
        if self._team is None:
            with self._starting:
                assert self._code
                self._team = self._team or _Team(self.threads, *self._code)
        if sys.platform == "linux" and (core := _current_core()) != self._team.avoided:
            self._team.avoid(core)
        return self._team

    def offer(self, chore: Callable[[], None]) -> None:
        """Have a worker run some Python when it is next awake, in place of any earlier chore.

        The other threads take over that worker's share of the loops, for which they don't need
        Python's lock. Loops that wait on memory are slowed by much less than the chore takes. With
        no worker, the chore is dropped.
        """
        if team := self._team:
            team.chores.append(chore)
            team.memory[_CALLED_AWAY] = 1  # the number of the first worker

    def forget_workers(self) -> None:
        """A forked child inherits a team's memory, but none of its threads."""
        if self._team:
            self._team.dismiss.detach()
        self._team, self._starting, self._last_given = None, threading.Lock(), 0


def _reset_in_child() -> None:
    for pool in _pools:
        pool.forget_workers()


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
at_fork(after_in_child=_reset_in_child)


class _Team:
    def __init__(self, threads: int, share: Code, serve: Code) -> None:
        memory = self.memory = np.zeros(_SEATS + _SEAT_WORDS * threads, np.int64)
        self.chores = deque[Callable[[], None]](maxlen=1)
        self.address: int = memory.ctypes.data
        locks = [_allocate_lock() for _ in range(threads)]
        for lock in locks:
            _acquire_lock(lock, 0)
        memory[:_QUIT] = share.address, locks[0]
        memory[_SEATS::_SEAT_WORDS] = locks
        self.dismiss = weakref.finalize(self, _dismiss, memory, locks[1:])
        self.dismiss.atexit = False

        self.avoided: int | None = None
        self._ids: list[int] = []
        for index in range(1, threads):
            args = as_builtin(serve), memory, index, self.chores
            thread = threading.Thread(None, _work, "opwire-kernel", args, daemon=True)
            thread.start()
            self._ids.append(cast(int, thread.native_id))

    def avoid(self, core: int) -> None:
        """Linux often wakes a thread on the core of its waker, where the two then take turns."""
        self.avoided, others = core, os.sched_getaffinity(0) - {core}
        with suppress(OSError):  # there may be no others
            for each in self._ids:
                os.sched_setaffinity(each, others)


def _work(serve: Builtin, memory: Any, thread: int, chores: deque[Callable[[], None]]) -> None:
    while serve(memory.ctypes.data, thread):
        memory[_CALLED_AWAY] = 0
        with suppress(Exception):
            chores.pop()()


def _dismiss(memory: Any, locks: list[int]) -> None:
    """The locks are never freed, since a worker may be about to take its own."""
    memory[_QUIT] = 1
    for lock in locks:
        _acquire_lock(lock, 0)  # only a lock that is held may be released
        _release_lock(lock)


def _share(target: Target) -> None:
    """Do a range of a loop's units, with the workers if they are free."""
    team, descriptor, frame, first, stop = (parameter(int64) for _ in range(5))
    state, threads = team + _STATE * WORD, header_at(descriptor).threads
    is_taken = atomic_exchange(team + _TAKEN * WORD, 1) != 0
    with when(is_taken):
        run_units(descriptor, frame, 0, first, stop)
    with when(~is_taken):
        for thread in loop(0, threads):
            seat = _Seat.of(team, thread)
            store(seat.next, first + (stop - first) * thread // threads)
            store(seat.stop, first + (stop - first) * (thread + 1) // threads)
        for index, value in enumerate(
            [constant(1, int64), threads, descriptor, frame], _HAS_CHUNKS
        ):
            store(team + index * WORD, value)
        atomic_add(state, _OPEN)
        for thread in loop(1, threads):
            seat = _Seat.of(team, thread)
            with when(atomic_load(seat.is_asleep) != 0):
                atomic_exchange(seat.is_asleep, 0)
                _wake(seat.lock)
        _claim_chunks(team, 0)

        atomic_add(state, -_OPEN)
        for _ in loop(0, constant(SPINS, int64)):
            break_if(atomic_load(state) == 0)
            pause(target)
        with when(atomic_load(state) != 0):
            with when(atomic_add(state, _CALLER_ASLEEP) != 0):
                _sleep(team + _CALLER_LOCK * WORD)
            atomic_add(state, -_CALLER_ASLEEP)
        atomic_exchange(team + _TAKEN * WORD, 0)


def _serve(target: Target, team: Value, thread: Value) -> Value:
    """A worker's main loop: poll for a loop to share, claim its chunks, and sleep when idle.

    It gives True if the worker is only called away for a chore, and False if it must quit.
    """
    state, seat = team + _STATE * WORD, _Seat.of(team, thread)
    looks = Variable(constant(0, int64))
    with default_float_mode(target), repeat():
        seen, has_chunks, threads = (atomic_load(state + k * WORD) for k in range(3))
        looks.value += 1
        with when(((seen & _OPEN) != 0) & (has_chunks != 0) & (thread < threads)):
            looks.value = constant(0, int64)
            with when(atomic_compare_exchange(state, seen, seen + 1) == seen):
                # The loop may be a later one than was seen, so its size is read again.
                with when(thread < load(int64, team + _THREADS * WORD)):
                    _claim_chunks(team, thread)
                with when(atomic_add(state, -1) == _CALLER_ASLEEP + 1):
                    _wake(team + _CALLER_LOCK * WORD)
        pause(target)
        with when(looks.value >= SPINS):
            atomic_exchange(seat.is_asleep, 1)
            _sleep(seat.lock)
            looks.value = constant(0, int64)
        must_quit, called_away = (atomic_load(team + k * WORD) for k in (_QUIT, _CALLED_AWAY))
        break_if((must_quit != 0) | (called_away == thread))
    return atomic_load(team + _QUIT * WORD) == 0


def _sleep(lock_word: Value) -> None:
    call_python("PyThread_acquire_lock", load(int64, lock_word), 1)


def _wake(lock_word: Value) -> None:
    call_python("PyThread_release_lock", load(int64, lock_word))


def _claim_chunks(team: Value, thread: Value | int) -> None:
    threads, descriptor, frame = words(team + _THREADS * WORD, 3)
    chunk = header_at(descriptor).chunk
    for turn in loop(0, threads):
        seat = _Seat.of(team, (turn + thread) % threads)
        stop = load(int64, seat.stop)
        with repeat():
            break_if(atomic_load(seat.next) >= stop)  # a look leaves the line in its owner's cache
            first = atomic_add(seat.next, chunk)
            break_if(first >= stop)
            run_units(descriptor, frame, thread, first, minimum(first + chunk, stop))
        break_if(atomic_load(team + _HAS_CHUNKS * WORD) == 0)
    atomic_exchange(team + _HAS_CHUNKS * WORD, 0)
