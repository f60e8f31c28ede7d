"""Sharing a task's pieces among threads. Kernels release the GIL, so the threads run at once."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np

from opwire_kernels.backend import StopCheck
from opwire_kernels.cpu.recycling import Recycler

PARALLEL_WORK = 1 << 19
"""Below this many simple operations, waking a thread costs more than it saves."""


class Pool:
    """The threads that help a caller's own."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._executors: dict[int, ThreadPoolExecutor] = {}

    def submit(self, work: Callable[[], None]) -> Future[None]:
        process = os.getpid()  # a forked child inherits the executor, but none of its threads
        if process not in self._executors:
            self._executors[process] = ThreadPoolExecutor(self.threads - 1, "opwire-kernel")
        return self._executors[process].submit(work)


@dataclass(frozen=True)
class Workers:
    """The threads and the memory, as one running program sees them."""

    pool: Pool
    memory: Recycler
    check_stop: StopCheck

    def piece(self, count: int, work: int) -> int:
        """How many of `count` units to take at a time, where no result depends on that."""
        if work < PARALLEL_WORK:
            return count
        pieces = (
            max(2 * self.pool.threads, work >> 22) if self.pool.threads > 1 else 1 + (work >> 22)
        )
        return -(-count // pieces)

    def share(
        self, count: int, piece: int, work: int, worker: Callable[[Iterator[slice]], None]
    ) -> None:
        """Call `worker` on each of some threads, with the pieces of `range(count)` that it wins."""
        starts = iter(range(0, count, piece))

        def pieces() -> Iterator[slice]:
            for start in starts:
                self.check_stop()
                yield slice(start, min(start + piece, count))

        def run() -> None:
            with np.errstate(all="ignore"):
                worker(pieces())

        threads = min(self.pool.threads, -(-count // piece))
        if threads == 1 or work < PARALLEL_WORK:
            run()
            return
        # The pool keeps a cancelled call until a thread is free, which must not keep the buffers.
        lent = [run]
        helpers = [self.pool.submit(lambda: lent[0]()) for _ in range(threads - 1)]
        try:
            run()
        finally:
            for _ in starts:  # after an error, leave the helpers nothing more
                pass
            started = [helper for helper in helpers if not helper.cancel()]
            wait(started)
            lent.clear()
        for helper in started:
            helper.result()
