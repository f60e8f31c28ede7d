"""First derivatives whose slope is out of range, and terms of a gradient that overflow.

See `opwire_core.ops.whole_range`. The rare elements are computed again in `Scaled` numbers.
"""

import math
from collections.abc import Callable
from functools import cache

from opwire_core import dtypes
from opwire_core.ops import whole_range
from opwire_core.ops.whole_range import LARGE_TERM, SHRINKING, exact_gradient
from opwire_kernels.arithmetic import basics, division, power_derivatives
from opwire_kernels.arithmetic import complex_functions as c
from opwire_kernels.arithmetic.complexes import Complex, Element
from opwire_kernels.arithmetic.conversions import convert, dtype_of, like
from opwire_kernels.arithmetic.exponentials import exp_is_normal, exp_of_any
from opwire_kernels.arithmetic.floats import clamp, format_of, is_finite
from opwire_kernels.arithmetic.pairs import exact_product, exact_sum
from opwire_kernels.arithmetic.scaled import Scaled, scale_parts, unscale_parts
from opwire_kernels.arithmetic.series import polynomial
from opwire_kernels.arithmetic.table import ARITHMETIC, arithmetic_of
from opwire_kernels.language import Value, maximum, minimum, rarely, tree_leaves, where


def _tail_start(x: Value) -> float:
    """`exp(-t)` is a normal number, with some room, for any `t` up to this."""
    return (format_of(x).bias - 12) * math.log(2)


def _tail_end(x: Value) -> float:
    """Past this, `exp(-t)` times any finite seed rounds to zero."""
    format = format_of(x)
    return (2 * format.bias + format.fraction_bits + 16) * math.log(2)


def _times_exp(g: Value, factor: Value | float, x: Value, low: Value | float = 0) -> Element:
    """`g * factor * exp(x + low)`, for a factor of moderate size."""
    return (Scaled.of(g) * factor * exp_of_any(x, low)).normalize().value(steps=2)


@arithmetic_of(exact_gradient("exp"))
def exp_gradient(plain: Element, g: Element, x: Element) -> Element:
    if isinstance(x, Complex):
        is_far = ~exp_is_normal(x.real) & is_finite(x.real)
        return rarely(is_far, _complex_exp_tail, g, x, otherwise=plain)
    return rarely(_is_in_exp_tail(x), _exp_tail, g, x, otherwise=plain)


def _is_in_exp_tail(x: Value) -> Value:
    """Whether `exp(x)` is out of the normal range, but a seed times it may not be.

    An attention mask makes many elements that no seed could rescue, and those are left out.
    """
    return ~exp_is_normal(x) & (x > -_tail_end(x))


def _exp_tail(g: Value, x: Value) -> Element:
    return _times_exp(g, 1, x)


def _complex_exp_tail(g: Complex, x: Complex) -> Element:
    product = c.product(scale_parts(c.widen(g)), c.complex_exp_scaled(c.widen(x)))
    return convert(unscale_parts(product), dtype_of(x))


@arithmetic_of(exact_gradient("shifted_exp"))
def shifted_exp_gradient(plain: Value, g: Value, x: Value, y: Value) -> Element:
    return rarely(_is_in_exp_tail(x - y), _shifted_exp_term, g, x, y, otherwise=plain)


def _shifted_exp_term(g: Value, x: Value, y: Value) -> Element:
    difference = exact_sum(x, -y)
    return _times_exp(g, 1, difference.high, difference.low)


@arithmetic_of(exact_gradient("sigmoid"))
def sigmoid_gradient(plain: Value, g: Value, x: Value) -> Element:
    return rarely(abs(x) > _tail_start(x), _exp_tail, g, -abs(x), otherwise=plain)


@arithmetic_of(exact_gradient("tanh"))
def tanh_gradient(plain: Value, g: Value, x: Value) -> Element:
    return rarely(abs(x) > _tail_start(x) / 2, _tanh_tail, g, x, otherwise=plain)


def _tanh_tail(g: Value, x: Value) -> Element:
    return _times_exp(g, 4, abs(x) * -2)


@arithmetic_of(exact_gradient("silu"))
def silu_gradient(plain: Value, g: Value, x: Value) -> Element:
    return rarely(x < -_tail_start(x), _silu_tail, g, x, otherwise=plain)


def _silu_tail(g: Value, x: Value) -> Element:
    return _times_exp(g, maximum(x, -_tail_end(x)) + 1, x)


@arithmetic_of(exact_gradient("erf"))
def erf_gradient(plain: Value, g: Value, x: Value) -> Element:
    return rarely(abs(x) > math.sqrt(_tail_start(x)), _erf_tail, g, x, otherwise=plain)


def _erf_tail(g: Value, x: Value) -> Element:
    near = clamp(x, -80, 80)
    power = exact_product(-near, near)
    return _times_exp(g, 2 / math.sqrt(math.pi), power.high, power.low)


