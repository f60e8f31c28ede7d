"""The graph of values, and the handles that say which of them still matter.

A value remembers how it was made until its data is on the client. So the graph is at once the work
still to do, and the history from which whatever the server loses is made again.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections import deque
from typing import TYPE_CHECKING

from opwire._tensor.recipes import Recipe, Type
from opwire._tensor.shelf import Stored
from opwire_core.dtypes import Array, Number

if TYPE_CHECKING:
    from opwire._tensor.tape import Origin

next_serial = itertools.count().__next__


class Backlog:
    """What a thread's next read has to see to, beside the values that it wants."""

    def __init__(self) -> None:
        self.pending: dict[Value, None] = {}
        """Values with a handle, that have not been computed."""
        self.dropped: deque[weakref.ref[Value]] = deque()
        """Stored values that have lost their last handle."""
        self.measured_at = 0
        """The serial number when the history of `pending` was last measured."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.backlog = Backlog()


this_thread = _PerThread()


class Value:
    __slots__ = (
        "__weakref__",
        "args",
        "array",
        "backlog",
        "constants",
        "handles",
        "recipe",
        "serial",
        "stored",
        "type",
    )

    constants: list[Handle]
    """Only on a variable: the operands that stay on the server from one run to the next."""

    def __init__(
        self,
        type: Type,
        recipe: Recipe | None = None,
        args: tuple[Value | Number, ...] = (),
        array: Array | None = None,
    ) -> None:
        self.type = type
        self.recipe = recipe
        self.args = args
        self.array = array
        self.stored: Stored | None = None
        self.handles = 0
        self.serial = next_serial()
        self.backlog = this_thread.backlog

    def settle(self, array: Array) -> None:
        """Take the data, and forget the history."""
        self.array = array
        self.args = ()  # second, so that another thread always finds one or the other


class Placeholder(Value):
    """An input of a static graph."""

    __slots__ = ("name",)

    def __init__(self, name: str, type: Type) -> None:
        super().__init__(type)
        self.name = name


class Handle:
    """A claim on a value, by a tensor or by the tape, and where its gradient goes."""

    __slots__ = ("origin", "value")

    def __init__(self, value: Value, origin: Origin | None = None) -> None:
        self.value = value
        self.origin = origin
        value.handles += 1

    def __del__(self) -> None:
        # This can run anywhere, in any thread: it takes no lock and sends nothing.
        value = self.value
        value.handles -= 1
        if not value.handles:
            value.backlog.pending.pop(value, None)
            if value.stored:
                value.backlog.dropped.append(weakref.ref(value))


def by_serial(value: Value) -> int:
    """A value is younger than its arguments, so this sorts a graph into an order to run it in."""
    return value.serial
