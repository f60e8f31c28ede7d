"""A graph for one example, rewritten for a batch of them along a new first axis."""

from collections.abc import Sequence
from typing import NamedTuple

from opwire._bridge.batched_steps import for_batch, repeated
from opwire._bridge.graphs import Graph, Positions, in_order, new_input, variables
from opwire._graph.scripts import Spelling
from opwire._graph.tape import Handle, Origin, TapeEntry, check, record
from opwire._graph.values import LazyValue
from opwire_core.dtypes import Number


class Batch(NamedTuple):
    graph: Graph
    axes: tuple[int | None, ...]
    """For each output 0, or None if it is the same for every example and so has no new axis."""


def batch(graph: Graph, inputs: Positions, size: int) -> Batch:
    """These inputs get the new axis. What does not depend on them is shared with the original."""
    rewriter, new_inputs = _Rewriter(size), list(graph.inputs)
    for at in inputs:
        new_inputs[at] = rewriter.add_input(graph.inputs[at])
    # The tape can hold values that no output is made from, and values can be off the tape.
    entries = [each for each in graph.tape if isinstance(each, TapeEntry) and any(each.parents)]
    roots = [*(x.value for x in graph.outputs), *(arg for each in entries for arg in each.args)]
    for value in in_order(variables(roots), lambda value: variables(value.args)):
        rewriter.add_value(value)
    for entry in entries:
        rewriter.add_entry(entry)
    outputs = [rewriter.handle(each.value, each.origin) for each in graph.outputs]
    pairs = list(zip(outputs, graph.outputs, strict=True))
    axes = tuple(0 if new else None for new, _ in pairs)
    return Batch(Graph(new_inputs, [new or old for new, old in pairs]), axes)


class _Rewriter:
    """Holds the batched form of each value and each origin that has one."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: dict[LazyValue, LazyValue] = {}
        self._origins: dict[Origin | None, Origin | None] = {}

    def add_input(self, old: Handle) -> Handle:
        new = new_input(old.value.type.dtype, (self._size, *old.value.type.shape))
        self._values[old.value] = new.value
        if old.origin:
            self._origins[old.origin] = new.origin
        return new

    def add_value(self, value: LazyValue) -> None:
        parents = [None] * len(value.args)
        if value.op and (new := self._record(value.op.spelling, value.args, parents)):
            new.value.site = value.site
            self._values[value] = new.value

    def add_entry(self, entry: TapeEntry) -> None:
        if new := self._record(entry.spelling, entry.args, entry.parents):
            self._origins[entry] = new.origin

    def handle(self, value: LazyValue, origin: Origin | None) -> Handle | None:
        """None if neither is batched. After a write off the tape, one may be and the other not."""
        new_value, new_origin = self._values.get(value), self._origins.get(origin)
        if new_value is None and new_origin is None:
            return None
        if new_value is None or (origin and new_origin is None):
            copies = record(Spelling(repeated, (self._size,)), [Handle(value, origin)], True)
            return Handle(new_value or copies.value, new_origin or copies.origin)
        return Handle(new_value, new_origin)

    def _record(
        self,
        spelling: Spelling,
        args: Sequence[LazyValue | Number],
        parents: Sequence[Origin | None],
    ) -> Handle | None:
        operands: list[Handle | Number] = []
        batched = []
        for arg, parent in zip(args, parents, strict=True):
            if isinstance(arg, LazyValue):
                if new := self.handle(arg, parent):
                    batched.append(len(operands))
                operands.append(new or Handle(arg, parent))
            else:
                operands.append(arg)
        if not batched:
            return None
        parameters = check(spelling, args), tuple(batched), self._size
        rewritten = Spelling(for_batch, parameters, device=spelling.device, called=spelling.name)
        return record(rewritten, operands, True)
