"""Views: tensors that show a part or a rearrangement of another, and write through to it.

No memory is shared. A view records its op again when its storage has changed, and a write to it
records the inverse ops, back to the storage. So gradients flow through both, as through any op.
"""

from __future__ import annotations

from typing import NamedTuple

from opwire._graph.scripts import Spelling, Term
from opwire._graph.tape import Handle, Origin, record
from opwire._graph.value_types import ValueType
from opwire._graph.values import LazyValue
from opwire._paddle.storage import Pins, Storage, check_writable
from opwire_core.dtypes import Number


class Lens(NamedTuple):
    """How a view follows from its parent. Both spellings take the parent, and then `operands`."""

    read: Spelling
    write: Spelling
    """Takes the view's new contents last, and gives the parent's."""
    operands: tuple[Handle, ...] = ()


WHOLE_VIEW = Lens(Spelling(Term.twin), Spelling(lambda parent, contents: contents))


class View:
    """It holds no handle on its own value, so no read computes or stores that for its sake."""

    __slots__ = ("_origin", "_value", "_version", "follows", "lens", "parent", "storage")

    _value: LazyValue

    def __init__(self, parent: Storage | View, lens: Lens | Pins, follows: bool) -> None:
        self.parent, self.lens = parent, lens
        self.storage: Storage = parent.storage
        self.follows = follows
        """Whether its gradient goes to its parent. If not, it has an origin of its own, or none."""
        self._origin: Origin | None = None
        self._version = -1

    @property
    def type(self) -> ValueType:
        if isinstance(self.lens, Pins):
            return self.storage.type_of_part(self.lens)
        return self.handle().value.type

    def handle(self) -> Handle:
        stale: list[View] = []
        link: Storage | View = self
        while isinstance(link, View) and link._version != self.storage.version:
            stale.append(link)
            link = link.parent
        for view in reversed(stale):
            view._refresh()
        return Handle(self._value, self._origin)

    def _refresh(self) -> None:
        if isinstance(self.lens, Pins):
            fresh = self.storage.read_part(self.lens, self.follows)
        else:
            operands = self.parent.handle(), *self.lens.operands
            fresh = record(self.lens.read, [*operands], self.follows)
        self._value, self._version = fresh.value, self.storage.version
        if self.follows:
            self._origin = fresh.origin

    def set_origin(self, origin: Origin | None) -> None:
        self.follows, self._origin = False, origin

    def write(self, contents: Handle | Number, taping: bool) -> None:
        """Contents that need broadcasting or casting suit only a view that an index made."""
        link: Storage | View = self
        while isinstance(link, View):
            if taping and not link.follows:
                check_writable(link._origin, taping)
                assert isinstance(contents, Handle)
                link._origin, taping = contents.origin, False
            if isinstance(link.lens, Pins):
                return link.storage.write_part(link.lens, contents, taping)
            operands = link.parent.handle(), *link.lens.operands, contents
            contents, link = record(link.lens.write, [*operands], taping), link.parent
        assert isinstance(contents, Handle)
        return link.write(contents, taping)
