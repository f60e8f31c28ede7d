"""Reductions and scans on whole tensors, from functions of the elements that each one combines."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwire_checker.case import Case
from opwire_checker.formats import FORMATS, Array, ArrayOrNumber, Format, elements, format_of
from opwire_checker.reference.arithmetic import Exact, Expected, rounded

Results = Iterable[Exact | None]
"""One for each element of a group or a line. If they run out, the rest are unspecified."""


def numbered(x: ArrayOrNumber) -> Array:
    """The row-major position of each element, in its place."""
    return np.arange(np.size(x)).reshape(np.shape(x))


def cast_first(
    case: Case, gives: Callable[[Format], Format] = lambda own: own
) -> tuple[Format, list[Any]]:
    """The result's format and the operand's elements. A `dtype` attribute decides both."""
    (x,) = case.operands
    if case.attrs.get("dtype") is None:
        return gives(format_of(x)), elements(x)
    format = FORMATS[case.attrs["dtype"]]
    return format, [format.cast(each) for each in elements(x)]


@dataclass(frozen=True)
class Reduction:
    reduce: Callable[[Format, list[Any]], Exact | None]
    derivative: Callable[[Format, list[Any], Any], Results] | None
    """From a group's elements and the gradient in its result, the gradient in each."""
    gives: Callable[[Format], Format] = lambda own: own

    def forward(self, case: Case) -> Expected:
        (format, values), (shape, groups) = cast_first(case, self.gives), _groups(case)
        results = (self.reduce(format, [values[at] for at in group]) for group in groups)
        return Expected(format, shape, results)

    def gradient(self, case: Case, g: Array, index: int) -> Expected:
        assert self.derivative
        (x,), out = case.operands, dict[int, Exact | None]()
        values = elements(x)
        for seed, group in zip(elements(g), _groups(case)[1], strict=True):
            shares = self.derivative(format_of(x), [values[at] for at in group], seed)
            out.update(zip(group, shares, strict=False))
        return Expected(format_of(x), np.shape(x), map(out.get, range(len(values))))


@dataclass(frozen=True)
class Scan:
    axis: str
    """The name of the attribute."""
    prefixes: Callable[[Format, list[Any]], Sequence[Exact | None]]
    """The results for none, one, and so on up to all of a line's elements."""
    derivative: Callable[[Format, list[Any], list[Any], bool], Results]
    """It takes a line's elements, the gradients in its results, and `exclusive`."""
    gives: Callable[[Format], Format]

    def forward(self, case: Case) -> Expected:
        (format, values), out = cast_first(case, self.gives), dict[int, Exact | None]()
        for line in self._lines(case):
            prefixes = self.prefixes(format, [values[at] for at in line])
            out.update(zip(line, prefixes[not case.attrs.get("exclusive") :], strict=False))
        shape = (len(values),) if case.attrs.get(self.axis) is None else np.shape(case.operands[0])
        return Expected(format, shape, map(out.get, range(len(values))))

    def gradient(self, case: Case, g: Array, index: int) -> Expected:
        (x,), (format, values), out = case.operands, cast_first(case), dict[int, Exact | None]()
        seeds, exclusive = elements(g), bool(case.attrs.get("exclusive"))
        for line in self._lines(case):
            own = [values[at] for at in line], [seeds[at] for at in line]
            out.update(zip(line, self.derivative(format, *own, exclusive), strict=False))
        if format is not format_of(x):
            out = {at: rounded(each, format_of(x)) for at, each in out.items()}
        return Expected(format_of(x), np.shape(x), map(out.get, range(len(values))))

    def _lines(self, case: Case) -> Iterator[list[int]]:
        """The flat positions along each line, in the order that the scan takes them."""
        for line in _along(case.operands[0], case.attrs.get(self.axis))[1]:
            yield line[::-1] if case.attrs.get("reverse") else line


def _groups(case: Case) -> tuple[tuple[int, ...], list[list[int]]]:
    return _along(case.operands[0], case.attrs.get("axis"), case.attrs.get("keepdim", False))


def _along(x: Array, axis: Any, keepdim: bool = False) -> tuple[tuple[int, ...], list[list[int]]]:
    """The shape that is left without these axes, and at each place in it, the positions on them."""
    shape, named = np.shape(x), [axis] if isinstance(axis, int) else axis
    every = range(len(shape))
    taken = [each for each in every if not named or {each, each - len(shape)} & set(named)]
    kept = [each for each in every if each not in taken]
    counts = [math.prod(shape[each] for each in axes) for axes in (kept, taken)]
    left = tuple(shape[each] if each in kept else 1 for each in (every if keepdim else kept))
    return left, numbered(x).transpose(kept + taken).reshape(counts).tolist()