@arithmetic_of(exact_gradient("gelu"))
def gelu_gradient(plain: Value, g: Value, x: Value) -> Element:
    return rarely(x < -math.sqrt(2 * _tail_start(x)), _gelu_tail, g, x, otherwise=plain)


def _gelu_tail(g: Value, x: Value) -> Element:
    """The slope is the normal density times `x` plus Mills' ratio, by its asymptotic series."""
    near = maximum(x, -80)
    mills_ratio = polynomial(1 / (near * near), (1, -1, 3, -15, 105, -945, 10395)) / -near
    power = exact_product(near * -0.5, near)
    return _times_exp(g, (near + mills_ratio) / math.sqrt(2 * math.pi), power.high, power.low)


@arithmetic_of(exact_gradient("atan2"))
def atan2_gradient(plain: Value, g: Value, x: Value, y: Value) -> Element:
    """`g * y / (x * x + y * y)`. The plain result is right at the origin and at infinity."""
    moderate, size = 2.0 ** (format_of(x).bias // 4), maximum(abs(x), abs(y))
    is_far = (minimum(size, abs(y)) < 1 / moderate) | (size > moderate)
    return rarely(is_far & (y != 0) & is_finite(size), _atan2_term, g, x, y, otherwise=plain)


def _atan2_term(g: Value, x: Value, y: Value) -> Element:
    across, along = Scaled.of(x), Scaled.of(y)
    return (Scaled.of(g) * along / (across * across + along * along)).value(steps=2)


@arithmetic_of(exact_gradient("remainder"))
def remainder_gradient(plain: Value, g: Value, x: Value, y: Value) -> Element:
    return rarely(~is_finite(plain), _remainder_term, g, x, y, otherwise=plain)


def _remainder_term(g: Value, x: Value, y: Value) -> Element:
    """`-g * floor(x / y)`. A quotient that overflows is a whole number already."""
    floor = division.floor_divide(x, y)
    quotient = where(abs(floor) == math.inf, Scaled.of(x) / Scaled.of(y), Scaled.of(floor))
    return -(Scaled.of(g) * quotient).value(steps=2)


# The terms of a broadcast operand's gradient

Term = Callable[..., Element]
"""Takes a seed, in which it is linear, then other operands, and then its op's parameters."""

_TERMS: dict[str, Term] = {
    "multiply": basics.multiply,
    "divide": division.divide,
    "divisor_gradient": division.divisor_gradient,
    "pow_derivative": power_derivatives.pow_derivative,
    "remainder_gradient": _remainder_term,
    "atan2_gradient": _atan2_term,
    "shifted_exp_gradient": _shifted_exp_term,
}


def _is_below(x: Element, bound: float) -> Value:
    first, *others = (abs(part) < bound for part in tree_leaves(x))
    return first & others[0] if others else first


@arithmetic_of(whole_range.small_part)
def small_part(term: Element) -> Element:
    return where(_is_below(term, LARGE_TERM), term, 0)


def _recomputing(term: Term) -> Callable[..., Element]:
    """The arithmetic of `widened` in single precision, and of `large_part` in double."""

    def arithmetic(plain: Element, *rest: Element) -> Element:
        operands = [each for each in rest if not isinstance(each, int)]
        in_float64, shrunken = _subroutines(term, rest[len(operands) :])
        if dtype_of(plain) is not (wide := dtypes.widest(dtype_of(plain))):
            is_spoilt = ~_is_below(plain, math.inf)
            return rarely(is_spoilt, in_float64, *operands, otherwise=convert(plain, wide))
        is_large = ~_is_below(plain, LARGE_TERM)
        return rarely(is_large, shrunken, plain, *operands, otherwise=like(plain, 0))

    return arithmetic


@cache
def _subroutines(term: Term, parameters: tuple[int, ...]) -> tuple[Term, Term]:
    def term_in_float64(*operands: Element) -> Element:
        return term(*(convert(x, dtypes.widest(dtype_of(x))) for x in operands), *parameters)

    def shrunken_term(plain: Element, g: Element, *operands: Element) -> Element:
        """A term that has overflowed is made again from a tiny seed, and the exponents added."""
        seed, headroom = Scaled.of(g), 1000
        again = Scaled.of(term(seed.mantissa * 2.0**-headroom, *operands, *parameters))
        again = Scaled(again.mantissa, again.exponent + seed.exponent + headroom)
        whole = where(_is_below(plain, math.inf), Scaled.of(plain), again)
        return Scaled(whole.mantissa, whole.exponent - SHRINKING).value()

    return term_in_float64, shrunken_term


for _name in whole_range.OVERFLOWING_TERMS:
    ARITHMETIC[f"recomputed_{_name}"] = _recomputing(_TERMS[_name])
