"""Sorting. The op gives positions, and `gather` then gives the values and their gradient."""

from typing import Any

from opwire_core import dtypes
from opwire_core.attributes import FLAG, INTEGER, Attribute, normalize_axis
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, show
from opwire_core.graph import Node, Shape
from opwire_core.ops.batching import Batched, Tracer
from opwire_core.ops.definition import Primitive, public
from opwire_core.ops.elementwise import as_dtype
from opwire_core.ops.error_models import EXACT
from opwire_core.ops.movement import reshape
from opwire_core.ops.slices import with_length


class Argsort(Primitive):
    """The int64 positions of the elements along an axis, from the least to the greatest.

    Equal elements keep their order, in either direction. NaN is greatest, and -0 equals 0.
    """

    error_model = EXACT
    accepts = dtypes.REAL
    differentiable = False
    attributes = (
        Attribute("axis", INTEGER, "The axis to sort along.", default=-1),
        Attribute("descending", FLAG, "Start from the greatest.", default=False),
        Attribute("count", INTEGER, "Give only so many of the first. With none, all."),
    )
    example = {"x": [3, 1, 2]}
    length_attributes = {"count": None}

    def __call__(self, x: Node, axis: int, descending: bool, count: int | None) -> Node:
        """In the node, `x` has an axis and a dtype of 32 or 64 bits."""
        if x.dtype not in self.accepts:
            raise InvalidDTypeError(f"x is {x.dtype}, which has no order; expected a real dtype")
        shape = x.shape or (1,)
        axis = normalize_axis(axis, len(shape), "axis")
        count = shape[axis] if count is None else count
        if not (0 if x.shape else 1) <= count <= shape[axis]:
            raise InvalidArgumentError(
                f"can't take the first {show(count)} along an axis of length {shape[axis]}"
            )
        if x.dtype.itemsize < 4:
            x = as_dtype(x, dtypes.float32 if x.dtype.inexact else dtypes.int32)
        args, result = (reshape.view(x, shape),), with_length(shape, axis, count)
        found = Node(self, args, (axis, descending), dtypes.int64, result)
        return reshape.view(found, x.shape and result)

    def batch(self, result: Shape, x: Batched, **attrs: Any) -> Tracer:
        return x.along(self.name, "axis", attrs)

    def partial_shape(self, x: Shape, axis: int, descending: bool, count: int | None) -> Shape:
        return x if count is None else with_length(x, axis % len(x), count)


argsort = public(Argsort())
