"""The JSON document that both formats share, and where tensors stand in it."""

from collections.abc import Callable
from string import digits
from typing import Any

from opwire_core.errors import OpwireError, show
from opwire_core.graph import Op
from opwire_core.ops import OPS
from opwire_core.requests import Document, check_count

_TENSORS = "grad_out", "out", "tensor"
_MAPS_OF_TENSORS = frozenset({"inputs", "outputs", "grads"})
_OF_PROGRAMS = frozenset({"template", "parameters", "steps", "fetch", "keep", "release", "device"})

Convert = Callable[[Any], object]


def map_tensors(
    document: Document,
    convert: Convert,
    others: Convert = lambda value: value,
    op: Op | None = None,
) -> Document:
    """The document with `convert` applied to each tensor, and `others` to each other field.

    One op's operand may share its name with another's attribute, so give the `op` that a request
    is for. With none, a field that any op has as an operand is taken for a tensor.
    """
    result: Document = {}
    named = _TENSORS + op.operands if op and not op.variadic else _TENSORS
    for field, value in document.items():
        if field in _MAPS_OF_TENSORS and isinstance(value, dict):
            check_count(len(value), field)
            result[field] = tensors = {}
            for name, tensor in value.items():
                try:
                    tensors[name] = convert(tensor)
                except OpwireError as error:
                    raise _at(f"{field}.{name}", error) from None
            continue
        is_tensor = others is convert or field in named or _is_operand(field, op)
        try:
            result[field] = convert(value) if is_tensor else others(value)
        except OpwireError as error:
            raise _at(field, error) from None
    return result


def map_values(document: Document, convert: Convert) -> Document:
    """The document with `convert` applied wherever a tensor could stand.

    It is for tensors that are decoded already, and so are told from other values by their type.
    """
    return map_tensors(document, convert, convert)


def _is_operand(field: str, op: Op | None) -> bool:
    if field in _OF_PROGRAMS:  # which spares a look at every op
        return False
    if op is None:
        stem = field.rstrip(digits)
        return any(field in each.operands or stem in each.operands for each in OPS.values())
    return (field.rstrip(digits) if op.variadic else field) in op.operands


def _at(field: str, error: OpwireError) -> OpwireError:
    place = field if field.isprintable() and len(field) < 80 else show(field)
    return error.at(place).with_traceback(None)
