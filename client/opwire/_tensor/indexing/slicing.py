"""Composites that read and write by integers and slices: basic indexing."""

from opwire._graph.tracing import Tracer
from opwire_core.dtypes import DType
from opwire_core.errors import IndexOutOfRangeError, InvalidShapeError
from opwire_core.graph import Shape
from opwire_core.ops.partial_shapes import UNKNOWN

Slice = tuple[int, int, int]
"""A slice's start, stop and step."""
BasicIndex = tuple[int | Slice | None, ...]
"""A basic index: an integer or a slice for every axis, and None for each new one."""

END = 2**62
"""Past the end of any axis."""
WHOLE: Slice = (0, END, 1)


def check_position(position: int, axis: int, length: int) -> None:
    if length != UNKNOWN and not -length <= position < length:
        raise IndexOutOfRangeError(
            f"index {position} is out of range for axis {axis}, which has length {length}"
        )


def along_axis(axis: int, item: int | Slice, rank: int) -> BasicIndex:
    """The index that applies `item` to one axis, and leaves the others whole."""
    return tuple(item if each == axis else WHOLE for each in range(rank))


def index(basic: BasicIndex, x: Tracer) -> Tracer:
    """`x[basic]`."""
    attrs, _, shape = _slice_attrs(basic, x.shape)
    return (x.op("slice", **attrs) if attrs["axes"] else x).reshape(shape)


def assign_by_index(basic: BasicIndex, x: Tracer, value: Tracer) -> Tracer:
    """`x`, after `x[basic] = value`."""
    attrs, with_every_axis, shape = _slice_attrs(basic, x.shape)
    if value.shape:
        value = broadcast_value(value, shape).reshape(with_every_axis)
    return x.op("put_slice", value, **attrs)


def assigned_value(shape: Shape, dtype: DType, value: Tracer) -> Tracer:
    """`value`, broadcast and cast for assignment to a part with this shape and dtype."""
    return broadcast_value(value, shape).cast(dtype)


def broadcast_value(value: Tracer, shape: Shape) -> Tracer:
    extra = max(value.rank - len(shape), 0)
    if any(length not in (1, UNKNOWN) for length in value.shape[:extra]):
        raise InvalidShapeError(
            f"a value of shape {list(value.shape)} can't be assigned to a part of {list(shape)}"
        )
    return value.reshape(value.shape[extra:]).expand(shape)


def _slice_attrs(basic: BasicIndex, shape: Shape) -> tuple[dict[str, list[int]], Shape, Shape]:
    """The attributes of a `slice` step, the shape of its result, and that of `x[basic]`."""
    attrs: dict[str, list[int]] = {"axes": [], "starts": [], "stops": [], "steps": []}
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
            for field, number in zip(attrs.values(), (axis, *cut), strict=True):
                field.append(number)
    return attrs, tuple(with_every_axis), tuple(result)
