"""Reading each kind of request into a program. Server and embedded client both start here.

A request is a document as it stands in JSON, but with its tensors already decoded.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from opwire_core import dtypes, ops, pacing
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
from opwire_core.graph import Op, TensorType
from opwire_core.limits import MAX_NAME, MAX_OPERANDS, MAX_STEPS
from opwire_core.program import (
    GRAD,
    HASHED,
    Attrs,
    ParsedProgram,
    Step,
    StoredId,
    Template,
    Value,
    lift,
    read_stored_id,
)

Document = dict[str, Any]
Reply = Callable[[dict[str, Array]], Document]
"""Makes the reply to a request from its program's outputs."""

RETURN_OUT = Attribute("return_out", FLAG, "Send the forward result too.", default=False)
DEVICE_PATTERN = r"^(cpu|cuda(:[0-9]{1,3})?)$"
_DEVICE = re.compile(DEVICE_PATTERN)
_MAX_KEY_NAMES = 16
"""The most names in a key of the caches below. A variadic op may have any number of operands."""
_gradient_name = "grad_{}".format


@dataclass(slots=True)
class Request:
    program: ParsedProgram
    reply: Reply


def _no_store(refs: list[StoredId]) -> Sequence[TensorType]:
    return []


def read_forward(name: str, document: Document) -> Request:
    """The body of `POST /v1/ops/{name}`."""
    op = ops.lookup(name)
    inputs, operands, attrs = _read_op(op, document)
    steps_of = _steps_of if len(operands) <= _MAX_KEY_NAMES else _steps_of.__wrapped__
    steps = steps_of(op.name, operands, attrs)
    return Request(ParsedProgram(inputs, *steps, ("out",), read_device(document)), dict)


def read_backward(
    name: str,
    document: Document,
    stored: Callable[[list[StoredId]], Sequence[TensorType]] = _no_store,
) -> Request:
    """The body of `POST /v1/ops/{name}/backward`. `stored` gives the types of stored tensors."""
    op = ops.lookup(name)
    if not op.operands:
        raise InvalidArgumentError(f"{op.name}: it has no operands, and so no gradients")
    inputs, operands, attrs = _read_op(op, document, "grad_out", "wrt", "return_out")
    wrt = _read_wrt(document.get("wrt"), inputs, stored)
    seed: tuple[str, ...] = ()
    if "grad_out" in document:
        inputs["grad_out"], seed = document["grad_out"], ("grad_out",)
    steps_of = _steps_of if len(operands) <= _MAX_KEY_NAMES else _steps_of.__wrapped__
    steps, names = steps_of(op.name, operands, attrs, wrt, seed), tuple(map(_gradient_name, wrt))

    def reply(outputs: dict[str, Array]) -> Document:
        return {"grads": dict(zip(wrt, map(outputs.pop, names), strict=True)), **outputs}

    fetch = (*names, "out") if RETURN_OUT.read(document) else names
    return Request(ParsedProgram(inputs, *steps, fetch, read_device(document)), reply)


@lru_cache(maxsize=128)
def _steps_of(
    op: str,
    operands: tuple[str, ...],
    attrs: Attrs,
    wrt: tuple[str, ...] = (),
    seed: tuple[str, ...] = (),
) -> tuple[Template, tuple[int, ...]]:
    """One op and its gradients, as a template and its lengths."""
    label = f"gradient of {op}"
    gradients = (Step(GRAD, ("out", x, *seed), (), _gradient_name(x), label) for x in wrt)
    return lift([Step(op, operands, attrs, "out", op), *gradients])


def read_program(document: Document) -> Request:
    """The body of `POST /v1/programs`."""
    check_fields(document, ("inputs", "steps", "fetch", "keep", "release", "donate", "device"))
    inputs = expect(document.get("inputs", {}), dict, "inputs")
    for name in inputs:
        read_name(name, "inputs")
    steps = expect(document.get("steps", []), list, "steps")
    keep = expect(document.get("keep", {}), dict, "keep")
    release = read_ids(document.get("release", []), "release")
    program = ParsedProgram(
        inputs,
        *lift(read_steps(steps)),
        read_names(document.get("fetch", [] if keep or release else None), "fetch"),
        read_device(document),
        tuple((read_name(name, "keep"), read_id(id, "keep")) for name, id in keep.items()),
        release,
        read_names(document.get("donate", []), "donate"),
    )
    check_ids(program)
    return Request(program, lambda outputs: {"outputs": outputs})


