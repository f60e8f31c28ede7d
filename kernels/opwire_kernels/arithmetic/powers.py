"""Powers, roots, exponentials and logarithms."""

import math
import sys
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from operator import or_

from opwire_core.dtypes import float64
from opwire_core.ops import functions, powers
from opwire_kernels import language
from opwire_kernels.arithmetic import complex_functions as c
from opwire_kernels.arithmetic import exponentials as e
from opwire_kernels.arithmetic.complexes import Complex, Element, equals
from opwire_kernels.arithmetic.conversions import like
from opwire_kernels.arithmetic.division import divide
from opwire_kernels.arithmetic.floats import (
    bits_of,
    clamp,
    format_of,
    is_finite,
    is_negative,
    is_odd,
)
from opwire_kernels.arithmetic.pairs import exact_product, exact_sum
from opwire_kernels.arithmetic.scaled import Scaled, unscale_parts
from opwire_kernels.arithmetic.series import economized, polynomial
from opwire_kernels.arithmetic.table import arithmetic_of
from opwire_kernels.language import (
    Value,
    Variable,
    any_lane,
    break_if,
    call,
    floor,
    fma,
    rarely,
    repeat,
    tree_leaves,
    where,
)

_POLE = complex(math.inf, math.nan)
"""Complex zero to a negative power."""


@arithmetic_of(powers.exp)
def exp(x: Element) -> Element:
    if isinstance(x, Complex):
        return call(_complex_exp, c.widen(x))
    return e.real_exp(x)


def _complex_exp(z: Complex) -> Element:
    return unscale_parts(c.complex_exp_scaled(z))


@arithmetic_of(functions.shifted_exp)
def shifted_exp(x: Value, y: Value) -> Element:
    difference = exact_sum(x, -y)
    return e.real_exp(difference.high, difference.low)


@arithmetic_of(powers.log)
def log(x: Element) -> Element:
    return call(c.complex_log, c.widen(x)) if isinstance(x, Complex) else e.real_log(x)


@arithmetic_of(powers.sqrt)
def sqrt(x: Element) -> Element:
    if not isinstance(x, Complex):
        return language.sqrt(x)
    beside_infinity = Complex(like(c.widen(x).real, math.inf), c.widen(x).imag)
    return where(abs(x.imag) == math.inf, beside_infinity, c.in_range(c.root, x))


def _zero_to_a_negative_power(x: Value, y: Value) -> Value:
    return (x == 0) & (y < 0)


@arithmetic_of(powers.pow_, divides_by_zero=_zero_to_a_negative_power)
def power(x: Element, y: Element) -> Element:
    """`x ** y`. Exponents such as 2 take a short formula, known at compile time or not."""
    if form := _short_forms(x).get(y.known):
        return form(x)
    if isinstance(x, Complex):
        is_special = equals(x, 0) | ((y.imag == 0) & _may_be_short(y.real))
        plain = call(_complex_exp, complex_exponent(x, y))
        return rarely(is_special, _special_complex_power, x, y, plain, otherwise=plain)
    if not x.dtype.inexact:
        return _integer_power(x, y)
    exponent = e.log_pair(x) * y
    is_plain = e.is_positive_normal(x) & e.exp_is_normal(exponent.high)
    plain = e.normal_exp(exponent.high, exponent.low)
    result = rarely(~is_plain, _any_real_power, x, y, otherwise=plain)
    if y.known is not None:
        return result
    is_short = _may_be_short(y)
    if y.op == "splat":  # One test serves all the elements, so it may as well leave out 1.5 and 4.
        is_short = reduce(or_, (y == each.real for each in _REAL_FORMS))
    return rarely(is_short, _by_short_form, x, y, result, otherwise=result)


# Short forms


