"""Kernels' arithmetic on one real or integer element.

The float32 functions have no calls and no real branches, so their loops are vectorised. They work
in float64, where short series are accurate to about 2**-35, and round once.
"""

import math
from typing import Any

import numpy as np

from opwire_kernels.cpu.intrinsics import float64_bits, float64_from_bits, fma, muladd
from opwire_kernels.cpu.jit import device_function

Real = Any
"""A float32 or a float64."""

_LN2 = math.log(2)
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ROUNDER = 1.5 * 2**52
"""Adding it rounds a small number to an integer, which then stands in the low bits."""
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))


def _interpolate(function: Any, low: float, high: float, degree: int) -> tuple[float, ...]:
    """Coefficients, lowest first, of the polynomial through a function's Chebyshev points."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, (low, high))
    return tuple(map(float, series.convert(kind=np.polynomial.Polynomial).coef))


# log2(m) = s * L(s * s) for s = (m - 1) / (m + 1), and 2**f = 1 + f * E(f).
_L = _interpolate(lambda t: 2 / _LN2 * np.arctanh(np.sqrt(t)) / np.sqrt(t), 0, 0.0295, 5)
_E = _interpolate(lambda f: np.expm1(f * _LN2) / f, -0.5, 0.5, 7)


@device_function
def _log2(x: float) -> float:
    """For the absolute value of a float32."""
    exponent = (float64_bits(x) - _SQRT_HALF_BITS) >> 52
    m = float64_from_bits(float64_bits(x) - (exponent << 52))  # from sqrt(1/2) to sqrt(2)
    s = (m - 1) / (m + 1)
    t = s * s
    high = muladd(muladd(_L[5], t, _L[4]), t, _L[3])
    series = muladd(high, t * t * t, muladd(muladd(_L[2], t, _L[1]), t, _L[0]))
    log: float = muladd(s, series, float64_from_bits(_ROUNDER_BITS + exponent) - _ROUNDER)
    return (log if x < math.inf else x) if x != 0 else -math.inf


@device_function
def _exp2(x: float) -> float:
    """At the two limits, the exponent's bits are those of zero and of inf."""
    x = -1023.0 if x < -1023 else x
    x = 1024.0 if x > 1024 else x
    rounded = x + _ROUNDER
    f = x - (rounded - _ROUNDER)
    square = f * f
    low = muladd(muladd(_E[3], f, _E[2]), square, muladd(_E[1], f, _E[0]))
    high = muladd(muladd(_E[7], f, _E[6]), square, muladd(_E[5], f, _E[4]))
    scale = float64_from_bits((float64_bits(rounded) + 1023) << 52)
    result: float = muladd(muladd(high, square * square, low), f, 1.0) * scale
    return result


@device_function
def _is_odd(y: Real) -> Any:
    half = y * np.float32(0.5)
    return np.floor(half) != half


@device_function
def _difference_is_odd(y: Real, n: Real) -> Any:
    """Whether `y - n` is odd before it is rounded. An infinity counts as even, as in C."""
    return (_is_odd(y) != _is_odd(n)) & (abs(y) < np.float32(np.inf))


@device_function
def _size_of_power(x: Real, y: float) -> float:
    """`abs(x) ** y` in float64, for a float32 `x`."""
    size = np.float64(abs(x))
    return 1.0 if (y == 0) | (size == 1) else _exp2(y * _log2(size))


@device_function
def _signed_power(size: Real, x: Real, y: Real, odd: Any) -> Any:
    """Give the size of a power the sign, or the NaN, that a negative base calls for."""
    whole = np.floor(y) == y
    signed = size * math.copysign(np.float32(1), x) if whole & odd else size
    return np.float32(np.nan) if (x < 0) & (x > np.float32(-np.inf)) & ~whole else signed


@device_function
def pow32(x: Real, y: Real) -> Real:
    power = _signed_power(np.float32(_size_of_power(x, np.float64(y))), x, y, _is_odd(y))
    return x * x if y == np.float32(2) else power


@device_function
def pow_term32(c: Real, x: Real, y: Real, n: Real) -> Real:
    exponent = np.float64(y) - np.float64(n)
    size = np.float32(np.float64(c) * _size_of_power(x, exponent))
    term = c * x if exponent == 1 else _signed_power(size, x, y, _difference_is_odd(y, n))
    return term if c != 0 else np.float32(0)


@device_function
def exp32(x: Real) -> Real:
    return np.float32(_exp2(np.float64(x) * (1 / _LN2)))


@device_function
def _log(x: Real) -> float:
    return _log2(np.float64(abs(x))) * (math.nan if x < 0 else _LN2)


@device_function
def log32(x: Real) -> Real:
    return np.float32(_log(x))


@device_function
def _times_log_of_zero(t: Real) -> Real:
    """Where `t` is infinite, its sign is only that of the zero: `-0.0 ** -1` is -inf."""
    return np.float32(0) if abs(t) < np.float32(np.inf) else -abs(t)


@device_function
def times_log32(t: Real, x: Real) -> Real:
    product, at_zero = np.float32(np.float64(t) * _log(x)), _times_log_of_zero(t)
    return at_zero if x == 0 else product


@device_function
def pow64(x: float, y: float) -> float:
    return x * x if y == 2 else x if y == 1 else math.pow(x, y)


@device_function
def pow_term64(c: float, x: float, y: float, n: float) -> float:
    if c == 0:
        return 0.0
    exponent = y - n
    if (exponent + n == y and y - exponent == n) or not 0 < abs(x) < math.inf:
        size = pow64(abs(x), exponent)
    else:
        size = math.pow(abs(x), y)  # y - n was rounded
        for _ in range(int(n)):
            size /= abs(x)
    return c * float(_signed_power(size, x, y, _difference_is_odd(y, n)))


@device_function
def times_log64(t: float, x: float) -> float:
    return float(_times_log_of_zero(t)) if x == 0 else t * math.log(x)


@device_function
def sign(x: Real) -> Real:
    return np.float32(x > 0) - np.float32(x < 0) if x == x else x


@device_function
def trunc_divide(x: Real, y: Real) -> Real:
    return np.trunc(x / y)


@device_function
def floor_divide(x: Real, y: Real) -> Real:
    """The floor of the exact quotient, correctly rounded."""
    quotient = x / y
    floor = np.floor(quotient)
    # A quotient that was rounded to an integer may have been rounded up. The exact remainder tells.
    remainder = fma(-quotient, y, x) if quotient != 0 else x
    below = (remainder != 0) & ((remainder < 0) != (y < 0))
    excess = np.floor(remainder / y)
    excess = np.float32(-1) if below & (excess == 0) else excess
    corrected = (
        floor + excess if (floor == quotient) & (abs(floor) < np.inf) & (excess != 0) else floor
    )
    return np.float32(np.nan) if (abs(x) == np.inf) & (y != 0) else corrected


@device_function
def floor_divide_int(x: int, y: int) -> Any:
    return np.int64(np.uint64(0) - np.uint64(x)) if y == -1 else x // y


@device_function
def trunc_divide_int(x: int, y: int) -> Any:
    floor = floor_divide_int(x, y)
    return floor + 1 if floor < 0 and y != -1 and floor * y != x else floor


@device_function
def pow_int(x: int, y: int) -> Any:
    if y < 0:
        return np.int64(0 if x != 1 and x != -1 else x if y & 1 else 1)
    power, square = np.uint64(1), np.uint64(x)  # unsigned, so that overflow wraps
    while y:
        if y & 1:
            power *= square
        square *= square
        y >>= 1
    return np.int64(power)
