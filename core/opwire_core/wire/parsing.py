"""Parsing the JSON of a body, within its limits."""

import codecs

import jiter

from opwire_core.errors import LimitExceededError, MalformedRequestError, show
from opwire_core.limits import MAX_JSON, MAX_NESTING
from opwire_core.requests import Document


def check_json_size(size: int) -> None:
    if size > MAX_JSON:
        raise LimitExceededError.past(
            "max_json",
            f"{size} bytes of JSON are past the limit of {MAX_JSON}",
            "send large tensors as raw data in a frame",
        )


def parse(text: bytes) -> Document:
    try:
        document = jiter.from_json(text.removeprefix(codecs.BOM_UTF8), catch_duplicate_keys=True)
    except ValueError as error:
        if str(error).startswith("recursion limit"):  # jiter's errors have no type or code
            raise LimitExceededError.past(
                "max_nesting", f"the JSON nests deeper than {MAX_NESTING} levels"
            ) from None
        raise MalformedRequestError(f"the body is not UTF-8 JSON: {error!s:.200}") from None
    if not isinstance(document, dict):
        raise MalformedRequestError(f"the body must be a JSON object, got {show(document)}")
    return document
