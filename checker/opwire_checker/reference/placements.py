"""Ops whose results are made of their operands' elements, put in other places.

The operands' elements are numbered, and each op is described by what it does to arrays of those
numbers. That gives both the result and the gradient.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from opwire_checker.case import Case
from opwire_checker.formats import (
    FORMATS,
    Array,
    Format,
    elements,
    format_of,
    promoted,
)
from opwire_checker.reference.along_axes import cast_first, numbered
from opwire_checker.reference.arithmetic import Exact, Expected, rounded
from opwire_checker.reference.record import Record
from opwire_checker.reference.sums import term_of, total
from opwire_checker.trials import elementwise, movement


@dataclass(frozen=True)
class Placement:
    place: Callable[..., Array]
    """Given the case and each operand's numbers, gives those of the result."""
    promotes: bool = False
    """Otherwise the result has the format of the first operand."""

    def forward(self, case: Case) -> Expected:
        format = promoted(*case.operands) if self.promotes else format_of(case.operands[0])
        values, placed = _all_elements(case), self.place(case, *_numbers(case))
        chosen = (Exact(format.cast(values[each])) for each in elements(placed))
        return Expected(format, placed.shape, chosen)

    def gradient(self, case: Case, g: Array, index: int) -> Expected:
        x, numbers = case.operands[index], _numbers(case)
        seeds: dict[int, list[Any]] = {each: [] for each in elements(numbers[index])}
        for source, at in self._uses(case, numbers):
            if source in seeds:
                seeds[source].append(g.flat[at].item())
        sums = [self._sum(each, format_of(x)) for each in seeds.values()]
        return Expected(format_of(x), np.shape(x), sums)

    def _uses(self, case: Case, numbers: Sequence[Array]) -> Iterator[tuple[int, int]]:
        """The number of each element that goes into the result, and the position where."""
        return zip(elements(self.place(case, *numbers)), itertools.count())

    def _sum(self, seeds: Sequence[Any], format: Format) -> Exact | None:
        if len(seeds) > 1:
            return rounded(total(list(map(term_of, seeds))), format)
        return Exact(format.cast(seeds[0] if seeds else 0))


class _Gather(Placement):
    def _sum(self, seeds: Sequence[Any], format: Format) -> Exact:
        return _in_order([0, *seeds], format)


class _ScatterAdd(Placement):
    def forward(self, case: Case) -> Expected:
        x, values = case.operands[0], _all_elements(case)
        terms: list[list[Any]] = [[] for _ in range(np.size(x))]
        for source, at in self._uses(case, _numbers(case)):
            terms[at].append(values[source])
        return Expected(format_of(x), np.shape(x), [_in_order(t, format_of(x)) for t in terms])

    def _uses(self, case: Case, numbers: Sequence[Array]) -> Iterator[tuple[int, int]]:
        x, index, y = numbers
        targets = self.place(case, x, index)
        yield from zip(elements(x), itertools.count())
        yield from zip(elements(np.broadcast_to(y, targets.shape)), elements(targets), strict=True)


@dataclass(frozen=True)
class _Mapped:
    """An op that changes each element, and each element of the gradient, with no rounding error."""

    value: Callable[[Any], Any] = lambda each: each
    seed: Callable[[Any], Any] = lambda each: each

    def forward(self, case: Case) -> Expected:
        format, values = cast_first(case)
        return Expected(format, np.shape(case.operands[0]), [Exact(self.value(x)) for x in values])

    def gradient(self, case: Case, g: Array, index: int) -> Expected:
        format = format_of(case.operands[0])
        return Expected(format, g.shape, [Exact(format.cast(self.seed(x))) for x in elements(g)])


class _Arange:
    def forward(self, case: Case) -> Expected:
        length = case.attrs["length"]
        return Expected(FORMATS["int64"], (length,), map(Exact, range(length)))


def _in_order(terms: Sequence[Any], format: Format) -> Exact:
    """The sum as it comes out when each addition is rounded to the working format."""
    work = format.working
    return Exact(format.cast(reduce(lambda a, b: work.cast(a + b), map(work.cast, terms))))


def _all_elements(case: Case) -> list[Any]:
    return [each for operand in case.operands for each in elements(operand)]


def _numbers(case: Case) -> list[Array]:
    """Each operand, with the positions of its elements in `_all_elements` in their place."""
    starts = itertools.accumulate(map(np.size, case.operands), initial=0)
    return [np.array(numbered(x) + start) for x, start in zip(case.operands, starts, strict=False)]


def _roll(case: Case, x: Array) -> Array:
    shifts, axes = case.attrs["shifts"], case.attrs.get("axis")
    out = x.ravel() if axes is None else x
    for shift, axis in zip(
        np.ravel(np.array(shifts, object)), np.ravel(0 if axes is None else axes), strict=True
    ):
        out = np.roll(out, shift % max(out.shape[axis], 1), axis)
    return out.reshape(x.shape)


def _expand(case: Case, x: Array) -> Array:
    shape = case.attrs["shape"]
    lengths = [x.shape[axis - len(shape)] if n == -1 else n for axis, n in enumerate(shape)]
    return np.broadcast_to(x, lengths)


def _box(case: Case, x: Array) -> tuple[Any, ...]:
    attrs, cuts = case.attrs, [slice(None)] * x.ndim
    steps = attrs.get("steps") or itertools.repeat(1)
    for axis, *cut in zip(attrs["axes"], attrs["starts"], attrs["stops"], steps, strict=False):
        cuts[axis] = slice(*cut)
    return (*cuts, ...)


def _put_slice(case: Case, x: Array, y: Array) -> Array:
    out = x.copy()
    out[_box(case, x)] = y
    return out


def _gather(case: Case, x: Array, index: Array) -> Array:
    return np.take_along_axis(x, np.asarray(case.operands[1]), case.attrs.get("axis", 0))


def _scatter(case: Case, x: Array, index: Array, y: Array) -> Array:
    out, targets = x.copy(), _gather(case, x, index)
    for at, source in zip(targets.flat, np.broadcast_to(y, targets.shape).flat, strict=True):
        out.flat[at] = source
    return out


_CONCAT = Placement(lambda case, *parts: np.concat(parts, case.attrs.get("axis", 0)), promotes=True)
_conjugate = operator.methodcaller("conjugate")


RECORDS = {
    "roll": Record(Placement(_roll), movement.roll),
    "reshape": Record(Placement(lambda case, x: x.reshape(case.attrs["shape"])), movement.reshape),
    "cast": Record(_Mapped(), elementwise.cast),
    "conj": Record(_Mapped(_conjugate, _conjugate), elementwise.unary),
    "detach": Record(_Mapped(seed=lambda _: 0), elementwise.unary),
    "arange": Record(_Arange(), movement.arange),
    "expand": Record(Placement(_expand), movement.expand),
    "transpose": Record(
        Placement(lambda case, x: x.transpose(case.attrs["perm"])), movement.transpose
    ),
    "slice": Record(Placement(lambda case, x: x[_box(case, x)]), movement.slice_),
    "put_slice": Record(Placement(_put_slice), movement.put_slice),
    "concat": Record(_CONCAT, movement.concat),
    "gather": Record(_Gather(_gather), movement.gather),
    "scatter": Record(Placement(_scatter), movement.scatter),
    "scatter_add": Record(_ScatterAdd(_gather), movement.scatter),
}
