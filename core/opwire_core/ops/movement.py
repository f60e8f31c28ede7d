"""Ops that move or relabel elements and compute nothing."""

import math

from opwire_core.attributes import INTEGERS, Attribute, normalize_axis
from opwire_core.errors import InvalidArgumentError, InvalidShapeError, show
from opwire_core.graph import Node, Op, Shape


class Reshape(Op):
    """The same elements, in row-major order, under another shape."""

    name = "reshape"
    attributes = (
        Attribute("shape", INTEGERS, "The new shape. One length may be -1.", required=True),
    )
    example = {"x": [1, 2, 3, 4], "shape": [2, -1]}

    def __call__(self, x: Node, shape: Shape) -> Node:
        given = show(list(shape))
        if shape.count(-1) > 1 or min(shape, default=0) < -1:
            raise InvalidShapeError(f"shape: got {given}; one length may be -1, and none lower")
        known = math.prod(length for length in shape if length != -1)
        if known:
            shape = tuple(x.size // known if length == -1 else length for length in shape)
        if -1 in shape or math.prod(shape) != x.size:
            raise InvalidShapeError(
                f"shape: {given} does not determine a shape for the {x.size} elements "
                f"of {list(x.shape)}"
            )
        return self.view(x, shape)

    def view(self, x: Node, shape: Shape) -> Node:
        """A new value with the elements of `x`, for a shape that is known to fit."""
        return Node(self, (x,), None, x.dtype, shape)

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        return self.view(g, node.args[0].shape)


class Detach(Op):
    """The same tensor, through which no gradient flows."""

    name = "detach"

    def __call__(self, x: Node) -> Node:
        return Node(self, (x,), None, x.dtype, x.shape)


class Roll(Op):
    """Shift elements along axes; those that leave one end come back at the other.

    Shifts are integers of any size and sign, and those on a repeated axis add up.
    """

    name = "roll"
    attributes = (
        Attribute("shifts", INTEGERS, "How far to shift, for each axis.", required=True),
        Attribute("axis", INTEGERS, "The axes. With none, the flattened tensor is rolled."),
    )
    example = {"x": [[1, 2, 3], [4, 5, 6]], "shifts": 1, "axis": 1}

    def __call__(self, x: Node, shifts: tuple[int, ...], axis: tuple[int, ...] | None) -> Node:
        """In the node, `attrs` is a shift for every axis, from 0 to below its length."""
        if len(shifts) != (1 if axis is None else len(axis)):
            raise InvalidArgumentError(
                f"shifts: got {len(shifts)}, but axis has {'none' if axis is None else len(axis)}; "
                "give one shift for each axis, or one shift and no axis"
            )
        if axis is None:
            return reshape.view(self(reshape.view(x, (x.size,)), shifts, (0,)), x.shape)
        totals = [0] * len(x.shape)
        for shift, each in zip(shifts, axis, strict=True):
            totals[normalize_axis(each, len(x.shape), "axis")] += shift
        attrs = tuple(total % max(n, 1) for total, n in zip(totals, x.shape, strict=True))
        return Node(self, (x,), attrs, x.dtype, x.shape)

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        return self(g, tuple(-shift for shift in node.attrs), tuple(range(len(g.shape))))


reshape = Reshape()
detach = Detach()
roll = Roll()
