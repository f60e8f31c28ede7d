"""Joining neighbouring tasks into one `Rows` task, where each row depends on that row alone.

A reduction ends a region, so a softmax is several: the maximum; the exponential and its sum; the
quotient. A `concat` ends one too, as in a rotary embedding. Run in turn on a few rows at a time,
such tasks pass over memory once.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from itertools import zip_longest

from opwire_core import pacing
from opwire_core.graph import Node
from opwire_core.symbolic import hint
from opwire_kernels.access import Access
from opwire_kernels.planning.lowering import TaskCall
from opwire_kernels.plans import Supports
from opwire_kernels.tasks import FUSED_SIZE, AxisLayout, Copy, Region, Rows, RowStage

MAX_STAGES = 16
MAX_INPUTS = 32
"""A task holds all its inputs at once."""
SMALL_BYTES = 1 << 20
"""Unrelated work whose results are this small may move ahead of a chain, rather than end it."""


class _Chain:
    """Calls that can run row by row, from one that reduces or joins rows of `length` elements."""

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
        self.calls.append(call)
        self.inputs.update((node, None) for node in call.inputs if node not in self.made)
        reductions = call.task.reductions if isinstance(call.task, Region) else [None]
        for node, reduce in zip(call.outputs, reductions, strict=True):
            self.made[node] = reduce is None or reduce.layout.inner == 1

    def takes(self, call: TaskCall) -> bool:
        """Whether this can be the next stage, by the rules of `Rows`."""
        task, rows, length = call.task, self.rows, self.length
        if isinstance(task, Region):
            layouts = AxisLayout(rows, length, 1), AxisLayout(1, rows, length)
            writes_rows = all(each.layout in layouts for each in task.reductions if each)
        elif isinstance(task, Copy):
            writes_rows = _joins_rows(task, rows)
        else:
            return False
        reads = zip(call.inputs, task.accesses, strict=True)
        return (
            writes_rows
            and task.size <= rows * length
            and task.size % rows == 0
            and len(self.calls) < MAX_STAGES
            and len(self.inputs) < MAX_INPUTS
            and all(self._is_local(node, access) for node, access in reads if node in self.made)
        )

    def meets(self, call: TaskCall, following: TaskCall | None) -> bool:
        """Whether a call reduces rows of another tensor, which the next combines with the chain's.

        The gradient of a log-softmax has such a call: the sum of the gradient in its result.
        """
        read = following.inputs if following else ()
        return (
            isinstance(call.task, Region)
            and all(each and each.layout.outer == self.rows for each in call.task.reductions)
            and any(node in read for node in call.outputs)
            and any(node in self.made for node in read)
        )

    def can_postpone(self, call: TaskCall) -> bool:
        """Whether it only reduces a value with one element for each row, as a mean loss does."""
        region = call.task
        is_one_for_each = isinstance(region, Region) and region.size == self.rows
        return is_one_for_each and len(call.inputs) == 1 and call.outputs[0].size < self.rows

    def preceded_by(self, first: TaskCall) -> "_Chain | None":
        """A chain of that call and then these, if each can be a stage of it."""
        longer = _Chain(self.rows, self.length)
        for call in first, *self.calls:
            if not longer.takes(call):
                return None
            longer.add(call)
        return longer

    def _is_local(self, node: Node, access: Access | None) -> bool:
        """Whether each row that is computed reads only the same row of the node."""
        return self.made[node] and bool(access and access.keeps_to_rows(self.rows, node.size))

    def tasks(
        self, readers: Mapping[Node, set[int]], results: Container[Node], supports: Supports
    ) -> list[TaskCall]:
        """Cut the chain into tasks. Each is the longest prefix that the back end supports."""

        def fused(calls: Sequence[TaskCall]) -> TaskCall | None:
            part = _Chain(self.rows, self.length)
            for call in calls:
                part.add(call)
            call = part._fused(readers, results)
            return call if supports(call.task) else None

        done, pending = [], self.calls
        while pending:
            count, call = 1, pending[0]
            # A back end that refuses the first two would refuse more.
            if len(pending) > 1 and (pair := fused(pending[:2])):
                longer = ((n, fused(pending[:n])) for n in range(len(pending), 2, -1))
                count, call = next(((n, each) for n, each in longer if each), (2, pair))
            done.append(call)
            pending = pending[count:]
        return done + self.postponed

    def _fused(self, readers: Mapping[Node, set[int]], results: Container[Node]) -> TaskCall:
        number = {node: index for index, node in enumerate([*self.inputs, *self.made])}.__getitem__
        own = set(map(id, self.calls))
        stored = [node for node in self.made if node in results or not readers[node] <= own]
        stages = tuple(
            RowStage(task, tuple(map(number, inputs)))
            for task, inputs, _ in self.calls
            if isinstance(task, Region | Copy)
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

    for call, following in zip_longest(calls, calls[1:]):
        pacing.check()
        if chain:
            is_related = any(node in chain.made for node in call.inputs)
            must_wait = not chain.awaited.isdisjoint(call.inputs)
            belongs = is_related or chain.meets(call, following)
            if belongs and not must_wait and chain.takes(call):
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
        elif done and _makes_a_part(done[-1], call) and (longer := chain.preceded_by(done[-1])):
            chain = longer
            done.pop()
    return done + chain.tasks(readers, results, supports) if chain else done


def _is_single(call: TaskCall) -> bool:
    return isinstance(call.task, Region) and call.task.size == 1


def _is_small(nodes: Sequence[Node]) -> bool:
    return sum(hint(node.type.nbytes) for node in nodes) <= SMALL_BYTES


def _chain_from(call: TaskCall) -> _Chain | None:
    """A chain that starts with this call, if it reduces rows, or is a large `concat` of them."""
    task, chain = call.task, None
    if isinstance(task, Region):
        layouts = (each.layout for each in task.reductions if each)
        chain = next((_Chain(*x[:2]) for x in layouts if x.inner == 1 and x.length > 1), None)
    elif isinstance(task, Copy) and task.size >= FUSED_SIZE and task.moves[-1].target.axes:
        rows = task.moves[-1].target.axes[0].length
        chain = _Chain(rows, task.size // rows) if _joins_rows(task, rows) else None
    if chain:
        chain.add(call)
    return chain


def _makes_a_part(call: TaskCall, copy: TaskCall) -> bool:
    """Whether `copy` is a `Copy` that reads this call's result, so that a chain may start there."""
    return isinstance(copy.task, Copy) and call.outputs[0] in copy.inputs


def _joins_rows(task: Copy, rows: int) -> bool:
    """Whether it fills each row with parts. One that overwrites is better done in place."""
    targets = [move.target for move in task.moves]
    are_parts = len(targets) > 1 and sum(each.size for each in targets) == task.size
    return are_parts and all(each.keeps_to_rows(rows, task.size) for each in targets)
