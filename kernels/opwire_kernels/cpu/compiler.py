"""Compiling kernels on first use, on a thread of their own, and keeping the recent ones.

A caller only waits for that thread. So Ctrl-C or a deadline ends the wait at once and never
interrupts LLVM, and a fork can hold off until LLVM is at rest.
"""

import atexit
import ctypes
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable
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
"""Bytes for each kernel: whole pages, and the linker's records."""

Recipe = tuple[Any, ...]
"""A function that records a kernel, and the arguments that it takes after the `Target`."""


@dataclass(eq=False)
class Code:
    """It is freed when its last reference goes. Calling it releases the GIL."""

    address: int
    nbytes: int
    call: Callable[..., None]
    callees: list["Code"]


@dataclass
class _Order:
    recipe: Recipe
    target: Target | None
    outcome: SimpleQueue[Code | Exception] = field(default_factory=SimpleQueue)
    is_wanted: bool = True


class _Compiler:
    def __init__(self) -> None:
        self.cache: Lru[Code] = Lru(CACHE_BYTES)
        self._alive: weakref.WeakValueDictionary[Hashable, Code] = weakref.WeakValueDictionary()
        """Also what plans hold on to after the cache, so that no code is ever there twice."""
        self.busy = threading.Lock()
        self.orders: SimpleQueue[_Order] = SimpleQueue()
        self.thread: threading.Thread | None = None

    def serve(self) -> None:
        while True:
            self._fill(self.orders.get())

    def _fill(self, order: _Order) -> None:
        with self.busy:
            while _dropped:
                _dropped.pop().close()
            try:
                if order.is_wanted:
                    order.outcome.put(self._kernel(order.recipe, order.target))
            except Exception as error:
                order.outcome.put(error)

    def _kernel(self, recipe: Recipe, target: Target | None) -> Code:
        if code := self._existing((recipe, target)):
            return code
        record, *args = recipe
        with recording(record.__name__, (target or host()).converts_halves) as function:
            record(target or host(), *args)
        return self._build((recipe, target), function, target)

    def _build(self, key: Hashable, function: Function, target: Target | None) -> Code:
        callees: list[Code] = []

        def address_of(callee: Function) -> int:
            key = callee, target
            callees.append(self._existing(key) or self._build(key, callee, target))
            return callees[-1].address

        source = llvm_ir.render(function, address_of)
        linked = _linker(target or host()).link(source)
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(function.parameters))
        code = Code(linked.address, linked.nbytes + _OVERHEAD, signature(linked.address), callees)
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
"""Engines to close. Any thread may drop code, but only the compiler's may call LLVM."""
_compiler = _Compiler()


def compiled(recipe: Recipe, target: Target | None, check_stop: StopCheck) -> Code:
    """The kernel that a recipe records, for `target` or else for this machine."""
    compiler = _compiler
    if code := compiler.cache.get((recipe, target)):
        return code
    if compiler.thread is None:
        thread = threading.Thread(target=compiler.serve, name="opwire-compiler", daemon=True)
        thread.start()
        compiler.thread = thread
    order = _Order(recipe, target)
    try:
        compiler.orders.put(order)
        while True:
            check_stop()
            with suppress(Empty):
                outcome = order.outcome.get(timeout=0.01)
                break
    finally:
        order.is_wanted = False
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _start_afresh() -> None:
    global _compiler
    _compiler = _Compiler()


@atexit.register
def _wait_for_rest() -> None:
    with _compiler.busy:
        pass


at_fork(
    before=lambda: _compiler.busy.acquire(),
    after_in_parent=lambda: _compiler.busy.release(),
    after_in_child=_start_afresh,
)
