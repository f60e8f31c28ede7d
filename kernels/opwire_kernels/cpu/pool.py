"""The threads that help a caller's own."""

import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import cast

Work = Callable[[], object]

if sys.platform == "linux":
    _current_core = ctypes.PyDLL(None).sched_getcpu


class Pool:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._helpers: dict[int, _Helpers] = {}

    def submit(self, work: Work) -> None:
        process = os.getpid()  # a forked child inherits the helpers, but none of their threads
        if (helpers := self._helpers.get(process)) is None:
            helpers = self._helpers[process] = _Helpers(self.threads - 1)
        helpers.avoid_this_core()
        helpers.queue.put(work)


class _Helpers:
    def __init__(self, count: int) -> None:
        self.queue: SimpleQueue[Work | None] = SimpleQueue()
        self._avoided: int | None = None
        self._ids: list[int] = []
        for _ in range(count):
            thread = threading.Thread(None, _serve, "opwire-kernel", (self.queue,), daemon=True)
            thread.start()
            self._ids.append(cast(int, thread.native_id))
            weakref.finalize(self, self.queue.put, None).atexit = False

    def avoid_this_core(self) -> None:
        """Linux often wakes a thread on the core of its waker, where the two then take turns."""
        if sys.platform == "linux" and (core := _current_core()) != self._avoided:
            self._avoided = core
            others = os.sched_getaffinity(0) - {core}
            with suppress(OSError):  # there may be no others
                for each in self._ids:
                    os.sched_setaffinity(each, others)


def _serve(queue: SimpleQueue[Work | None]) -> None:
    for work in iter(queue.get, None):
        work()
