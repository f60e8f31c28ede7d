"""Joining any number of values, in time that grows with that number alone."""

from collections.abc import Iterator, Sequence

from opwire._graph.scripts import Spelling, Term
from opwire._graph.tape import Handle, record
from opwire._graph.value_types import ValueType
from opwire._paddle import positions
from opwire._paddle.positions import Basic
from opwire_core.dtypes import DType

MAX_PARTS = 256
"""Operands of one op, which can't be split among requests."""


def join(parts: Sequence[Handle], axis: int, stacks: bool, taping: bool) -> Handle:
    """Along an axis that they have, or that each is given if `stacks`."""
    if len(parts) > MAX_PARTS:
        groups = (parts[start : start + MAX_PARTS] for start in range(0, len(parts), MAX_PARTS))
        return join([join(group, axis, stacks, taping) for group in groups], axis, False, taping)
    spell, pullbacks = (_stack, _unstack) if stacks else (_concat, _split)
    spelling = Spelling(spell, (axis,), pullbacks=pullbacks)
    return record(spelling, [*parts], taping)


def _concat(axis: int, first: Term, *rest: Term) -> Term:
    return first.op("concat", *rest, axis=first.script.axis(axis, first.rank))


def _stack(axis: int, *parts: Term) -> Term:
    at = parts[0].script.axis(axis, parts[0].rank + 1)
    return _concat(at, *(x.reshape([*x.shape[:at], 1, *x.shape[at:]]) for x in parts))


def _split(axis: int, types: Sequence[ValueType]) -> Iterator[Spelling]:
    start, rank = 0, len(types[0].shape)
    for dtype, shape, *_ in types:
        cut = start, start + shape[axis], 1
        yield Spelling(_part, (positions.only(axis % rank, cut, rank), dtype))
        start += shape[axis]


def _unstack(axis: int, types: Sequence[ValueType]) -> Iterator[Spelling]:
    rank = len(types[0].shape) + 1
    for position, type in enumerate(types):
        yield Spelling(_part, (positions.only(axis % rank, position, rank), type.dtype))


def _part(basic: Basic, dtype: DType, gradient: Term) -> Term:
    return positions.index(basic, gradient).cast(dtype)
