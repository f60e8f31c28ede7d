"""Where a view's elements lie in its storage, as NumPy would put it: an offset and strides.

No memory is laid out this way. A layout tells whether a reshape can be a view, and it lets a view
of a view reach its storage in one op, however many views lie between.
"""

import math
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from opwire._graph.inference import CheckedOp
from opwire._graph.tracing import Tracer
from opwire._tensor.indexing import gathering, slicing
from opwire._tensor.indexing.coalescing import Part
from opwire._tensor.indexing.slicing import END, WHOLE, BasicIndex, Slice
from opwire_core.graph import Shape


class Layout(NamedTuple):
    offset: int
    shape: Shape
    strides: tuple[int, ...]


@lru_cache(maxsize=1024)
def contiguous(shape: Shape) -> Layout | None:
    """The layout of a whole tensor. One that is empty, or has an unknown length, has none."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return Layout(0, shape, tuple(strides)) if min(shape, default=1) > 0 else None


@lru_cache(maxsize=4096)
def indexed(layout: Layout, basic: BasicIndex) -> Layout | None:
    offset, shape, strides = layout.offset, [], []
    axes = zip(layout.shape, layout.strides, strict=True)
    for item in basic:
        length, stride = (1, 0) if item is None else next(axes)
        if isinstance(item, int):
            offset += item % length * stride
            continue
        picked = range(length)[slice(*item or WHOLE)]
        offset += picked.start * stride
        shape.append(len(picked))
        strides.append(picked.step * stride)
    return None if 0 in shape else Layout(offset, tuple(shape), tuple(strides))


def reshaped(layout: Layout, shape: Shape) -> Layout | None:
    """None if no strides give the elements in their order, so that the result must be a copy."""
    old = [axis for axis in zip(layout.shape, layout.strides, strict=True) if axis[0] > 1]
    strides, run, stride = [], 1, 1  # `run` elements, `stride` apart, are not in a new axis yet.
    for length in reversed(shape):
        while run % length:
            outer_length, outer_stride = old.pop()
            if run == 1:
                stride = outer_stride
            elif outer_stride != run * stride:
                return None
            run *= outer_length
        strides.append(stride)
        run, stride = run // length, stride * length
    return Layout(layout.offset, shape, tuple(reversed(strides)))


@lru_cache(maxsize=4096)
def after(layout: Layout, op: CheckedOp) -> Layout | None:
    """The layout of an op's result, if the op only slices, reshapes and transposes."""
    found: Layout | None = layout
    for slot, (name, args, attrs) in enumerate(op.steps):
        shape = op.result_types[slot].shape
        if found is None or args != (slot,):
            return None
        if name == "slice":
            steps = attrs.get("steps") or [1] * len(attrs["axes"])
            bounds = zip(attrs["starts"], attrs["stops"], steps, strict=True)
            cuts = dict(zip((axis % len(shape) for axis in attrs["axes"]), bounds, strict=True))
            found = indexed(found, tuple(cuts.get(axis, WHOLE) for axis in range(len(shape))))
        elif name == "transpose":
            found = Layout(found.offset, shape, tuple(found.strides[n] for n in attrs["perm"]))
        elif name in ("reshape", "cast"):
            found = reshaped(found, shape)
        else:
            return None
    return found


@lru_cache(maxsize=4096)
def as_part(layout: Layout, whole: Shape) -> Part | None:
    """The part of the whole that integer indices would select for this layout, if any would."""
    fixed, position, kept = [], [], 0
    offset, stride = layout.offset, math.prod(whole)
    for axis, length in enumerate(whole):
        stride //= length
        at, offset = divmod(offset, stride)
        has_length = layout.shape[kept : kept + 1] == (length,)
        if has_length and not at and (length == 1 or layout.strides[kept] == stride):
            kept += 1
        else:
            fixed.append(axis)
            position.append(at)
    return Part(tuple(fixed), tuple(position)) if fixed and kept == len(layout.shape) else None


def read(layout: Layout, x: Tracer) -> Tracer:
    """The elements of `x` that have this layout in it."""
    if found := _as_slicing(layout, x.shape):
        part = slicing.index(found.basic, x.reshape(found.frame))
        return part.transpose(gathering.inverse(found.order)).reshape(layout.shape)
    return gathering.gather((0,), x.reshape([math.prod(x.shape)]), _positions(layout, x))


def write(layout: Layout, x: Tracer, value: Tracer) -> Tracer:
    """`x`, after `value` is assigned to those elements."""
    if not (found := _as_slicing(layout, x.shape)):
        flat = x.reshape([math.prod(x.shape)])
        return gathering.scatter("scatter", (0,), flat, _positions(layout, x), value).reshape(
            x.shape
        )
    if value.shape:
        long_axes = [length for length in layout.shape if length > 1]
        value = slicing.broadcast_value(value, layout.shape).reshape(long_axes)
        value = value.transpose(found.order)
    return slicing.assign_by_index(found.basic, x.reshape(found.frame), value).reshape(x.shape)


class _Slicing(NamedTuple):
    """A layout as a basic index of the whole, once that is reshaped to `frame`."""

    frame: Shape
    basic: BasicIndex
    order: tuple[int, ...]
    """For each slice in `basic`, its place among the layout's axes that are longer than 1."""


def _as_slicing(layout: Layout, whole: Shape) -> _Slicing | None:
    axes = [axis for axis in zip(layout.shape, layout.strides, strict=True) if axis[0] > 1]
    bounds = [math.prod(whole), *sorted((abs(stride) for _, stride in axes), reverse=True), 1]
    by_strides = tuple(outer // inner for outer, inner in pairwise(bounds))
    frames = whole, (bounds[0],), by_strides
    fits = (_fit(layout.offset, axes, x) for x in frames if math.prod(x) == bounds[0])
    return next(filter(None, fits), None)


def _fit(offset: int, axes: list[tuple[int, int]], frame: Shape) -> _Slicing | None:
    """Give each axis of a layout, as its length and stride, an axis of `frame` to run along."""
    basic: list[int | Slice] = []
    order, unit = list[int](), math.prod(frame)
    for length in frame:
        unit //= length
        start, offset = divmod(offset, unit)
        along = [n for n, (_, stride) in enumerate(axes) if unit <= abs(stride) < unit * length]
        if not along:
            basic.append(start)
            continue
        count, stride = axes[along[0]]
        step = stride // unit
        last = start + (count - 1) * step
        if len(along) > 1 or stride % unit or not 0 <= last < length:
            return None
        cut = start, (last + 1 if step > 0 else last - 1 if last else -END), step
        basic.append(WHOLE if cut == (0, length, 1) else cut)
        order += along
    return _Slicing(frame, tuple(basic), tuple(order))


def _positions(layout: Layout, x: Tracer) -> Tracer:
    """The flat position of each element, for a layout that no slice can select."""
    total = x.trace.arange(1).reshape(()) + layout.offset
    for length, stride in zip(layout.shape, layout.strides, strict=True):
        total = total.reshape([*total.shape, 1]) + x.trace.arange(length) * stride
    return total
