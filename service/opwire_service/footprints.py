"""The memory that the steps around a job take: parsing JSON, planning, and writing JSON.

Each figure is an upper estimate for CPython, known before the memory is taken.
"""

from opwire_core.limits import MAX_DIFFERENTIATED, MAX_STEPS
from opwire_core.program import GRAD, Program

_GROWTH = 4
"""How many times larger a `grad` step makes a graph."""


def of_parsing(text: bytes) -> int:
    """The text, and an object for each value, list and map in it: up to 60 times the text."""
    copies = 3 if text.isascii() and b"\\" not in text else 7  # one wide character widens a string
    values = text.count(b",") + text.count(b":")
    return copies * len(text) + 80 * values + 112 * text.count(b"[") + 256 * text.count(b"{")


def of_steps(program: Program) -> int:
    """What is left of the document once it is a program, apart from its tensors."""
    return 1024 * (len(program.inputs) + len(program.steps))


def of_planning(program: Program) -> int:
    orders = min(sum(step.op == GRAD for step in program.steps), 16)
    operations = len(program.steps) * _GROWTH**orders
    return 2048 * min(operations, MAX_STEPS + _GROWTH * MAX_DIFFERENTIATED)


def of_writing(numbers: int) -> int:
    """A number takes up to 25 characters, which are copied twice, into buffers that double."""
    return 128 * numbers
