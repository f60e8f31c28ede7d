"""Parsing the JSON of a body, within its limits."""

import codecs
from functools import partial

import jiter

from opwire_core.errors import LimitExceededError, MalformedRequestError, show
from opwire_core.limits import MAX_JSON, MAX_NESTING
from opwire_core.requests import Document
from opwire_core.wire.pieces import PIECE, parse_in_pieces

_parse = partial(jiter.from_json, catch_duplicate_keys=True)


def check_json_size(size: int) -> None:
    if size > MAX_JSON:
        raise LimitExceededError.past(
            "max_json",
            f"{size} bytes of JSON are past the limit of {MAX_JSON}",
            "send large tensors as raw data in a frame",
        )


def parse(text: bytes) -> Document:
    text = text.removeprefix(codecs.BOM_UTF8)
    try:
        document = _parse(text) if len(text) <= PIECE else parse_in_pieces(text, _parse)
    except ValueError as error:
        if str(error).startswith("recursion limit"):  # jiter's errors have no type or code
            raise LimitExceededError.past(
                "max_nesting", f"the JSON nests deeper than {MAX_NESTING} levels"
            ) from None
        raise MalformedRequestError(f"the body is not UTF-8 JSON: {error!s:.200}") from None
    if not isinstance(document, dict):
        raise MalformedRequestError(f"the body must be a JSON object, got {show(document)}")
    return document
