"""Checking indices ahead of time, so that a scatter can write over a donated tensor.

Nothing may be overwritten while a check on data can still fail, and a scatter checks its own
indices. So from the first scatter into a donated tensor on, each index is checked as soon as it
exists, by a gather whose result nobody reads.
"""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace

from opwire_core.dtypes import DType, int64
from opwire_core.graph import Node, input_
from opwire_kernels.planning.lowering import TaskCall
from opwire_kernels.planning.views import lowered
from opwire_kernels.tasks import Arange, AxisLayout, Gather, Picks, Scatter, Task


def check_indices_early(calls: list[TaskCall], donated: Container[str]) -> list[TaskCall]:
    made = {node: call.outputs[0] for call in calls for node in call.outputs}
    checks: defaultdict[Node | None, list[TaskCall]] = defaultdict(list)
    """By the first output of the call that they follow. Those under None go first."""
    checked: set[tuple[Node, Picks]] = set()
    rewritten, target = [], None
    for task, inputs, outputs in calls:
        if not target and isinstance(task, Scatter) and inputs[0].op is input_:
            target = inputs[0] if inputs[0].attrs in donated else None
        if target and isinstance(task, Gather | Scatter):
            index, picks = inputs[1], _each_index_once(task.picks)
            if (key := (index, replace(picks, step=""))) not in checked:
                checked.add(key)
                checks[made.get(index)] += _check(index, picks, target)
            task = replace(task, picks=replace(task.picks, is_checked=True))
        rewritten.append(TaskCall(task, inputs, outputs))
    return [*checks[None], *(x for call in rewritten for x in (call, *checks[call.outputs[0]]))]


def _each_index_once(picks: Picks) -> Picks:
    index = picks.index.with_axes(axis for axis in picks.index.axes if axis.stride).coalesced()
    return Picks(AxisLayout(1, picks.layout.length, 1), index.size, index, picks.step)


def _check(index: Node, picks: Picks, target: Node) -> list[TaskCall]:
    """Any buffer that is long enough will do to gather from, and `target` usually is."""

    def call(task: Task, dtype: DType, size: int, *inputs: Node) -> TaskCall:
        return TaskCall(task, list(inputs), [Node(lowered, inputs, task, dtype, (size,))])

    length = picks.layout.length
    calls = [] if target.size >= length else [call(Arange(length), int64, length)]
    source = calls[0].outputs[0] if calls else target
    return [*calls, call(Gather(source.dtype, picks), source.dtype, picks.count, source, index)]
