"""Functions of real numbers, and their slopes.

A formula takes a Python number. It gives a Python float where the result must be exact, and an
mpmath number elsewhere.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

from opwire_checker.case import Case
from opwire_checker.formats import FLOAT, Format
from opwire_checker.reference.arithmetic import (
    Exact,
    Value,
    is_finite,
    lift,
    mp,
    over,
    plus,
    size_of,
    times,
    within,
)
from opwire_checker.reference.elementwise import Elementwise
from opwire_checker.reference.functions import DERIVATIVE_ULPS, ULPS
from opwire_checker.reference.record import REAL, Record
from opwire_checker.trials import Trials
from opwire_checker.trials.real_functions import (
    angle,
    atan2,
    inverse_angle,
    logarithm,
    shifted_exp,
    tails,
)

Formula = Callable[[Any], Value]

_FAR = 2000
"""Past this, a function that levels off is nearer its limit than any format can tell."""


def _bounded(work: Format, value: Value) -> Exact:
    return Exact(value) if type(value) is float else within(value, ULPS, work)


def _gradient(work: Format, g: Any, *terms: Value) -> Exact:
    """`g` times a slope that is the sum of these terms."""
    slope = terms[0] if len(terms) == 1 else plus(*terms)
    if not is_finite(slope) or not math.isfinite(g):
        return Exact(times(lift(g), slope))
    size = sum(abs(mp.mpf(term)) for term in terms)
    return within(times(lift(g), slope), ULPS + DERIVATIVE_ULPS, work, size_of(size * g))


def _function(
    cases: Callable[[Trials], Iterator[Case]], formula: Formula, *slope: Formula
) -> Record:
    """An op whose slope is the sum of one or two terms. NaN gives NaN, forward and backward."""

    def forward(work: Format, x: Any) -> Exact:
        return _bounded(work, formula(x) if x == x else math.nan)

    def backward(work: Format, g: Any, x: Any) -> Exact:
        return _gradient(work, g, *(term(x) if x == x else math.nan for term in slope))

    return Record(Elementwise(forward, (backward,)), cases, REAL)


def _clamped(x: Any) -> Value:
    return mp.mpf(max(-_FAR, min(x, _FAR)))


def _odd(formula: Formula, at_infinity: float = math.nan) -> Formula:
    """An odd function, extended to infinities, that keeps the sign of a zero."""

    def extended(x: Any) -> Value:
        if math.isinf(x):
            return at_infinity * math.copysign(1, x)
        return formula(x) if x else float(x)

    return extended


def _log1p(x: Any) -> Value:
    if x <= -1:
        return -math.inf if x == -1 else math.nan
    return _odd(mp.log1p, math.inf)(x)


def _log2(x: Any) -> Value:
    if not 0 < x < math.inf:
        return -math.inf if x == 0 else math.nan if x < 0 else math.inf
    fraction, exponent = mp.frexp(x)
    return float(exponent - 1) if fraction == 0.5 else mp.log(x) / mp.ln2


def _expm1(x: Any) -> Value:
    return math.expm1(x) if x == 0 or math.isinf(x) else mp.expm1(_clamped(x))


def _exp(x: Any) -> Value:
    return math.exp(x) if math.isinf(x) else mp.exp(_clamped(x))


def _sin(x: Any) -> Value:
    return _odd(mp.sin)(x)


def _cos(x: Any) -> Value:
    return math.nan if math.isinf(x) else mp.cos(x)


def _asin(x: Any) -> Value:
    return _odd(mp.asin)(x) if abs(x) <= 1 else math.nan


def _acos(x: Any) -> Value:
    return (mp.acos(x) or 0.0) if abs(x) <= 1 else math.nan


def _asin_slope(x: Any) -> Value:
    return over(mp.one, mp.sqrt(1 - mp.mpf(x) ** 2) or 0.0) if abs(x) <= 1 else math.nan


def _sigmoid(x: Any) -> Value:
    return float(x > 0) if math.isinf(x) else 1 / (1 + mp.exp(-_clamped(x)))


def _sigmoid_slope(x: Any) -> Value:
    return 1 / (2 * mp.cosh(_clamped(x) / 2)) ** 2


def _normal_cdf(x: Any) -> Value:
    return float(x > 0) if math.isinf(x) else mp.ncdf(_clamped(x))


def _gated(gate: Formula) -> Formula:
    """`x * gate(x)`, which tends to 0 on the left. A zero may have either sign."""
    return lambda x: math.inf if x == math.inf else mp.mpf(max(x, -_FAR)) * gate(x)


def _levelled(formula: Formula) -> Formula:
    return lambda x: formula(_clamped(x))


def _atan2(work: Format, x: Any, y: Any) -> Exact:
    if math.isfinite(x) and math.isfinite(y) and x:
        return within(mp.atan2(x, y), ULPS, work)
    angle = math.atan2(x, y)  # C's table of zeros and infinities: a multiple of 45 degrees
    return _bounded(work, round(angle / math.pi * 4) * mp.pi / 4 if abs(angle) > 0 else angle)


def _atan2_dx(work: Format, g: Any, x: Any, y: Any) -> Exact:
    if math.isnan(x) or math.isnan(y):
        return Exact(math.nan)
    size = max(abs(x), abs(y))
    if size in (0, math.inf):
        return within(0.0, 0, work)
    return _gradient(work, g, y / (mp.mpf(x) ** 2 + mp.mpf(y) ** 2) or 0.0)


def _atan2_dy(work: Format, g: Any, x: Any, y: Any) -> Exact:
    return _atan2_dx(work, g, y, -x)


def _exp_of_difference(x: Any, y: Any) -> Value:
    if math.isfinite(x) and math.isfinite(y):
        return _exp(mp.fsub(x, y, exact=True))
    return math.exp(x - y)


def _shifted_exp(work: Format, x: Any, y: Any) -> Exact:
    return _bounded(work, _exp_of_difference(x, y))


def _shifted_exp_dx(work: Format, g: Any, x: Any, y: Any) -> Exact:
    return _gradient(work, g, _exp_of_difference(x, y))


def _shifted_exp_dy(work: Format, g: Any, x: Any, y: Any) -> Exact:
    return _shifted_exp_dx(work, -g, x, y)


RECORDS = {
    "log1p": _function(logarithm, _log1p, lambda x: over(mp.one, plus(mp.one, lift(x)))),
    "log2": _function(logarithm, _log2, lambda x: over(1 / mp.ln2, lift(x))),
    "expm1": _function(tails, _expm1, _exp),
    "shifted_exp": Record(
        Elementwise(_shifted_exp, (_shifted_exp_dx, _shifted_exp_dy)), shifted_exp, (FLOAT,)
    ),
    "sin": _function(angle, _sin, _cos),
    "cos": _function(angle, _cos, lambda x: -_sin(x)),
    "asin": _function(inverse_angle, _asin, _asin_slope),
    "acos": _function(inverse_angle, _acos, lambda x: -_asin_slope(x)),
    "atan2": Record(Elementwise(_atan2, (_atan2_dx, _atan2_dy)), atan2, REAL),
    "tanh": _function(tails, _odd(_levelled(mp.tanh), 1), _levelled(lambda x: mp.sech(x) ** 2)),
    "sigmoid": _function(tails, _sigmoid, _sigmoid_slope),
    "silu": _function(
        tails, _gated(_sigmoid), _levelled(_sigmoid), _levelled(lambda x: x * _sigmoid_slope(x))
    ),
    "erf": _function(
        tails, _odd(_levelled(mp.erf), 1), _levelled(lambda x: 2 * mp.exp(-x * x) / mp.sqrt(mp.pi))
    ),
    "gelu": _function(
        tails, _gated(_normal_cdf), _levelled(_normal_cdf), _levelled(lambda x: x * mp.npdf(x))
    ),
}
