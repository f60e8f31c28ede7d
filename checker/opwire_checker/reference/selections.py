"""Elementwise ops whose results are operands, parts of them, or whole numbers near them."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from opwire_checker.case import Case
from opwire_checker.formats import BOOL, COMPLEX, FLOAT, FORMATS, INTEGER, Format, promoted
from opwire_checker.reference import functions as f
from opwire_checker.reference.arithmetic import (
    Exact,
    lift,
    plus,
    times,
    within,
)
from opwire_checker.reference.elementwise import Comparison, Elementwise
from opwire_checker.reference.record import REAL, Record
from opwire_checker.trials import elementwise as trials
from opwire_checker.trials.real_functions import rounding


def order(x: Any) -> tuple[Any, float]:
    """A key that sorts real numbers, with -0 below +0."""
    return x, math.copysign(1, x)


class _Where(Elementwise):
    def common(self, case: Case) -> Format:
        # Two Python numbers are promoted as they would be beside a bool tensor.
        values = case.operands[1:]
        has_tensor = any(isinstance(each, np.ndarray) for each in values)
        return promoted(*(values if has_tensor else case.operands))


def _pick(condition: Any, x: Any, y: Any) -> Any:
    return x if condition else y


def _where(work: Format, *row: Any) -> Exact:
    return Exact(work.cast(_pick(*row)) if work.kind == COMPLEX else lift(_pick(*row)))


def _where_dx(work: Format, g: Any, condition: Any, *values: Any) -> Exact:
    return f.passed_on(work, g if condition else 0)


def _where_dy(work: Format, g: Any, condition: Any, *values: Any) -> Exact:
    return _where_dx(work, g, not condition)


def _extreme(choose: Callable[..., Any]) -> Elementwise:
    def forward(work: Format, x: Any, y: Any) -> Exact:
        return Exact(lift(choose(x, y, key=order)) if x == x and y == y else math.nan)

    def dx(work: Format, g: Any, x: Any, y: Any) -> Exact:
        if x == y:
            return within(times(lift(g), lift(0.5)), 1, work)
        return f.passed_on(work, g if y == y and choose(x, y) == x else 0)

    return Elementwise(forward, (dx, lambda work, g, x, y: dx(work, g, y, x)), choose)


def _rounding(to_integer: Callable[[float], int]) -> Record:
    def forward(work: Format, x: float) -> Exact:
        return Exact(math.copysign(to_integer(x), x) if math.isfinite(x) else x)

    return Record(Elementwise(forward, (f.zero_gradient,), int), rounding, (INTEGER, FLOAT))


def _remainder(work: Format, x: Any, y: Any) -> Exact:
    if not math.isfinite(x) or not y or y != y:
        return Exact(math.nan)
    rest = math.fmod(x, y)  # exact, with the sign of x
    if not rest:
        return Exact(math.copysign(0, y))
    return Exact(lift(rest) if (rest < 0) == (y < 0) else plus(lift(rest), lift(y)))


def _remainder_dy(work: Format, g: Any, x: Any, y: Any) -> Exact:
    quotient = f.floor_divide(work, x, y).value
    quotient = lift(quotient) if type(quotient) is float else quotient
    return within(-times(lift(g), quotient), f.DERIVATIVE_ULPS, work)


def _bitwise(combine: Callable[[int, int], int]) -> Record:
    return Record(Elementwise(None, (), combine), trials.arithmetic, (BOOL, INTEGER))


_REMAINDER = Elementwise(_remainder, (f.passed_on, _remainder_dy), operator.mod)
_IMAG = Elementwise(
    lambda work, x: Exact(x.imag),
    (lambda work, g, x: f.passed_on(work, complex(0, g)),),
    gives=lambda common: common.real,
)
_FROM_PARTS = Elementwise(
    lambda work, x, y: Exact(complex(work.cast(x), work.cast(y))),
    (lambda work, g, *_: f.passed_on(work, g.real), lambda work, g, *_: f.passed_on(work, g.imag)),
    gives=lambda common: FORMATS["complex128" if common.name == "float64" else "complex64"],
)


RECORDS = {
    "equal": Record(Comparison(operator.eq), trials.comparison),
    "less": Record(Comparison(operator.lt), trials.comparison, REAL),
    "less_equal": Record(Comparison(operator.le), trials.comparison, REAL),
    "where": Record(_Where(_where, (f.zero_gradient, _where_dx, _where_dy), _pick), trials.where),
    "maximum": Record(_extreme(max), trials.arithmetic, REAL),
    "minimum": Record(_extreme(min), trials.arithmetic, REAL),
    "bitwise_and": _bitwise(operator.and_),
    "bitwise_or": _bitwise(operator.or_),
    "bitwise_xor": _bitwise(operator.xor),
    "floor": _rounding(math.floor),
    "ceil": _rounding(math.ceil),
    "round": _rounding(round),
    "trunc": _rounding(math.trunc),
    "remainder": Record(_REMAINDER, trials.remainder, (INTEGER, FLOAT)),
    "imag": Record(_IMAG, trials.unary, (COMPLEX,)),
    "complex": Record(_FROM_PARTS, trials.binary, (FLOAT,)),
}
