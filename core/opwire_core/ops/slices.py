"""Ops that copy elements by strides: broadcasts, transposes, slices and joins."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, repeat
from typing import Any, NamedTuple

from opwire_core import dtypes
from opwire_core.attributes import INTEGER, INTEGERS, Attribute, normalize_axis
from opwire_core.dtypes import DType
from opwire_core.errors import InvalidArgumentError, InvalidShapeError, show
from opwire_core.graph import Node, Shape, scalar
from opwire_core.limits import MAX_RANK
from opwire_core.ops.batching import Batched, Tracer, after_batch
from opwire_core.ops.definition import Primitive, public
from opwire_core.ops.elementwise import as_dtype, cast, check_fits, full
from opwire_core.ops.error_models import COPIED, EXACT
from opwire_core.ops.partial_shapes import UNKNOWN, broadcast, by_probing, fits, mismatch
from opwire_core.symbolic import maximum, minimum

Integers = tuple[int, ...]


class Arange(Primitive):
    """The int64 numbers from 0 to below `length`."""

    error_model = EXACT
    operands = ()
    attributes = (Attribute("length", INTEGER, "How many numbers.", required=True),)
    example = {"length": 4}
    length_attributes = {"length": 1}
    differentiable = False

    def __call__(self, length: int) -> Node:
        if length < 0:
            raise InvalidShapeError(f"length: got {show(length)}; expected 0 or more")
        return Node(self, (), None, dtypes.int64, (length,))

    def partial_shape(self, length: int) -> Shape:
        return (length,)


class Expand(Primitive):
    """`x`, broadcast to `shape`."""

    error_model = COPIED
    attributes = (
        Attribute("shape", INTEGERS, "The new shape. -1 keeps a length of `x`.", required=True),
    )
    example = {"x": [1, 2, 3], "shape": [2, -1]}
    length_attributes = {"shape": (1,) * MAX_RANK}

    def __call__(self, x: Node, shape: Shape) -> Node:
        own = (-1,) * (len(shape) - len(x.shape)) + x.shape
        lengths = tuple(old if new == -1 else new for new, old in zip(shape, own, strict=False))
        if any(length < 0 for length in lengths):
            raise InvalidShapeError(
                f"shape: got {show(list(shape))}; a length is 0 or more, or -1 on an axis of x"
            )
        return spread(x, x.dtype, lengths, "x")

    def batch(self, result: Shape, x: Batched, shape: Shape) -> Tracer:
        return x.aligned(len(result)).expand((x.size, *result))

    def partial_shape(self, x: Shape, shape: Shape) -> Shape:
        if not fits(result := broadcast(x, shape), shape):
            raise mismatch([x, shape], "do not broadcast")
        return result


class Transpose(Primitive):
    """`x` with its axes in another order: axis `i` of the result is axis `perm[i]` of `x`."""

    error_model = EXACT
    attributes = (Attribute("perm", INTEGERS, "Every axis of `x`, once.", required=True),)
    example = {"x": [[1, 2, 3], [4, 5, 6]], "perm": [1, 0]}
    partial_shape = by_probing

    def __call__(self, x: Node, perm: Integers) -> Node:
        """In the node, `attrs` is `perm`, counted from 0."""
        rank = len(x.shape)
        order = tuple(normalize_axis(axis, rank, "perm") for axis in perm)
        if sorted(order) != list(range(rank)):
            raise InvalidArgumentError(
                f"perm: got {show(list(perm))}; name each of the {rank} axes of x once"
            )
        return Node(self, (x,), order, x.dtype, tuple(x.shape[axis] for axis in order))

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        return self.undo(g, node.attrs)

    def undo(self, x: Node, perm: Integers) -> Node:
        return self(x, tuple(map(perm.index, range(len(perm)))))

    def batch(self, result: Shape, x: Batched, perm: Integers) -> Tracer:
        return x.tracer.transpose([0, *after_batch(perm, len(result))])


class Box(NamedTuple):
    """Along each axis, the `shape[i]` elements at `starts[i]`, `starts[i] + steps[i]` and so on.

    They all lie inside the tensor. An axis of one element or none has a step of 1.
    """

    starts: Integers
    steps: Integers
    shape: Shape

    @classmethod
    def of(cls, shape: Shape, cuts: dict[int, slice]) -> "Box":
        """The box that Python's slices of some axes select."""
        runs = [_run(n, cuts[axis]) if axis in cuts else (0, 1, n) for axis, n in enumerate(shape)]
        return cls(*zip(*runs, strict=True)) if runs else cls((), (), ())


