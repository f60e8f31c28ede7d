"""The error function and its kin, all from the upper tail of the normal distribution."""

import decimal
import math
from decimal import Decimal
from fractions import Fraction
from functools import cache

from opwire_core.dtypes import float32
from opwire_core.ops import functions
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.arithmetic.floats import copysign
from opwire_kernels.arithmetic.pairs import exact_product
from opwire_kernels.arithmetic.series import PI, economized, polynomial
from opwire_kernels.arithmetic.sigmoids import LIFT, exp_parts
from opwire_kernels.arithmetic.table import arithmetic_of
from opwire_kernels.language import Value, constant, fma, minimum, multiply_by_fma, where

_ROOT_PI = Fraction(math.isqrt(int(PI * 4**100)), 2**100)
_MIDDLE = 4
"""The tail is a polynomial in `(a - _MIDDLE) / (a + _MIDDLE)`, which has a bounded range."""


def _flattened_tail(a: Decimal) -> Decimal:
    """`2 * (1 + a) * exp(a * a / 2)` times the tail beyond `a`. It stays within 0.79 and 1.05."""
    scale = Decimal(2).sqrt() * _ROOT_PI.denominator / _ROOT_PI.numerator
    total = Decimal(0)
    for k in range(100, 0, -1):  # Laplace's continued fraction, or else a power series
        total = k / (a + total) if a > 3 else (1 + total) * a * a / (2 * k + 1)
    ratio = scale / (a + total) if a > 3 else (a * a / 2).exp() - scale * a * (1 + total)
    return (1 + a) * ratio


@cache
def _tail_coefficients(far: int, degree: int) -> tuple[float, ...]:
    """The coefficients that interpolate `_flattened_tail - 1` at Chebyshev points up to `far`.

    The points are rounded and the rest is decimal arithmetic, so that every machine agrees.
    """
    width = far / (far + _MIDDLE)
    angles = (math.pi * k / degree for k in range(degree + 1))
    with decimal.localcontext(decimal.Context(60, decimal.ROUND_HALF_EVEN, -999, 999, traps=[])):
        points = [Decimal(round(1e4 * width * (1 - math.cos(x)))) / 10**4 - 1 for x in angles]
        slopes = [_flattened_tail(_MIDDLE * (1 + t) / (1 - t)) - 1 for t in points]
        for gap in range(1, degree + 1):  # Newton's divided differences
            for k in range(degree, gap - 1, -1):
                slopes[k] = (slopes[k] - slopes[k - 1]) / (points[k] - points[k - gap])
        total: list[Decimal] = []
        for point, slope in zip(reversed(points), reversed(slopes), strict=True):
            total = [
                a - point * b for a, b in zip([slope, *total], [*total, Decimal(0)], strict=True)
            ]
    return tuple(map(float, total))


def _lifted_tail(x: Value, is_weighted: bool = False) -> Value:
    """The chance of a normal value above `abs(x)`, lifted; if weighted, times `abs(x)`."""
    far, degree = (15, 10) if x.dtype is float32 else (39, 23)
    a = minimum(abs(x), far)
    square = exact_product(a * -0.5, a)
    lifted, excess = exp_parts(square.high, LIFT - 1, square.low)
    t, coefficients = (a - _MIDDLE) / (a + _MIDDLE), _tail_coefficients(far, degree)
    even, odd = (polynomial(t * t, coefficients[first::2]) for first in (0, 1))  # side by side
    bulge = fma(odd, t, even)
    share = (a * lifted if is_weighted else lifted) / (a + 1)
    return fma(share, fma(bulge, excess, bulge) + excess, share)


@arithmetic_of(functions.normal_cdf)
def normal_cdf(x: Value) -> Element:
    tail = multiply_by_fma(_lifted_tail(x), 2.0**-LIFT)
    return where(x < 0, tail, 1 - tail)


@arithmetic_of(functions.gelu)
def gelu(x: Value) -> Element:
    rectified = where(x < 0, constant(-0.0, x.dtype), x)
    return fma(_lifted_tail(x, is_weighted=True), -(2.0**-LIFT), rectified)


def _erf_term(k: int) -> Fraction:
    """A coefficient of `erf(x) / x - 1`, in powers of `x * x`."""
    return Fraction(2 * (-1) ** k, math.factorial(k) * (2 * k + 1)) / _ROOT_PI - (k == 0)


@arithmetic_of(functions.erf)
def erf(x: Value) -> Element:
    series = polynomial(x * x, economized(_erf_term, 0, 1, 6 if x.dtype is float32 else 12))
    far = fma(_lifted_tail(minimum(abs(x), 6) * math.sqrt(2)), -2 * 2.0**-LIFT, 1)
    return copysign(where(abs(x) < 1, fma(x, series, x), far), x)
