"""The matrix product."""

import math
from itertools import zip_longest

from opwire_core import dtypes
from opwire_core.errors import InvalidDTypeError, InvalidShapeError
from opwire_core.graph import Node, Shape
from opwire_core.ops.arithmetic import conjugate
from opwire_core.ops.batching import Batched, Tracer
from opwire_core.ops.definition import Primitive, public
from opwire_core.ops.elementwise import as_dtype
from opwire_core.ops.error_models import ErrorModel
from opwire_core.ops.movement import reshape
from opwire_core.ops.partial_shapes import broadcast, fits, mismatch
from opwire_core.ops.slices import transpose


class Matmul(Primitive):
    """`x @ y`: matrices in the last two axes, with the axes before them broadcast.

    A 1-d `x` is a row and a 1-d `y` a column, and the result lacks that axis. Integers wrap. The
    device chooses the order of the additions, so last bits can differ between machines.
    """

    error_model = ErrorModel("sum", "sum")
    operands = ("x", "y")
    accepts = dtypes.ALL[1:]
    example = {"x": [[1, 2], [3, 4]], "y": [10, 1]}

    def __call__(self, x: Node, y: Node) -> Node:
        def refusal(rule: str) -> InvalidShapeError:
            return InvalidShapeError(
                f"x has shape {list(x.shape)} and y has {list(y.shape)}; {rule}"
            )

        if not x.shape or not y.shape:
            raise refusal("each needs at least one axis")
        dtype = dtypes.promote(x.dtype, y.dtype)
        if dtype not in self.accepts:
            raise InvalidDTypeError(f"x and y are {dtype}; expected a dtype of numbers")
        rows, depth = x.shape[-2:-1], x.shape[-1]
        columns = y.shape[-1:] if len(y.shape) > 1 else ()
        if y.shape[-1 - len(columns)] != depth:
            raise refusal("a row of x must be as long as a column of y")
        pairs = list(zip_longest(x.shape[-3::-1], y.shape[-3::-1], fillvalue=1))[::-1]
        if any(a != b and 1 not in (a, b) for a, b in pairs):
            raise refusal("the axes before the last two do not broadcast")

        height, width = math.prod(rows), math.prod(columns)
        left: Shape = (*(a for a, _ in pairs), height, depth)
        right: Shape = (*(b for _, b in pairs), depth, width)
        batch = _batch(left, right)
        if all(b == 1 for _, b in pairs):  # one tall product is faster, and so is its gradient
            left, right = (math.prod(left[:-1]), depth), (depth, width)
        work = dtypes.computed_as(dtype)
        product = self.stacked(_shaped(as_dtype(x, work), left), _shaped(as_dtype(y, work), right))
        return reshape.view(as_dtype(product, dtype), batch + rows + columns)

    def stacked(self, x: Node, y: Node) -> Node:
        """The node, for operands of one rank from 2 up and one dtype that is no 16-bit float."""
        shape = (*_batch(x.shape, y.shape), x.shape[-2], y.shape[-1])
        return Node(self, (x, y), None, x.dtype, shape)

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        x, y = node.args
        return self.stacked(_adjoint(x), g) if index else self.stacked(g, _adjoint(y))

    def batch(self, result: Shape, x: Batched, y: Batched) -> Tracer:
        rank = max(len(x.shape), len(y.shape), 2)
        right = y.shaped((*[1] * (rank - 2), *y.shape, 1)) if len(y.shape) == 1 else y.aligned(rank)
        return x.aligned(rank).op(self.name, right)

    def partial_shape(self, x: Shape, y: Shape) -> Shape:
        if not fits(x[-1:], y[-2:][:1]):
            raise mismatch([x, y], "can't be multiplied")
        return (*broadcast(x[:-2], y[:-2]), *x[-2:-1], *y[1:][-1:])


matmul = public(Matmul())


def _batch(left: Shape, right: Shape) -> Shape:
    return tuple(b if a == 1 else a for a, b in zip(left[:-2], right[:-2], strict=True))


def _shaped(x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else reshape.view(x, shape)


def _adjoint(x: Node) -> Node:
    return transpose(conjugate(x), (*range(len(x.shape) - 2), -1, -2))
