"""Compiling kernels on first use, on a thread of their own, and caching the recent ones.

A caller only waits for that thread. So Ctrl-C or a deadline ends the wait at once and never
interrupts LLVM, and a fork can wait until LLVM is idle.
"""

import atexit
import threading
import weakref
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any

from opwire_core.forks import at_fork
from opwire_kernels.backend import StopCheck
from opwire_kernels.cpu import llvm_ir
from opwire_kernels.cpu.machine_code import Linker, Target, host
from opwire_kernels.language import Function, recording
from opwire_kernels.lru import Lru

CACHE_BYTES = 64 << 20
_OVERHEAD = 56 << 10
"""The bytes that each kernel takes beyond its code: whole pages, and the linker's records."""

KernelSpec = tuple[Any, ...]
"""A function that records a kernel, and the arguments that it takes after the `Target`."""


@dataclass(eq=False)
class Code:
    """Machine code, which is freed with its last reference."""

    address: int
    nbytes: int
    callees: dict[str, "Code"]


@dataclass
class _Request:
    spec: KernelSpec
    target: Target | None
    outcome: SimpleQueue[Code | Exception] = field(default_factory=SimpleQueue)
    is_wanted: bool = True


class _Compiler:
    def __init__(self) -> None:
        self.cache: Lru[Code] = Lru(CACHE_BYTES)
        self._alive: weakref.WeakValueDictionary[Hashable, Code] = weakref.WeakValueDictionary()
        """All live code, also what plans keep after its eviction, so that none is built twice."""
        self.busy = threading.Lock()
        self.requests: SimpleQueue[_Request] = SimpleQueue()
        self.thread: threading.Thread | None = None

    def serve(self) -> None:
        while True:
            self._compile(self.requests.get())

    def _compile(self, request: _Request) -> None:
        with self.busy:
            while _dropped:
                _dropped.pop().close()
            try:
                if request.is_wanted:
                    request.outcome.put(self._kernel(request.spec, request.target))
            except Exception as error:
                request.outcome.put(error)

    def _kernel(self, spec: KernelSpec, target: Target | None) -> Code:
        if code := self._existing((spec, target)):
            return code
        record, *args = spec
        with recording(record.__name__, (target or host()).converts_halves) as function:
            record(target or host(), *args)
        return self._build((spec, target), function, target)

    def _build(self, key: Hashable, function: Function, target: Target | None) -> Code:
        source, subroutines = llvm_ir.render(function)
        callees = {
            name: self._existing((each, target)) or self._build((each, target), each, target)
            for name, each in subroutines.items()
        }
        addresses = {name: code.address for name, code in callees.items()}
        linked = _linker(target or host()).link(source, addresses)
        code = Code(linked.address, linked.nbytes + _OVERHEAD, callees)
        weakref.finalize(code, _dropped.append, linked.engine).atexit = False
        self._alive[key] = code
        self.cache.add(key, code, code.nbytes)
        return code

    def _existing(self, key: Hashable) -> Code | None:
        if code := self._alive.get(key):
            self.cache.add(key, code, code.nbytes)
        return code


_linker = cache(Linker)
_dropped: deque[Any] = deque()
"""LLVM engines to close. Any thread may drop code, but only the compiler's may call LLVM."""
_compiler = _Compiler()


def compiled(spec: KernelSpec, target: Target | None, check_stop: StopCheck) -> Code:
    """The kernel that a spec records, for `target` or else for this machine."""
    compiler = _compiler
    if code := compiler.cache.get((spec, target)):
        return code
    if compiler.thread is None:
        thread = threading.Thread(target=compiler.serve, name="opwire-compiler", daemon=True)
        thread.start()
        compiler.thread = thread
    request = _Request(spec, target)
    try:
        compiler.requests.put(request)
        while True:
            check_stop()
            with suppress(Empty):
                outcome = request.outcome.get(timeout=0.01)
                break
    finally:
        request.is_wanted = False
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _reset_in_child() -> None:
    global _compiler
    _compiler = _Compiler()


@atexit.register
def _wait_until_idle() -> None:
    with _compiler.busy:
        pass


at_fork(
    before=lambda: _compiler.busy.acquire(),
    after_in_parent=lambda: _compiler.busy.release(),
    after_in_child=_reset_in_child,
)
