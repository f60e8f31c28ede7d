"""Which of its operands a traced op really reads. A gradient often needs only their types."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from opwire._graph.tracing import Constant, TraceStep, checked_attrs
from opwire_core import program, tracing
from opwire_core.dtypes import Number
from opwire_core.graph import TensorType, ancestors, input_

_RELABEL = {"cast", "reshape"}
_SHAPED = {"reshape", "expand", "slice", "put_slice", "arange"}
"""Ops whose attributes matter here only through the shape of their result."""
_MAX_CACHED = 2048


class Dependence(NamedTuple):
    uses: frozenset[int]
    """The tensor operands whose elements may bear on the result."""
    equals: int | None
    """The operand that the result merely repeats, if there is one."""


_cache: dict[Hashable, Dependence] = {}


def dependence(steps: Sequence[TraceStep], types: Sequence[TensorType | Number]) -> Dependence:
    """Which operands the steps read.

    `types` has the type of each operand and of each step. Finding out is slow, so the answer is
    cached for all lengths with the same `_pattern`.
    """
    key = _pattern(steps, types)
    if (found := _cache.get(key)) is None:
        if len(_cache) >= _MAX_CACHED:
            _cache.clear()
        found = _cache[key] = _trace(steps, types[: -len(steps)])
    return found


def _pattern(steps: Sequence[TraceStep], types: Sequence[TensorType | Number]) -> Hashable:
    """A cache key that keeps, of the lengths, only which are 0, which 1, and which are equal."""
    ranks = {0: 0, 1: 1}
    slots: list[object] = [
        (x.dtype, *[ranks.setdefault(length, len(ranks)) for length in x.shape])
        if isinstance(x, TensorType)
        else type(x)
        for x in types
    ]
    ops = [
        (op, *[x if type(x) is int else None for x in args], op in _SHAPED or str(attrs))
        for op, args, attrs in steps
    ]
    return (*slots, *ops)


def _trace(steps: Sequence[TraceStep], operands: Sequence[TensorType | Number]) -> Dependence:
    inputs = {str(slot): each for slot, each in enumerate(operands)}
    written = []
    for slot, (op, args, attrs) in enumerate(steps, len(inputs)):
        inputs.update({str(arg): arg.number for arg in args if isinstance(arg, Constant)})
        checked = () if op == program.GRAD else checked_attrs(op, attrs, op)
        written.append(program.Step(op, tuple(map(str, args)), checked, str(slot), op))
    (node,) = tracing.trace(inputs, written, [written[-1].out])
    uses = frozenset(int(each.attrs) for each in ancestors([node]) if each.op is input_)
    while node.op.name in _RELABEL and node.args[0].type == node.type:
        node = node.args[0]
    return Dependence(uses, int(node.attrs) if node.op is input_ else None)
