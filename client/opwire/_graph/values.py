"""The graph of lazy values.

A value remembers how it was made until its data is on the client. So the graph is at once the work
still to do, and the history from which whatever the server loses is made again.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections import deque
from collections.abc import Callable

from opwire._graph.inference import CheckedOp
from opwire._graph.server_copies import ServerCopy
from opwire._graph.value_types import ValueType
from opwire_core.dtypes import Array, Number

next_serial = itertools.count().__next__


class Backlog:
    """What a thread's next read has to see to, beside the values that it wants."""

    def __init__(self) -> None:
        self.pending: dict[LazyValue, None] = {}
        """Values with a handle, that have not been computed."""
        self.dropped: deque[weakref.ref[LazyValue]] = deque()
        """Stored values that have lost their last handle."""
        self.measured_at = 0
        """The serial number when the history of `pending` was last measured."""


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.backlog = Backlog()


this_thread = _PerThread()


class LazyValue:
    __slots__ = (
        "__weakref__",
        "args",
        "array",
        "backlog",
        "constants",
        "handles",
        "has_run",
        "op",
        "serial",
        "site",
        "stored",
        "type",
    )

    constants: list[object]
    """Only on a variable: handles on the operands that stay on the server between runs."""

    def __init__(
        self,
        type: ValueType,
        op: CheckedOp | None = None,
        args: tuple[LazyValue | Number, ...] = (),
        array: Array | None = None,
    ) -> None:
        self.type = type
        self.op = op
        self.args = args
        self.array = array
        self.stored: ServerCopy | None = None
        self.site: str | None = None
        """The line of the user's code that recorded it, if a read may fail for it."""
        self.handles = 0
        """How many `Handle`s claim it. With none, it is only history."""
        self.has_run = False
        """Whether it was computed once, so that to compute it now is a replay."""
        self.serial = next_serial()
        self.backlog = this_thread.backlog

    def settle(self, array: Array) -> None:
        """Take the data, and forget the history."""
        self.array = array
        self.args = ()  # second, so that another thread always finds one or the other


class Generated(LazyValue):
    """A constant or a range. Each program that needs it makes it anew, and so can the client.

    So it never crosses the wire, and takes no room on either side of it.
    """

    __slots__ = ("make",)

    def __init__(
        self,
        type: ValueType,
        op: CheckedOp,
        args: tuple[LazyValue | Number, ...],
        make: Callable[[], Array],
    ) -> None:
        super().__init__(type, op, args)
        self.make = make


class Placeholder(LazyValue):
    """An input of a static graph."""

    __slots__ = ("name",)

    def __init__(self, name: str, type: ValueType) -> None:
        super().__init__(type)
        self.name = name


def by_serial(value: LazyValue) -> int:
    """A value is younger than its arguments, so this sorts a graph into an order to run it in."""
    return value.serial
