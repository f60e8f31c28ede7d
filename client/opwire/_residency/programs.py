"""One program of a read, and the call that runs it.

Every read comes through here, so the passes over its ops are left to `map` and `chain`.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain, count
from operator import attrgetter
from typing import Any

from opwire._graph.inference import CheckedOp
from opwire._graph.server_copies import ServerCopy
from opwire._graph.values import LazyValue
from opwire._residency.connection import Connection
from opwire._residency.structures import length_name, number_name, structure_of, value_name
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
        self.generated = len(generated)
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
        self.repeats_types = ops == (last_ops := structure.last_ops)
        self.is_new = not last_ops
        self.ops = structure.last_ops = last_ops if self.repeats_types else ops

        numbers = [each for each, slot in zip(operands, wiring, strict=True) if slot is None]
        numbers += chain.from_iterable(map(_constants_of, forms))
        lengths = list(chain.from_iterable(map(_lengths_of, forms)))
        self.number_sharing, self._length_sharing = structure.share(numbers, lengths)
        self.numbers: list[Number] = self.number_sharing.pack(numbers)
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
            | dict(zip(map(number_name, count()), self.numbers, strict=False)),
            "parameters": dict(zip(map(length_name, count()), self._lengths, strict=False))
            | {f"p{number}": prefix for prefix, number in prefixes.items()},
        }

        names, reply = self.structure.names, None
        key = connection.ledger, self.number_sharing, self._length_sharing, placement
        if name := names.get(key):
            uses_store = any(sources) or keep or "release" in fields
            may_repeat = len(self.values) <= FEW_TASKS and not uses_store
            try:
                reply = connection.call(body | {"template": name}, may_repeat)
            except TemplateNotFoundError:
                names.pop(key, None)
        if reply is None:
            reply = connection.call(body | {"template": self._template(*placement)})
            if len(names) >= MAX_TEMPLATES:
                names.clear()
            names[key] = reply["template"]
        return {value: reply["outputs"][value_name(slot_of(value))] for value in fetch}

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
            "steps": self.structure.steps(self.number_sharing, self._length_sharing),
            "fetch": list(map(value_name, fetch)),
            "keep": {value_name(slot): _id(*each) for slot, each in keep if each},
            "donate": list(map(value_name, donate)),
        }


def _id(prefix: int | None, suffix: str) -> str:
    return suffix if prefix is None else f"{{p{prefix}}}{suffix}"
