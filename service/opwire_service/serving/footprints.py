"""The memory that the steps around a job take: reading, parsing, planning, writing.

Each figure but planning's is an upper estimate for CPython, known before the memory is taken.
"""

import math
from collections.abc import Sequence
from functools import partial
from operator import attrgetter

import numpy as np

from opwire_core.dtypes import Kind
from opwire_core.errors import LimitExceededError
from opwire_core.graph import TensorType
from opwire_core.limits import MAX_JSON_NUMBERS
from opwire_core.program import GRAD, ParsedProgram
from opwire_core.wire import FRAME
from opwire_service.serving.callers import CHUNK


def of_reading(size: int | None) -> int:
    """The chunks that are on their way from the socket. `size` is None if it isn't declared."""
    return 3 * (CHUNK if size is None else min(size, CHUNK))


def of_parsing(text: bytes) -> int:
    """Copies of the text, and an object for each value in it. That is up to 60 times the text."""
    copies = 3 if text.isascii() and b"\\" not in text else 7  # one wide character widens a string
    count = text.count if len(text) < 4096 else partial(_count, text)
    items = count(b",") + count(b":")
    return copies * len(text) + 80 * items + 112 * count(b"[") + 256 * count(b"{")


def _count(text: bytes, mark: bytes) -> int:
    # NumPy counts many times as fast, if it works in parts that fit the CPU's cache.
    parts = np.array_split(np.frombuffer(text, np.uint8), 1 + (len(text) >> 18))
    return sum(int(np.count_nonzero(part == mark[0])) for part in parts)


def of_planning(program: ParsedProgram) -> int:
    """A guess, which most programs stay within. Only planning itself can count its nodes."""
    steps = program.template.steps
    has_grad = GRAD in map(attrgetter("op"), steps)
    parts = len(program.inputs) + len(steps) + sum(map(len, map(attrgetter("args"), steps)))
    return (64 << 10) + 768 * parts * (5 if has_grad else 1)


def json_numbers(tensors: Sequence[TensorType]) -> int:
    """How many numbers these take in JSON. Too many are refused."""
    count = sum(math.prod(shape) * (1 + (dtype.kind is Kind.COMPLEX)) for dtype, shape in tensors)
    if count > MAX_JSON_NUMBERS:
        raise LimitExceededError.past(
            "max_json_numbers",
            f"a JSON reply of {count} numbers is past the limit of {MAX_JSON_NUMBERS}",
            f"ask for a frame, with Accept: {FRAME}",
        )
    return count


def of_writing(numbers: int) -> int:
    """A number takes up to 25 characters, which are copied twice, into buffers that double."""
    return 128 * numbers
