"""`expm1`, and the S-shaped functions that are quotients of exponentials."""

from opwire_core.dtypes import float32
from opwire_core.ops import functions
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.arithmetic.exponentials import late_exp_term
from opwire_kernels.arithmetic.floats import bits_of, clamp, copysign, format_of
from opwire_kernels.arithmetic.series import LOG_2, economized, polynomial, split
from opwire_kernels.arithmetic.table import arithmetic_of
from opwire_kernels.language import Value, constant, fma, minimum, multiply_by_fma, where

LIFT = 100
"""Tails are worked out `2 ** LIFT` times too large, so that only the last step can underflow."""


def exp_parts(x: Value, shift: int = 0, low: Value | None = None) -> tuple[Value, Value]:
    """`2 ** shift * exp(x + low)` as `power * (1 + excess)`. That power of two must be normal."""
    format = format_of(x)
    rounder = constant(format.rounder + format.bias + shift, x.dtype)
    rounded = fma(x, float(1 / LOG_2), rounder)
    k, (two_high, two_low) = rounder - rounded, split(LOG_2, x.dtype)
    exact = fma(k, two_high, x)
    r = fma(k, two_low, exact) if low is None else exact + fma(k, two_low, low)
    series = polynomial(r, economized(late_exp_term, -0.35, 0.35, 4 if x.dtype is float32 else 10))
    return (bits_of(rounded) << format.fraction_bits).view(x.dtype), fma(r * r, series, r)


@arithmetic_of(functions.expm1)
def expm1(x: Value) -> Element:
    """`exp(x) - 1` as twice its half, whose power of two is finite wherever the result is."""
    power, excess = exp_parts(clamp(x, -40, (format_of(x).bias + 1.4) * float(LOG_2)), shift=-1)
    return where(abs(x) < 2.0**-60, x, fma(power, excess, power - 0.5) * 2)


@arithmetic_of(functions.tanh)
def tanh(x: Value) -> Value:
    power, excess = exp_parts(minimum(abs(x), 20) * 2)
    growth = fma(power, excess, power - 1)
    return copysign(growth / (growth + 2), x)


@arithmetic_of(functions.sigmoid)
def sigmoid(x: Value) -> Value:
    _, lifted, excess = _decay(x)
    return _over_one_plus(lifted, excess, where(x < 0, _lowered(lifted, excess), 1))


@arithmetic_of(functions.silu)
def silu(x: Value) -> Value:
    size, lifted, excess = _decay(x)
    return _over_one_plus(lifted, excess, where(x < 0, _lowered(-size * lifted, excess), x))


def _decay(x: Value) -> tuple[Value, Value, Value]:
    """`abs(x)`, clamped where the tails reach 0, and the lifted `exp_parts` of `-abs(x)`."""
    size = minimum(abs(x), 110 if x.dtype is float32 else 760)
    return size, *exp_parts(-size, LIFT)


def _lowered(lifted: Value, excess: Value) -> Value:
    return multiply_by_fma(fma(lifted, excess, lifted), 2.0**-LIFT)


def _over_one_plus(lifted: Value, excess: Value, numerator: Value) -> Value:
    return numerator / fma(fma(lifted, excess, lifted), 2.0**-LIFT, 1)
