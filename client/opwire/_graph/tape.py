"""Recording an op: its value, and the entry on the tape that its gradient will follow."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from opwire._graph.call_sites import call_site
from opwire._graph.inference import CheckedOp, OperandType, check_op, integer_type
from opwire._graph.scripts import Spelling
from opwire._graph.values import LazyValue, next_serial
from opwire_core.dtypes import Kind, Number
from opwire_core.errors import NumberOverflowError, OpwireError

TAPING = ContextVar("taping", default=True)
_FLOAT = Kind.FLOAT


class Handle:
    """A claim on a value, by a tensor or by the tape, and where its gradient goes."""

    __slots__ = ("origin", "value")

    def __init__(self, value: LazyValue, origin: Origin | None = None) -> None:
        self.value = value
        self.origin = origin
        value.handles += 1

    def __del__(self) -> None:
        # This can run anywhere, in any thread: it takes no lock and sends nothing.
        value = self.value
        value.handles -= 1
        if not value.handles:
            value.backlog.pending.pop(value, None)
            if value.stored:
                value.backlog.dropped.append(weakref.ref(value))


class Leaf:
    """Where a gradient ends: a tensor that asked for one."""

    __slots__ = ("serial", "tensor")
    parents = ()

    def __init__(self, tensor: object) -> None:
        self.tensor: weakref.ref[Any] = weakref.ref(tensor)
        self.serial: float = next_serial()


class TapeEntry:
    """An op that a gradient can pass through.

    `inputs` keeps the values from outside the tape at hand. Those inside it are computed again
    from them: fused, that costs less than storing them.
    """

    __slots__ = ("args", "inputs", "parents", "serial", "site", "spelling")

    def __init__(
        self,
        spelling: Spelling,
        result: LazyValue,
        parents: list[Origin | None],
        inputs: list[Handle],
    ) -> None:
        self.spelling = spelling
        self.args = result.args
        self.serial: float = result.serial
        self.site = result.site
        self.parents = parents
        self.inputs = inputs


Origin = Leaf | TapeEntry


def type_of(operand: LazyValue | Number) -> OperandType:
    if isinstance(operand, LazyValue):
        return operand.type
    return integer_type(operand) if type(operand) is int else type(operand)


def check(spelling: Spelling, args: Sequence[LazyValue | Number]) -> CheckedOp:
    try:
        with suppress(NumberOverflowError):  # whose message must quote the caller's own integer
            return check_op(spelling, *map(type_of, args))
        return CheckedOp(spelling, [arg if type(arg) is int else type_of(arg) for arg in args])
    except OpwireError as error:  # the caller's mistake, which our frames would only bury
        raise error.with_traceback(None) from None


def record(spelling: Spelling, operands: list[Handle | Number], taping: bool) -> Handle:
    """Check an op and add it to the graph. Every op comes through here, so it is kept lean."""
    args: list[LazyValue | Number] = []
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
            if type(origin) is not TapeEntry:
                inputs.append(operand)
        else:
            assert not isinstance(operand, Handle)
            args.append(operand)
            types.append(type_of(operand))
            parents.append(None)
    try:
        op = check_op(spelling, *types)
    except OpwireError:
        op = None
    op = op or check(spelling, args)
    result = LazyValue(op.type, op, tuple(args))
    if op.needs_site:
        result.site = call_site()
    if op.type.is_variable:
        result.constants = [
            each
            for each in operands
            if isinstance(each, Handle) and not each.value.type.is_variable
        ]
    else:
        result.backlog.pending[result] = None
    if has_parent and taping and op.type.dtype.kind >= _FLOAT:
        return Handle(result, TapeEntry(spelling, result, parents, inputs))
    return Handle(result)
