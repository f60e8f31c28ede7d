"""The contents that a tensor shares with its views.

Values never change, so a write makes a new value for the whole tensor. A loop of writes would copy
the tensor each time round. So writes by integer indices are put off, and made together.
"""

from __future__ import annotations

import warnings
import weakref
from typing import NamedTuple

import numpy as np

from opwire._graph import sources, spellings
from opwire._graph.call_sites import stack_level
from opwire._graph.scripts import Spelling
from opwire._graph.tape import Handle, Leaf, Origin, record
from opwire._graph.value_types import ValueType
from opwire._paddle import joins, positions
from opwire._paddle.positions import WHOLE, Axes, Basic
from opwire_core.dtypes import Array, Number
from opwire_core.errors import InvalidArgumentError

FEW_WRITES = 4
"""Up to so many are cheaper to make one by one."""


class Pins(NamedTuple):
    """A part of a tensor, at one position on each of some axes, and whole on the others."""

    axes: Axes
    positions: tuple[int, ...]
    """Counted from 0."""

    def as_index(self, rank: int) -> Basic:
        pinned = dict(zip(self.axes, self.positions, strict=True))
        return tuple(pinned.get(axis, WHOLE) for axis in range(rank))


def check_writable(origin: Origin | None, taping: bool) -> None:
    if taping and isinstance(origin, Leaf):
        raise InvalidArgumentError(
            "a leaf that needs a gradient can't be changed in place; do it under opwire.no_grad()"
        )


class Storage:
    """A tensor gets one when a view or a copy is first made of it, or it is first assigned into."""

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
        self._numbers: dict[tuple[int, ...], Array] = {}
        self._tensors: dict[tuple[int, ...], Handle] = {}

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
        self._numbers, self._tensors = {}, {}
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

    def read_part(self, pins: Pins, taping: bool) -> Handle:
        """It makes the deferred writes only if it must."""
        is_known = pins.axes == self._axes and (self._taping or self._handle.origin is None)
        if is_known and (written := self._tensors.get(pins.positions)):
            return record(spellings.CLONE, [written], taping and self._taping)
        if is_known and (number := self._numbers.get(pins.positions)) is not None:
            if self._handle.origin is None:
                return sources.constant(number.item(), *self.type_of_part(pins)[:3])
            is_known = False
        whole = self._handle if is_known else self.handle()
        index = positions.indexing(pins.as_index(len(self.type.shape)))
        return record(index, [whole], taping)

    def write_part(self, pins: Pins, contents: Handle | Number, taping: bool) -> None:
        check_writable(self._handle.origin, taping)
        is_full = len(self._tensors) >= joins.MAX_PARTS
        if is_full or (pins.axes, taping) != (self._axes, self._taping):
            self.handle()
            self._axes, self._taping = pins.axes, taping
        dtype, shape, *_ = self.type_of_part(pins)
        if isinstance(contents, Handle):
            if contents.value.type[:2] != (dtype, shape):
                contents = record(Spelling(positions.spread, (shape, dtype)), [contents], taping)
            self._tensors[pins.positions] = contents
            self._numbers.pop(pins.positions, None)
        else:
            self._numbers[pins.positions] = sources.element(contents, dtype)
            self._tensors.pop(pins.positions, None)
        self.version += 1

    def type_of_part(self, pins: Pins) -> ValueType:
        lengths = (n for axis, n in enumerate(self.type.shape) if axis not in pins.axes)
        return self.type._replace(shape=tuple(lengths))

    def _make_writes(self) -> None:
        handle, axes, taping = self._handle, self._axes, self._taping
        numbers, tensors, origin = self._numbers, self._tensors, handle.origin
        rank, at = len(self.type.shape), positions.result_axis(axes)

        def scatter(into: Handle, where: list[tuple[int, ...]], parts: Handle) -> Handle:
            indices = (sources.from_array(each, None) for each in np.array(where).T.copy())
            return record(Spelling(positions.scatter, (axes,)), [into, *indices, parts], taping)

        if len(numbers) + len(tensors) <= FEW_WRITES:
            as_tensors = {where: sources.from_array(x, None) for where, x in numbers.items()}
            for where, part in (as_tensors | tensors).items():
                index = Pins(axes, where).as_index(rank)
                handle = record(
                    Spelling(positions.assign_by_index, (index,)), [handle, part], taping
                )
        else:
            if numbers:
                column = np.array(list(numbers.values())).reshape(
                    -1, *[1] * (rank - len(axes) - at)
                )
                handle = scatter(handle, list(numbers), sources.from_array(column, None))
            if tensors:
                stacked = joins.join(list(tensors.values()), at, stacks=True, taping=taping)
                handle = scatter(handle, list(tensors), stacked)
        # In this order, so that a thread that reads meanwhile at worst makes them again.
        self._handle, self.type = (
            handle if taping else Handle(handle.value, origin),
            handle.value.type,
        )
        self._numbers, self._tensors = {}, {}
