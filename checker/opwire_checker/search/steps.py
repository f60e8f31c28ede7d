"""A function of tensors as a list of the server's ops, and the two ways to work out one of them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import opwire
from opwire._graph.backward import tape_behind
from opwire._graph.composites import ONES, ZEROS
from opwire._graph.tape import TapeEntry
from opwire._graph.tracing import Constant
from opwire._graph.traversal import args_of, toposort
from opwire._graph.values import Generated, LazyValue
from opwire._residency.connection import current
from opwire_checker.case import Case
from opwire_checker.formats import COMPLEX, FORMATS, Array, widened
from opwire_checker.records import RECORDS
from opwire_checker.reference.arithmetic import Expected
from opwire_checker.search.expectation import Output
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError
from opwire_core.ops import OPS


class SpecStep(NamedTuple):
    op: str
    args: tuple[int, ...]
    attrs: Mapping[str, Any]
    slot: int


@dataclass
class Program:
    """Values are numbered by slot, and the operands come first."""

    outputs: list[Output]
    given: dict[int, Any] = field(default_factory=dict)
    """The operands and constants, widened."""
    steps: list[SpecStep] = field(default_factory=list)
    varying: set[int] = field(default_factory=set)
    """The slots that a gradient reaches."""
    results: list[int] = field(default_factory=list)

    def hold(self, value: Any) -> int:
        slot = len(self.given) + len(self.steps)
        self.given[slot] = widened(value) if isinstance(value, np.ndarray) else value
        return slot

    def add(self, op: str, args: Sequence[int], attrs: Mapping[str, Any]) -> int:
        slot = len(self.given) + len(self.steps)
        self.steps.append(SpecStep(op, tuple(args), attrs, slot))
        if op != "detach" and self.varying.intersection(args):
            self.varying.add(slot)
        return slot


def trace(function: Callable[..., Any], operands: Sequence[Array], varying: list[int]) -> Program:
    """Record the steps of a function. Tensors are lazy, so this computes nothing."""
    held = (x if x.dtype.name in FORMATS else widened(x) for x in operands)
    tensors = [opwire.to_tensor(x, stop_gradient=at not in varying) for at, x in enumerate(held)]
    slots = {tensor._handle.value: slot for slot, tensor in enumerate(tensors)}
    with opwire.enable_grad():
        out = function(*tensors)
    outputs = out if isinstance(out, tuple) else (out,)
    if not outputs or not all(isinstance(each, opwire.Tensor) for each in outputs):
        kind = f"{type(out).__module__}.{type(out).__name__}".removeprefix("builtins.")
        raise InvalidDTypeError(f"it must return one opwire.Tensor or a tuple, not a {kind}")
    lasts = [each._handle for each in outputs]
    program = Program([Output(FORMATS[x.value.type.dtype.name], x.value.type.shape) for x in lasts])
    program.given, program.varying = dict(enumerate(map(widened, operands))), set(varying)
    tape = {x.serial: x.parents for x in tape_behind(lasts) if isinstance(x, TapeEntry)}
    history: list[LazyValue] = toposort([x.value for x in lasts], args_of, lambda x: x not in slots)
    for value in history:
        if isinstance(value, Generated):
            slots[value] = program.hold(np.array(value.make()))
        elif value.op and value.op.composite in (ONES, ZEROS):
            fill = np.ones if value.op.composite == ONES else np.zeros
            slots[value] = program.hold(
                fill(value.type.shape, FORMATS[value.type.dtype.name].numpy)
            )
        elif value.op and value.args:
            args = [slots[x] if isinstance(x, LazyValue) else program.hold(x) for x in value.args]
            # A detached tensor shares its source's value. Only the tape shows that it is cut off.
            for index, parent in enumerate(tape.get(value.serial) or [None] * len(args)):
                if parent is None and args[index] in program.varying:
                    args[index] = program.add("detach", [args[index]], {})
            for line in value.op.steps:
                if line.op not in OPS:
                    raise InvalidArgumentError("it can't take gradients of its own")
                used = [
                    program.hold(x.number) if isinstance(x, Constant) else args[x]
                    for x in line.args
                ]
                args.append(program.add(line.op, used, line.attrs))
            slots[value] = args[-1]
        elif value.serial in tape:
            raise InvalidArgumentError("it can't read a tensor that its result is made from")
        else:
            slots[value] = program.hold(value.array)
    for each in lasts:
        slot = slots[each.value]
        program.results.append(slot if each.grad_fn else program.add("detach", [slot], {}))
    return program


class Answer(NamedTuple):
    value: Array
    rest: Array | float = 0.0
    """What a double can't hold of the exact value."""


class Engine:
    """Works on the current connection. A reshape is common, and is not worth a request."""

    def forward(self, op: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Answer:
        if op == "reshape":
            return Answer(np.reshape(operands[0], attrs["shape"]))
        return Answer(current().client.run(op, *operands, **attrs))

    def gradients(
        self, op: str, operands: Sequence[Any], attrs: Mapping[str, Any], g: Array, wrt: list[int]
    ) -> list[Answer]:
        if op == "reshape":
            return [Answer(g.reshape(operands[0].shape))]
        names = [OPS[op].operand_names(len(operands))[index] for index in wrt]
        found = current().client.backward(op, *operands, grad_out=g, wrt=names, **attrs)
        return [Answer(found[name]) for name in names]


class ExactEngine(Engine):
    """Works in exact arithmetic, which is too slow for large arrays."""

    def forward(self, op: str, operands: Sequence[Any], attrs: Mapping[str, Any]) -> Answer:
        return _answer(RECORDS[op].reference.forward(Case(op, tuple(operands), attrs)))

    def gradients(
        self, op: str, operands: Sequence[Any], attrs: Mapping[str, Any], g: Array, wrt: list[int]
    ) -> list[Answer]:
        case = Case(op, tuple(operands), attrs)
        return [_answer(RECORDS[op].gradient(case, g, index)) for index in wrt]


def _answer(expected: Expected) -> Answer:
    format = expected.format.wide
    exact = [math.nan if each is None else each.value for each in expected.elements]
    if not format.inexact:
        return Answer(np.array(exact, format.numpy).reshape(expected.shape))
    number: Any = complex if format.kind == COMPLEX else float
    near = [number(each) for each in exact]
    rest = [number(each - held) for each, held in zip(exact, near, strict=True)]
    value, left = (np.array(each, format.numpy).reshape(expected.shape) for each in (near, rest))
    return Answer(value, np.where(np.isfinite(left), left, 0))
