"""Giving the caller of `numpy()` the array that the embedded engine made, in place of a copy.

Most tensors are dropped once they have been read, and for a cheap result the copy is a large part
of the time. So such a value keeps only its history, as a lost one does. If it is needed after all,
its call is replayed, and that program's results are copied from then on.
"""

from collections.abc import Mapping
from contextvars import ContextVar

from opwire._graph.values import LazyValue
from opwire._residency.checkpoints import size_of
from opwire._residency.programs import Program
from opwire_core.dtypes import Array

MIN_BYTES = 1 << 20
MIN_RATE = 1e9
"""The bytes of such results that a call must make in a second, so that a replay costs little."""
MAX_INPUT_RATIO = 2
"""The history keeps the call's inputs alive. They may take this many times the results' memory."""

CLAIMS: ContextVar[dict[LazyValue, Array | None] | None] = ContextVar("claims", default=None)
"""The values whose arrays the current read may hand over, each with its array once that is done."""


def is_worth_claiming(value: LazyValue) -> bool:
    """Integers stay on the client, where they can be checked as indices."""
    return bool(value.args) and value.type.dtype.inexact and value.type.nbytes >= MIN_BYTES


def hand_over(program: Program, fetched: Mapping[LazyValue, Array], seconds: float) -> bool:
    """Fill the claims on the results of a call that stored nothing, if that is likely to pay."""
    if not (claims := CLAIMS.get()) or program.structure.was_replayed:
        return False
    arrays = {value: fetched[value] for value in claims if value in fetched}
    nbytes = size_of(arrays)
    is_cheap = nbytes > seconds * MIN_RATE and size_of(program.inputs) <= MAX_INPUT_RATIO * nbytes
    if pays := is_cheap and all(value.array is not None for value in program.inputs):
        claims.update(arrays)
    return pays


def handed_over(value: LazyValue) -> Array | None:
    """The array that the current read has handed over for this value, if any."""
    claims = CLAIMS.get()
    return claims.get(value) if claims else None
