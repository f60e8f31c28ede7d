"""Reductions as tasks along one axis. The cuts that are made here decide the last bits of sums.

So each follows from shapes, axes and dtypes alone.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from opwire_core import dtypes
from opwire_core.dtypes import Kind
from opwire_core.graph import Node, Shape, scalar
from opwire_core.ops.along_axes import Ordering
from opwire_core.ops.arithmetic import divide
from opwire_core.ops.elementwise import as_dtype, cast
from opwire_core.ops.sums import Reduction, mean, sum_, sum_of_widened
from opwire_kernels.planning import views
from opwire_kernels.planning.views import storage
from opwire_kernels.tasks import FUSED_SIZE, AxisLayout, Reduce

MIN_PARTED_LINE, MIN_PART = 1 << 16, 128
"""The least length at which a line is reduced in parts, and that of a row which is one."""
MIN_FIRST_LINE = 16
"""The fewest elements in the axes after a gap, for those to be reduced first."""

Rewrite = Callable[[Node], Node]


def lowered(node: Node, op: Reduction, rewrite: Rewrite) -> Node:
    """The node with a `Reduce` for its `attrs`. `rewrite` simplifies any others that it takes."""
    (x,) = node.args
    reduced = [axis for axis in node.attrs if x.shape[axis] > 1]
    if op in (sum_, mean) and _is_cast_from_float32(x):  # These add float32 in float64 anyway.
        x = x.args[0]
    is_exact = _is_exact(node, x)
    if is_exact and (order := views.order_in_memory(x)):
        axes = sorted(map(order.index, node.attrs))
        turned = op.over(views.permuted(x, order), axes, node.dtype)
        return views.unpermuted(lowered(turned, op, rewrite), order)
    if (is_exact or _fits_float64(node)) and (first := _after_gap(x.shape, reduced)):
        return _in_two_passes(node, op, x, first, rewrite)
    # The axes that are reduced move up to the last of them, and so become one.
    last = max(reduced, default=-1)
    outer = [axis for axis in range(last) if axis not in reduced]
    groups = outer, reduced, range(last + 1, len(x.shape))
    layout = AxisLayout(*(math.prod(x.shape[axis] for axis in group) for group in groups))
    task = Reduce(op.name, layout, node.dtype)
    if len(reduced) > 1 and not is_exact:
        task = _in_parts(task, x.shape[last], is_matrix=len(reduced) == 2)
    x = views.permuted(x, [axis for group in groups for axis in group])
    return Node(op, (storage(x) if views.is_dense(x) else x,), task, node.dtype, node.shape)


def _in_two_passes(
    node: Node, op: Reduction, x: Node, first_axes: Sequence[int], rewrite: Rewrite
) -> Node:
    """Reduce those axes, then the others. Float sums stay in float64, and a mean divides last."""

    def made(new: Node) -> Node:
        new.step = node.step
        return rewrite(new)

    between = node.dtype if _is_exact(node, x) else dtypes.widest(x.dtype)
    each = sum_ if op is mean else op
    part = made(each.over(x, first_axes, between))
    if op is not mean:
        return made(op.over(part, node.attrs, node.dtype))
    total = made(sum_.over(part, node.attrs, between))
    return made(as_dtype(made(divide(total, scalar(x.size // node.size, between))), node.dtype))


def _is_exact(node: Node, x: Node) -> bool:
    """Whether any order gives the same result."""
    return isinstance(node.op, Ordering) or not (x.dtype.inexact or node.dtype.inexact)


def _fits_float64(node: Node) -> bool:
    """Whether it adds floats so narrow that no partial sum can overflow in float64."""
    dtype = node.args[0].dtype
    is_narrow = dtype.kind is Kind.FLOAT and dtype is not dtypes.float64
    return node.op is sum_of_widened or (node.op in (sum_, mean) and is_narrow)


def _after_gap(shape: Shape, reduced: Sequence[int]) -> list[int]:
    """If the axes lie apart: those after the last gap, to be reduced first, where they lie."""
    kept = [axis for axis, length in enumerate(shape) if length > 1 and axis not in reduced]
    gap = max((axis for axis in kept if reduced and reduced[0] < axis < reduced[-1]), default=None)
    if gap is None or math.prod(shape) < FUSED_SIZE:
        return []
    axes = [axis for axis in reduced if axis > gap]
    return axes if math.prod(shape[axis] for axis in axes) >= MIN_FIRST_LINE else []


def _in_parts(task: Reduce, last_axis: int, is_matrix: bool) -> Reduce:
    """A long line of several axes is reduced by rows first, and a narrow matrix by columns.

    Unlike the flat order, those can be followed quickly in a transposed operand too. Only a lone
    line goes by columns, since fused rows need each line's parts to follow each other.
    """
    outer, length, inner = task.layout
    if inner > 1 or length < MIN_PARTED_LINE:
        return task
    if last_axis >= MIN_PART:
        return replace(task, parts=length // last_axis)
    by_columns = replace(task, parts=last_axis, is_interleaved=True)
    return by_columns if is_matrix and outer == 1 and by_columns.layout_of_parts.is_narrow else task


def _is_cast_from_float32(x: Node) -> bool:
    is_double = x.op is cast and x.dtype is dtypes.float64
    return is_double and x.args[0].type == (dtypes.float32, x.shape)