def _run(length: int, cut: slice) -> tuple[int, int, int]:
    """The start, step and count of `range(length)[cut]`, in arithmetic that suits a `SymInt`."""
    step = 1 if cut.step is None else cut.step
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(position: int | None, default: int) -> int:
        if position is None:
            return default
        return maximum(position + length, low) if position < 0 else minimum(position, high)

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = clamped(cut.start, first), clamped(cut.stop, last)
    count = maximum(-((start - stop) // step), 0)
    return start if count else 0, step if count > 1 else 1, count


_BOX = (
    Attribute("axes", INTEGERS, "The axes to cut. The others stay whole.", required=True),
    Attribute("starts", INTEGERS, "Where each cut starts, as in a Python slice.", required=True),
    Attribute("stops", INTEGERS, "What each cut stops short of, likewise.", required=True),
    Attribute("steps", INTEGERS, "The step of each cut, of either sign. With none, 1."),
)


def _read_box(
    x: Node, axes: Integers, starts: Integers, stops: Integers, steps: Integers | None
) -> Box:
    steps = (1,) * len(axes) if steps is None else steps
    for name, given in (("starts", starts), ("stops", stops), ("steps", steps)):
        if len(given) != len(axes):
            raise InvalidArgumentError(f"{name}: got {len(given)}, but axes has {len(axes)}")
    if 0 in steps:
        raise InvalidArgumentError("steps: a step can't be 0")
    named = [normalize_axis(axis, len(x.shape), "axes") for axis in axes]
    if len(set(named)) < len(named):
        raise InvalidArgumentError(f"axes: {show(list(axes))} names an axis twice")
    return Box.of(x.shape, dict(zip(named, map(slice, starts, stops, steps), strict=True)))


class Slice(Primitive):
    """`x[start:stop:step]` along some axes, as in Python.

    A negative position counts from the end, and one past either end stops there.
    """

    error_model = EXACT
    attributes = _BOX
    example = {"x": [[1, 2, 3], [4, 5, 6]], "axes": 1, "starts": 1, "stops": 3}

    def __call__(self, x: Node, **cuts: Any) -> Node:
        return self.at(x, _read_box(x, **cuts))

    def at(self, x: Node, box: Box) -> Node:
        return Node(self, (x,), box, x.dtype, box.shape)

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        return put_slice.at(full(0, *node.args[0].type), g, node.attrs)

    def batch(self, result: Shape, x: Batched, **attrs: Any) -> Tracer:
        return x.along(self.name, "axes", attrs) if attrs["axes"] else x.tracer

    def partial_shape(self, x: Shape, axes: Integers, **given: Any) -> Shape:
        slices = map(slice, given["starts"], given["stops"], given.get("steps") or repeat(1))
        cuts = dict(zip(axes, slices, strict=True))
        return tuple(
            len(range(length)[cuts[axis]]) if axis in cuts and length != UNKNOWN else length
            for axis, length in enumerate(x)
        )


class PutSlice(Primitive):
    """`x`, with what `slice` would select replaced by `y`, broadcast and cast to `x`'s dtype."""

    error_model = COPIED
    operands = ("x", "y")
    attributes = _BOX
    example = {"x": [[1, 2, 3], [4, 5, 6]], "y": 0, "axes": 1, "starts": 1, "stops": 3}

    def __call__(self, x: Node, y: Node, **cuts: Any) -> Node:
        check_tensors(x=x)
        return self.at(x, y, _read_box(x, **cuts))

    def at(self, x: Node, y: Node, box: Box) -> Node:
        """In the node, `y` has the box's shape and the dtype of `x`."""
        return Node(self, (x, spread(y, x.dtype, box.shape, "y")), box, x.dtype, x.shape)

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        if index:
            return slice_.at(g, node.attrs)
        return self.at(g, full(0, *node.args[1].type), node.attrs)

    def batch(self, result: Shape, x: Batched, y: Batched, axes: Integers, **cuts: Any) -> Tracer:
        rank = len(result)
        return x.repeated().op(self.name, y.aligned(rank), axes=after_batch(axes, rank), **cuts)

    def partial_shape(self, x: Shape, y: Shape, **cuts: Any) -> Shape:
        return x


class Seams(NamedTuple):
    """The `attrs` of a join: where along `axis` each operand starts, and then the total length."""

    axis: int
    offsets: Integers


class Concat(Primitive):
    """Tensors of one rank, joined along `axis`, in the dtype that they promote to."""

    error_model = EXACT
    variadic = True
    attributes = (Attribute("axis", INTEGER, "The axis to join along.", default=0),)
    example = {"x0": [1, 2], "x1": [3, 4, 5]}

    def __call__(self, *parts: Node, axis: int) -> Node:
        first = parts[0].shape
        axis = normalize_axis(axis, len(first), "axis")
        for name, part in zip(self.operand_names(len(parts)), parts, strict=True):
            if len(part.shape) != len(first) or with_length(part.shape, axis, first[axis]) != first:
                raise InvalidShapeError(
                    f"{name} has shape {list(part.shape)} and x0 has {list(first)}; "
                    f"they may differ only along axis {axis}"
                )
        dtype = reduce(dtypes.promote, (part.dtype for part in parts))
        offsets = tuple(accumulate((part.shape[axis] for part in parts), initial=0))
        args = tuple(as_dtype(part, dtype) for part in parts)
        return Node(self, args, Seams(axis, offsets), dtype, with_length(first, axis, offsets[-1]))

    def box(self, node: Node, index: int) -> Box:
        """Where operand `index` lies in the result."""
        axis, offsets = node.attrs
        return Box.of(node.shape, {axis: slice(offsets[index], offsets[index + 1])})

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        return slice_.at(g, self.box(node, index))

    def batch(self, result: Shape, *parts: Batched, axis: int) -> Tracer:
        first, *rest = (part.repeated() for part in parts)
        return first.op(self.name, *rest, axis=after_batch(axis, len(result)))

    def partial_shape(self, *parts: Shape, axis: int) -> Shape:
        axes = list(zip(*parts, strict=True))
        if any(len(set(each) - {UNKNOWN}) > 1 for each in axes[:axis] + axes[axis + 1 :]):
            raise mismatch(parts, f"differ off axis {axis}")
        joined = UNKNOWN if UNKNOWN in axes[axis] else sum(axes[axis])
        return with_length(list(map(max, axes)), axis, joined)


arange = public(Arange())
expand = public(Expand())
transpose = public(Transpose())
slice_ = public(Slice())
put_slice = public(PutSlice())
concat = public(Concat())


def with_length(shape: Sequence[int], axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def check_tensors(**operands: Node) -> None:
    for name, x in operands.items():
        if x.weak is not None:
            raise InvalidShapeError(f"{name} is a bare number; expected a tensor")


def spread(x: Node, dtype: DType, shape: Shape, name: str) -> Node:
    """A tensor or a number, as a new value of this dtype and shape."""
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if len(x.shape) > len(shape) or any(old not in (1, new) for old, new in pairs):
        raise InvalidShapeError(
            f"{name} has shape {list(x.shape)}, which does not broadcast to {show(list(shape))}; "
            "from the last axis on, its lengths must be the same or 1"
        )
    if x.weak is not None:
        check_fits(x.weak, dtype)
        x = scalar(x.attrs, dtype)
    return cast.broadcast(x, dtype, shape)
