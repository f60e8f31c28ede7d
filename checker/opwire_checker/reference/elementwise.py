"""Elementwise ops on whole tensors: promotion, broadcasting, and the sums that undo it."""

import cmath
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwire_checker.case import Case
from opwire_checker.formats import (
    COMPLEX,
    FORMATS,
    Array,
    ArrayOrNumber,
    Format,
    elements,
    format_of,
    promoted,
)
from opwire_checker.reference.arithmetic import (
    Exact,
    Expected,
    UnspecifiedError,
    nearest,
    rounded,
    within,
)
from opwire_checker.reference.sums import total

Function = Callable[..., Exact]
_Rows = tuple[tuple[int, ...], list[tuple[Any, ...]]]
"""A broadcast shape, and the operands of each of its elements."""


@dataclass(frozen=True)
class Elementwise:
    inexact: Function | None
    """The op on floats or complex numbers, if it takes them."""
    derivatives: tuple[Function, ...]
    integer: Callable[..., int] | None = None
    """The op on Python integers, before it wraps. With none, integers give float32."""
    gives: Callable[[Format], Format] = lambda common: common
    """The result's format, for floats and complex numbers."""
    has_exponent: bool = False
    """Whether the last operand is an exponent, which is not rounded if it is a Python integer."""

    def forward(self, case: Case) -> Expected:
        common = self.common(case)
        shape, rows = self._rows(case, common)
        if self.integer and not common.inexact:
            return Expected(common, shape, [Exact(common.wrap(self.integer(*row))) for row in rows])
        result = self.result(case)
        work = common.working if common.inexact else result
        return Expected(result, shape, (self._element(work, result, row) for row in rows))

    def common(self, case: Case) -> Format:
        return promoted(*case.operands)

    def result(self, case: Case) -> Format:
        common = self.common(case)
        if not common.inexact:
            return common if self.integer else FORMATS["float32"]
        return self.gives(common)

    def gradient(self, case: Case, g: Array, index: int) -> Expected:
        common, operand = self.common(case), case.operands[index]
        work, result = common.working, format_of(operand)
        shape, rows = self._rows(case, common)
        shares: list[list[Exact | None]] = [[] for _ in range(np.size(operand))]
        for source, seed, row in zip(_sources(operand, shape), elements(g), rows, strict=True):
            shares[source].append(_attempt(self.derivatives[index], work, seed, *row))
        if len(rows) > len(shares) or result.max_exponent > work.max_exponent:
            shares = [list(map(_held, terms)) for terms in shares]
        sums = [terms[0] if len(terms) == 1 else total(terms) for terms in shares]
        if result is not work or len(rows) > len(shares):
            sums = [rounded(each, result) for each in sums]
        return Expected(result, np.shape(operand), sums)

    def _rows(self, case: Case, common: Format) -> _Rows:
        columns = _taken_in(case.operands, common)
        if self.has_exponent and isinstance(case.operands[-1], int):
            columns[-1] = [int(case.operands[-1])]
        return _broadcast(case.operands, columns)

    def _element(self, work: Format, result: Format, row: Sequence[Any]) -> Exact | None:
        exact = self.inexact and _attempt(self.inexact, work, *row)
        if exact is None or result.kind == COMPLEX:
            return exact
        if not exact.slack:
            if type(exact.value) is float:
                return Exact(result.cast(exact.value))
            once = nearest(exact.value, result)
            # There may be two roundings: of an operand with more digits than the result, or of a
            # 16-bit result by way of float32.
            if all(result.cast(each) == each for each in row) and (
                result is work or result.cast(nearest(exact.value, work)) == once
            ):
                return Exact(once)
            exact = within(exact.value, 1, work)
        return exact if result.digits == work.digits else rounded(exact, result)


@dataclass(frozen=True)
class Comparison:
    compare: Callable[[Any, Any], bool]

    def forward(self, case: Case) -> Expected:
        common = promoted(*case.operands)
        columns = _taken_in(case.operands, common)
        for index, operand in enumerate(case.operands):
            if not isinstance(operand, np.ndarray) and format_of(case.operands[1 - index]).inexact:
                near = common.cast(operand)
                columns[index] = [near if cmath.isfinite(near) else operand]
        shape, rows = _broadcast(case.operands, columns)
        return Expected(FORMATS["bool"], shape, [Exact(self.compare(*row)) for row in rows])


def _attempt(function: Function, *args: Any) -> Exact | None:
    try:
        return function(*args)
    except UnspecifiedError:
        return None


def _held(term: Exact | None) -> Exact | None:
    """A term of a sum. An error bound is a float64, so it can't be stated for a larger term."""
    return None if term is None or math.isinf(term.size + term.slack) else term


def _sources(operand: ArrayOrNumber, shape: tuple[int, ...]) -> Sequence[int]:
    """For each element of the broadcast shape, which of the operand's it is."""
    own = np.shape(operand)
    if own == shape:
        return range(math.prod(shape))
    return elements(np.broadcast_to(np.arange(math.prod(own)).reshape(own), shape))


def _taken_in(operands: Sequence[ArrayOrNumber], common: Format) -> list[list[Any]]:
    """The elements of each operand, as the op takes them."""
    columns = []
    is_wide = any(format_of(x).name in ("int32", "int64") for x in operands)
    for operand in operands:
        values = elements(operand)
        # A Python number or a 0-d float is rounded to the working format first, except beside
        # int32 or int64, where the work is done in float64.
        if common.inexact and not np.ndim(operand) and format_of(operand).inexact and not is_wide:
            values = [common.working.cast(values[0])]
        elif common.kind == COMPLEX:
            values = list(map(complex, values))
        columns.append(values)
    return columns


def _broadcast(operands: Sequence[ArrayOrNumber], columns: Sequence[list[Any]]) -> _Rows:
    shape = np.broadcast_shapes(*map(np.shape, operands))
    spread = (
        [values[source] for source in _sources(operand, shape)]
        for operand, values in zip(operands, columns, strict=True)
    )
    return shape, list(zip(*spread, strict=True))
