"""The memory that the steps around a job take: reading, parsing, planning, writing.

Each figure is an upper estimate for CPython, known before the memory is taken.
"""

import numpy as np

from opwire_core.limits import MAX_DIFFERENTIATED, MAX_STEPS
from opwire_core.program import GRAD, ParsedProgram
from opwire_service.bodies import CHUNK

_GROWTH = 4
"""How many times larger a `grad` step makes a graph."""


def of_reading(size: int | None) -> int:
    """The chunks that are on their way from the socket. A body may not say its size."""
    return 3 * (CHUNK if size is None else min(size, CHUNK))


def of_parsing(text: bytes) -> int:
    """The text, and an object for each value, list and map in it: up to 60 times the text."""
    copies = 3 if text.isascii() and b"\\" not in text else 7  # one wide character widens a string
    costs = {b",": 80, b":": 80, b"[": 112, b"{": 256}
    return copies * len(text) + sum(cost * _count(text, mark) for mark, cost in costs.items())


def _count(text: bytes, mark: bytes) -> int:
    if len(text) < 4096:
        return text.count(mark)
    # Many times as fast, in parts that stay in the cache.
    parts = np.array_split(np.frombuffer(text, np.uint8), 1 + (len(text) >> 18))
    return sum(int(np.count_nonzero(part == mark[0])) for part in parts)


def of_planning(program: ParsedProgram) -> int:
    orders = min(len({step.args[0] for step in program.steps if step.op == GRAD}), 16)
    operations = len(program.steps) * _GROWTH**orders
    return 1024 * min(operations, MAX_STEPS + _GROWTH * MAX_DIFFERENTIATED)


def of_writing(numbers: int) -> int:
    """A number takes up to 25 characters, which are copied twice, into buffers that double."""
    return 128 * numbers
