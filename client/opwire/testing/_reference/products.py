"""The cumulative product and its gradient."""

import cmath
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from opwire.testing._case import Case
from opwire.testing._formats import COMPLEX, FORMATS, Array, Format, elements, format_of
from opwire.testing._reference.arithmetic import (
    Exact,
    Expected,
    Value,
    lift,
    mp,
    plus,
    rounded,
    size_of,
    times,
    within,
)
from opwire.testing._reference.sums import DOUBLE, ULPS_PER_TERM, cast_first


class _Running(NamedTuple):
    """A value that a scan carries along."""

    value: Value
    size: Value
    """What it would be if no terms cancelled."""

    def times(self, other: "_Running") -> "_Running":
        value = times(self.value, other.value)
        return _Running(value, times(self.size, other.size))

    def plus(self, other: "_Running") -> "_Running":
        return _Running(plus(self.value, other.value), plus(self.size, other.size))

    def exact(self, terms: int, format: Format) -> Exact | None:
        ulps = ULPS_PER_TERM * terms * (2 if format.kind == COMPLEX else 1)
        return rounded(within(self.value, ulps, DOUBLE, size_of(self.size)), format)


_ONE = _Running(mp.one, mp.one)
_ZERO = _Running(0.0, 0.0)


def _running(number: Any) -> _Running:
    value = lift(number) if number else 0.0
    return _Running(value, abs(value) or 0.0)


def _prefixes(factors: Sequence[_Running]) -> list[_Running]:
    """The products of none, one, and so on up to all of the factors."""
    return list(itertools.accumulate(factors, _Running.times, initial=_ONE))


def _is_specified(numbers: Sequence[Any]) -> bool:
    return all(cmath.isfinite(each) for each in numbers if isinstance(each, complex))


class Cumprod:
    def forward(self, case: Case) -> Expected:
        format, values = cast_first(case)
        if not (format.inexact or format.name == "int32" or case.attrs.get("dtype")):
            format = FORMATS["int64"]
        out: list[Exact | None] = [None] * len(values)
        for line in _lines(case):
            products = self._products([values[each] for each in line], format)
            skipped = 0 if case.attrs.get("exclusive") else 1
            for position, product in zip(line, products[skipped:], strict=False):
                out[position] = product
        flattened = case.attrs.get("dim") is None
        return Expected(format, (len(values),) if flattened else np.shape(case.operands[0]), out)

    def gradient(self, case: Case, g: Array, index: int) -> Expected:
        (x,) = case.operands
        format, values = cast_first(case)
        seeds = elements(g)
        out: list[Exact | None] = [None] * len(values)
        for line in _lines(case):
            if not _is_specified([each[at] for each in (values, seeds) for at in line]):
                continue
            factors = [_running(values[each].conjugate()) for each in line]
            weights = [_running(seeds[each]) for each in line]
            if case.attrs.get("exclusive"):  # the last factor goes into nothing
                factors, weights = factors[:-1], weights[1:]
                out[line[-1]] = rounded(Exact(0.0), format)
            prefixes, carried = _prefixes(factors), _ZERO
            for j in reversed(range(len(factors))):
                suffix = weights[j].plus(carried)
                out[line[j]] = prefixes[j].times(suffix).exact(len(line), format)
                carried = factors[j].times(suffix)
        if format is not format_of(x):
            out = [rounded(each, format_of(x)) for each in out]
        return Expected(format_of(x), np.shape(x), out)

    def _products(self, factors: Sequence[Any], format: Format) -> Sequence[Exact | None]:
        if not format.inexact:
            wrapped = itertools.accumulate(factors, lambda a, b: format.wrap(a * b), initial=1)
            return [Exact(each) for each in wrapped]
        if not _is_specified(factors):
            return []
        prefixes = _prefixes([_running(each) for each in factors])
        return [each.exact(terms, format) for terms, each in enumerate(prefixes)]


def _lines(case: Case) -> Iterator[list[int]]:
    """The flat positions along each line of the scan, in the order that it takes them."""
    shape, dim = np.shape(case.operands[0]), case.attrs.get("dim")
    positions: Array = np.arange(math.prod(shape))
    if positions.size:
        if dim is not None and shape:
            positions = np.moveaxis(positions.reshape(shape), dim, -1)
        for line in positions.reshape(-1, positions.shape[-1]).tolist():
            yield line[::-1] if case.attrs.get("reverse") else line
