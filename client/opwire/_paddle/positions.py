"""Spellings that read and write the elements at some positions. `indexing` finds the positions."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from opwire._graph.scripts import Term
from opwire._graph.value_types import UNKNOWN, product
from opwire_core.dtypes import Array, DType
from opwire_core.errors import IndexOutOfRangeError, InvalidShapeError
from opwire_core.graph import Shape

Cut = tuple[int, int, int]
"""A slice's start, stop and step."""
Basic = tuple[int | Cut | None, ...]
"""A basic index: an integer or a cut for every axis, and None for each new one."""
Axes = tuple[int, ...]

END = 2**62
"""Past the end of any axis."""
WHOLE: Cut = (0, END, 1)


def check_position(position: int, axis: int, length: int) -> None:
    if length != UNKNOWN and not -length <= position < length:
        raise IndexOutOfRangeError(
            f"index {position} is out of range for axis {axis}, which has length {length}"
        )


def only(axis: int, item: int | Cut, rank: int) -> Basic:
    """The index that leaves every other axis whole."""
    return tuple(item if each == axis else WHOLE for each in range(rank))


def index_on_host(basic: Basic, array: Array) -> Array:
    items: Any = (slice(*item) if isinstance(item, tuple) else item for item in basic)
    part: Array = array[(*items, ...)]
    return part


def index(basic: Basic, x: Term) -> Term:
    """`x[basic]`."""
    window, _, shape = _window(basic, x.shape)
    return (x.op("slice", **window) if window["axes"] else x).reshape(shape)


def assign_by_index(basic: Basic, x: Term, value: Term) -> Term:
    """`x`, after `x[basic] = value`."""
    window, with_every_axis, shape = _window(basic, x.shape)
    if value.shape:
        value = _spread(value, shape).reshape(with_every_axis)
    return x.op("put_slice", value, **window)


def spread(shape: Shape, dtype: DType, value: Term) -> Term:
    """`value` as it is assigned to a part with this shape and dtype."""
    return _spread(value, shape).cast(dtype)


def _spread(value: Term, shape: Shape) -> Term:
    extra = max(value.rank - len(shape), 0)
    if any(length not in (1, UNKNOWN) for length in value.shape[:extra]):
        raise InvalidShapeError(
            f"a value of shape {list(value.shape)} can't be assigned to a part of {list(shape)}"
        )
    return value.reshape(value.shape[extra:]).expand(shape)


def _window(basic: Basic, shape: Shape) -> tuple[dict[str, list[int]], Shape, Shape]:
    """The attributes of a `slice` step, the shape of its result, and that of `x[basic]`."""
    window: dict[str, list[int]] = {"axes": [], "starts": [], "stops": [], "steps": []}
    with_every_axis: list[int] = []
    result = []
    for item in basic:
        if item is None:
            result.append(1)
            continue
        axis = len(with_every_axis)
        length = shape[axis]
        if isinstance(item, int):
            check_position(item, axis, length)
            cut, length = (item, item + 1 or END, 1), 1
        else:
            cut, length = item, length if length == UNKNOWN else len(range(length)[slice(*item)])
            result.append(length)
        with_every_axis.append(length)
        if cut != WHOLE:
            for field, number in zip(window.values(), (axis, *cut), strict=True):
                field.append(number)
    return window, tuple(with_every_axis), tuple(result)


def result_axis(axes: Axes) -> int:
    """Where the indices' shape stands in the result: first, unless their axes are adjacent."""
    return axes[0] if all(b == a + 1 for a, b in pairwise(axes)) else 0


def gather(axes: Axes, x: Term, *indices: Term) -> Term:
    """`x` indexed by a tensor on each of these axes."""
    rows = _Rows(axes, x, indices)
    return rows.x.op("gather", rows.index, axis=rows.axis).reshape(rows.picked_shape)


def scatter(op: str, axes: Axes, x: Term, *operands: Term) -> Term:
    """`x`, after the last operand is assigned, or added, to what `gather` picks by the others."""
    *indices, value = operands
    rows = _Rows(axes, x, indices)
    if value.shape:
        flat = list(rows.x.shape)
        flat[rows.axis] = rows.index.shape[rows.axis]
        value = _spread(value, rows.picked_shape).reshape(flat)
    written = rows.x.op(op, rows.index, value, axis=rows.axis)
    moved = written.reshape(x.shape[axis] for axis in rows.perm)
    return moved.transpose(inverse(rows.perm))


def inverse(perm: Sequence[int]) -> Axes:
    return tuple(map(perm.index, range(len(perm))))


class _Rows:
    """`x` with its indexed axes merged into one, and the indices merged into one along it."""

    def __init__(self, axes: Axes, x: Term, indices: Sequence[Term]) -> None:
        self.axis = at = result_axis(axes)
        others = [axis for axis in range(x.rank) if axis not in axes]
        self.perm = [*others[:at], *axes, *others[at:]]
        before, lengths, after = (
            [x.shape[n] for n in part] for part in (others[:at], axes, others[at:])
        )
        self.x = x.transpose(self.perm).reshape([*before, product(lengths), *after])

        merged = indices[0]
        if len(indices) > 1:
            merged, *rest = map(_in_range, indices, lengths)
            for each, length in zip(rest, lengths[1:], strict=True):
                merged = merged * length + each
        self.index = merged.reshape([*[1] * at, product(merged.shape), *[1] * len(after)])
        self.picked_shape = (*before, *merged.shape, *after)


def _in_range(positions: Term, length: int) -> Term:
    """Counted from 0. The read fails if one is out of range."""
    return gather((0,), positions.script.arange(length), positions)