def read_put(id: str, document: Document) -> Request:
    """The body of `PUT /v1/tensors/{id}`."""
    check_fields(document, ("tensor", "device"))
    if "tensor" not in document:
        raise InvalidArgumentError("tensor: this field is required")
    keep = (("tensor", read_id(id, "id")),)
    inputs = {"tensor": document["tensor"]}
    program = ParsedProgram(inputs, *lift([]), (), read_device(document), keep)
    check_ids(program)
    return Request(program, dict)


def read_get(id: str) -> Request:
    inputs = {"tensor": StoredId(read_id(id, "id"))}
    return Request(ParsedProgram(inputs, *lift([]), ("tensor",)), dict)


def read_delete(id: str) -> Request:
    return Request(ParsedProgram({}, *lift([]), (), release=(read_id(id, "id"),)), dict)


def has_backward(op: Op) -> bool:
    return op.differentiable and bool(op.operands)


def operand_pattern(op: Op) -> str:
    """The names of a variadic op's operands, as a regular expression."""
    return f"^{op.operands[0]}(0|[1-9][0-9]*)$"


def takes_operands(op: Op, count: int) -> bool:
    return count >= 1 if op.variadic else count == len(op.operands)


def describe_operands(op: Op) -> str:
    """An op's operands in words for a message, such as `x and y`."""
    if op.variadic:
        return f"{', '.join(op.operand_names(2))} and so on, one at least"
    *others, last = op.operands or ("none",)
    return f"{', '.join(others)} and {last}" if others else last


def attribute_names(op: Op) -> list[str]:
    return [name for attribute in op.attributes for name in attribute.names]


def read_attributes(op: Op, fields: Mapping[str, object]) -> tuple[tuple[str, Any], ...]:
    return tuple([(attribute.name, attribute.read(fields)) for attribute in op.attributes])


def check_count(count: int, field: str) -> None:
    """Inputs, steps and fetched names all cost time to check, so one limit bounds each."""
    if count > MAX_STEPS:
        raise LimitExceededError.past(
            "max_steps", f"{field}: {count} entries are past the limit of {MAX_STEPS}"
        )


def _read_op(
    op: Op, document: Document, *extra: str
) -> tuple[dict[str, Value], tuple[str, ...], Attrs]:
    """The operands by name, their names, and the attributes."""
    try:
        check = _operands_among if len(document) <= _MAX_KEY_NAMES else _operands_among.__wrapped__
        operands = check(op, extra, *document)
        attrs = read_attributes(op, document) if op.attributes else ()
    except OpwireError as error:
        raise error.at(op.name) from None
    return {operand: document[operand] for operand in operands}, operands, attrs


@lru_cache(maxsize=512)
def _operands_among(op: Op, extra: tuple[str, ...], *fields: str) -> tuple[str, ...]:
    """Check the names of a request's fields."""
    document = dict.fromkeys(fields)
    names = attribute_names(op)
    numbered = _numbered_operands(op, document) if op.variadic else []
    operands = op.operand_names(len(numbered))
    check_fields(document, dict.fromkeys((*operands, *numbered, *names, *extra, "device")))
    for operand in operands:
        if operand not in document:
            raise InvalidArgumentError(f"{operand}: this operand is required")
    return operands


def _numbered_operands(op: Op, document: Document) -> list[str]:
    numbered = list(filter(re.compile(operand_pattern(op)).fullmatch, document))
    check_count(len(numbered), "operands")
    return numbered


def _read_wrt(
    wrt: object,
    operands: Mapping[str, Value],
    stored: Callable[[list[StoredId]], Sequence[TensorType]],
) -> tuple[str, ...]:
    if wrt is None:
        tensors, refs = {}, {}
        for name, x in operands.items():
            if isinstance(x, np.ndarray):
                tensors[name] = dtypes.from_numpy(x.dtype)
            elif type(x) is StoredId:
                refs[name] = x
        if refs:
            tensors.update(zip(refs, (x.dtype for x in stored([*refs.values()])), strict=True))
        inexact = [name for name in operands if name in tensors and tensors[name].inexact]
        if tensors and not inexact:
            found = " and ".join(f"{name} is {x}" for name, x in list(tensors.items())[:4])
            raise InvalidDTypeError(f"{found}; gradients need a float or complex tensor")
        return tuple(inexact or operands)
    names = [wrt] if isinstance(wrt, str) else expect(wrt, list, "wrt")
    if not names:
        raise InvalidArgumentError("wrt: name at least one operand, or leave it out")
    for name in names:
        if not isinstance(name, str) or name not in operands:
            raise InvalidArgumentError(
                f"wrt: {show(name)} is no operand; {suggest(name, operands)}"
            )
    return tuple(dict.fromkeys(names))


