"""Joining neighbouring regions into one `Rows` task, where each row depends on that row alone.

A reduction ends a region, so a softmax is several: the maximum; the exponential and its sum; the
quotient. Run in turn on a few rows at a time, they pass over memory once.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from opwire_core import pacing
from opwire_core.graph import Node
from opwire_core.symbolic import hint
from opwire_kernels.access import Access, Axis
from opwire_kernels.planning.lowering import TaskCall
from opwire_kernels.plans import Supports
from opwire_kernels.tasks import AxisLayout, Region, Rows, RowStage

MAX_STAGES = 16
MAX_INPUTS = 32
"""A task holds all its inputs at once."""
SMALL_BYTES = 1 << 20
"""Unrelated work whose results are this small may move ahead of a chain, rather than end it."""


class _Chain:
    """Regions that can run row by row. The first reduces rows of `length` elements."""

    def __init__(self, rows: int, length: int) -> None:
        self.rows, self.length = rows, length
        self.calls: list[TaskCall] = []
        self.inputs: dict[Node, None] = {}
        self.made: dict[Node, bool] = {}
        """Whether each value is complete row by row, which a sum down the columns is not."""
        self.postponed: list[TaskCall] = []
        self.awaited: set[Node] = set()
        """The results of the postponed calls, which run after the chain."""

    def add(self, call: TaskCall) -> None:
        assert isinstance(call.task, Region)
        self.calls.append(call)
        self.inputs.update((node, None) for node in call.inputs if node not in self.made)
        for node, reduce in zip(call.outputs, call.task.reductions, strict=True):
            self.made[node] = reduce is None or reduce.layout.inner == 1

    def takes(self, call: TaskCall) -> bool:
        """Whether this can be the next stage, by the rules of `Rows`."""
        region, rows, length = call.task, self.rows, self.length
        if not isinstance(region, Region) or region.size not in (rows, rows * length):
            return False
        layouts = AxisLayout(rows, length, 1), AxisLayout(1, rows, length)
        reads = zip(call.inputs, region.accesses, strict=True)
        return (
            len(self.calls) < MAX_STAGES
            and len(self.inputs) < MAX_INPUTS
            and all(each.layout in layouts for each in region.reductions if each)
            and all(self._is_local(node, access) for node, access in reads if node in self.made)
        )

    def can_postpone(self, call: TaskCall) -> bool:
        """Whether it only reduces a value with one element for each row, as a mean loss does."""
        region = call.task
        is_one_for_each = isinstance(region, Region) and region.size == self.rows
        return is_one_for_each and len(call.inputs) == 1 and call.outputs[0].size < self.rows

    def _is_local(self, node: Node, access: Access | None) -> bool:
        """Whether each row that is computed reads only the same row of the node."""
        local = [Access.flat(node.size)]
        if node.size == self.rows:
            local.append(Access((Axis(self.rows, 1), Axis(self.length, 0))).coalesced())
        return self.made[node] and access in local

    def tasks(
        self, readers: Mapping[Node, set[int]], results: Container[Node], supports: Supports
    ) -> list[TaskCall]:
        """Cut the chain into tasks. Each is the longest prefix that the back end supports."""
        done, pending = [], self.calls
        while pending:
            for count in range(len(pending), 1, -1):
                part = _Chain(self.rows, self.length)
                for call in pending[:count]:
                    part.add(call)
                if supports((call := part._fused(readers, results)).task):
                    break
            else:
                count, call = 1, pending[0]
            done.append(call)
            pending = pending[count:]
        return done + self.postponed

    def _fused(self, readers: Mapping[Node, set[int]], results: Container[Node]) -> TaskCall:
        number = {node: index for index, node in enumerate([*self.inputs, *self.made])}.__getitem__
        own = set(map(id, self.calls))
        stored = [node for node in self.made if node in results or not readers[node] <= own]
        stages = tuple(
            RowStage(region, tuple(map(number, inputs)))
            for region, inputs, _ in self.calls
            if isinstance(region, Region)
        )
        task = Rows(self.rows, self.length, len(self.inputs), stages, tuple(map(number, stored)))
        return TaskCall(task, list(self.inputs), stored)


def fuse_rows(
    calls: Sequence[TaskCall], results: Container[Node], supports: Supports
) -> list[TaskCall]:
    readers: defaultdict[Node, set[int]] = defaultdict(set)
    for call in calls:
        for node in call.inputs:
            readers[node].add(id(call))
    done: list[TaskCall] = []
    chain: _Chain | None = None

    for call in calls:
        pacing.check()
        if chain:
            is_related = any(node in chain.made for node in call.inputs)
            must_wait = not chain.awaited.isdisjoint(call.inputs)
            if is_related and not must_wait and chain.takes(call):
                chain.add(call)
                continue
            if _is_small(call.outputs) and not (is_related or must_wait or _chain_from(call)):
                done.append(call)
                continue
            if (is_related and chain.can_postpone(call)) or (must_wait and _is_single(call)):
                chain.postponed.append(call)
                chain.awaited.update(call.outputs)
                continue
            done += chain.tasks(readers, results, supports)
        if not (chain := _chain_from(call)):
            done.append(call)
    return done + chain.tasks(readers, results, supports) if chain else done


def _is_single(call: TaskCall) -> bool:
    return isinstance(call.task, Region) and call.task.size == 1


def _is_small(nodes: Sequence[Node]) -> bool:
    return sum(hint(node.type.nbytes) for node in nodes) <= SMALL_BYTES


def _chain_from(call: TaskCall) -> _Chain | None:
    """A chain that starts with this call, if it reduces rows."""
    if isinstance(call.task, Region):
        for reduce in filter(None, call.task.reductions):
            if reduce.layout.inner == 1 and reduce.layout.length > 1:
                chain = _Chain(*reduce.layout[:2])
                chain.add(call)
                return chain
    return None
