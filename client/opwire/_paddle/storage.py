"""The contents that a tensor shares with its views.

Values never change, so a write makes a new value for the whole tensor. Writes by integer indices
are put off until something needs that value, and then made together.
"""

from __future__ import annotations

import warnings
import weakref

from opwire._graph import backward, sources, spellings
from opwire._graph.call_sites import stack_level
from opwire._graph.scripts import Spelling
from opwire._graph.tape import Handle, Leaf, Origin, TapeEntry, record
from opwire._graph.value_types import ValueType
from opwire._graph.values import next_serial
from opwire._paddle import joins, parts, positions
from opwire._paddle.parts import Pins, Position
from opwire._paddle.positions import Axes
from opwire_core.dtypes import Array, Number
from opwire_core.errors import InvalidArgumentError


def check_writable(origin: Origin | None, taping: bool) -> None:
    if taping and isinstance(origin, Leaf):
        raise InvalidArgumentError(
            "a leaf that needs a gradient can't be changed in place; do it under opwire.no_grad()"
        )


class Storage:
    """A tensor gets one when a view or a copy is first made of it, or it is first assigned into."""

    follows = True
    pins: Pins | None = Pins((), ())
    """As a `View` has them, so that either can be a view's parent."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self.type: ValueType = handle.value.type
        self.version = 0
        """Counts the writes, so that a view can tell that it is out of date."""
        self.copied_by = ""
        self.copied_from: list[weakref.ref[Storage]] = []
        """What Paddle would share this with, where opwire makes a copy."""
        # The writes that are put off. They pin the same axes, and all or none are on the tape.
        self._axes: Axes = ()
        self._taping = False
        self._numbers: dict[Position, Array] = {}
        self._tensors: dict[Position, Handle] = {}
        self._writes_origin = False
        self._written_at = 0
        """The serial number of the last of them."""
        self._early_reads: list[tuple[TapeEntry, Pins]] = []
        """The parts that were read since then, with the writes still put off."""

    @property
    def storage(self) -> Storage:
        return self

    @property
    def has_deferred_writes(self) -> bool:
        return bool(self._numbers or self._tensors)

    def handle(self) -> Handle:
        if self._numbers or self._tensors:
            self._make_writes()
        return self._handle

    def set_origin(self, origin: Origin | None) -> None:
        self._handle = Handle(self.handle().value, origin)

    def replace(self, handle: Handle) -> None:
        """Take new contents of the same dtype and shape, with their origin."""
        self._handle, self.type = handle, handle.value.type
        self._forget_writes()
        self.version += 1

    def write(self, contents: Handle, taping: bool) -> None:
        """Take new contents of the same dtype and shape. Off the tape, the origin stays."""
        origin = self.handle().origin
        check_writable(origin, taping)
        self.replace(contents if taping else Handle(contents.value, origin))

    def warn_if_copy(self) -> None:
        if any(source() is not None for source in self.copied_from):
            warnings.warn(
                f"this tensor is a copy that {self.copied_by} made, so writing into it leaves its "
                "source unchanged, unlike in Paddle; write into the source, or call .clone() on "
                "the copy if that is what you mean",
                stacklevel=stack_level(),
            )

    @property
    def is_on_tape(self) -> bool:
        return self._handle.origin is not None or self._writes_origin

    def read_part(self, pins: Pins, taping: bool) -> Handle:
        """It makes the deferred writes only if it must."""
        is_apart = pins.axes == self._axes and (self._taping or not self.is_on_tape)
        if self.has_deferred_writes and is_apart and len(self._early_reads) < joins.MAX_PARTS:
            if written := self._tensors.get(pins.position):
                part = record(spellings.CLONE, [written], taping and self._taping)
            elif (number := self._numbers.get(pins.position)) is not None:
                part = sources.constant(number.item(), *pins.type_in(self.type)[:3])
            else:
                part = parts.read(self._handle, pins, taping)
            if isinstance(part.origin, TapeEntry):
                self._early_reads.append((part.origin, pins))
            if part.origin or not (taping and self.is_on_tape):
                return part
        return parts.read(self.handle(), pins, taping)

    def write_part(self, pins: Pins, contents: Handle | Number, taping: bool) -> None:
        check_writable(self._handle.origin, taping)
        is_full = len(self._tensors) >= joins.MAX_PARTS
        if is_full or (pins.axes, taping) != (self._axes, self._taping):
            self.handle()
            self._axes, self._taping = pins.axes, taping
        dtype, shape, *_ = pins.type_in(self.type)
        if isinstance(contents, Handle):
            if contents.value.type[:2] != (dtype, shape):
                contents = record(Spelling(positions.spread, (shape, dtype)), [contents], taping)
            self._tensors[pins.position] = contents
            self._numbers.pop(pins.position, None)
            self._writes_origin |= taping and contents.origin is not None
        else:
            self._numbers[pins.position] = sources.element(contents, dtype)
            self._tensors.pop(pins.position, None)
        self._written_at, self._early_reads = next_serial(), []
        self.version += 1

    def _make_writes(self) -> None:
        old, axes, taping = self._handle, self._axes, self._taping
        new = parts.fill(old, axes, self._numbers, taping)
        new = parts.write(new, axes, list(self._tensors.items()), taping)
        if self._early_reads:
            self._reroute_early_reads(new)
        # In this order, so that a thread that reads meanwhile at worst makes them again.
        self._handle, self.type = new if taping else Handle(new.value, old.origin), new.value.type
        self._forget_writes()

    def _forget_writes(self) -> None:
        self._numbers, self._tensors, self._early_reads, self._writes_origin = {}, {}, [], False

    def _reroute_early_reads(self, whole: Handle) -> None:
        """Leave the tape as if the writes had been made at once, for a gradient in the whole."""
        backward.backdate(whole, self._written_at)
        for entry, pins in self._early_reads:
            entry.spelling, entry.args, entry.parents = (
                parts.reading(pins),
                (whole.value,),
                [whole.origin],
            )
