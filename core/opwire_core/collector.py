"""Keeping Python's cycle collector from walking objects that are about to be freed anyway."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from opwire_core.forks import at_fork

PATIENT_THRESHOLD = 50_000
"""How many new objects start a collection. Python's own number is a few hundred or thousand."""

_displaced: list[int] = []
"""The program's own threshold, while ours is in its place."""


@contextmanager
def fewer_collections() -> Iterator[None]:
    """For work that makes thousands of objects, and no cycles to speak of.

    Any object that lives through two collections counts towards a full one, which walks the whole
    heap. Full collections can take a quarter of a model's step. Only the thread that has raised the
    threshold puts it back, and a program's own higher one, or 0 for none, is left alone.
    """
    before = gc.get_threshold()[0]
    if not 0 < before < PATIENT_THRESHOLD:
        yield
        return
    try:
        _displaced[:] = [before]
        gc.set_threshold(PATIENT_THRESHOLD)
        yield
    finally:
        gc.set_threshold(before)
        _displaced.clear()


def _restore_in_child() -> None:
    """The thread that has raised the threshold may not exist in a forked child."""
    for threshold in _displaced:
        gc.set_threshold(threshold)


at_fork(after_in_child=_restore_in_child)
