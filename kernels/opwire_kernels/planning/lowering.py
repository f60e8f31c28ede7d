"""Turning scheduled nodes into tasks."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from opwire_core import pacing
from opwire_core.graph import Node, Shape, scalar
from opwire_core.ops import scans
from opwire_core.ops.elementwise import Elementwise
from opwire_core.ops.sums import Reduction
from opwire_kernels.access import Access
from opwire_kernels.arithmetic.table import DIVIDES_BY_ZERO
from opwire_kernels.formulas import Formula, Input, Instruction
from opwire_kernels.planning.views import access_of, lowered, storage
from opwire_kernels.tasks import AxisLayout, Guard, Region, Scan, Task


class TaskCall(NamedTuple):
    """A task, with the nodes whose buffers it reads and writes."""

    task: Task
    inputs: list[Node]
    outputs: list[Node]


def lower(
    groups: Sequence[Sequence[Node]], results: Container[Node], known: Mapping[str, float]
) -> list[TaskCall]:
    """A call for each group. It stores the values that are results, or that others read."""
    reads = [_reads(group) for group in groups]
    needed = {storage(node) for nodes in reads for node in nodes}
    calls = []
    for group, inputs in zip(groups, reads, strict=True):
        pacing.check()
        stored = [node for node in group if node in needed or node in results]
        task = _region(group, inputs, stored, known) if _is_region(group) else _single(group[0])
        calls.append(TaskCall(task, list(map(storage, inputs)), stored))
    return calls


def _is_region(group: Sequence[Node]) -> bool:
    return isinstance(group[0].op, Elementwise | Reduction)


def _reads(group: Sequence[Node]) -> list[Node]:
    if not _is_region(group):
        return list(group[0].args)
    inside = set(group)
    return list(dict.fromkeys([arg for node in group for arg in node.args if arg not in inside]))


def _single(node: Node) -> Task:
    """The task for a node that is no part of a region."""
    if node.op is lowered:
        task: Task = node.attrs
        return task
    if not isinstance(node.op, scans.Scan):
        raise NotImplementedError(f"no kind of task runs {node.op}")
    axis, exclusive, reverse = node.attrs
    return Scan(node.op.name, AxisLayout.along(node.shape, axis), node.dtype, exclusive, reverse)


def _region(
    group: Sequence[Node],
    inputs: Sequence[Node],
    stored: Sequence[Node],
    known: Mapping[str, float],
) -> Region:
    """The task for a group of fused nodes. `known` has the numbers that the plan builds in."""
    nodes = [node for node in group if isinstance(node.op, Elementwise)]
    shape = (nodes or inputs)[0].shape
    index = {node: position for position, node in enumerate([*inputs, *nodes])}
    accesses = [None if node.op is scalar else _access(node, shape) for node in inputs]
    reductions = [node.attrs if isinstance(node.op, Reduction) else None for node in stored]
    formula = Formula(
        tuple(
            Input(node.dtype, access is None or access.is_uniform, _constant(node, known))
            for node, access in zip(inputs, accesses, strict=True)
        ),
        tuple(_instruction(node, index) for node in nodes),
        tuple(index[node if node in index else node.args[0]] for node in stored),
    )
    guards = (Guard(node.op.name, node.step) for node in nodes if _is_guarded(node))
    return Region(math.prod(shape), formula, tuple(accesses), tuple(reductions), tuple(guards))


def _access(node: Node, shape: Shape) -> Access:
    if node.size == math.prod(shape):
        return access_of(node)
    reshaped = access_of(node).reshaped(node.shape)
    assert reshaped
    return reshaped.broadcast(shape).coalesced()


def _constant(node: Node, known: Mapping[str, float]) -> float | None:
    if node.op is not scalar:
        return None
    is_plain = type(node.attrs) is int and node.attrs in (0, 1)
    return node.attrs if is_plain else known.get(node.attrs)


def _instruction(node: Node, index: Mapping[Node, int]) -> Instruction:
    assert isinstance(node.op, Elementwise)
    args = tuple(map(index.__getitem__, node.args))
    return Instruction(
        node.op.name, args, node.attrs, node.dtype, node.op.parameters, _is_guarded(node)
    )


def _is_guarded(node: Node) -> bool:
    return node.op.name in DIVIDES_BY_ZERO and not node.dtype.inexact
