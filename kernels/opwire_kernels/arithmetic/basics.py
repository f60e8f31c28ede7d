"""Sums, products, comparisons and signs of elements."""

import math
import operator

from opwire_core import dtypes
from opwire_core.ops import arithmetic, comparisons, elementwise, signs
from opwire_kernels.arithmetic import complex_functions as c
from opwire_kernels.arithmetic.complexes import Complex, Element, equals
from opwire_kernels.arithmetic.conversions import dtype_of, like
from opwire_kernels.arithmetic.table import arithmetic_of
from opwire_kernels.language import fma, rarely, where

arithmetic_of(elementwise.cast)(lambda x: x)
arithmetic_of(arithmetic.subtract)(operator.sub)
arithmetic_of(arithmetic.negative)(operator.neg)
arithmetic_of(comparisons.less)(operator.lt)
arithmetic_of(comparisons.less_equal)(operator.le)


@arithmetic_of(arithmetic.add)
def add(x: Element, y: Element) -> Element:
    return x | y if dtype_of(x) is dtypes.bool_ else x + y


@arithmetic_of(arithmetic.conj)
def conj(x: Element) -> Element:
    return x.conjugate() if isinstance(x, Complex) else x


@arithmetic_of(arithmetic.multiply)
def multiply(x: Element, y: Element) -> Element:
    if isinstance(x, Complex):
        return c.in_range(c.product, x, y)
    return x & y if x.dtype is dtypes.bool_ else x * y


@arithmetic_of(arithmetic.multiply_add)
def multiply_add(x: Element, y: Element, z: Element) -> Element:
    if isinstance(x, Complex):
        return c.in_range(_complex_multiply_add, x, y, z)
    return fma(x, y, z) if x.dtype.inexact else add(multiply(x, y), z)


def _complex_multiply_add(x: Complex, y: Complex, z: Complex) -> Complex:
    return c.product(x, y) + z


@arithmetic_of(arithmetic.unless_zero)
def unless_zero(x: Element, y: Element) -> Element:
    return where(equals(x, 0), 0, y)


@arithmetic_of(comparisons.equal)
def equal(x: Element, y: Element) -> Element:
    return (x.real == y.real) & (x.imag == y.imag) if isinstance(x, Complex) else x == y


@arithmetic_of(signs.abs_)
def absolute(x: Element) -> Element:
    if isinstance(x, Complex):
        return where(c.is_infinite(x), math.inf, c.in_range(c.modulus, x))
    return x if x.dtype in (dtypes.bool_, dtypes.uint8) else abs(x)


@arithmetic_of(signs.sgn, signs.sign)
def sgn(x: Element) -> Element:
    if isinstance(x, Complex):
        finite = c.in_range(c.direction, x)
        return rarely(c.is_infinite(x), _sgn_of_infinity, c.widen(x), otherwise=finite)
    return where(x > 0, 1, where(x < 0, -1, where(x == 0, like(x, 0), x)))


def _sgn_of_infinity(z: Complex) -> Element:
    return c.direction(c.infinite_direction(z))


@arithmetic_of(signs.sgn_gradient)
def sgn_gradient(g: Complex, z: Complex) -> Element:
    return where(equals(z, 0) | c.is_infinite(z), 0, c.in_range(_turning, g, z))


def _turning(g: Complex, z: Complex) -> Element:
    """`i * z * Im(conj(z) * g) / abs(z) ** 3`."""
    across = c.dot(z.real, g.imag, -z.imag, g.real)
    return Complex(-z.imag, z.real) * (across / (c.norm(z) * c.modulus(z)))
