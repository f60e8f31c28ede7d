"""Recognising a program that this process has sent before, whatever its numbers and lengths."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any
from weakref import WeakSet

from opwire._graph.forms import Skeleton
from opwire._graph.inference import CheckedOp
from opwire._repeats import exact_bytes
from opwire_core.program import fill_blanks

Wiring = tuple[int | None, ...]
"""The operands of each op in turn: the slot of a value, or None for a number.

The ops' results take the first slots, and the program's inputs the rest.
"""


class Sharing:
    """Which of a program's numbers, or of its lengths, are one argument of its template.

    Those that have been equal in every call share an argument. So a call sends each distinct value
    once, and the engine can merge the steps that repeat each other. It is hashed by identity.
    """

    def __init__(self, keys: Sequence[Hashable]) -> None:
        numbered: dict[Hashable, int] = {}
        self.arguments = [numbered.setdefault(key, len(numbered)) for key in keys]
        """For each place, the number of its argument."""
        self._places = list({each: at for at, each in enumerate(self.arguments)}.values())
        self.is_trivial = len(numbered) == len(keys)
        """Whether each place has an argument of its own."""

    def pack(self, values: list[Any]) -> list[Any]:
        """The value of each argument."""
        return values if self.is_trivial else list(map(values.__getitem__, self._places))

    def unpack(self, arguments: Sequence[Any]) -> list[Any]:
        """The value at each place."""
        return list(map(arguments.__getitem__, self.arguments))


def _fitted(sharing: Sharing | None, values: list[Any]) -> Sharing:
    """The sharing itself if these values allow it, or else one that splits those that differ."""
    if sharing is None:
        return Sharing(list(map(exact_bytes, values)))
    if sharing.is_trivial:
        return sharing
    if exact_bytes(sharing.unpack(sharing.pack(values))) == exact_bytes(values):
        return sharing
    return Sharing(list(zip(sharing.arguments, map(exact_bytes, values), strict=True)))


class Structure:
    """A program's ops and how they are joined, with what earlier calls of it have shown."""

    def __init__(self, skeletons: tuple[Skeleton, ...], wiring: Wiring) -> None:
        self.skeletons, self.wiring = skeletons, wiring
        self.names: dict[Hashable, str] = {}
        """The names that servers have given its templates, by server, sharings and placement."""
        self.sent_on: WeakSet[object] = WeakSet()
        """The connections that have sent it with large uploads."""
        self.last_ops: tuple[CheckedOp, ...] = ()
        self.was_replayed = False
        """Whether a result of it has had to be made again. If so, no more are handed over."""
        self._numbers: Sharing | None = None
        self._lengths: Sharing | None = None

    def share(self, numbers: list[Any], lengths: list[int]) -> tuple[Sharing, Sharing]:
        shared = _fitted(self._numbers, numbers), _fitted(self._lengths, lengths)
        self._numbers, self._lengths = shared
        return shared

    def steps(self, numbers: Sharing, lengths: Sharing) -> list[dict[str, Any]]:
        """The steps of a template. The numbers are the ops' operands, and then their constants."""
        number_names = [number_name(argument) for argument in numbers.arguments]
        split = self.wiring.count(None)
        operands, constants = iter(number_names[:split]), iter(number_names[split:])
        parameters = (f"{{{length_name(argument)}}}" for argument in lengths.arguments)
        wiring, steps = iter(self.wiring), list[dict[str, Any]]()
        for slot, skeleton in enumerate(self.skeletons):
            given = islice(wiring, skeleton.operands)
            names = [next(operands) if each is None else value_name(each) for each in given]
            for op, args, attrs in skeleton.steps:
                step: dict[str, Any] = {"op": op, "out": f"s{len(steps)}"}
                step["args"] = [next(constants) if arg is None else names[arg] for arg in args]
                if attrs:
                    filled = fill_blanks(attrs, parameters)
                    step["attrs"] = {k: list(v) if isinstance(v, tuple) else v for k, v in filled}
                steps.append(step)
                names.append(step["out"])
            steps[-1]["out"] = value_name(slot)
        return steps


structure_of = lru_cache(maxsize=128)(Structure)

value_name, number_name, length_name = "v{}".format, "c{}".format, "n{}".format
