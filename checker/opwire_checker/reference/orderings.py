"""The greatest and the least element along axes, and where they are."""

import math
from collections.abc import Callable
from typing import Any

from opwire_checker.formats import FORMATS, Format
from opwire_checker.reference.along_axes import Reduction, Results
from opwire_checker.reference.arithmetic import Exact, lift, over, within
from opwire_checker.reference.record import REAL, Record
from opwire_checker.reference.selections import order
from opwire_checker.trials import along_axes


def _extremum(choose: Callable[..., Any]) -> Record:
    def reduce(format: Format, values: list[Any]) -> Exact:
        return Exact(choose(values, key=order) if all(x == x for x in values) else math.nan)

    def derivative(format: Format, values: list[Any], seed: Any) -> Results:
        chosen = reduce(format, values).value
        if chosen != chosen:
            return [Exact(math.nan)] * len(values)
        share = within(over(lift(seed), lift(values.count(chosen))), 1, format)
        return [share if each == chosen else Exact(0.0) for each in values]

    return Record(Reduction(reduce, derivative), along_axes.ordering, REAL)


def _position(choose: Callable[..., Any]) -> Record:
    def first(format: Format, values: list[Any]) -> Exact:
        nans = [at for at, each in enumerate(values) if each != each]
        return Exact(nans[0] if nans else values.index(choose(values)))

    return Record(Reduction(first, None, lambda _: FORMATS["int64"]), along_axes.ordering, REAL)


RECORDS = {"max": _extremum(max), "min": _extremum(min)}
RECORDS |= {"argmax": _position(max), "argmin": _position(min)}
