"""Ordering a graph's nodes, and grouping the elementwise ones to run fused.

Nodes are visited in the caller's own order. An elementwise node is not emitted at once: it joins
the open group of its shape, which is emitted when some other work needs one of its values. An open
group keeps its inputs alive for longer than eager execution would. So the scheduler counts those
bytes, and emits groups early to keep the peak near the eager one.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opwire_core import pacing
from opwire_core.graph import Node, Shape, ancestors
from opwire_core.ops.elementwise import Elementwise
from opwire_core.ops.sums import Reduction
from opwire_core.symbolic import estimate, hint
from opwire_kernels.planning.views import is_leaf, lowered, storage, view

# These bound the time to compile a group, and the arguments of its kernel.
MAX_GROUP_NODES = 64
MAX_GROUP_INPUTS = 24
MAX_EXCESS_BYTES = 6 << 20
"""What the open groups together may hold, beyond what eager execution would."""


class _Key(NamedTuple):
    shape: Shape
    is_ready: bool
    """Whether it has single numbers that need no other work, such as a gradient's seed.

    They have groups of their own, so that they don't wait for the loss.
    """


@dataclass(eq=False)
class _Group:
    """Elementwise nodes of one shape, which more may still join."""

    key: _Key
    nodes: list[Node] = field(default_factory=list)
    inputs: set[Node] = field(default_factory=set)
    followers: list[Node] = field(default_factory=list)
    """Reductions and scans of its values. They wait too, so that the sum of a loss does not
    separate the forward pass from the backward one."""
    excess: int = 0
    """The bytes that emitting it now would free, less those that it would have to store."""

    def in_order(self) -> list[list[Node]]:
        """The group, with its values' reductions that share one layout; then other followers."""
        own = set(self.nodes)
        ready = [n for n in self.followers if isinstance(n.op, Reduction) and n.args[0] in own]
        if ready and any(_is_row_result(x, ready[0].args[0].size) for x in self.inputs):
            ready = []  # so that row fusion can take the group, as from a loss to its gradient
        # A reduction of rows is preferred, since row fusion starts from one.
        lines = {node: (node.attrs.layout, node.attrs.layout_of_parts) for node in ready}
        chosen = min(lines.values(), key=lambda own: own[0].inner > 1, default=None)
        joined = [node for node in ready if lines[node] == chosen]
        return [self.nodes + joined, *([node] for node in self.followers if node not in joined)]


def _is_row_result(node: Node, rows: int) -> bool:
    source = storage(node)
    is_of_rows = isinstance(source.op, Reduction) and source.attrs.layout.inner == 1
    return is_of_rows and source.size == rows


def schedule(outputs: Sequence[Node]) -> list[list[Node]]:
    """The work behind `outputs`, in order: elementwise nodes in groups, and other nodes alone."""
    nodes = [node for node in ancestors(outputs) if node.op is not view and not is_leaf(node)]
    scheduler = _Scheduler(Counter(map(storage, [*outputs, *[x for n in nodes for x in n.args]])))
    for node in nodes:
        pacing.check()
        scheduler.visit(node)
    return scheduler.finish()


def _bytes(node: Node) -> int:
    """A node's bytes, as an estimate that adds few guards to a symbolic plan.

    Any order gives the same results. So a plan is reused until a tensor is both large, and far
    larger than it was planned for.
    """
    nbytes = node.type.nbytes
    return estimate(nbytes, up_to=max(4 * hint(nbytes), MAX_EXCESS_BYTES // 3))


class _Scheduler:
    def __init__(self, uses: Counter[Node]) -> None:
        self._uses = uses
        """For each buffer, the uses that are still to be visited. Being an output is one."""
        self._done: list[list[Node]] = []
        self._open: dict[_Key, _Group] = {}
        self._waits_in: dict[Node, _Group] = {}
        self._readers: defaultdict[Node, set[_Group]] = defaultdict(set)
        self._ready: set[Node] = set()
        self._excess = 0
        """The sum of the open groups' positive excesses."""

    def visit(self, node: Node) -> None:
        group = self._group_for(node)
        if group is None:
            self._make_room()
            self._done.append([node])
        else:
            (group.nodes if isinstance(node.op, Elementwise) else group.followers).append(node)
            group.inputs.update([arg for arg in node.args if arg not in self._waits_in])
            self._waits_in[node] = group
            self._charge(group, -_bytes(node))
        for buffer in map(storage, node.args):
            self._use(buffer, group)
        if group and (
            len(group.nodes) + len(group.followers) >= MAX_GROUP_NODES
            or len(group.inputs) >= MAX_GROUP_INPUTS
        ):
            self._close(group)

    def finish(self) -> list[list[Node]]:
        for group in list(self._open.values()):
            self._close(group)
        return self._done

    def _group_for(self, node: Node) -> _Group | None:
        """The group that a node waits in, if any. The other groups that it reads are emitted."""
        if isinstance(node.op, Elementwise):
            buffers = map(storage, node.args)
            if node.size == 1 and all(is_leaf(each) or each in self._ready for each in buffers):
                self._ready.add(node)
            key = _Key(node.shape, node in self._ready)
            for arg in node.args:
                if not isinstance(arg.op, Elementwise) or (arg.shape, arg in self._ready) != key:
                    self._require(arg)
            return self._open.setdefault(key, _Group(key))
        for arg in node.args[node.op is not lowered :]:
            self._require(arg)
        return None if node.op is lowered else self._waits_in.get(storage(node.args[0]))

    def _use(self, buffer: Node, reader: _Group | None) -> None:
        if is_leaf(buffer):
            return
        home = self._waits_in.get(buffer)
        if reader and not home:
            self._readers[buffer].add(reader)
        self._uses[buffer] -= 1
        if not self._uses[buffer]:  # eager execution would free it here
            for group in [home] if home else self._readers.pop(buffer, ()):
                if self._open.get(group.key) is group:
                    self._charge(group, _bytes(buffer))

    def _charge(self, group: _Group, nbytes: int) -> None:
        self._excess += max(group.excess + nbytes, 0) - max(group.excess, 0)
        group.excess += nbytes

    def _require(self, node: Node) -> None:
        if (buffer := storage(node)) in self._waits_in:
            self._make_room()
            if group := self._waits_in.get(buffer):
                self._close(group)

    def _make_room(self) -> None:
        """Before more is allocated, emit the groups that hold the most, if they hold too much."""
        if self._excess > MAX_EXCESS_BYTES:
            for group in sorted(self._open.values(), key=lambda each: -each.excess):
                if self._excess > MAX_EXCESS_BYTES // 2:
                    self._close(group)

    def _close(self, group: _Group) -> None:
        self._done.extend(group.in_order())
        self._excess -= max(group.excess, 0)
        del self._open[group.key]
        for node in group.nodes + group.followers:
            del self._waits_in[node]
