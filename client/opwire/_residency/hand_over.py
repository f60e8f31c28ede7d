"""Giving the caller of `numpy()` the array that the embedded engine made, in place of a copy.

Most tensors are dropped once they have been read, and for a cheap result the copy is a large part
of the time. So such a value keeps only its history, as a lost one does. If it is needed after all,
its call is replayed, and that program's results are copied from then on.
"""

from collections.abc import Collection, Mapping, Sequence
from contextvars import ContextVar

from opwire._graph.values import LazyValue
from opwire._residency.programs import Recipe
from opwire_core.dtypes import Array

MIN_BYTES = 1 << 20
MIN_RATE = 1e9
"""The bytes of such results that a call must make in a second, so that a replay costs little."""
MAX_INPUT_RATIO = 3
"""Each such result keeps the call's inputs alive. They may take this many times its own memory."""

FOR_CALLER: ContextVar[dict[LazyValue, Array | None] | None] = ContextVar(
    "for_caller", default=None
)
"""The values that the current read may hand over, each with its array once that is done."""


def may_hand_over(value: LazyValue) -> bool:
    """A large result that is yet to be computed. Integers stay, to be checked as indices."""
    return bool(value.args) and value.type.dtype.inexact and value.type.nbytes >= MIN_BYTES


def hand_over(
    recipe: Recipe, inputs: Sequence[LazyValue], fetched: Mapping[LazyValue, Array], seconds: float
) -> Collection[LazyValue]:
    """Hand over what is likely to pay, of the results of a call that stored nothing."""
    if not (for_caller := FOR_CALLER.get()) or recipe.structure.was_replayed:
        return ()
    input_bytes = handed_bytes = 0
    for value in inputs:
        if (array := value.array) is None:
            return ()
        input_bytes += array.nbytes
    arrays = {}
    for value, array in fetched.items():
        if value in for_caller and array.nbytes * MAX_INPUT_RATIO >= input_bytes:
            arrays[value] = array
            handed_bytes += array.nbytes
    if handed_bytes < seconds * MIN_RATE:
        return ()
    for_caller.update(arrays)
    return arrays


def handed_over(value: LazyValue) -> Array | None:
    """The array that the current read has handed over for this value, if any."""
    return (FOR_CALLER.get() or {}).get(value)