def read_steps(steps: Iterable[object]) -> Iterator[Step]:
    operands = 0
    for index, given in enumerate(steps):
        pacing.check()
        step = _read_step(given, f"steps[{index}]")
        operands += len(step.args)
        if operands > MAX_OPERANDS:
            raise LimitExceededError.past(
                "max_operands", f"the steps have more than {MAX_OPERANDS} args in all"
            ).at(step.label)
        yield step


def _read_step(step: object, label: str) -> Step:
    fields = expect(step, dict, label)
    try:
        check_fields(fields, ("op", "args", "attrs", "out"))
        name = read_name(fields.get("op"), "op")
        op = None if name == GRAD else ops.lookup(name)
        label = f"{label} ({name})"
        given = fields.get("args", [] if op and not op.operands else None)
        args = tuple([read_name(arg, "args") for arg in expect(given, list, "args")])
        if not (takes_operands(op, len(args)) if op else len(args) in (2, 3)):
            expected = describe_operands(op) if op else "an output, a value and maybe a seed"
            raise InvalidArgumentError(f"args: got {len(args)}, expected {expected}")
        attrs = {} if fields.get("attrs") is None else expect(fields["attrs"], dict, "attrs")
        check_fields(attrs, attribute_names(op) if op else (), "attribute")
        out = read_name(fields.get("out"), "out")
        return Step(name, args, read_attributes(op, attrs) if op else (), out, label)
    except OpwireError as error:
        raise error.at(label) from None


def read_name(name: object, field: str) -> str:
    if not isinstance(name, str) or not name:
        raise InvalidArgumentError(f"{field}: expected a name, got {show(name)}")
    if len(name) > MAX_NAME:
        raise LimitExceededError.past(
            "max_name", f"{field}: {show(name)} is longer than {MAX_NAME}"
        )
    return name


def read_id(id: object, field: str) -> str:
    try:
        return read_stored_id(id).id
    except OpwireError as error:
        raise error.at(field) from None


def read_names(names: object, field: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys([read_name(name, field) for name in expect(names, list, field)]))


def read_ids(ids: object, field: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys([read_id(id, field) for id in expect(ids, list, field)]))


def check_ids(program: ParsedProgram) -> None:
    """Refuse a request that changes an ID that it reads, since it could not be retried safely.

    Donating is the only way to give up an input.
    """
    read = [value.id for value in program.inputs.values() if type(value) is StoredId]
    uses = dict.fromkeys(read, "read")
    # A release leaves a hashed upload in the store, so it changes nothing that is read.
    released = [id for id in program.release if not id.startswith(HASHED)]
    for field, ids in ("keep", [id for _, id in program.keep]), ("release", released):
        for id in ids:
            if id in uses:
                raise InvalidArgumentError(
                    f"{field}: {show(id)} is also {uses[id]} by this request; use another ID"
                )
            uses[id] = "kept"
    if program.donate:
        _check_donations(program, Counter(read))


def _check_donations(program: ParsedProgram, reads: Mapping[str, int]) -> None:
    for name in program.donate:
        value = program.inputs.get(name)
        if type(value) is not StoredId:
            fault = "is no input from the store"
        elif reads[value.id] > 1:
            fault = "is read under another name too"
        elif value.id.startswith(HASHED):
            fault = "is named by its hash, so nothing may write over it"
        else:
            continue
        raise InvalidArgumentError(f"donate: {show(name)} {fault}")


def read_device(document: Document) -> str | None:
    device = document.get("device")
    if device is None or (
        isinstance(device, str) and (device == "cpu" or _DEVICE.fullmatch(device))
    ):
        return device
    raise InvalidArgumentError(f"device: got {show(device)}, expected 'cpu', 'cuda' or 'cuda:N'")


def expect(value: object, container: type[list[Any] | dict[str, Any]], field: str) -> Any:
    if not isinstance(value, container):
        expected = "a list" if container is list else "an object"
        raise InvalidArgumentError(f"{field}: expected {expected}, got {show(value)}")
    check_count(len(value), field)
    return value
