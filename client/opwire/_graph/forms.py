"""A traced op, split into its steps, which a loop repeats, and the numbers that may vary."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from opwire._graph.tracing import Constant, TraceStep
from opwire_core.dtypes import Number
from opwire_core.program import Attrs, take_lengths

BlankStep = tuple[str, tuple[int | None, ...], Attrs]
"""An op, its arguments and its attributes, with None for each constant and blanks for lengths."""


@dataclass(frozen=True, eq=False, slots=True)
class Skeleton:
    """An op's steps without their numbers. Equal ones are one object, which is quick to hash."""

    operands: int
    steps: tuple[BlankStep, ...]


class Form(NamedTuple):
    skeleton: Skeleton
    lengths: tuple[int, ...]
    constants: tuple[Number, ...]


_skeleton = lru_cache(maxsize=8192)(Skeleton)


def form_of(steps: Iterable[TraceStep], operands: int) -> Form:
    lengths: list[int] = []
    constants: list[Number] = []
    blank = []
    for op, args, attrs in steps:
        constants += [arg.number for arg in args if isinstance(arg, Constant)]
        slots = tuple([None if isinstance(arg, Constant) else arg for arg in args])
        blank.append((op, slots, take_lengths(attrs.items(), lengths) if attrs else ()))
    return Form(_skeleton(operands, tuple(blank)), tuple(lengths), tuple(constants))
