"""The keys of random draws. A draw is a pure function of its key, so it replays to the bit."""

import hashlib
import os
import threading
from collections.abc import Callable
from contextvars import ContextVar

from opwire._graph.composites import primitive
from opwire._graph.tape import Handle, record
from opwire._graph.tracing import Composite, Tracer
from opwire._graph.value_types import product
from opwire_core.forks import at_fork

Key = int | Handle
"""An integer, or a 0-d int64 variable where a graph must draw anew at each run."""


def hashed_key(*parts: int) -> int:
    """A key for these integers. All keys have 63 bits, so that they share one checked op."""
    digest = hashlib.sha256(repr(parts).encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 2 | 1 << 62


class KeyStream:
    """The keys that follow from a seed. Each forked child takes a stream of its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.restart(int.from_bytes(os.urandom(8), "big"))

    def restart(self, seed: int, count: int = 0) -> None:
        self.seed, self.count, self._forks = seed, count, 0

    def next_key(self) -> int:
        with self._lock:
            self.count += 1
            return hashed_key(self.seed, self.count)

    def count_fork(self) -> None:
        self._forks += 1

    def branch(self) -> None:
        """Leave the parent's stream, for one that still follows from the parent's seed."""
        self._lock = threading.Lock()
        self.restart(hashed_key(self.seed, self.count, self._forks))


STREAM = KeyStream()
at_fork(before=STREAM.count_fork, after_in_child=STREAM.branch)


class TracedKeys:
    """The keys of one traced call. They follow from a root, which its first draw asks for."""

    def __init__(self, new_root: Callable[[], Key]) -> None:
        self._new_root, self._count = new_root, 0
        self._root: Key | None = None

    def restart(self, root: Key) -> None:
        """The root is a number, or an integer tensor of any shape."""
        self._root = root if isinstance(root, int) else record(Composite(_mixed), [root], False)
        self._count = 0

    def next_key(self) -> Key:
        if self._root is None:
            self.restart(self._new_root())
        self._count += 1
        if isinstance(self._root, int):
            return hashed_key(self._root, self._count)
        assert self._root
        return record(primitive("threefry"), [self._root, self._count], False)


def _mixed(words: Tracer) -> Tracer:
    positions = words.trace.arange(product(words.shape)).reshape(words.shape)
    return words.op("threefry", positions).op("sum")


KEY_SOURCE: ContextVar[KeyStream | TracedKeys | None] = ContextVar("key_source", default=None)
