"""Views: tensors that show a part or a rearrangement of another, and write through to it.

No memory is shared. A view records its op again when its storage has changed, and a write to it
records the inverse ops, back to the storage. So gradients flow through both, as through any op.
"""

from __future__ import annotations

import weakref
from typing import NamedTuple

from opwire._graph.scripts import Spelling, Term
from opwire._graph.tape import Handle, Origin, record
from opwire._graph.value_types import ValueType
from opwire._graph.values import LazyValue
from opwire._paddle.parts import Pins
from opwire._paddle.storage import Storage, check_writable
from opwire_core.dtypes import Number


class Lens(NamedTuple):
    """How a view follows from its parent. Both spellings take the parent, and then `operands`."""

    read: Spelling
    write: Spelling
    """Takes the view's new contents last, and gives the parent's."""
    operands: tuple[Handle, ...] = ()


WHOLE_VIEW = Lens(Spelling(Term.twin), Spelling(lambda parent, contents: contents))


class View:
    """It holds no handle on its own value, so no read computes or stores that for its sake.

    Args:
        pins: Where it lies in the storage, if integers alone have led to it.
    """

    __slots__ = (
        "_origin",
        "_pins",
        "_value",
        "_version",
        "follows",
        "lens",
        "parent",
        "storage",
        "tensor",
    )

    _value: LazyValue

    def __init__(
        self, parent: Storage | View, lens: Lens, pins: Pins | None, follows: bool
    ) -> None:
        self.parent, self.lens, self._pins = parent, lens, pins
        self.storage: Storage = parent.storage
        self.follows = follows
        """Whether its gradient goes to its parent. If not, it has an origin of its own, or none."""
        self.tensor: weakref.ref[object] | None = None
        self._origin: Origin | None = None
        self._version = -1

    @property
    def pins(self) -> Pins | None:
        """None also if it is a leaf of its own, which a part of it must not go round."""
        return None if not self.follows and self._origin is not None else self._pins

    @property
    def type(self) -> ValueType:
        return self._pins.type_in(self.storage.type) if self._pins else self.handle().value.type

    def handle(self) -> Handle:
        stale: list[View] = []
        link: Storage | View = self
        while isinstance(link, View) and link._version != self.storage.version:
            stale.append(link)
            link = link.storage if link._skips_parent() else link.parent
        for view in reversed(stale):
            view._refresh()
        return Handle(self._value, self._origin)

    def _skips_parent(self) -> bool:
        """Whether it can come straight from the storage, with no gradient wanted on the way."""
        link = self.parent
        while self._pins and self.follows and isinstance(link, View):
            is_held = link.tensor is not None and link.tensor() is not None
            if not link.follows or (is_held and self.storage.is_on_tape):
                return False
            link = link.parent
        return self._pins is not None

    def _refresh(self) -> None:
        if self._pins and self._skips_parent():
            fresh = self.storage.read_part(self._pins, self.follows)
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
            if link._pins:
                if link._pins.axes:
                    return link.storage.write_part(link._pins, contents, taping)
                link = link.storage
                break
            operands = link.parent.handle(), *link.lens.operands, contents
            contents, link = record(link.lens.write, [*operands], taping), link.parent
        assert isinstance(contents, Handle)
        return link.write(contents, taping)
