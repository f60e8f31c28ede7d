"""Sums, and the sum that undoes a broadcast."""

from opwire_core import dtypes
from opwire_core.attributes import DTYPE, FLAG, INTEGERS, Attribute, normalize_axis
from opwire_core.dtypes import DType, Kind
from opwire_core.errors import InvalidArgumentError, show
from opwire_core.graph import Node, Op
from opwire_core.ops.elementwise import as_dtype, cast
from opwire_core.ops.movement import reshape


class Sum(Op):
    """The sum over axes, carried in float64 or complex128 and rounded once.

    Integers and bools give int64.
    """

    name = "sum"
    attributes = (
        Attribute("axis", INTEGERS, "The axes to sum over. With none, all of them."),
        Attribute("keepdim", FLAG, "Keep each summed axis, with length 1.", default=False),
        Attribute("dtype", DTYPE, "Cast to this dtype first, and give the result in it."),
    )
    example = {"x": [[1, 2, 3], [4, 5, 6]], "axis": 1}

    def __call__(
        self, x: Node, axis: tuple[int, ...] | None, keepdim: bool, dtype: DType | None
    ) -> Node:
        rank = len(x.shape)
        named = [normalize_axis(each, max(rank, 1), "axis") for each in axis or ()]
        if len(set(named)) < len(named):
            raise InvalidArgumentError(f"axis: {show(list(axis or ()))} names an axis twice")
        axes = [each for each in range(rank) if each in named or not named]
        result = dtype or (x.dtype if x.dtype.inexact else dtypes.int64)
        summed = self.over(as_dtype(x, dtype or x.dtype), axes, result)
        kept = tuple(n for each, n in enumerate(summed.shape) if keepdim or each not in axes)
        return reshape.view(summed, kept)

    def over(self, x: Node, axes: list[int], dtype: DType) -> Node:
        """Sum over ascending `axes`, which stay with length 1, and round once to `dtype`.

        Each node sums one run of adjacent axes: its `attrs` is that `range`.
        """
        runs: list[range] = []
        for axis in axes:
            start = runs.pop().start if runs and runs[-1].stop == axis else axis
            runs.append(range(start, axis + 1))
        while runs:
            run = runs.pop()
            shape = tuple(1 if axis in run else n for axis, n in enumerate(x.shape))
            x = Node(self, (x,), run, dtypes.widest(x.dtype) if runs else dtype, shape)
        return as_dtype(x, dtype)

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        (x,) = node.args
        return cast.broadcast(g, x.dtype, x.shape)


sum_ = Sum()


def unbroadcast(g: Node, to: Node) -> Node:
    """Bring a gradient back to the shape and dtype of an operand that was broadcast or promoted."""
    if g.shape == to.shape:
        return as_dtype(g, to.dtype)
    if to.dtype.kind is not Kind.COMPLEX:
        g = as_dtype(g, dtypes.real_part(g.dtype))
    padded = (1,) * (len(g.shape) - len(to.shape)) + to.shape
    axes = [axis for axis, length in enumerate(padded) if length == 1]
    return reshape.view(sum_.over(g, axes, to.dtype), to.shape)
