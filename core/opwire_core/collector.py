"""Keeping Python's cycle collector from walking objects that are about to be freed anyway."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

PATIENT_THRESHOLD = 50_000
"""How many new objects start a collection. Python's own number is a few hundred or thousand."""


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
        gc.set_threshold(PATIENT_THRESHOLD)
        yield
    finally:
        gc.set_threshold(before)