def _cube(x: Value) -> Element:
    square = exact_product(x, x)
    is_vast = abs(x) > 2.0 ** (format_of(x).bias // 3 + 2)
    return where(is_vast, square.high * x, fma(square.high, x, square.low * x))


def _root(x: Value) -> Element:
    return where(x == -math.inf, math.inf, language.sqrt(x + 0.0))  # which makes -0.0 positive


def _reciprocal_root(x: Value) -> Element:
    """`x ** -0.5` by multiplications alone, which are quicker than a root and a quotient.

    A float's bits are nearly its logarithm, so halving and negating them gives a guess within 3.5%.
    """
    format = format_of(x)
    # The 0.045 centres the error of taking a mantissa's fraction for its logarithm.
    offset = round(math.ldexp(1.5 * (format.bias - 0.045), format.fraction_bits))
    guess = (offset - (bits_of(x) >> 1)).view(x.dtype)
    series = economized(_reciprocal_root_term, -0.07, 0.07, 3)
    rough = guess * polynomial(fma(-(x * guess), guess, 1), series)  # to 19 bits
    if x.dtype is float64:
        rough = fma(rough * 0.5, fma(-(x * rough), rough, 1), rough)
    plain = _newton_step(x, rough)
    return rarely(~e.is_positive_normal(x), _any_reciprocal_root, x, otherwise=plain)


def _reciprocal_root_term(k: int) -> Fraction:
    """A coefficient of `(1 - t) ** -0.5`, in powers of `t`."""
    return Fraction(math.comb(2 * k, k), 4**k)


def _any_reciprocal_root(x: Value) -> Element:
    rough = 1 / _root(x)
    return where(is_finite(corrected := _newton_step(x, rough)), corrected, rough)


def _newton_step(x: Value, rough: Value) -> Value:
    """Its residual is exact, so the result is all but rounded to nearest."""
    root = exact_product(x, rough)
    # The multipliers are busy, so `rough` is halved through its exponent.
    half = (bits_of(rough) - (1 << format_of(x).fraction_bits)).view(x.dtype)
    return fma(half, fma(-root.low, rough, fma(-root.high, rough, 1)), rough)


def _complex_square(z: Complex) -> Complex:
    return c.product(z, z)


def _complex_cube(z: Complex) -> Complex:
    return c.product(_complex_square(z), z)


def _complex_fourth(z: Complex) -> Complex:
    return _complex_square(_complex_square(z))


def _complex_reciprocal_root(z: Complex) -> Element:
    return c.root(z).conjugate() / c.modulus(z)


Forms = dict[complex, Callable[[Element], Element]]

_INTEGER_FORMS: Forms = {2: lambda x: x * x, 3: lambda x: x * x * x}
_REAL_FORMS: Forms = {
    2: lambda x: x * x,
    3: _cube,
    -1: lambda x: 1 / x,
    0.5: _root,
    -0.5: _reciprocal_root,
}
_COMPLEX_FORMS: Forms = {
    0: lambda z: like(c.widen(z), 1),
    1: c.widen,
    2: lambda z: c.in_range(_complex_square, z),
    3: lambda z: c.in_range(_complex_cube, z),
    4: lambda z: c.in_range(_complex_fourth, z),
    -1: lambda z: divide(like(z, 1), z),
    0.5: sqrt,
    -0.5: lambda z: where(
        equals(z, 0), like(c.widen(z), _POLE), c.in_range(_complex_reciprocal_root, z)
    ),
}


def _short_forms(x: Element) -> Forms:
    if isinstance(x, Complex):
        return _COMPLEX_FORMS
    return _REAL_FORMS if x.dtype.inexact else _INTEGER_FORMS


def _may_be_short(y: Value) -> Value:
    """A quick filter: no exponent with a short formula has more than two significant bits."""
    return (bits_of(y) & (1 << format_of(y).fraction_bits - 1) - 1) == 0


def _by_short_form(x: Element, y: Element, otherwise: Element) -> Element:
    for exponent, form in _short_forms(x).items():
        otherwise = where(equals(y, exponent.real), form(x), otherwise)
    return otherwise


# Any exponent


def _integer_power(x: Value, y: Value) -> Element:
    """An integer power by repeated squaring. A negative exponent truncates."""
    state = Variable((like(x, 1), x, where(y < 0, y & 1, y)))
    with repeat():
        result, square, bits = state.value
        break_if(~any_lane(bits != 0))
        state.value = where((bits & 1) == 1, result * square, result), square * square, bits >> 1
    return where((y < 0) & (abs(x) != 1), 0, state.value[0])


def scaled_real_power(x: Value, y: Value, n: Value) -> Scaled:
    """C's `pow(x, y - n)` for a whole `n`, with the subtraction exact."""
    log_size, difference = e.log_of_any(abs(x)), exact_sum(y, -n)
    exponent = log_size * difference
    is_limit = ~(is_finite(log_size.high) & is_finite(y))  # else an infinity is only an overflow
    far = 2.0**20
    size = e.exp_of_any(
        where(is_limit, exponent.high, clamp(exponent.high, -far, far)), exponent.low
    )
    size = where((y == n) | (abs(x) == 1), Scaled(like(x, 1), like(size.exponent, 0)), size)
    is_whole = floor(y) == y
    is_flipped = is_negative(x) & is_whole & is_finite(y) & (is_odd(y) ^ is_odd(n)) & (y != n)
    is_undefined = (x < 0) & (x > -math.inf) & ~is_whole
    mantissa = where(is_undefined, math.nan, where(is_flipped, -size.mantissa, size.mantissa))
    return Scaled(mantissa, size.exponent)


def _any_real_power(x: Value, y: Value) -> Element:
    return call(scaled_real_power, x, y, like(x, 0)).value(steps=2)


def complex_exponent(x: Complex, y: Complex) -> Complex:
    """`y * log(x)`. It stays finite for a vast `y`, whose angle has no right digit anyway."""
    exponent = c.in_range(c.product, c.widen(y), log(x))
    is_overflow = is_finite(y.real) & is_finite(y.imag) & ~c.is_infinite(x)
    largest = sys.float_info.max
    finite = Complex(*(clamp(part, -largest, largest) for part in tree_leaves(exponent)))
    result: Complex = where(is_overflow, finite, exponent)
    return result


def power_of_zero(y: Complex) -> Element:
    """Complex `0 ** y`, for a `y` that is not 0."""
    wide = c.widen(y)
    return where(y.real > 0, 0, where(y.real < 0, like(wide, _POLE), math.nan))


def _special_complex_power(x: Complex, y: Complex, plain: Complex) -> Element:
    return _by_short_form(x, y, where(equals(x, 0), power_of_zero(y), plain))
