"""The JSON document that both formats share, and where tensors stand in it."""

import codecs
from collections.abc import Callable
from typing import Any

import jiter

from opwire_core.errors import LimitExceededError, MalformedRequestError, OpwireError, show
from opwire_core.limits import MAX_JSON, MAX_NESTING
from opwire_core.requests import Document, check_count

_TENSORS = frozenset({"x", "y", "grad_out", "out", "tensor"})
_MAPS_OF_TENSORS = frozenset({"inputs", "outputs", "grads"})


def check_json_size(size: int) -> None:
    if size > MAX_JSON:
        raise LimitExceededError(
            f"{size} bytes of JSON are past the limit of {MAX_JSON} (max_json); "
            "send large tensors as raw data in a frame"
        )


def parse(text: bytes) -> Document:
    try:
        document = jiter.from_json(text.removeprefix(codecs.BOM_UTF8), catch_duplicate_keys=True)
    except ValueError as error:
        if str(error).startswith("recursion limit"):
            raise LimitExceededError(
                f"the JSON nests deeper than {MAX_NESTING} levels (max_nesting)"
            ) from None
        raise MalformedRequestError(f"the body is not UTF-8 JSON: {error!s:.200}") from None
    if not isinstance(document, dict):
        raise MalformedRequestError(f"the body must be a JSON object, got {show(document)}")
    return document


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
