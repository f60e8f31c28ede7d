"""Sizes in bytes as people write them, such as `512MiB`, for pydantic to read."""

import re
from typing import Annotated

from pydantic import BeforeValidator, ByteSize


def _whole_size(size: object) -> object:
    """`ByteSize` ignores what follows a size, and would read `1,5GiB` as one byte."""
    if isinstance(size, str) and not re.fullmatch(r"\s*[0-9]*\.?[0-9]+\s*[A-Za-z]*\s*", size):
        raise ValueError("expected plain bytes, or a size such as 512MiB or 1.5GiB")
    return size


Size = Annotated[ByteSize, BeforeValidator(_whole_size)]
