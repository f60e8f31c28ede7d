"""One program of a read, and the call that runs it.

Every read comes through here, so the passes over its ops are left to `map` and `chain`.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain, count
from operator import attrgetter
from typing import Any, NamedTuple

from opwire._graph.inference import CheckedOp
from opwire._graph.server_copies import ServerCopy
from opwire._graph.values import LazyValue
from opwire._residency.connection import Connection
from opwire._residency.structures import (
    Sharing,
    Structure,
    length_name,
    number_name,
    structure_of,
    value_name,
)
from opwire._transport.calls import CALLS, Pattern
from opwire_core.dtypes import Array, Number
from opwire_core.errors import TemplateNotFoundError
from opwire_core.requests import Document

FEW_TASKS = 32
"""The most values of a small read, for which fixed costs matter more than the store does."""
MAX_TEMPLATES = 16
"""The most names to remember for one structure."""

_op_of, _form_of = attrgetter("op"), attrgetter("form")
_skeleton_of, _lengths_of, _constants_of = map(attrgetter, ("skeleton", "lengths", "constants"))

Source = tuple[int | None, str] | None
"""Where an input is: the number of its ID's prefix, if it has one, and the rest. None if sent."""


class Recipe(NamedTuple):
    """All of a program but its values. With its inputs, it is enough to record its ops again."""

    structure: Structure
    ops: tuple[CheckedOp, ...]
    shares_ops: bool
    """Whether an earlier program had these `ops`, so that they take no more memory."""
    generated: int
    """How many of the first ops make constants and ranges."""
    sharing: Sharing
    numbers: list[Number]


class Program:
    """Computes `generated` and `values` from their `args`. It can fetch `downloads` too."""

    def __init__(
        self,
        generated: Sequence[LazyValue],
        values: Sequence[LazyValue],
        args: Mapping[LazyValue, Sequence[LazyValue | Number]],
        downloads: Sequence[LazyValue],
    ) -> None:
        self.values = values = [*generated, *values]
        operands = list(chain.from_iterable(map(args.__getitem__, values)))
        slots: dict[Any, int] = dict(zip(values, count()))
        self.inputs = [
            each
            for each in dict.fromkeys(chain(operands, downloads))
            if each not in slots and isinstance(each, LazyValue)
        ]
        slots.update(zip(self.inputs, count(len(values))))
        self.slots: dict[LazyValue, int] = slots
        wiring = tuple(map(slots.get, operands))

        ops: tuple[CheckedOp, ...] = tuple(map(_op_of, values))
        forms = list(map(_form_of, ops))
        structure = self.structure = structure_of(tuple(map(_skeleton_of, forms)), wiring)
        shares_ops = ops == (last_ops := structure.last_ops)
        self.is_new = not last_ops
        ops = structure.last_ops = last_ops if shares_ops else ops

        numbers = [each for each, slot in zip(operands, wiring, strict=True) if slot is None]
        numbers += chain.from_iterable(map(_constants_of, forms))
        lengths = list(chain.from_iterable(map(_lengths_of, forms)))
        sharing, self._length_sharing = structure.share(numbers, lengths)
        self.recipe = Recipe(
            structure, ops, shares_ops, len(generated), sharing, sharing.pack(numbers)
        )
        self._lengths: list[int] = self._length_sharing.pack(lengths)

    def call(
        self,
        connection: Connection,
        arrays: Mapping[LazyValue, Array],
        stored: Mapping[LazyValue, ServerCopy],
        fetch: Sequence[LazyValue],
        keep: Mapping[LazyValue, ServerCopy],
        donate: Collection[LazyValue],
        **fields: object,
    ) -> dict[LazyValue, Array]:
        """Run it, and give what is fetched. The template goes whole only if the server lacks it.

        The inputs that are not in `arrays` are `stored`.
        """
        slot_of = self.slots.__getitem__
        prefixes: dict[str, int] = {}

        def source(copy: ServerCopy) -> Source:
            prefix = copy.prefix
            return prefixes.setdefault(prefix, len(prefixes)) if prefix else None, copy.suffix

        sources = tuple([None if each in arrays else source(stored[each]) for each in self.inputs])
        kept = tuple(zip(map(slot_of, keep), map(source, keep.values()), strict=True))
        placement = sources, tuple(map(slot_of, fetch)), kept, tuple(map(slot_of, donate))
        body = fields | {
            "inputs": {value_name(slot_of(value)): array for value, array in arrays.items()}
            | dict(zip(map(number_name, count()), self.recipe.numbers, strict=False)),
            "parameters": self._named_lengths()
            | {f"p{number}": prefix for prefix, number in prefixes.items()},
        }

        names, reply = self.structure.names, None
        key = connection.ledger, self.recipe.sharing, self._length_sharing, placement
        if name := names.get(key):
            try:
                reply = connection.call(body | {"template": name})
            except TemplateNotFoundError:
                names.pop(key, None)
        if reply is None:
            reply = connection.call(body | {"template": self._template(*placement)})
            if len(names) >= MAX_TEMPLATES:
                names.clear()
            names[key] = reply["template"]
        return {value: reply["outputs"][value_name(slot_of(value))] for value in fetch}

    def pattern(self, fetch: Sequence[LazyValue], device: str | None) -> Pattern:
        """Its calls that don't use the store. Their values are its inputs, and then its numbers."""
        inputs = map(value_name, range(len(self.values), len(self.slots)))
        names = *inputs, *map(number_name, range(len(self.recipe.numbers)))
        template = self._template((), [self.slots[value] for value in fetch], (), ())
        fixed: Document = {"template": template, "parameters": self._named_lengths()}
        return Pattern(CALLS, names, fixed | {"device": device} if device else fixed, "inputs")

    def _named_lengths(self) -> dict[str, object]:
        return dict(zip(map(length_name, count()), self._lengths, strict=False))

    def _template(
        self,
        sources: Sequence[Source],
        fetch: Sequence[int],
        keep: Sequence[tuple[int, Source]],
        donate: Sequence[int],
    ) -> Document:
        refs = [(slot, each) for slot, each in enumerate(sources, len(self.values)) if each]
        return {
            "inputs": {value_name(slot): {"ref": _id(*each)} for slot, each in refs},
            "steps": self.structure.steps(self.recipe.sharing, self._length_sharing),
            "fetch": list(map(value_name, fetch)),
            "keep": {value_name(slot): _id(*each) for slot, each in keep if each},
            "donate": list(map(value_name, donate)),
        }


def _id(prefix: int | None, suffix: str) -> str:
    return suffix if prefix is None else f"{{p{prefix}}}{suffix}"
