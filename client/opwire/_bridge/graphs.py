"""A function of tensors of fixed types, as lazy values and their tape, and running it."""

import uuid
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from opwire._arrays import as_array
from opwire._graph import sources, spellings
from opwire._graph.tape import Handle, Origin, TapeEntry, check
from opwire._graph.value_types import ValueType
from opwire._graph.values import LazyValue, Placeholder
from opwire._residency.materialize import materialize
from opwire_core.dtypes import Array, DType, Number
from opwire_core.graph import Shape

Positions = tuple[int, ...]
Part = TypeVar("Part", LazyValue, Origin)
Made = TypeVar("Made")


class Primal(NamedTuple):
    """What the tangents that a graph takes and gives are tangents of."""

    inputs: Mapping[Handle, Handle]
    outputs: Sequence[Handle]


class Graph:
    """It never changes, so what is derived from it is kept."""

    lengths: Sequence[Any] = ()
    """Those that are left open, which only a `Resizable` has."""

    def __init__(
        self, inputs: Sequence[Handle], outputs: Sequence[Handle], primal: Primal | None = None
    ) -> None:
        self.inputs, self.outputs, self.primal = inputs, outputs, primal
        self._derived: dict[Hashable, Any] = {}

    def __repr__(self) -> str:
        return f"<opwire graph of {len(self.needed)} values>"

    @cached_property
    def id(self) -> str:
        return uuid.uuid4().hex

    @cached_property
    def needed(self) -> list[LazyValue]:
        return needed_for(self.outputs)

    @cached_property
    def tape(self) -> list[Origin]:
        since = min((each.value.serial for each in self.inputs), default=0)

        def recent(origins: Iterable[Origin | None]) -> list[Origin]:
            return [each for each in origins if each and each.serial >= since]

        return in_order(recent(x.origin for x in self.outputs), lambda each: recent(each.parents))

    def resized(self, lengths: Sequence[Any]) -> "Graph":
        return self

    def output_shape(self, at: int) -> Sequence[Any]:
        return self.outputs[at].value.type.shape

    def derive(self, transform: Callable[..., Made], *options: Hashable) -> Made:
        """`transform(self, *options)`, worked out once."""
        if (key := (transform, options)) not in self._derived:
            self._derived[key] = transform(self, *options)
        made: Made = self._derived[key]
        return made

    def run(self, operands: Sequence[object]) -> list[Array]:
        """The outputs, from one read on the current connection. The caller may change them."""
        fed = {each.value: x for each, x in zip(self.inputs, operands, strict=True)}
        bound: dict[LazyValue, LazyValue] = {}
        for value in self.needed:
            if value in fed:
                bound[value] = sources.from_array(as_array(fed[value]), None).value
            elif value.op:
                args = _bound_args(value, bound)
                op = check(value.op.spelling, args)
                bound[value] = LazyValue(op.type, op, args)
                bound[value].site = value.site
            else:  # a seed that a derivative is linear in, and was taken at zero
                bound[value] = _zeros(value.type)
        values = [bound.get(each.value, each.value) for each in self.outputs]
        # What is made here for one output alone can be handed over with no copy.
        fresh = [
            each.value.op is not None and each.value in bound and values.count(value) == 1
            for each, value in zip(self.outputs, values, strict=True)
        ]
        arrays = zip(materialize(values), fresh, strict=True)
        return [np.array(x, order="C", copy=None if own else True) for x, own in arrays]


def new_input(dtype: DType, shape: Shape) -> Handle:
    """Its gradient ends at an entry with no parent: unlike a leaf, that can be written into."""
    value = Placeholder("input", ValueType(dtype, shape, is_variable=True))
    clone = LazyValue(value.type, args=(value,))
    return Handle(value, TapeEntry(spellings.CLONE, clone, [None], []) if dtype.inexact else None)


def in_order(roots: Iterable[Part], sources_of: Callable[[Part], Iterable[Part]]) -> list[Part]:
    """The roots and all that they come from, oldest first."""
    seen, stack = set(), list(roots)
    while stack:
        if (part := stack.pop()) not in seen:
            seen.add(part)
            stack += sources_of(part)
    return sorted(seen, key=lambda part: part.serial)


def variables(args: Iterable[LazyValue | Number]) -> list[LazyValue]:
    return [arg for arg in args if isinstance(arg, LazyValue) and arg.type.is_variable]


def needed_for(outputs: Iterable[Handle]) -> list[LazyValue]:
    """The variables whose elements bear on the outputs. Of the others only the types matter."""

    def read_by(value: LazyValue) -> list[LazyValue]:
        return variables(value.args[slot] for slot in value.op.uses) if value.op else []

    return in_order(variables(each.value for each in outputs), read_by)


def _bound_args(
    value: LazyValue, bound: Mapping[LazyValue, LazyValue]
) -> tuple[LazyValue | Number, ...]:
    """For an operand whose elements don't matter, any value of its type will do."""
    alike = {arg.type: bound[arg] for arg in variables(value.args) if arg in bound}
    return tuple(
        bound.get(arg) or alike.get(arg.type) or _zeros(arg.type)
        if isinstance(arg, LazyValue) and arg.type.is_variable
        else arg
        for arg in value.args
    )


def _zeros(type: ValueType) -> LazyValue:
    return sources.constant(0, type.dtype, type.shape, type.device).value
