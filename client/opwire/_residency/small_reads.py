"""Small embedded reads that repeat an earlier one, but for the data in their arrays.

Scheduling and placement take as long as a cheap kernel on a megabyte. If a read is one call, and
doesn't use the store, all that they decide follows from its *form*: its ops and numbers, how those
are joined, and which of its values are wanted or held. So the same call is just sent again.
"""

import time
from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np

from opwire._graph.traversal import by_serial
from opwire._graph.values import LazyValue, this_thread
from opwire._repeats import exact_bytes
from opwire._residency.connection import Connection
from opwire._residency.programs import FEW_TASKS, Program, Recipe
from opwire._residency.results import commit, note_sent
from opwire._residency.structures import value_name
from opwire_core.requests import Document

MAX_VALUES = 2 * FEW_TASKS
"""The most values of a small read, inputs included."""
_INPUT = None
"""What a form has for a value that has its data. The ops that take it give its type."""


class _Repeat(NamedTuple):
    """The call of one form. It knows the values by their places in `SmallRead.values`."""

    send: Callable[[Sequence[Any]], Document]
    recipe: Recipe
    inputs: list[int]
    results: list[tuple[int, int, str]]
    """The place of each, its slot, and its name in the reply."""


class SmallRead:
    """A read that starts from the client's own arrays."""

    __slots__ = ("form", "values")

    def __init__(self, values: list[LazyValue], form: tuple[Hashable, ...]) -> None:
        self.values, self.form = values, form

    @classmethod
    def of(
        cls, connection: Connection, wanted: Collection[LazyValue], others: Collection[LazyValue]
    ) -> Self | None:
        """None for any other read, and for one that has tensors to release or a profile to tell."""
        backlog = this_thread.backlog
        if connection.is_remote or backlog.on_send or backlog.dropped or connection.ledger.released:
            return None
        if len(wanted) + len(others) > MAX_VALUES:
            return None
        values = [*sorted(wanted, key=by_serial), *others]
        places = dict(zip(values, count()))
        form: list[Hashable] = [len(wanted), len(others)]
        for value in values:
            args = value.args
            if len(values) > MAX_VALUES or value.stored or (not args and value.array is None):
                return None
            form.append((value.op, not value.handles) if args else _INPUT)
            for arg in args:
                if not isinstance(arg, LazyValue):
                    form.append(exact_bytes(arg))
                    continue
                form.append(place := places.setdefault(arg, len(values)))
                if place == len(values):
                    values.append(arg)
        return cls(values, tuple(form))

    def learn(
        self,
        connection: Connection,
        program: Program,
        fetch: Sequence[LazyValue],
        device: str | None,
    ) -> None:
        """Remember a call that stored nothing, if it was the whole read and the form comes again.

        It is only a part if the read was split, or if another thread has since computed a value.
        """
        places, slots = dict(zip(self.values, count())), program.slots
        is_whole = slots.keys() == places.keys() and len(program.inputs) == self.form.count(_INPUT)
        if is_whole and connection.repeats.comes_again(self.form):
            repeat = _Repeat(
                connection.repeat(program.pattern(fetch, device)),
                program.recipe._replace(shares_ops=True),
                [places[value] for value in program.inputs],
                [(places[value], slots[value], value_name(slots[value])) for value in fetch],
            )
            connection.repeats.learn(self.form, repeat)

    def repeat(self, connection: Connection) -> bool:
        """Send the call of this form, and commit its results. It gives False if there is none."""
        repeat: _Repeat | None = connection.repeats.get(self.form)
        if repeat is None:
            return False
        send, recipe, input_places, result_places = repeat
        values, inputs, given = self.values, [], []
        for place in input_places:
            inputs.append(value := values[place])
            given.append(np.asarray(value.array, order="C"))
            if not value.was_sent:
                note_sent(value)
        started = time.monotonic()
        outputs = send([*given, *recipe.numbers])["outputs"]
        seconds, results, arrays = time.monotonic() - started, {}, {}
        for place, slot, name in result_places:
            results[values[place]], arrays[values[place]] = slot, outputs[name]
        commit(recipe, inputs, results, arrays, seconds, connection)
        return True
