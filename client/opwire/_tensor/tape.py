"""Recording an op: its value, and the entry on the tape that its gradient will follow."""

from __future__ import annotations

import weakref
from contextvars import ContextVar
from typing import TYPE_CHECKING

from opwire._tensor.recipes import OperandType, recipe_for
from opwire._tensor.rules import Rule
from opwire._tensor.values import Handle, Value, next_serial
from opwire_core.dtypes import Kind, Number

if TYPE_CHECKING:
    from opwire._tensor.tensor import Tensor

TAPING = ContextVar("taping", default=True)
_FLOAT = Kind.FLOAT


class Leaf:
    """Where a gradient ends: a tensor that asked for one."""

    __slots__ = ("serial", "tensor")
    parents = ()

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = weakref.ref(tensor)
        self.serial = next_serial()


class Entry:
    """An op that a gradient can pass through.

    `inputs` keeps the values from outside the tape at hand. Those inside it are computed again
    from them: fused, that costs less than storing them.
    """

    __slots__ = ("args", "inputs", "parents", "rule", "serial")

    def __init__(
        self, rule: Rule, result: Value, parents: list[Origin | None], inputs: list[Handle]
    ) -> None:
        self.rule = rule
        self.args = result.args
        self.serial = result.serial
        self.parents = parents
        self.inputs = inputs


Origin = Leaf | Entry


def type_of(operand: Value | Number) -> OperandType:
    if isinstance(operand, Value):
        return operand.type
    return operand if type(operand) is int else type(operand)


def record(rule: Rule, operands: list[Handle | Number], taping: bool) -> Handle:
    """Check an op and add it to the graph. Every op comes through here, so it is kept lean."""
    args: list[Value | Number] = []
    types: list[OperandType] = []
    parents: list[Origin | None] = []
    inputs = []
    has_parent = False
    for operand in operands:
        if type(operand) is Handle:
            value, origin = operand.value, operand.origin
            args.append(value)
            types.append(value.type)
            parents.append(origin)
            if origin is not None:
                has_parent = True
            if type(origin) is not Entry:
                inputs.append(operand)
        else:
            assert not isinstance(operand, Handle)
            args.append(operand)
            types.append(type_of(operand))
            parents.append(None)
    recipe = recipe_for(rule, *types)
    result = Value(recipe.type, recipe, tuple(args))
    if recipe.type.is_variable:
        result.constants = [
            each
            for each in operands
            if isinstance(each, Handle) and not each.value.type.is_variable
        ]
    else:
        result.backlog.pending[result] = None
    if has_parent and taping and recipe.type.dtype.kind >= _FLOAT:
        return Handle(result, Entry(rule, result, parents, inputs))
    return Handle(result)
