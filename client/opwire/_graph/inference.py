"""The type of an op's result, found by the server's own tracer."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from opwire._graph import spellings
from opwire._graph.spellings import Constant, Line, Script, Spelling
from opwire_core.dtypes import DType, Number
from opwire_core.errors import InvalidShapeError
from opwire_core.graph import Node, Shape, TensorType, ancestors, input_
from opwire_core.program import GRAD, Step
from opwire_core.tracing import trace

UNKNOWN = -1
"""A length that only a feed will tell."""


class ValueType(NamedTuple):
    dtype: DType
    shape: Shape
    device: str | None = None
    """None is the connection's default."""
    is_variable: bool = False
    """Whether it depends on the feed of a static graph."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


OperandType = ValueType | int | Callable[[int], Number]
"""A number stands as its class, but for an integer, whose value decides if a dtype holds it."""


@dataclass(frozen=True, slots=True, eq=False)
class CheckedOp:
    """A spelling, written out and checked for operands of certain types."""

    spelling: Spelling
    lines: Sequence[Line]
    type: ValueType
    uses: frozenset[int]
    """The tensor operands whose elements bear on the result."""


def fits(shape: Shape, other: Shape) -> bool:
    """Whether two shapes are the same, as far as they are known."""
    return len(shape) == len(other) and all(
        a == b or UNKNOWN in (a, b) for a, b in zip(shape, other, strict=True)
    )


@lru_cache(maxsize=2048)
def check_op(spelling: Spelling, *operands: OperandType) -> CheckedOp:
    """Raises what the server would, if the op does not take such operands."""
    tensors = [each for each in operands if isinstance(each, ValueType)]
    traces, refusals = [], []
    for trial in _trials(spelling, operands):
        try:
            traces.append(_trace(spelling, trial))
        except InvalidShapeError as error:
            refusals.append(error)
    if not traces:
        if any(UNKNOWN in each.shape for each in tensors):
            shapes = " and ".join(str(list(each.shape)) for each in tensors)
            raise refusals[0].at(f"no feed suits {shapes}, as with 1 for -1")
        raise refusals[0]

    lines, node = traces[0]
    if spelling.spell is spellings.gradient:
        shape = _tensor_at(operands, spelling.parameters[1]).shape
    else:
        axes = zip(*(node.shape for _, node in traces), strict=True)
        shape = tuple(lengths[0] if len(set(lengths)) == 1 else UNKNOWN for lengths in axes)
        if spelling.spell is spellings.reshape:
            shape = _unknowns_of_reshape(shape, spelling.parameters[0], tensors[0].shape)
    device = next((each.device for each in tensors if each.device), None)
    type = ValueType(node.dtype, shape, device, any(each.is_variable for each in tensors))
    uses = frozenset(int(each.attrs) for each in ancestors([node]) if each.op is input_)
    return CheckedOp(spelling, lines, type, uses)


def _unknowns_of_reshape(found: Shape, target: Any, source: Shape) -> Shape:
    """Trials lengthen one axis at a time, which misses lengths that can only vary together."""
    unknown = {axis for axis, length in enumerate(source) if length == UNKNOWN}
    copied = {axis for axis, length in enumerate(target) if length == 0}
    return tuple(
        UNKNOWN if axis in unknown & copied or (target[axis] == -1 and unknown - copied) else length
        for axis, length in enumerate(found)
    )


def _tensor_at(operands: Sequence[OperandType], index: Any) -> ValueType:
    operand: OperandType = operands[index]
    assert isinstance(operand, ValueType)
    return operand


def _trials(spelling: Spelling, operands: Sequence[OperandType]) -> Iterator[Sequence[OperandType]]:
    """The operands with lengths in place of the unknown ones: all 1, then each axis longer.

    The ops' shape rules know nothing of unknown lengths. Where these trials differ, one is unknown.
    """
    shapes = [
        each.shape for each in operands if isinstance(each, ValueType) and UNKNOWN in each.shape
    ]
    if not shapes:
        yield operands
    elif spelling.spell is spellings.gradient:
        forward: Any = spelling.parameters[0]
        for trial in _trials(forward, operands[:-1]):
            try:
                result = check_op(forward, *trial).type
            except InvalidShapeError:
                continue
            yield (*trial, result)
    else:
        lengths = {1, 2}
        if spelling.spell is spellings.reshape:  # the sizes must agree
            target: Any = spelling.parameters[0]
            wanted, known = (math.prod(n for n in each if n > 0) for each in (target, shapes[0]))
            lengths |= {wanted, 2 * wanted, wanted // known or 1}
        for length in sorted(lengths):
            for axis in range(-max(map(len, shapes)), 0):
                yield [_assume(each, axis, length) for each in operands]


def _assume(operand: OperandType, axis: int, length: int) -> OperandType:
    if not isinstance(operand, ValueType):
        return operand
    from_last = enumerate(operand.shape, -len(operand.shape))
    shape = (n if n != UNKNOWN else length if each == axis else 1 for each, n in from_last)
    return ValueType(operand.dtype, tuple(shape))


def _trace(spelling: Spelling, operands: Sequence[OperandType]) -> tuple[list[Line], Node]:
    types: dict[int, TensorType] = {}
    inputs: dict[str, TensorType | Number] = {}
    for slot, each in enumerate(operands):
        if isinstance(each, ValueType):
            inputs[str(slot)] = types[slot] = TensorType(each.dtype, each.shape)
        else:
            inputs[str(slot)] = each if isinstance(each, int) else each(1)
    script = Script(len(operands), types)
    result = spelling.write(script, *range(len(operands)))

    steps = []
    for slot, (op, args, attrs) in enumerate(script.lines, len(operands)):
        inputs.update({str(arg): arg.number for arg in args if isinstance(arg, Constant)})
        checked = () if op == GRAD else spellings.checked_attrs(op, attrs)
        steps.append(Step(op, tuple(map(str, args)), checked, str(slot), op))
    return script.lines, trace(inputs, steps, [str(result)])[0]
