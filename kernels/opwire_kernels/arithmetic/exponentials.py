"""The real logarithm and exponential, in pairs of floats, so that a power is under 1 ulp."""

import math
from fractions import Fraction

from opwire_core import dtypes
from opwire_kernels.arithmetic.floats import bits_of, clamp, format_of
from opwire_kernels.arithmetic.pairs import Pair
from opwire_kernels.arithmetic.scaled import Scaled
from opwire_kernels.arithmetic.series import LOG_2, economized, polynomial, split
from opwire_kernels.language import Value, constant, fma, rarely, where


def _log_term(k: int) -> Fraction:
    """The series `log(m) = u * sum(term(k) * u ** (2 * k))`, where `u = 2 * (m - 1) / (m + 1)`."""
    return Fraction(1, (2 * k + 1) * 4**k)


def _second_log_term(k: int) -> Fraction:
    return _log_term(k + 1)


def _late_log_term(k: int) -> Fraction:
    return _log_term(k + 2)


def late_exp_term(k: int) -> Fraction:
    return Fraction(1, math.factorial(k + 2))


def octave_of(x: Value) -> Value:
    """The exponent of the nearest power of two."""
    return (bits_of(x) - bits_of(constant(math.sqrt(0.5), x.dtype))) >> format_of(x).fraction_bits


def _split_for_log(x: Value, exponent: Value | None = None) -> tuple[Value, Pair]:
    """A whole `k` and the `u` of `_log_term`, where `x * 2 ** exponent` is `m * 2 ** k`."""
    places, low_bits = format_of(x).fraction_bits, 8 * x.dtype.itemsize - 32
    field = octave_of(x) << places
    m = (bits_of(x) - field).view(x.dtype)  # sqrt(1/2) to sqrt(2)
    # In 32 bits, since few CPUs can shift a vector of int64 and keep its signs.
    octave = (field >> low_bits).to(dtypes.int32) >> (places - low_bits)
    k = (octave if exponent is None else octave + exponent.to(dtypes.int32)).to(x.dtype)
    f, inverse = m - 1, 1 / fma(m, 0.5, 0.5)
    u = f * inverse
    return k, Pair(u, inverse * fma(-u, f * 0.5, f - u))


def _plus_octaves(k: Value, log_m: Pair) -> Pair:
    two_high, two_low = split(LOG_2, k.dtype)
    total = fma(k, two_high, log_m.high)
    return Pair(total, (fma(k, two_high, -total) + log_m.high) + fma(k, two_low, log_m.low))


def log_pair(x: Value, exponent: Value | None = None) -> Pair:
    """`log(x * 2 ** exponent)` for a positive, normal `x`, to 12 more bits than `x` has."""
    k, u = _split_for_log(x, exponent)
    t = u.high * u.high
    t_low = fma(u.high + u.high, u.low, fma(u.high, u.high, -t))
    # Horner's rule, in which only the last two steps need pairs.
    high = polynomial(t, economized(_late_log_term, 0, 0.118, 3 if _is_single(x) else 7))
    low: Value | None = None
    for term in map(_log_term, (1, 0)):
        term_high, term_low = split(term, x.dtype)
        rest = fma(high, t_low, term_low if low is None else fma(low, t, term_low))
        total = fma(high, t, term_high)
        high, low = total, fma(high, t, term_high - total) + rest
    assert low is not None
    return _plus_octaves(k, Pair(high, low) * u)


def _normal_log(x: Value) -> Value:
    """`log(x)` to 0.6 ulp. The terms after `u` are at most a hundredth of it, and need no pair."""
    k, u = _split_for_log(x)
    t = u.high * u.high
    series = polynomial(t, economized(_second_log_term, 0, 0.118, 2 if _is_single(x) else 6))
    return _plus_octaves(k, Pair(u.high, fma(u.high * t, series, u.low))).rounded()


def _is_single(x: Value) -> bool:
    return x.dtype is dtypes.float32


def log_of_any(x: Value) -> Pair:
    """The logarithm of any float. One that is not finite is in `high` alone."""
    scaled = Scaled.of(x)
    special = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    zero = constant(0, x.dtype)
    pair = log_pair(scaled.mantissa, scaled.exponent)
    result: Pair = where((x > 0) & (x < math.inf), pair, Pair(special, zero))
    return result


def _rounded_log_of_any(x: Value) -> Value:
    return log_of_any(x).rounded()


def is_positive_normal(x: Value) -> Value:
    """In one comparison: adding 1 to the exponent of inf or NaN carries into the sign."""
    one = 1 << format_of(x).fraction_bits
    return bits_of(x) + one >= 2 * one


def real_log(x: Value) -> Value:
    return rarely(~is_positive_normal(x), _rounded_log_of_any, x, otherwise=_normal_log(x))


def _exp_parts(x: Value, low: Value | float) -> tuple[Value, Value]:
    """`exp(x + low)` as a mantissa, and a `Format.rounder` with the exponent added to it."""
    format = format_of(x)
    rounded = fma(x, float(1 / LOG_2), format.rounder)
    k = rounded - format.rounder
    two_high, two_low = split(LOG_2, x.dtype)
    r, r_low = fma(k, -two_high, x), fma(k, -two_low, low)  # the first is exact
    degree = 5 if _is_single(x) else 10
    head = 1 + r
    tail = fma(r * r, polynomial(r, economized(late_exp_term, -0.35, 0.35, degree)), 1 - head + r)
    return head + fma(r_low, head + tail, tail), rounded


def exp_scaled(x: Value, low: Value | float) -> Scaled:
    """`exp(x + low)`, for an `x` of some thousands at most."""
    mantissa, rounded = _exp_parts(x, low)
    return Scaled(mantissa, bits_of(rounded) - bits_of(constant(format_of(x).rounder, x.dtype)))


def exp_of_any(x: Value, low: Value | float = 0) -> Scaled:
    """`exp(x + low)` of any float. `x` is clamped only where no two factors could rescue it."""
    far = 4 * format_of(x).bias * float(LOG_2)
    near = exp_scaled(clamp(x, -far, far), where(abs(x) < far, low, constant(0, x.dtype)))
    mantissa = where(x == math.inf, x, where(x == -math.inf, 0, near.mantissa))
    return Scaled(mantissa, near.exponent)


def exp_is_normal(x: Value) -> Value:
    return abs(x) < (format_of(x).bias - 2) * float(LOG_2)


def normal_exp(x: Value, low: Value | float = 0) -> Value:
    """`exp(x + low)`, for an `x` that passes `exp_is_normal`."""
    mantissa, rounded = _exp_parts(x, low)
    exponent = bits_of(rounded) << format_of(x).fraction_bits  # The rounder's bits fall off.
    return (bits_of(mantissa) + exponent).view(x.dtype)


def _rounded_exp_of_any(x: Value, *low: Value) -> Value:
    result: Value = exp_of_any(x, *low).value(steps=2)
    return result


def real_exp(x: Value, *low: Value) -> Value:
    """`exp(x)`, or `exp(x + low)` if `x` is the high part of a pair.

    Results of 0 take the fast path too, since an attention mask makes many.
    """
    is_zero = x < -(format_of(x).bias + format_of(x).fraction_bits + 1) * float(LOG_2)
    plain: Value = where(is_zero, 0, normal_exp(x, *low))
    return rarely(~(exp_is_normal(x) | is_zero), _rounded_exp_of_any, x, *low, otherwise=plain)
