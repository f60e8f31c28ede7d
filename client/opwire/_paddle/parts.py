"""The parts of a tensor that integer indices select, taken many at a time.

A write into one part copies the whole tensor, and the gradient of one part has the size of the
whole. A loop over parts would pay that each time round. So both are gathered into one scatter.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opwire._graph import sources, spellings
from opwire._graph.scripts import Spelling, Term
from opwire._graph.tape import Handle, record
from opwire._graph.value_types import ValueType
from opwire._paddle import joins, positions
from opwire._paddle.positions import WHOLE, Axes, Basic
from opwire_core.dtypes import Array

Position = tuple[int, ...]
"""Counted from 0, on each of some axes."""

FEW = 4
"""Up to so many parts are cheaper to take one by one."""


class Pins(NamedTuple):
    """A part of a tensor: at one position on some axes, and whole on the others."""

    axes: Axes
    position: Position

    def as_index(self, rank: int) -> Basic:
        pinned = dict(zip(self.axes, self.position, strict=True))
        return tuple(pinned.get(axis, WHOLE) for axis in range(rank))

    def type_in(self, whole: ValueType) -> ValueType:
        lengths = (length for axis, length in enumerate(whole.shape) if axis not in self.axes)
        return whole._replace(shape=tuple(lengths))


def reading(pins: Pins) -> Spelling:
    return Spelling(_index, (pins,), on_host=_index_on_host, joint_pullback=_gradient)


def read(whole: Handle, pins: Pins, taping: bool) -> Handle:
    return record(reading(pins), [whole], taping)


def _index(pins: Pins, x: Term) -> Term:
    return positions.index(pins.as_index(x.rank), x)


def _index_on_host(pins: Pins, array: Array) -> Array:
    return positions.index_on_host(pins.as_index(array.ndim), array)


def _gradient(whole: ValueType, reads: Sequence[tuple[Any, Handle]], taping: bool) -> Handle:
    by_axes: defaultdict[Axes, list[tuple[Position, Handle]]] = defaultdict(list)
    for (pins,), gradient in reads:
        by_axes[pins.axes].append((pins.position, gradient))
    zeros = sources.constant(0, whole.dtype, whole.shape, whole.device)
    total = None
    for axes, parts in by_axes.items():
        if len(parts) > FEW:
            terms = [_scatter("scatter_add", zeros, axes, parts, taping)]
        else:
            terms = [write(zeros, axes, [part], taping) for part in parts]
        for term in terms:
            total = record(spellings.ADD, [total, term], taping) if total else term
    assert total
    return total


def write(
    whole: Handle, axes: Axes, parts: Sequence[tuple[Position, Handle]], taping: bool
) -> Handle:
    """Each handle has the dtype and the shape of its part."""
    if len(parts) > FEW:
        return _scatter("scatter", whole, axes, parts, taping)
    for position, part in parts:
        index = Pins(axes, position).as_index(len(whole.value.type.shape))
        whole = record(Spelling(positions.assign_by_index, (index,)), [whole, part], taping)
    return whole


def fill(whole: Handle, axes: Axes, numbers: dict[Position, Array], taping: bool) -> Handle:
    """Write one number, a 0-d array of the right dtype, throughout each part."""
    if len(numbers) <= FEW:
        parts = [(position, sources.from_array(x, None)) for position, x in numbers.items()]
        return write(whole, axes, parts, taping)
    later_axes = len(whole.value.type.shape) - len(axes) - positions.result_axis(axes)
    column = np.array(list(numbers.values())).reshape(-1, *[1] * later_axes)
    return _put("scatter", whole, axes, list(numbers), sources.from_array(column, None), taping)


def _scatter(
    op: str, whole: Handle, axes: Axes, parts: Sequence[tuple[Position, Handle]], taping: bool
) -> Handle:
    places, handles = zip(*parts, strict=True)
    stacked = joins.join(handles, positions.result_axis(axes), stacks=True, taping=taping)
    return _put(op, whole, axes, places, stacked, taping)


def _put(
    op: str, whole: Handle, axes: Axes, places: Sequence[Position], values: Handle, taping: bool
) -> Handle:
    indices = (sources.from_array(each.copy(), None) for each in np.array(places, np.int64).T)
    return record(Spelling(positions.scatter, (op, axes)), [whole, *indices, values], taping)
