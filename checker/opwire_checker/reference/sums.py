"""Sums, running sums and means, which are carried in a double's precision and rounded once."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import repeat
from typing import Any

from opwire_checker.formats import FORMATS, Format, Number
from opwire_checker.reference.along_axes import Reduction, Results, Scan
from opwire_checker.reference.arithmetic import (
    Exact,
    UnspecifiedError,
    is_finite,
    lift,
    over,
    plus,
    rounded,
    size_of,
    size_sum,
    unit,
    within,
)
from opwire_checker.reference.record import Record
from opwire_checker.trials import along_axes

DOUBLE = FORMATS["float64"]
ULPS_PER_TERM = 2
"""The error allowed for each term of a sum or real factor of a product, in ulp of a double."""


def total(terms: Sequence[Exact | None]) -> Exact | None:
    known = [term for term in terms if term is not None]
    finite = [term for term in known if is_finite(term.value)]
    if len(known) < len(terms):
        return None
    size = size_sum([term.size for term in finite])
    slack = sum(term.slack for term in finite) + ULPS_PER_TERM * len(terms) * unit(size, DOUBLE)
    return Exact(reduce(plus, (term.value for term in known), 0.0), slack, size)


def term_of(number: Number) -> Exact | None:
    try:
        value = lift(number)
    except UnspecifiedError:
        return None
    return Exact(value, 0, size_of(value))


def _sum(format: Format, values: list[Any]) -> Exact | None:
    if format.inexact:
        return rounded(total(list(map(term_of, values))), format)
    return Exact(format.wrap(sum(values)))


def _running_sums(format: Format, values: list[Any]) -> list[Exact | None]:
    return [_sum(format, values[:count]) for count in range(len(values) + 1)]


def _later_sums(format: Format, values: list[Any], seeds: list[Any], exclusive: bool) -> Results:
    return _running_sums(format, seeds[::-1])[::-1][exclusive:]


def _mean(format: Format, values: list[Any]) -> Exact | None:
    return rounded(_share(total(list(map(term_of, values))), len(values)), format)


def _mean_dx(format: Format, values: list[Any], seed: Any) -> Results:
    return repeat(rounded(_share(term_of(seed), len(values)), format))


def _share(whole: Exact | None, count: int) -> Exact | None:
    """`whole / count`, worked out in a double's precision."""
    if whole is None or not count:
        return whole and Exact(math.nan)
    share = within(over(whole.value, lift(count)), ULPS_PER_TERM, DOUBLE, whole.size / count)
    return share._replace(slack=share.slack + whole.slack / count)


def _or_else(name: str) -> Callable[[Format], Format]:
    """Floats and complex numbers keep their format, and the rest give this one."""
    return lambda own: own if own.inexact else FORMATS[name]


_SUM = Reduction(_sum, lambda format, _, g: repeat(Exact(format.cast(g))), _or_else("int64"))
RECORDS = {
    "sum": Record(_SUM, along_axes.sum_),
    "mean": Record(Reduction(_mean, _mean_dx, _or_else("float32")), along_axes.mean),
    "cumsum": Record(Scan("axis", _running_sums, _later_sums, _SUM.gives), along_axes.cumsum),
}
