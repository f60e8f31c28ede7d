"""True and rounded quotients."""

import math

from opwire_core.dtypes import float64, int64
from opwire_core.ops import arithmetic
from opwire_kernels.arithmetic import complex_functions as c
from opwire_kernels.arithmetic.complexes import Complex, Element
from opwire_kernels.arithmetic.floats import bits_of, format_of, is_finite
from opwire_kernels.arithmetic.scaled import Scaled
from opwire_kernels.arithmetic.table import arithmetic_of
from opwire_kernels.language import Value, constant, floor, fma, minimum, rarely, trunc, where


@arithmetic_of(arithmetic.divide)
def divide(x: Element, y: Element) -> Element:
    if not isinstance(x, Complex):
        return x / y
    vanishes = c.is_infinite(y) & is_finite(x.real) & is_finite(x.imag)
    return where(vanishes, 0, c.in_range(c.quotient, x, y))


@arithmetic_of(arithmetic.divisor_gradient)
def divisor_gradient(g: Element, x: Element, y: Element) -> Element:
    if isinstance(x, Complex):
        return c.in_range(_complex_divisor_gradient, g, x, y)
    quotient, share = x / y, g / y  # the op and its gradient in x compute these anyway
    result = -(quotient * share)
    is_tiny = minimum(abs(quotient), abs(share)) < format_of(x).least_normal
    is_unreliable = ~is_finite(result) | (is_tiny & (x != 0) & (g != 0))
    return rarely(is_unreliable, _scaled_divisor_gradient, g, x, y, otherwise=result)


def _complex_divisor_gradient(g: Complex, x: Complex, y: Complex) -> Complex:
    return -c.product(c.quotient(x, y), c.quotient(g, y))


def _scaled_divisor_gradient(g: Value, x: Value, y: Value) -> Element:
    divisor = Scaled.of(y)
    return -(Scaled.of(x) / divisor * (Scaled.of(g) / divisor)).value(steps=2)


def divisor_is_zero(x: Value, y: Value) -> Value:
    return y == 0


@arithmetic_of(arithmetic.trunc_divide, divides_by_zero=divisor_is_zero)
def trunc_divide(x: Value, y: Value) -> Element:
    return trunc(x / y) if x.dtype.inexact else _integer_quotient(x, y, is_floored=False)


@arithmetic_of(arithmetic.floor_divide, divides_by_zero=divisor_is_zero)
def floor_divide(x: Value, y: Value) -> Element:
    """The floor of the exact quotient."""
    if not x.dtype.inexact:
        return _integer_quotient(x, y, is_floored=True)
    quotient = x / y
    whole = floor(quotient)
    return rarely(whole == quotient, _floor_of_whole_quotient, x, y, otherwise=whole)


def _floor_of_whole_quotient(x: Value, y: Value) -> Element:
    """The floor of a quotient that rounded to an integer. The remainder shows if it rounded up."""
    quotient = x / y
    remainder = where(quotient == 0, x, fma(-quotient, y, x))
    is_below = (remainder != 0) & ((remainder < 0) ^ (y < 0))
    excess = floor(remainder / y)
    excess = where(is_below & (excess == 0), -1, excess)
    corrected = where(is_finite(quotient) & (excess != 0), quotient + excess, quotient)
    return where((abs(x) == math.inf) & (y != 0), math.nan, corrected)


def _integer_quotient(x: Value, y: Value, is_floored: bool) -> Value:
    """Divide in float64, since SIMD has no integer division.

    Below 2**50, a float64 quotient that is not an integer never rounds to one.
    """
    divisor: Value = where(y == 0, 1, y)
    rounder = constant(format_of(constant(0, float64)).rounder, float64)

    def as_double(n: Value) -> Value:
        """Few CPUs convert vectors of int64, so it goes into the low bits of the rounder."""
        return (n + bits_of(rounder)).view(float64) - rounder if n.dtype is int64 else n.to(float64)

    quotient = (floor if is_floored else trunc)(as_double(x) / as_double(divisor))
    result = bits_of(quotient + rounder) - bits_of(rounder)
    if x.dtype is not int64:
        return result.to(x.dtype)
    # Whether either is outside the range from -2**50 to below 2**50.
    is_long = (((x + 2**50) | (divisor + 2**50)) & -(2**51)) != 0
    return rarely(is_long, _long_floor if is_floored else _long_trunc, x, divisor, otherwise=result)


def _long_trunc(x: Value, y: Value) -> Value:
    quotient: Value = where(y == -1, -x, x // where(y == -1, 1, y))
    return quotient


def _long_floor(x: Value, y: Value) -> Value:
    quotient = _long_trunc(x, y)
    return quotient - (((x < 0) ^ (y < 0)) & (quotient * y != x)).to(int64)
