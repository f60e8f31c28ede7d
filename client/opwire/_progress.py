"""Progress bars, for work that turns out to be slow while someone watches a terminal."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from opwire_core.forks import at_fork

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

Advance = Callable[[float], None]

DELAY = 2.0
"""Seconds for which work goes on before it gets a bar."""

_display: "Progress | None" = None
"""All threads share it, and it exists only while it has a bar."""
_lock = threading.Lock()

NO_BAR: AbstractContextManager[Advance] = nullcontext(lambda amount: None)


def progress(
    description: str, total: float, has_long_steps: bool = False
) -> AbstractContextManager[Advance]:
    """Gives a function to call with each amount of `total` that is done.

    The bar appears at such a call. With `has_long_steps`, a timer makes it appear on time.
    """
    # A stream may be None, or closed, or a script's own logger that can only write.
    with suppress(AttributeError, ValueError):
        if sys.stderr.isatty() and sys.stdout.isatty():
            return _bar_when_due(description, total, has_long_steps)
    return NO_BAR


@contextmanager
def _bar_when_due(description: str, total: float, has_long_steps: bool) -> Iterator[Advance]:
    due, done, lock = time.monotonic() + DELAY, 0.0, threading.Lock()
    bar: TaskID | None = None

    def advance(amount: float) -> None:
        nonlocal done, bar
        with lock:
            done += amount
            if bar is None and time.monotonic() >= due:
                bar = _add_bar(description, total, done)
            if bar is not None and _display:
                _display.update(bar, completed=done)

    timer = threading.Timer(DELAY, advance, [0]) if has_long_steps else None
    if timer:
        timer.start()
    try:
        yield advance
    finally:
        if timer:
            timer.cancel()
            timer.join()
        if bar is not None:
            _remove_bar(bar)


def _add_bar(description: str, total: float, done: float) -> "TaskID":
    from rich.console import Console
    from rich.progress import Progress

    global _display
    with _lock:
        if _display is None:
            _display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            _display.start()
        return _display.add_task(description, total=total, completed=int(done))


def _remove_bar(bar: "TaskID") -> None:
    global _display
    with _lock:
        if _display:
            _display.remove_task(bar)
            if not _display.tasks:
                _display.stop()
                _display = None


def _forget_display() -> None:
    global _display, _lock
    _display, _lock = None, threading.Lock()


at_fork(after_in_child=_forget_display)
