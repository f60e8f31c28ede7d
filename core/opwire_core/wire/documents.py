"""The JSON document that both formats share, and where tensors stand in it."""

from collections.abc import Callable
from typing import Any

from opwire_core.errors import OpwireError, show
from opwire_core.requests import Document, check_count

_TENSORS = frozenset({"x", "y", "grad_out", "out", "tensor"})
_MAPS_OF_TENSORS = frozenset({"inputs", "outputs", "grads"})


def map_tensors(
    document: Document,
    convert: Callable[[Any], object],
    others: Callable[[Any], object] = lambda value: value,
) -> Document:
    """The document with each tensor converted. An error names the field that it came from."""

    def at(field: str, function: Callable[[Any], object], value: object) -> object:
        try:
            return function(value)
        except OpwireError as error:
            raise error.at(
                field if field.isprintable() and len(field) < 80 else show(field)
            ) from None

    result: Document = {}
    for field, value in document.items():
        if field in _MAPS_OF_TENSORS and isinstance(value, dict):
            check_count(len(value), field)
            result[field] = {name: at(f"{field}.{name}", convert, x) for name, x in value.items()}
        else:
            result[field] = at(field, convert if field in _TENSORS else others, value)
    return result
