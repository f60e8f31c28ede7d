"""Turning scheduled nodes into tasks."""

import math
from collections.abc import Sequence

from opwire_core.graph import Node, Shape, scalar
from opwire_core.ops import arithmetic, movement, powers, sums
from opwire_kernels.tasks import Instruction, Layout, Operand, Region, Roll, Scan, Sum, Task

_DIVIDING = (arithmetic.floor_divide, arithmetic.trunc_divide, powers.pow_)


def lower_single(node: Node) -> Task:
    """The task for a node that is not elementwise."""
    x = node.args[0]
    if node.op is sums.sum_:
        return Sum(
            _layout(x.shape, range(min(node.attrs, default=0), max(node.attrs, default=-1) + 1)),
            x.dtype,
            node.dtype,
        )
    if node.op is movement.roll:
        return _roll(node)
    axis, exclusive, reverse = node.attrs
    return Scan(node.op.name, _layout(x.shape, range(axis, axis + 1)), x.dtype, exclusive, reverse)


def lower_group(nodes: Sequence[Node], inputs: Sequence[Node], stored: Sequence[Node]) -> Region:
    """The task for a group of elementwise nodes."""
    index = {node: position for position, node in enumerate([*inputs, *nodes])}
    tensors = [node for node in inputs if node.op is not scalar]
    shape, strides = _merge_axes(nodes[0].shape, {node.shape for node in tensors})
    operands = (
        Operand(node.dtype, None if node.op is scalar else strides[node.shape]) for node in inputs
    )
    instructions = (
        Instruction(
            node.op.name,
            tuple(index[arg] for arg in node.args),
            node.attrs,
            node.dtype,
            node.step if node.op in _DIVIDING and not node.dtype.inexact else "",
        )
        for node in nodes
    )
    return Region(
        shape, tuple(operands), tuple(instructions), tuple(map(index.__getitem__, stored))
    )


def _layout(shape: Shape, axes: range) -> Layout:
    parts = shape[: axes.start], shape[axes.start : axes.stop], shape[axes.stop :]
    return Layout(*map(math.prod, parts))


def _roll(node: Node) -> Roll:
    shape: list[int] = []
    shifts: list[int] = []
    for length, shift in zip(node.shape, node.attrs, strict=True):
        if shape and not shift:
            shape[-1] *= length
            shifts[-1] *= length
        else:
            shape.append(length)
            shifts.append(shift)
    return Roll(tuple(shape), tuple(shifts), node.dtype)


def _merge_axes(full: Shape, shapes: set[Shape]) -> tuple[Shape, dict[Shape, tuple[int, ...]]]:
    """`full` in as few axes as broadcasting `shapes` to it allows, and the strides of each."""
    lengths: list[int] = []
    present: list[set[Shape]] = []
    for axis in range(-1, -len(full) - 1, -1):
        having = {shape for shape in shapes if len(shape) >= -axis and shape[axis] != 1}
        if present and present[-1] == having:
            lengths[-1] *= full[axis]
        elif full[axis] != 1:
            lengths.append(full[axis])
            present.append(having)
    if not lengths:
        lengths, present = [1], [shapes]

    strides = {}
    for shape in shapes:
        steps, stride = [], 1
        for length, having in zip(lengths, present, strict=True):
            steps.append(stride if shape in having else 0)
            stride *= length if shape in having else 1
        strides[shape] = tuple(reversed(steps))
    return tuple(reversed(lengths)), strides
