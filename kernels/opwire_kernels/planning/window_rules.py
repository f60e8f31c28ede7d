"""Lowering rules for sorting and for sliding windows."""

import math
from collections.abc import Callable

from opwire_core.graph import Node, Op
from opwire_core.ops.convolution import argmax_pool2d, conv2d
from opwire_core.ops.sorting import argsort
from opwire_kernels.access import Access, Axis
from opwire_kernels.planning.lowering_rules import _for_blas, _lowered, _operand
from opwire_kernels.planning.views import dense, storage
from opwire_kernels.tasks import ArgmaxPool, Argsort, AxisLayout, Conv, Matmul

FEW_COLUMNS = 32
"""A matmul for each example pays only if an example has at least this many windows."""


def _argsort(node: Node) -> Node:
    (x,), (axis, descending) = node.args, node.attrs
    task = Argsort(x.dtype, AxisLayout.along(x.shape, axis), node.shape[axis], descending)
    return _lowered(node, task, [storage(dense(x))])


def _pictures(x: Node) -> tuple[Node, Access]:
    """The buffer of `x`, and an access to it whose rows are contiguous."""

    def suits(access: Access) -> bool:
        last = access.axes[-1]
        return (last.stride == 1 or last.length == 1) and not any(x.shift for x in access.axes)

    buffer, access = _operand(x, x.shape, suits)
    return buffer, access.with_axes([*access.axes[:-1], Axis(x.shape[-1], 1)])


def _argmax_pool(node: Node) -> Node:
    x, access = _pictures(node.args[0])
    grouped = access.with_axes([*access.axes[:2], Axis(1, 0), *access.axes[2:]])
    return _lowered(node, ArgmaxPool(x.dtype, grouped, node.attrs), [x])


def _conv(node: Node) -> Node:
    (x, access), weight = _pictures(node.args[0]), node.args[1]
    task = Conv(node.dtype, access, weight.shape[1], *node.attrs)
    if product := _as_matmul(task):
        return _lowered(node, product, [storage(dense(weight)), x])
    return _lowered(node, task, [x, storage(dense(weight))])


def _as_matmul(task: Conv) -> Matmul | None:
    """The filters times the windows, if those lie in `x` as a matrix does. 1 x 1 windows do."""
    batch, groups, channels, *plane = task.x.axes
    pairs = list(zip(plane, task.slides, strict=True))
    if task.depth == 1 or any(x.padding or x.reach > axis.length for axis, x in pairs):
        return None
    taps = [channels, *(Axis(x.taps, x.dilation * axis.stride) for axis, x in pairs)]
    places = [Axis(x.windows, x.stride * axis.stride) for axis, x in pairs]
    stack, places = (
        ([groups], [batch, *places]) if task.is_batch_inside else ([batch, groups], places)
    )
    lengths, columns = tuple(x.length for x in stack), math.prod(x.length for x in places)
    if columns < FEW_COLUMNS and math.prod(lengths) > groups.length:
        return None
    windows = task.x.with_axes([*stack, *taps, *places]).reshaped((*lengths, task.depth, columns))
    if not windows or not (windows := _for_blas(windows)):
        return None
    filters = Access.dense((groups.length, task.filters, task.depth))
    filters = filters.broadcast((*lengths, task.filters, task.depth))
    return Matmul(task.dtype, filters, windows, (task.dtype, task.dtype))


RULES: dict[Op, Callable[[Node], Node]] = {
    argsort: _argsort,
    conv2d: _conv,
    argmax_pool2d: _argmax_pool,
}
