"""Products and cumulative products, and their gradients."""

import cmath
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from opwire_checker.formats import COMPLEX, FORMATS, Format
from opwire_checker.reference.along_axes import Reduction, Results, Scan
from opwire_checker.reference.arithmetic import (
    Exact,
    Value,
    lift,
    mp,
    plus,
    rounded,
    size_of,
    times,
    within,
)
from opwire_checker.reference.record import Record
from opwire_checker.reference.sums import DOUBLE, ULPS_PER_TERM
from opwire_checker.trials import along_axes


class _Running(NamedTuple):
    """A value that a scan carries along."""

    value: Value
    size: Value
    """The modulus that it would have if no terms cancelled."""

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


def _cumprod_dx(format: Format, values: list[Any], seeds: list[Any], exclusive: bool) -> Results:
    if not _is_specified([*values, *seeds]):
        return []
    # In an exclusive product the last factor goes into nothing.
    factors = [_running(each.conjugate()) for each in values[: len(values) - exclusive]]
    weights = list(map(_running, seeds[exclusive:]))
    prefixes, carried, backwards = _prefixes(factors), _ZERO, []
    for j in reversed(range(len(factors))):
        suffix = weights[j].plus(carried)
        backwards.append(prefixes[j].times(suffix).exact(len(values), format))
        carried = factors[j].times(suffix)
    return [*reversed(backwards), rounded(Exact(0.0), format)]


def _prod(format: Format, values: list[Any]) -> Exact | None:
    return next(reversed(_products(format, values)), None)


def _prod_dx(format: Format, values: list[Any], seed: Any) -> Results:
    if not _is_specified([seed, *values]):
        return []
    factors = [_running(each.conjugate()) for each in values]
    after = _prefixes([_running(seed), *factors[:0:-1]])[:0:-1]
    pairs = zip(_prefixes(factors), after, strict=False)
    return [head.times(tail).exact(len(values), format) for head, tail in pairs]


def _products(format: Format, factors: Sequence[Any]) -> Sequence[Exact | None]:
    if not format.inexact:
        wrapped = itertools.accumulate(factors, lambda a, b: format.wrap(a * b), initial=1)
        return [Exact(each) for each in wrapped]
    if not _is_specified(factors):
        return []
    prefixes = _prefixes([_running(each) for each in factors])
    return [each.exact(terms, format) for terms, each in enumerate(prefixes)]


def _result(own: Format) -> Format:
    return own if own.inexact or own.name == "int32" else FORMATS["int64"]


RECORDS = {
    "cumprod": Record(Scan("dim", _products, _cumprod_dx, _result), along_axes.cumprod),
    "prod": Record(Reduction(_prod, _prod_dx, _result), along_axes.prod),
}
