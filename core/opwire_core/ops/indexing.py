"""Reading and writing at positions that are data."""

from opwire_core import dtypes
from opwire_core.attributes import INTEGER, Attribute, normalize_axis
from opwire_core.errors import IndexOutOfRangeError, InvalidDTypeError, InvalidShapeError
from opwire_core.graph import Node, Shape
from opwire_core.ops.batching import Batched, Tracer, after_batch
from opwire_core.ops.choices import where
from opwire_core.ops.comparisons import equal
from opwire_core.ops.definition import Primitive, public
from opwire_core.ops.elementwise import as_dtype, full
from opwire_core.ops.error_models import COPIED, ErrorModel
from opwire_core.ops.movement import reshape
from opwire_core.ops.slices import arange, check_tensors, spread, with_length


class Indexing(Primitive):
    """An op on the elements of `x` that `index` picks along one axis, which is the node's `attrs`.

    In the node, `index` is int64 and has the rank of `x`. Its other axes have the lengths of `x`,
    or 1. The kernel adds the axis's length to a negative index, and checks the range.
    """

    attributes = (Attribute("axis", INTEGER, "The axis that `index` counts along.", default=0),)
    error_model = COPIED

    def picked(self, x: Node, index: Node, axis: int) -> Shape:
        """The shape of the elements that are picked, for an `axis` counted from 0."""
        if index.dtype not in dtypes.INTEGERS:
            raise InvalidDTypeError(f"index is {index.dtype}; expected an integer dtype")
        shape = with_length(x.shape, axis, index.shape[axis]) if axis < len(index.shape) else ()
        if len(index.shape) != len(x.shape) or any(
            own not in (1, length) for own, length in zip(index.shape, shape, strict=True)
        ):
            raise InvalidShapeError(
                f"index has shape {list(index.shape)} and x has {list(x.shape)}; expected one "
                f"rank and, apart from axis {axis}, the lengths of x or 1"
            )
        if not x.shape[axis] and 0 not in shape:
            raise IndexOutOfRangeError(f"index: axis {axis} of x is empty, so none is in range")
        return shape

    def batch(self, result: Shape, x: Batched, /, *others: Batched, axis: int) -> Tracer:
        aligned = (each.aligned(len(result)) for each in others)
        return x.repeated().op(self.name, *aligned, axis=after_batch(axis, len(result)))


class Gather(Indexing):
    """`out[i, j, k] = x[i, index[i, j, k], k]` for an `axis` of 1, and likewise for any other.

    `index` has the rank of `x`, and is broadcast along the other axes. A negative index counts
    from the end, and one out of range is an error. The gradient adds in the order of `index`.
    """

    operands = ("x", "index")
    example = {"x": [10, 20, 30], "index": {"dtype": "int64", "data": [2, 0, -1]}}

    def __call__(self, x: Node, index: Node, axis: int) -> Node:
        axis = normalize_axis(axis, len(x.shape), "axis")
        shape = self.picked(x, index, axis)
        return Node(self, (x, as_dtype(index, dtypes.int64)), axis, x.dtype, shape)

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        x, positions = node.args
        return scatter_add(full(0, *x.type), positions, g, node.attrs)

    def batch(self, result: Shape, x: Batched, /, *others: Batched, axis: int) -> Tracer:
        if x.has_axis:
            return super().batch(result, x, *others, axis=axis)
        # A shared table is not repeated: the examples' indices are laid end to end along the axis.
        (index,), axis = others, axis % len(result)
        order = [*range(1, axis + 1), 0, *range(axis + 1, len(result) + 1)]
        joined = with_length(index.shape, axis, x.size * index.shape[axis])
        picked = x.tracer.op(self.name, index.tracer.transpose(order).reshape(joined), axis=axis)
        apart = picked.reshape((*result[:axis], x.size, *result[axis:]))
        return apart.transpose(map(order.index, range(len(order))))

    def partial_shape(self, x: Shape, index: Shape, axis: int) -> Shape:
        return with_length(x, axis % len(x), index[axis])


class Scatter(Indexing):
    """`x`, with what `gather` would pick replaced by `y`, broadcast and cast to `x`'s dtype.

    Where an index is repeated the last value stays, and only that one has a gradient.
    """

    operands = ("x", "index", "y")
    example = {"x": [10, 20, 30], "index": {"dtype": "int64", "data": [2, 0, -1]}, "y": [1, 2, 3]}

    def __call__(self, x: Node, index: Node, y: Node, axis: int) -> Node:
        """In the node, `y` has the shape of the picked elements and the dtype of `x`."""
        check_tensors(x=x)
        axis = normalize_axis(axis, len(x.shape), "axis")
        y = spread(y, x.dtype, self.picked(x, index, axis), "y")
        return Node(self, (x, as_dtype(index, dtypes.int64), y), axis, x.dtype, x.shape)

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        (x, positions, y), axis = node.args, node.attrs
        if index == 0:
            return scatter(g, positions, full(0, *y.type), axis)
        if not y.size:
            return full(0, *y.type)
        count = positions.shape[axis]
        turns = reshape.view(arange(count), with_length((1,) * len(x.shape), axis, count))
        blank = full(0, dtypes.int64, with_length(positions.shape, axis, x.shape[axis]))
        last = gather(scatter(blank, positions, turns, axis), positions, axis)
        return where(equal(last, turns), gather(g, positions, axis), 0)

    def partial_shape(self, x: Shape, index: Shape, y: Shape, axis: int) -> Shape:
        return x


class ScatterAdd(Scatter):
    """`x`, with `y` added to what `gather` would pick, one term after another in index order.

    `y` is broadcast and cast to the dtype of `x`, or to float32 beside a 16-bit float, whose sums
    are rounded to 16 bits only at the end.
    """

    error_model = ErrorModel("sum", "sum")
    accepts = dtypes.ALL[1:]

    def __call__(self, x: Node, index: Node, y: Node, axis: int) -> Node:
        check_tensors(x=x)
        if x.dtype not in self.accepts:
            raise InvalidDTypeError(f"x is {x.dtype}; expected a dtype of numbers")
        wide = as_dtype(x, dtypes.computed_as(x.dtype))
        return as_dtype(super().__call__(wide, index, y, axis), x.dtype)

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        return gather(g, node.args[1], node.attrs) if index else g


gather = public(Gather())
scatter = public(Scatter())
scatter_add = public(ScatterAdd())
