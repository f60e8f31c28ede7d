"""Attributes among a request's parameters. Those are scalars, so a list comes as text."""

import json
import re

from opwire_core.attributes import AttributeType

_MAX_TEXT = 4096


def read_attribute(text: str, kind: AttributeType) -> object:
    """What `text` means to an attribute of this kind: itself, or as in `true`, `1,2` or `[[1]]`."""
    if len(text) > _MAX_TEXT or kind.takes(text):
        return text
    bare = re.sub(r"(?<![^\s,(\[])\+|(?<![\w.])0+(?=[0-9])", "", text.lower())  # as in +1 and 07
    words = bare.strip().strip("[]()").replace(",", " ").split()
    readings = []
    for spelling in bare, *words[: len(words) == 1], f"[{','.join(words)}]":
        try:
            readings.append(json.loads(spelling))
        except (ValueError, RecursionError):
            continue
    return next(filter(kind.takes, readings), readings[0] if readings else text)
