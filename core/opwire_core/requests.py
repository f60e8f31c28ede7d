"""Reading the three kinds of request into programs. Server and embedded client both start here.

A request is a document as it stands in JSON, but with its tensors already decoded.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwire_core import dtypes, ops
from opwire_core.attributes import FLAG, Attribute, check_fields
from opwire_core.dtypes import Array
from opwire_core.errors import (
    InvalidArgumentError,
    InvalidDTypeError,
    LimitExceededError,
    OpwireError,
    show,
    suggest,
)
from opwire_core.graph import Op
from opwire_core.limits import MAX_NAME, MAX_STEPS
from opwire_core.program import GRAD, Program, Step, Value

Document = dict[str, Any]

RETURN_OUT = Attribute("return_out", FLAG, "Send the forward result too.", default=False)
DEVICE_PATTERN = r"^(cpu|cuda(:[0-9]{1,3})?)$"


@dataclass(frozen=True)
class Request:
    program: Program
    reply: Callable[[dict[str, Array]], Document]
    """Makes the reply from the program's outputs."""


def read_forward(name: str, document: Document) -> Request:
    """The body of `POST /v1/ops/{name}`."""
    inputs, step = _read_op(ops.lookup(name), document)
    return Request(Program(inputs, (step,), ("out",), _read_device(document)), dict)


def read_backward(name: str, document: Document) -> Request:
    """The body of `POST /v1/ops/{name}/backward`."""
    op = ops.lookup(name)
    inputs, forward = _read_op(op, document, "grad_out", "wrt", "return_out")
    wrt = _read_wrt(document.get("wrt"), inputs)
    seed: tuple[str, ...] = ()
    if "grad_out" in document:
        inputs["grad_out"], seed = document["grad_out"], ("grad_out",)
    steps = [
        Step(GRAD, ("out", operand, *seed), (), f"grad_{operand}", f"gradient of {op.name}")
        for operand in wrt
    ]
    extra = ("out",) if RETURN_OUT.read(document) else ()

    def reply(outputs: dict[str, Array]) -> Document:
        grads = {operand: outputs.pop(f"grad_{operand}") for operand in wrt}
        return {"grads": grads, **outputs}

    fetch = (*(step.out for step in steps), *extra)
    return Request(Program(inputs, (forward, *steps), fetch, _read_device(document)), reply)


def read_program(document: Document) -> Request:
    """The body of `POST /v1/programs`."""
    check_fields(document, ("inputs", "steps", "fetch", "device"))
    inputs = _expect(document.get("inputs", {}), dict, "inputs")
    for name in inputs:
        _read_name(name, "inputs")
    steps = _expect(document.get("steps", []), list, "steps")
    fetch = _expect(document.get("fetch"), list, "fetch")
    program = Program(
        inputs,
        tuple(_read_step(step, f"steps[{index}]") for index, step in enumerate(steps)),
        tuple(dict.fromkeys(_read_name(name, "fetch") for name in fetch)),
        _read_device(document),
    )
    return Request(program, lambda outputs: {"outputs": outputs})


def read_attributes(op: Op, fields: Mapping[str, object]) -> tuple[tuple[str, Any], ...]:
    return tuple((attribute.name, attribute.read(fields)) for attribute in op.attributes)


def check_count(count: int, field: str) -> None:
    """Inputs, steps and fetched names all cost time to check, so one limit bounds each."""
    if count > MAX_STEPS:
        raise LimitExceededError(
            f"{field}: {count} entries are past the limit of {MAX_STEPS} (max_steps)"
        )


def _read_op(op: Op, document: Document, *extra: str) -> tuple[dict[str, Value], Step]:
    names = [attribute.name for attribute in op.attributes]
    try:
        check_fields(document, (*op.operands, *names, *extra, "device"))
        for operand in op.operands:
            if operand not in document:
                raise InvalidArgumentError(f"{operand}: this operand is required")
        attrs = read_attributes(op, document)
    except OpwireError as error:
        raise error.at(op.name) from None
    inputs = {operand: document[operand] for operand in op.operands}
    return inputs, Step(op.name, op.operands, attrs, "out", op.name)


def _read_wrt(wrt: object, operands: Mapping[str, Value]) -> list[str]:
    if wrt is None:
        tensors = {name: x for name, x in operands.items() if isinstance(x, np.ndarray)}
        inexact = [name for name, x in tensors.items() if dtypes.from_numpy(x.dtype).inexact]
        if tensors and not inexact:
            found = " and ".join(f"{name} is {x.dtype}" for name, x in tensors.items())
            raise InvalidDTypeError(f"{found}; gradients need a float or complex tensor")
        return inexact or list(operands)
    names = [wrt] if isinstance(wrt, str) else _expect(wrt, list, "wrt")
    if not names:
        raise InvalidArgumentError("wrt: name at least one operand, or leave it out")
    for name in names:
        if not isinstance(name, str) or name not in operands:
            raise InvalidArgumentError(
                f"wrt: {show(name)} is no operand; {suggest(name, operands)}"
            )
    return list(dict.fromkeys(names))


def _read_step(step: object, label: str) -> Step:
    fields = _expect(step, dict, label)
    try:
        check_fields(fields, ("op", "args", "attrs", "out"))
        name = _read_name(fields.get("op"), "op")
        op = None if name == GRAD else ops.lookup(name)
        label = f"{label} ({name})"
        args = tuple(_read_name(arg, "args") for arg in _expect(fields.get("args"), list, "args"))
        if len(args) not in ((len(op.operands),) if op else (2, 3)):
            expected = " and ".join(op.operands) if op else "an output, a value and maybe a seed"
            raise InvalidArgumentError(f"args: got {len(args)}, expected {expected}")
        attrs = {} if fields.get("attrs") is None else _expect(fields["attrs"], dict, "attrs")
        check_fields(attrs, [each.name for each in op.attributes] if op else (), "attribute")
        out = _read_name(fields.get("out"), "out")
        return Step(name, args, read_attributes(op, attrs) if op else (), out, label)
    except OpwireError as error:
        raise error.at(label) from None


def _read_name(name: object, field: str) -> str:
    if not isinstance(name, str) or not name:
        raise InvalidArgumentError(f"{field}: expected a name, got {show(name)}")
    if len(name) > MAX_NAME:
        raise LimitExceededError(f"{field}: {show(name)} is longer than {MAX_NAME} (max_name)")
    return name


def _read_device(document: Document) -> str | None:
    device = document.get("device")
    if device is None or (isinstance(device, str) and re.fullmatch(DEVICE_PATTERN, device)):
        return device
    raise InvalidArgumentError(f"device: got {show(device)}, expected 'cpu', 'cuda' or 'cuda:N'")


def _expect(value: object, container: type[list[Any] | dict[str, Any]], field: str) -> Any:
    if not isinstance(value, container):
        expected = "a list" if container is list else "an object"
        raise InvalidArgumentError(f"{field}: expected {expected}, got {show(value)}")
    check_count(len(value), field)
    return value
