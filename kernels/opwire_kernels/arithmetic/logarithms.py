"""`log1p` and `log2`. They need fewer digits than a power does, so they work in single floats."""

from fractions import Fraction

from opwire_core.dtypes import float32, int32
from opwire_core.ops import functions
from opwire_kernels.arithmetic.exponentials import is_positive_normal, log_of_any, octave_of
from opwire_kernels.arithmetic.floats import bits_of, copysign, format_of, is_finite
from opwire_kernels.arithmetic.scaled import Scaled
from opwire_kernels.arithmetic.series import LOG_2, economized, polynomial
from opwire_kernels.arithmetic.table import arithmetic_of
from opwire_kernels.language import Value, fma, rarely, where


def _term(k: int) -> Fraction:
    return Fraction(2, 2 * k + 3)


def _near_one(f: Value) -> Value:
    """`log(1 + f)`, from sqrt(1/2) to sqrt(2). It is `2 * atanh(s)`, and `2 * s` is `f - s * f`."""
    s = f / (f + 2)
    t = s * s
    series = polynomial(t, economized(_term, 0, 0.03, 2 if f.dtype is float32 else 6))
    return fma(s, fma(t, series, -f), f)


@arithmetic_of(functions.log1p)
def log1p(x: Value) -> Value:
    octave = octave_of(x + 1)
    scale = format_of(x).power_of_two(-octave)
    result = fma(octave.to(int32).to(x.dtype), float(LOG_2), _near_one(fma(x, scale, scale - 1)))
    return rarely(~((x > -1) & (x < 2.0**100)), _far_log1p, x, otherwise=copysign(result, x))


def _far_log1p(x: Value) -> Value:
    return log_of_any(x + 1).rounded()


@arithmetic_of(functions.log2)
def log2(x: Value) -> Value:
    return rarely(~is_positive_normal(x), _log2_of_any, x, otherwise=_normal_log2(x))


def _normal_log2(x: Value, exponent: Value | None = None) -> Value:
    octave = octave_of(x)
    rest = (bits_of(x) - (octave << format_of(x).fraction_bits)).view(x.dtype)
    whole = octave if exponent is None else octave + exponent
    return fma(_near_one(rest - 1), float(1 / LOG_2), whole.to(int32).to(x.dtype))


def _log2_of_any(x: Value) -> Value:
    scaled, natural = Scaled.of(x), log_of_any(x).high
    result: Value = where(
        is_finite(natural), _normal_log2(scaled.mantissa, scaled.exponent), natural
    )
    return result
