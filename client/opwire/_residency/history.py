"""History: the calls that made the stored values, from which a lost value is made again.

Once a program has run, its results forget their ops, and name its `Call` as their `origin`. A call
shares its structure with all others of the same program, so a long history takes little memory.
"""

from __future__ import annotations

import heapq
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import attrgetter

from opwire._graph.values import Generated, LazyValue, next_serial
from opwire._residency.connection import Connection
from opwire._residency.programs import Recipe
from opwire_core.dtypes import Number

CALL_BYTES, RESULT_BYTES, OP_BYTES = 768, 320, 64
"""The memory of a call, of each result, and of each op if its types differ from the last call's."""

_origin_of = attrgetter("origin")
_calls: dict[int, weakref.ref[Call]] = {}


class Call:
    """A program that has run. It lives as long as some value can be made only by replaying it."""

    __slots__ = (
        "__weakref__",
        "_recipe",
        "_results",
        "due_at",
        "inputs",
        "nbytes",
        "pinned_to",
        "serial",
        "work",
    )

    def __init__(
        self,
        recipe: Recipe,
        inputs: Sequence[LazyValue],
        results: Mapping[LazyValue, int],
        seconds: float,
        pinned_to: Connection | None,
    ) -> None:
        """`results` has the slot of each."""
        self._recipe, self.inputs = recipe, inputs
        self._results = dict(zip(results.values(), map(weakref.ref, results), strict=False))
        self.pinned_to = pinned_to
        """If the user has seen a result, where to replay it. Elsewhere its bits might differ."""
        self.work = seconds
        """The seconds that the longest chain of calls up to this one took."""
        self.due_at = 0.0
        """The `work` below which a checkpoint has been found not to pay."""
        for parent in self.parents:
            self.work = max(self.work, seconds + parent.work)
            self.due_at = max(self.due_at, parent.due_at)
        own_ops = 0 if recipe.shares_ops else OP_BYTES * len(recipe.ops)
        self.nbytes = CALL_BYTES + RESULT_BYTES * len(results) + 8 * len(inputs) + own_ops
        """Its memory, without the data of its inputs."""
        self.serial = serial = next_serial()
        _calls[serial] = weakref.ref(self, lambda _, forget=_calls.pop: forget(serial))  # type: ignore[misc]

    @property
    def parents(self) -> set[Call]:
        return set(filter(None, map(_origin_of, self.inputs)))

    def results(self) -> dict[int, LazyValue]:
        """Those of its results that still live, by slot."""
        return {slot: value for slot, ref in self._results.items() if (value := ref())}

    def record_again(
        self, lost: Collection[LazyValue], has_data: Callable[[LazyValue], bool]
    ) -> dict[LazyValue, LazyValue]:
        """For each of these results, a new value that the same ops make from the same inputs.

        Where another of its results still has its data, the ops start from that.
        """
        structure, ops, _, generated, sharing, packed = self._recipe
        structure.was_replayed = True
        results = self.results()
        values: dict[int, LazyValue] = dict(enumerate(self.inputs, len(ops)))
        wiring = iter(structure.wiring)
        numbers: Iterator[Number] = iter(sharing.unpack(packed))
        for slot, op in enumerate(ops):
            given = islice(wiring, op.form.skeleton.operands)
            args = tuple([next(numbers) if each is None else values[each] for each in given])
            if slot in results and has_data(results[slot]):
                values[slot] = results[slot]
            else:
                values[slot] = (Generated if slot < generated else LazyValue)(op.type, op, args)
        return {value: values[slot] for slot, value in results.items() if value in lost}

    def inputs_behind(
        self, lost: Collection[LazyValue], has_data: Callable[[LazyValue], bool]
    ) -> list[LazyValue]:
        """The inputs that `record_again` would make these results from."""
        structure, ops, *_ = self._recipe
        results, wiring = self.results(), structure.wiring
        needed: set[int | None] = {slot for slot, value in results.items() if value in lost}
        stop = len(wiring)
        for slot, skeleton in reversed(list(enumerate(structure.skeletons))):
            start = stop - skeleton.operands
            if slot in needed and not (slot in results and has_data(results[slot])):
                needed.update(wiring[start:stop])
            stop = start
        return [value for slot, value in enumerate(self.inputs, len(ops)) if slot in needed]


def live_calls() -> list[Call]:
    """The whole history of this process, oldest first."""
    return [call for ref in _calls.copy().values() if (call := ref())]


def held_results(call: Call) -> list[LazyValue]:
    """The results that the user holds, and that keep this call in the history."""
    return [value for value in call.results().values() if value.handles and value.origin is call]


def replay_order(
    lost: Iterable[LazyValue], has_data: Callable[[LazyValue], bool]
) -> list[tuple[Call, set[LazyValue], list[LazyValue]]]:
    """The calls that make these values again, newest first.

    Each comes with the results that it must make, and the remade inputs that it is the last to
    need. It also makes its other lost results that the user holds, or each would cost a replay.
    """
    needed: dict[Call, set[LazyValue]] = {}
    newest: list[tuple[int, Call]] = []

    def need(value: LazyValue) -> bool:
        """Whether the value is lost, and was not known to be needed."""
        if (call := value.origin) is None or has_data(value):
            return False
        if call not in needed:
            needed[call] = {each for each in held_results(call) if not has_data(each)}
            heapq.heappush(newest, (-call.serial, call))
        is_new = value not in needed[call]
        needed[call].add(value)
        return is_new

    for value in lost:
        need(value)
    order = []
    while newest:
        _, call = heapq.heappop(newest)
        last_used = list(filter(need, call.inputs_behind(needed[call], has_data)))
        order.append((call, needed[call], last_used))
    return order
