"""Reductions and scans beyond the sum and the cumulative product."""

import math
from collections.abc import Callable

from opwire_core import dtypes
from opwire_core.attributes import FLAG, INTEGER, Attribute, normalize_axis
from opwire_core.dtypes import DType
from opwire_core.errors import InvalidDTypeError, InvalidShapeError
from opwire_core.graph import Node
from opwire_core.ops.arithmetic import conjugate, divide
from opwire_core.ops.choices import where
from opwire_core.ops.comparisons import equal, greater, less
from opwire_core.ops.definition import public
from opwire_core.ops.elementwise import as_dtype, full
from opwire_core.ops.error_models import ErrorModel
from opwire_core.ops.movement import reshape
from opwire_core.ops.scans import Scan, Sweep, cumprod_gradient
from opwire_core.ops.slices import Box, put_slice, transpose
from opwire_core.ops.sums import KEEPDIM, Reduction, sum_

_ONE_AXIS = Attribute("axis", INTEGER, "The axis. With none, the tensor is flattened.")


class Prod(Reduction):
    """The product over axes, carried in float64 or complex128 and rounded once.

    The gradient never divides, so it is right at zeros. int32 and int64 keep their dtype and wrap;
    bool and smaller integers give int64.
    """

    error_model = ErrorModel("product", "product")
    of_nothing = 1

    def __call__(self, x: Node, axis: tuple[int, ...] | None, keepdim: bool) -> Node:
        if not x.dtype.inexact and x.dtype is not dtypes.int32:
            x = as_dtype(x, dtypes.int64)
        return self.reduce(x, axis, keepdim, x.dtype)

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        # Lay the factors of each product in a row. The product is then the last element of a
        # cumprod, whose gradient never divides.
        (x,) = node.args
        perm = (*(axis for axis in range(len(x.shape)) if axis not in node.attrs), *node.attrs)
        moved = transpose(conjugate(x), perm)
        shape = node.size, math.prod(x.shape[axis] for axis in node.attrs)
        last = Box.of(shape, {1: slice(-1, None)})
        weights = put_slice.at(full(0, x.dtype, shape), reshape.view(g, (node.size, 1)), last)
        rows = cumprod_gradient.along(Sweep(1, False, False), reshape.view(moved, shape), weights)
        return transpose.undo(reshape.view(rows, moved.shape), perm)


class Ordering(Reduction):
    """A reduction that compares elements, and so needs real numbers and at least one."""

    accepts = dtypes.REAL
    error_model = ErrorModel(0, 1)

    def reduce(self, x: Node, axis: tuple[int, ...] | None, keepdim: bool, dtype: DType) -> Node:
        if x.dtype not in self.accepts:
            raise InvalidDTypeError(f"x is {x.dtype}, which has no order; expected a real dtype")
        result = super().reduce(x, axis, keepdim, dtype)
        if x.shape and any(x.shape[each] == 0 for each in axis or range(len(x.shape))):
            raise InvalidShapeError(
                f"x has shape {list(x.shape)}; there is no {self.name} along an empty axis"
            )
        return result


class Extremum(Ordering):
    beats: Callable[[Node, Node], Node]

    def __call__(self, x: Node, axis: tuple[int, ...] | None, keepdim: bool) -> Node:
        return self.reduce(x, axis, keepdim, x.dtype)

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        (x,) = node.args
        ties = sum_.over(equal(x, node), node.attrs, dtypes.int64)
        # No element equals a NaN. Then none is beaten either, and all get a gradient of NaN.
        share = where(equal(ties, 0), math.nan, divide(g, ties))
        return where(self.beats(node, x), 0, share)


class Max(Extremum):
    """The greatest element over axes; NaN if any is. Those that tie share the gradient equally."""

    beats = staticmethod(greater)


class Min(Extremum):
    """The least element over axes; NaN if any is. Those that tie share the gradient equally."""

    beats = less


class Position(Ordering):
    """The position of an extreme element. Its node reduces exactly one axis."""

    attributes = (_ONE_AXIS, KEEPDIM)
    differentiable = False

    def __call__(self, x: Node, axis: int | None, keepdim: bool) -> Node:
        if axis is not None and x.shape:
            return self.reduce(x, (axis,), keepdim, dtypes.int64)
        found = self.reduce(reshape.view(x, (x.size,)), (axis or 0,), False, dtypes.int64)
        return reshape.view(found, (1,) * len(x.shape) if keepdim else ())


class Argmax(Position):
    """The int64 position of the first greatest element along an axis, or of the first NaN."""


class Argmin(Position):
    """The int64 position of the first least element along an axis, or of the first NaN."""


class Cumsum(Scan):
    """The cumulative sum, carried in float64 or complex128 and rounded once.

    Integers and bools give int64.
    """

    error_model = ErrorModel("sum", "sum")
    attributes = (
        _ONE_AXIS,
        Attribute("exclusive", FLAG, "Leave out each element's own term.", default=False),
        Attribute("reverse", FLAG, "Run from the last element to the first.", default=False),
    )
    example = {"x": [3, 0, 5, 2], "axis": 0}

    def __call__(self, x: Node, axis: int | None, exclusive: bool, reverse: bool) -> Node:
        sweep = Sweep(normalize_axis(axis or 0, max(len(x.shape), 1), "axis"), exclusive, reverse)
        shape = (x.size,) if axis is None else x.shape
        terms = reshape.view(x if x.dtype.inexact else as_dtype(x, dtypes.int64), shape or (1,))
        return reshape.view(self.along(sweep, terms), shape)

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        return self.along(node.attrs.turned(), g)


prod = public(Prod())
max_ = public(Max())
min_ = public(Min())
argmax = public(Argmax())
argmin = public(Argmin())
cumsum = public(Cumsum())
