"""The derivatives of `x ** y`, of any order in each operand, times a seed.

After `n` in `x` and `k` in `y`, it is `x ** (y - n)` times a polynomial in `log(x)`.
"""

import math

from opwire_core import dtypes
from opwire_core.ops import powers
from opwire_kernels.arithmetic import complex_functions as c
from opwire_kernels.arithmetic.basics import multiply
from opwire_kernels.arithmetic.complexes import Complex, Element, equals
from opwire_kernels.arithmetic.conversions import like
from opwire_kernels.arithmetic.exponentials import is_positive_normal, log_pair
from opwire_kernels.arithmetic.floats import is_finite, is_normal
from opwire_kernels.arithmetic.powers import (
    complex_exponent,
    log,
    power,
    power_of_zero,
    scaled_real_power,
)
from opwire_kernels.arithmetic.scaled import Scaled, scale_parts, unscale_parts
from opwire_kernels.arithmetic.table import arithmetic_of
from opwire_kernels.language import (
    Value,
    Variable,
    call,
    constant,
    floor,
    loop,
    rarely,
    where,
)


@arithmetic_of(powers.pow_derivative(0, 0))
def pow_derivative(g: Element, x: Element, y: Element, excess: Element, n: int, k: int) -> Element:
    """`g` times the derivative of `x ** (y - excess)`, `n` times in `x` and `k` times in `y`."""
    if (n, k) not in ((1, 0), (0, 1)):
        return _of_any_order(g, x, y, excess, n, k)
    plain, is_right = (_complex_first if isinstance(x, Complex) else _real_first)(g, x, y, n)
    is_right &= equals(excess, 0)
    return rarely(~is_right, _in_base if n else _in_exponent, g, x, y, excess, otherwise=plain)


def _real_first(g: Value, x: Value, y: Value, n: int) -> tuple[Element, Value]:
    """A first derivative that reuses the power itself, and whether that shortcut is accurate."""
    out = power(x, y)
    if not n:
        slope = out * log_pair(x).rounded()  # which the power has worked out already
        return g * slope, is_positive_normal(x) & is_normal(out) & is_normal(slope)
    lowered = where(y == 2, x, where(y == 3, x * x, out / x))
    slope = y * lowered
    is_whole = ((y == 3) | is_normal(out)) & is_normal(lowered) & is_normal(slope)
    return g * slope, where(y == 2, is_finite(slope), is_whole | ((y == 3) & (x == 0)))


def _complex_first(g: Complex, x: Complex, y: Complex, n: int) -> tuple[Element, Value]:
    out = power(x, y)
    g, wide_x, wide_y = c.widen(g), c.widen(x), c.widen(y)
    is_right = c.is_moderate(out) & c.is_moderate(wide_x) & (c.is_moderate(g) | equals(g, 0))
    if not n:
        return c.product(g, c.product(out, log(x))), is_right
    square = c.product(wide_x, wide_x)
    lowered = where(equals(y, 2), wide_x, where(equals(y, 3), square, c.quotient(out, wide_x)))
    is_right &= c.is_moderate(wide_y)
    return c.product(g, c.product(wide_y, lowered)), is_right


def _in_base(*operands: Element) -> Element:
    return _of_any_order(*operands, 1, 0)  # type: ignore[call-arg]


def _in_exponent(*operands: Element) -> Element:
    return _of_any_order(*operands, 0, 1)  # type: ignore[call-arg]


def _of_any_order(g: Element, x: Element, y: Element, excess: Element, n: int, k: int) -> Element:
    if isinstance(x, Complex):
        g, x, y = c.widen(g), c.widen(x), c.widen(y)
    terms = _coefficients(y, n, k)
    factor = terms[0]
    for term in terms[1:]:  # at x = 0, the first term that is not zero decides
        factor = where(equals(factor, 0), 0, multiply(factor, log(x))) + term
    vanishes = equals(terms[0], 0)
    for term in terms[1:]:
        vanishes &= equals(term, 0)
    if k:  # x ** (y - n) outruns any power of the logarithm, and 0 ** 0 counts as flat
        real_part = y.real if isinstance(y, Complex) else y
        vanishes |= equals(x, 0) & ((real_part > n) | (equals(y, 0) & (n == 0)))
        x = where(equals(x, 0), 0, x)  # A pole's sign doesn't depend on that of the zero.
    if isinstance(x, Complex):
        result = call(_complex_product, g, factor, x, y, like(x.real, n))
    else:
        result = call(_real_product, g, factor, x, y, excess + n)
    return where(vanishes, g * 0, result)


def _coefficients(y: Element, n: int, k: int) -> list[Element]:
    """The coefficients of the polynomial in `log(x)`, highest power first, by Leibniz's rule."""
    # The Taylor coefficients at y of y * (y - 1) * ... * (y - n + 1).
    taylor = [like(y, 1)]
    for i in range(n):
        raised = [multiply(each, y - like(y, i)) for each in taylor]
        sums = [a + b for a, b in zip(raised[1:], taylor, strict=False)]
        taylor = [raised[0], *sums, taylor[-1]][: k + 1]
    weighted = [each * float(math.perm(k, j)) for j, each in enumerate(taylor)]
    return weighted + [like(y, 0)] * (k + 1 - len(weighted))


def _real_product(g: Value, factor: Value, x: Value, y: Value, n: Value) -> Element:
    """`g * factor * x ** (y - n)`, with no overflow on the way."""
    return (Scaled.of(g) * Scaled.of(factor) * call(scaled_real_power, x, y, n)).value(steps=2)


def _complex_product(g: Complex, factor: Complex, x: Complex, y: Complex, n: Value) -> Element:
    # The last step down is a division: for a small y, y - 1 would magnify the logarithm's error.
    base, lowered = scale_parts(x), Complex(y.real - n, y.imag)
    raised = c.complex_exp_scaled(
        complex_exponent(x, Complex(y.real - where(n > 0, n - 1, n), y.imag))
    )
    general = where(n > 0, c.quotient(raised, base), raised)
    general = where(equals(x, 0), scale_parts(power_of_zero(lowered)), general)

    count = lowered.real
    is_small_count = (y.imag == 0) & (count >= 0) & (count <= 4) & (floor(count) == count)
    result = Variable(where(is_small_count, scale_parts(like(x, 1)), general))
    for step in loop(0, constant(6, dtypes.int32)):  # up to four factors of x, and then the others
        other = where(step < 4, base, scale_parts(where(step == 4, factor, g)))
        is_due = (step >= 4) | (is_small_count & (step.to(count.dtype) < count))
        result.value = where(is_due, c.product(result.value, other), result.value)
    return unscale_parts(result.value)
