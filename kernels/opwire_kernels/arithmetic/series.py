"""Constants and polynomials. They are worked out in fractions, so that every machine agrees."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache

import numpy as np

from opwire_core.dtypes import DType
from opwire_kernels.language import Value, constant, fma

_BITS = 1400
"""Enough of pi for the remainder of the largest float64."""


def _arctangent(n: int, sign: int) -> Fraction:
    """`atan(1 / n)` for a sign of -1, and `atanh(1 / n)` for 1."""
    total, power, odd = 0, (1 << _BITS) // n, 1
    while abs(power) > 1:
        total, power, odd = total + power // odd, sign * power // (n * n), odd + 2
    return Fraction(total, 1 << _BITS)


PI = 16 * _arctangent(5, -1) - 4 * _arctangent(239, -1)
LOG_2 = 2 * _arctangent(3, 1)


@cache
def split(number: Fraction, dtype: DType, count: int = 2) -> tuple[float, ...]:
    """Floats of `dtype` that add up to the number, the largest first."""
    first = float(np.array(float(number), dtype.numpy))
    return (first, *split(number - Fraction(first), dtype, count - 1)) if count > 1 else (first,)


@cache
def economized(
    term: Callable[[int], Fraction], low: float, high: float, degree: int
) -> tuple[float, ...]:
    """Coefficients, lowest first, that follow the series `sum(term(k) * x**k)` on an interval.

    Each power above `degree` is taken out by subtracting a multiple of a Chebyshev polynomial,
    which adds far less error than dropping it would.
    """
    coefficients = [term(k) for k in range(2 * degree + 5)]
    # The polynomials of the interval, scaled so that their highest coefficient is 1.
    ends = [Fraction(end).limit_denominator(1024) for end in (low, high)]
    middle, spread = (ends[0] + ends[1]) / 2, (ends[1] - ends[0]) ** 2 / 16
    zero = Fraction(0)
    chebyshev = [[Fraction(1)], [-middle, Fraction(1)]]
    for k in range(2, len(coefficients)):
        last, before = chebyshev[-1], chebyshev[-2]
        weight = 2 * spread if k == 2 else spread
        columns = zip([zero, *last], [*last, zero], [*before, zero, zero], strict=True)
        chebyshev.append([a - middle * b - weight * c for a, b, c in columns])
    while len(coefficients) > degree + 1:
        top = coefficients.pop()
        pairs = zip(coefficients, chebyshev[len(coefficients)], strict=False)
        coefficients = [own - top * other for own, other in pairs]
    return tuple(map(float, coefficients))


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total
