"""How each op of the `Tensor` API is spelled in the steps of a program.

A spelling holds nothing of its operands' shapes, so a static graph can apply it again to any feed.
"""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from opwire._arrays import as_json
from opwire_core import dtypes
from opwire_core.attributes import normalize_axis
from opwire_core.dtypes import DType, Kind, Number
from opwire_core.errors import InvalidShapeError, OpwireError
from opwire_core.graph import Shape, TensorType
from opwire_core.ops import OPS
from opwire_core.program import GRAD
from opwire_core.requests import read_attributes

Slot = int
"""A value in a script: the operands are numbered first, and then the results of its lines."""
Attrs = tuple[tuple[str, Any], ...]


class Constant(NamedTuple):
    number: Number


class Line(NamedTuple):
    op: str
    args: tuple[Slot | Constant, ...]
    attrs: dict[str, object]


class Script:
    """The steps of one op, as they are written. The last gives its result."""

    def __init__(self, operands: int, types: Mapping[Slot, TensorType]) -> None:
        self.lines: list[Line] = []
        self.types = dict(types)
        self._operands = operands

    def step(self, op: str, *args: Slot | Constant, **attrs: object) -> Slot:
        given = {name: as_json(value) for name, value in attrs.items() if value is not None}
        self.lines.append(Line(op, args, given))
        return self._operands + len(self.lines) - 1

    def twin(self, x: Slot) -> Slot:
        """The same tensor under a new identity. The engine spends no time on it."""
        twin = self.step("cast", x, dtype=self.types[x].dtype)
        self.types[twin] = self.types[x]
        return twin


class Spelling(NamedTuple):
    spell: Callable[..., Slot]
    """Takes a script, the parameters, and then the operands."""
    parameters: tuple[Hashable, ...] = ()

    def write(self, script: Script, *operands: Slot) -> Slot:
        return self.spell(script, *self.parameters, *operands)


def checked_attrs(op: str, attrs: Mapping[str, object]) -> Attrs:
    """A caller's attributes in the one form that the op reads them in."""
    try:
        return read_attributes(OPS[op], {name: as_json(value) for name, value in attrs.items()})
    except OpwireError as error:
        raise error.at(op) from None


def single(op: str, **attrs: object) -> Spelling:
    """The spelling of an op that the server has."""
    return Spelling(_single, (op, checked_attrs(op, attrs)))


def _single(script: Script, op: str, attrs: Attrs, *operands: Slot) -> Slot:
    return script.step(op, *operands, **dict(attrs))


def gradient(script: Script, spelling: Spelling, index: int, *operands: Slot) -> Slot:
    """The gradient of `spelling` in one operand, given that of its result as a last operand.

    Through a twin, the engine sees this one use of the operand and none of its history.
    """
    *args, seed = operands
    args[index] = script.twin(args[index])
    return script.step(GRAD, spelling.write(script, *args), args[index], seed)


def reshape(script: Script, shape: Shape, x: Slot) -> Slot:
    old = script.types[x].shape
    if 0 in shape[len(old) :] and 0 not in old:
        raise InvalidShapeError(
            f"reshape: a 0 in {list(shape)} copies a length, but {list(old)} has no such axis"
        )
    new = [old[axis] if n == 0 and axis < len(old) else n for axis, n in enumerate(shape)]
    return script.step("reshape", x, shape=new)


def unsqueeze(script: Script, axes: tuple[int, ...], x: Slot) -> Slot:
    shape = list(script.types[x].shape)
    for axis in axes:
        shape.insert(normalize_axis(axis, len(shape) + 1, "unsqueeze: axis"), 1)
    return script.step("reshape", x, shape=shape)


def mean(script: Script, axis: tuple[int, ...] | None, keepdim: bool, x: Slot) -> Slot:
    dtype, shape = script.types[x]
    wide = dtypes.promote(dtype, dtypes.float64)
    total = script.step("sum", x, axis=axis, keepdim=keepdim, dtype=wide)
    count = math.prod(
        n for each, n in enumerate(shape) if not axis or each in axis or each - len(shape) in axis
    )
    quotient = script.step("divide", total, Constant(count))
    return script.step("cast", quotient, dtype=dtype if dtype.inexact else dtypes.float32)


def filled(script: Script, number: Number, dtype: DType, like: Slot) -> Slot:
    ones = _ones(script, script.step("cast", like, dtype=dtypes.float32))
    return script.step("multiply", script.step("cast", ones, dtype=dtype), Constant(number))


def _negative(script: Script, x: Slot) -> Slot:
    # -0.0 - x flips the sign of a zero, and, unlike -1 * x, makes no NaN of a complex infinity.
    zeros = {Kind.BOOL: False, Kind.INTEGER: 0, Kind.FLOAT: -0.0, Kind.COMPLEX: complex(-0.0, -0.0)}
    return script.step("subtract", Constant(zeros[script.types[x].dtype.kind]), x)


def _square(script: Script, x: Slot) -> Slot:
    return script.step("multiply", x, x)


def _not_equal(script: Script, x: Slot, y: Slot) -> Slot:
    return script.step("equal", script.step("equal", x, y), Constant(False))


def _ones(script: Script, like: Slot) -> Slot:
    return script.step(GRAD, like, like)


def _zeros(script: Script, like: Slot) -> Slot:
    twin = script.twin(like)
    return script.step(GRAD, script.step("detach", twin), twin)


ADD, SUBTRACT, MULTIPLY, DIVIDE, POW = map(single, ("add", "subtract", "multiply", "divide", "pow"))
FLOOR_DIVIDE = single("divide", rounding_mode="floor")
EXP, LOG, SQRT = map(single, ("exp", "log", "sqrt"))
SGN, SIGN, ABS, CONJ = map(single, ("sgn", "sign", "abs", "conj"))
EQUAL, LESS, LESS_EQUAL = map(single, ("equal", "less", "less_equal"))
NOT_EQUAL, NEGATIVE, SQUARE = Spelling(_not_equal), Spelling(_negative), Spelling(_square)
CLONE = Spelling(Script.twin)
# As gradients, ones and zeros are made on the server and need not cross the wire.
ONES, ZEROS = Spelling(_ones), Spelling(_zeros)
