"""Functions of real numbers. No derivative here subtracts one rounded value from a near one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.graph import Node
from opwire_core.ops.arithmetic import add, divide, larger_operand, multiply, multiply_add, negative
from opwire_core.ops.choices import bitwise_or, maximum, minimum, where
from opwire_core.ops.comparisons import equal, less
from opwire_core.ops.definition import public
from opwire_core.ops.error_models import FUNCTION, ErrorModel
from opwire_core.ops.movement import detach
from opwire_core.ops.powers import Transcendental, exp, exponent_growth, sqrt
from opwire_core.ops.signs import abs_, sign
from opwire_core.ops.whole_range import exact_gradient


class RealFunction(Transcendental):
    accepts = dtypes.REAL
    example = {"x": [-0.5, 0, 0.25]}

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        return multiply(g, self.slope(args[0]))

    def slope(self, x: Node) -> Node:
        raise NotImplementedError


class Saturating(RealFunction):
    """A function that levels off, so its slope can underflow though a large seed times it fits."""

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        return exact_gradient(self.name)(multiply(g, self.slope(args[0])), g, *args)


class Periodic(RealFunction):
    def working_dtype(self, nominal: DType, args: Sequence[Node]) -> DType:
        """An int64 angle stays an integer, since float64 would round one past 2**53."""
        is_long = args[0].dtype is dtypes.int64
        return dtypes.int64 if is_long else super().working_dtype(nominal, args)


class Log1p(RealFunction):
    """`log(1 + x)`, accurate near 0. Integers give float32."""

    error_model = FUNCTION

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        return divide(g, add(args[0], 1))


class Log2(RealFunction):
    """The logarithm to base 2, exact at powers of two. Integers give float32."""

    error_model = FUNCTION
    example = {"x": [0.25, 1, 10]}

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        return multiply(divide(g, args[0]), math.log2(math.e))


class Expm1(RealFunction):
    """`exp(x) - 1`, accurate near 0. Integers give float32."""

    error_model = ErrorModel(1, 2, growth=exponent_growth, slope_terms=lambda x: 1)

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        return exp.derivative(index, g, exp(*args), *args)


def _growth_of_difference(x: Any, y: Any) -> Any:
    """A plain `exp` magnifies the error of a subtraction, which is relative to its operands too."""
    return exponent_growth(x - y) + (abs(x - y) + larger_operand(x, y)) / 2


class ShiftedExp(Transcendental):
    """`exp(x - y)`, broadcast, with the difference not rounded. Only floats are taken."""

    error_model = ErrorModel(1, 2, growth=_growth_of_difference)
    accepts = dtypes.FLOATS
    operands = ("x", "y")
    example = {"x": [998, 999, 1000], "y": [1000]}

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        g = negative(g) if index else g
        return exact_gradient(self.name)(multiply(g, out), g, *args)


class Sin(Periodic):
    """The sine of an angle of any size, in radians. Integers give float32."""

    error_model = FUNCTION

    def slope(self, x: Node) -> Node:
        return cos(x)


class Cos(Periodic):
    """The cosine of an angle of any size, in radians. Integers give float32."""

    error_model = FUNCTION

    def slope(self, x: Node) -> Node:
        return negative(sin(x))


class Asin(RealFunction):
    """The inverse sine, from -pi/2 to pi/2; NaN outside -1 to 1. Integers give float32."""

    error_model = ErrorModel(1, 2, slope_terms=lambda x: (1 - x * x) ** -1.5)

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        return divide(g, _other_leg(args[0]))


class Acos(RealFunction):
    """The inverse cosine, from 0 to pi; NaN outside -1 to 1. Integers give float32."""

    error_model = ErrorModel(1, 2, slope_terms=lambda x: (1 - x * x) ** -1.5)

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        return divide(negative(g), _other_leg(args[0]))


class Atan2(RealFunction):
    """The angle from -pi to pi whose tangent is `x / y`, broadcast, as C's `atan2(x, y)`.

    The gradients are 0 at the origin and at infinity. Integers give float32.
    """

    error_model = ErrorModel(
        1,
        2,
        slope_intermediates=lambda g, x, y: [x * x + y * y],
        singular=lambda x, y: (x == 0) & (y <= 0),
        singular_slope=lambda x, y: (x == 0) & (y <= 0),
    )
    operands = ("x", "y")
    example = {"x": [1, 1], "y": [1, -1]}

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        # The slopes are y and -x over x * x + y * y. Scaling keeps the squares in range.
        size = detach(maximum(*map(abs_, args)))
        flat = bitwise_or(equal(size, 0), equal(size, math.inf))
        size = where(flat, 1, size)
        x, y = (divide(where(flat, 1, arg), size) for arg in args)
        slope = divide(negative(x) if index else y, multiply_add(x, x, multiply(y, y)))
        plain = multiply(where(flat, 0, g), divide(slope, size))
        across, along = (args[1], negative(args[0])) if index else args
        return exact_gradient(self.name)(plain, g, across, along)


class Tanh(Saturating):
    """The hyperbolic tangent. Integers give float32."""

    error_model = ErrorModel(1, 2, slope_terms=lambda x: 1)  # 1 - tanh(x) ** 2

    def slope(self, x: Node) -> Node:
        return multiply(sigmoid.slope(multiply(x, 2)), 4)


class Sigmoid(Saturating):
    """`1 / (1 + exp(-x))`, accurate in both tails. Integers give float32."""

    error_model = ErrorModel(
        1,
        2,
        growth=exponent_growth,
        slope_terms=lambda x: 1 / (1 + np.exp(-x)),
        intermediates=lambda x: [1 + np.exp(-x)],
        slope_intermediates=lambda g, x: [1 + np.exp(-2 * x)],
    )

    def slope(self, x: Node) -> Node:
        return multiply(sigmoid(x), sigmoid(negative(x)))


class Silu(Saturating):
    """`x * sigmoid(x)`, accurate where the sigmoid alone underflows. Integers give float32."""

    error_model = replace(
        Sigmoid.error_model, slope_terms=lambda x: (1 + abs(x)) / (1 + np.exp(-x))
    )

    def slope(self, x: Node) -> Node:
        return multiply_add(minimum(silu(x), 1000), sigmoid(negative(x)), sigmoid(x))


class Erf(Saturating):
    """The error function. Integers give float32."""

    error_model = ErrorModel(1, 2, slope_terms=lambda x: x * x * np.exp(-x * x))

    def slope(self, x: Node) -> Node:
        return multiply(_bell(x, 1), 2 / math.sqrt(math.pi))


class NormalCdf(RealFunction):
    """`(1 + erf(x / sqrt(2))) / 2`, accurate in its lower tail."""

    def slope(self, x: Node) -> Node:
        return multiply(_bell(x, 0.5), 1 / math.sqrt(2 * math.pi))


class Gelu(Saturating):
    """`x * (1 + erf(x / sqrt(2))) / 2`, accurate in its lower tail. Integers give float32."""

    error_model = ErrorModel(1, 2, terms=abs, slope_terms=lambda x: 1)  # 1 + erf(x) cancels

    def slope(self, x: Node) -> Node:
        scaled = multiply(_within(x, 40), 1 / math.sqrt(2 * math.pi))
        return multiply_add(scaled, _bell(x, 0.5), normal_cdf(x))


log1p = public(Log1p())
log2 = public(Log2())
expm1 = public(Expm1())
shifted_exp = public(ShiftedExp())
sin = public(Sin())
cos = public(Cos())
asin = public(Asin())
acos = public(Acos())
atan2 = public(Atan2())
tanh = public(Tanh())
sigmoid = public(Sigmoid())
silu = public(Silu())
erf = public(Erf())
normal_cdf = NormalCdf()
gelu = public(Gelu())


def _other_leg(x: Node) -> Node:
    """`sqrt(1 - x * x)`, with the square not rounded."""
    return sqrt(multiply_add(negative(x), x, 1))


def _within(x: Node, limit: float) -> Node:
    """`x`, held at the size past which a slope is constant, so that no infinity meets a zero."""
    return where(less(limit, abs_(x)), multiply(sign(x), limit), x)


def _bell(x: Node, rate: float) -> Node:
    """`exp(-rate * x * x)` for a `rate` of 1 or 0.5.

    The exponential magnifies the rounding of the square, so that is measured and taken out.
    """
    x = _within(x, 40)
    scaled = multiply(x, -rate)
    power = multiply(scaled, x)
    lost = detach(multiply_add(scaled, x, negative(power)))
    rough = exp(power)
    return multiply_add(rough, lost, rough)
