"""Cooperative cancellation: hooks by which a server stops or pauses long work in Python.

Parsing, planning and writing call `check` every few milliseconds. By default it does nothing.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial

from opwire_core.contexts import assigned

STRIDE = 1 << 16
"""Elements that one call into C should take at most, since it holds Python's lock throughout."""

_check: ContextVar[Callable[[], None]] = ContextVar("check", default=lambda: None)
COUNTER: ContextVar[Callable[[int], None] | None] = ContextVar("counter", default=None)
"""Is told that the work is taking so many more bytes. It may stop or pause the work too."""
checked_by, counted_by = partial(assigned, _check), partial(assigned, COUNTER)


def check() -> None:
    _check.get()()


def strides(length: int, weight: int = 1) -> Iterator[slice]:
    """Slices that cover `length` items of `weight` elements each, with a check between them."""
    step = max(STRIDE // max(weight, 1), 1)
    for start in range(0, length, step):
        if start:
            check()
        yield slice(start, start + step)
