"""The JSON document that both formats share, and where tensors stand in it."""

from collections.abc import Callable
from string import digits
from typing import Any

from opwire_core.errors import OpwireError, show
from opwire_core.graph import Op
from opwire_core.ops import OPS
from opwire_core.requests import Document, check_count

_TENSORS = frozenset({"grad_out", "out", "tensor"})
_MAPS_OF_TENSORS = frozenset({"inputs", "outputs", "grads"})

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
    operands = op.operands if op else {name for each in OPS.values() for name in each.operands}
    numbering = digits if op is None or op.variadic else ""

    def convert_for(field: str) -> Convert:
        is_operand = field in operands or field.rstrip(numbering) in operands
        return convert if is_operand or field in _TENSORS else others

    return _map(document, convert, convert_for)


def map_values(document: Document, convert: Convert) -> Document:
    """The document with `convert` applied wherever a tensor could stand.

    It is for tensors that are decoded already, and so are told from other values by their type.
    """
    return _map(document, convert, lambda field: convert)


def _map(document: Document, convert: Convert, convert_for: Callable[[str], Convert]) -> Document:
    result: Document = {}
    for field, value in document.items():
        if field in _MAPS_OF_TENSORS and isinstance(value, dict):
            check_count(len(value), field)
            result[field] = {name: _at(f"{field}.{name}", convert, x) for name, x in value.items()}
        else:
            result[field] = _at(field, convert_for(field), value)
    return result


def _at(field: str, convert: Convert, value: object) -> object:
    """Convert, and name the field in any error."""
    try:
        return convert(value)
    except OpwireError as error:
        raise error.at(field if field.isprintable() and len(field) < 80 else show(field)) from None
