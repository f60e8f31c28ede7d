"""What a call that has run leaves behind: data or history, and the memory that history takes."""

from collections.abc import Mapping, Sequence

from opwire._graph.values import LazyValue, this_thread
from opwire._residency.checkpoints import MEMORY_BOUND
from opwire._residency.connection import Connection
from opwire._residency.hand_over import hand_over
from opwire._residency.history import Call
from opwire._residency.programs import Recipe
from opwire_core.dtypes import Array


def commit(
    recipe: Recipe,
    inputs: Sequence[LazyValue],
    results: Mapping[LazyValue, int],
    arrays: Mapping[LazyValue, Array],
    seconds: float,
    embedded: Connection | None,
) -> Call | None:
    """Give values their `arrays`, and give the other results the call as their history.

    Args:
        results: The slot of each.
        embedded: The connection, if the arrays are its engine's own, and may be handed over.
    """
    handed = hand_over(recipe, inputs, arrays, seconds) if embedded else ()
    for value, array in arrays.items():
        if value not in handed:
            value.set_array(array)
    call, backlog = None, this_thread.backlog
    for value in results:
        if value.args:  # Unless it has its data, or another thread has computed it meanwhile.
            call = call or Call(recipe, inputs, results, seconds, embedded if handed else None)
            value.origin = call
            value.args = ()
        value.backlog.pending.pop(value, None)
        value.backlog = backlog
    if call:
        MEMORY_BOUND.add(call.nbytes)
    return call


def note_sent(value: LazyValue) -> None:
    """From the first call that takes an upload, the history may keep its data alive."""
    value.was_sent = True
    MEMORY_BOUND.add(0 if value.array is None else value.type.nbytes)
