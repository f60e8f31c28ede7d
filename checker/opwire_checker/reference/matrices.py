"""The matrix product, whose terms may be added in any order, in the working format."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opwire_checker.case import Case
from opwire_checker.formats import COMPLEX, Array, Format, elements, format_of, promoted
from opwire_checker.reference.along_axes import numbered
from opwire_checker.reference.arithmetic import Exact, Expected, rounded, times, unit
from opwire_checker.reference.record import NUMERIC, Record
from opwire_checker.reference.sums import term_of, total
from opwire_checker.trials import along_axes


class Matmul:
    def forward(self, case: Case) -> Expected:
        common, (shape, groups) = promoted(*case.operands), _factors(case)
        x, y = map(elements, case.operands)
        pairs = [[(x[i], y[j]) for i, j in group] for group in groups]
        if common.inexact:
            return Expected(common, shape, (rounded(dot(each, common), common) for each in pairs))
        sums = (sum(a * b for a, b in each) for each in pairs)
        return Expected(common, shape, (Exact(common.wrap(each)) for each in sums))

    def gradient(self, case: Case, g: Array, index: int) -> Expected:
        x, others = case.operands[index], elements(case.operands[1 - index])
        pairs: list[list[tuple[Any, Any]]] = [[] for _ in range(np.size(x))]
        for seed, group in zip(elements(g), _factors(case)[1], strict=True):
            for at in group:
                pairs[at[index]].append((seed, others[at[1 - index]].conjugate()))
        sums = (dot(each, format_of(g)) for each in pairs)
        return Expected(format_of(x), np.shape(x), [rounded(each, format_of(x)) for each in sums])


def _factors(case: Case) -> tuple[tuple[int, ...], list[list[list[int]]]]:
    """The result's shape and, for each element, the positions in `x` and `y` of each term."""
    x, y = map(numbered, case.operands)
    if y.ndim > 1:  # to [..., row, column, term]
        y = y.swapaxes(-1, -2)
        x, y = (x[..., None, :], y[..., None, :, :]) if x.ndim > 1 else (x, y)
    both = np.stack(np.broadcast_arrays(x, y), -1)
    shape = both.shape[:-2]
    return shape, [both[each].tolist() for each in np.ndindex(shape)]


def dot(pairs: Sequence[tuple[Any, Any]], common: Format) -> Exact | None:
    terms = []
    for a, b in (map(term_of, pair) for pair in pairs):
        if a is None or b is None:
            return None
        terms.append(Exact(times(a.value, b.value), 0, a.size * b.size))
    exact, work = total(terms), common.working
    if exact is None or exact.size > work.largest:
        return None
    ulps = (len(terms) + 1) * (3 if work.kind == COMPLEX else 1)
    return exact._replace(slack=ulps * unit(exact.size, work))


RECORDS = {"matmul": Record(Matmul(), along_axes.matmul, NUMERIC)}
