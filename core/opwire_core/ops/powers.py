"""Powers and logarithms."""

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.graph import Node, scalar
from opwire_core.ops.arithmetic import (
    Binary,
    chain,
    conjugate,
    divide,
    multiply,
    subtract,
    unless_zero,
)
from opwire_core.ops.elementwise import Elementwise


class Pow(Binary):
    """`x ** y`, broadcast.

    Real floats follow C's `pow`, and `0 ** 0` is 1. Integers are exact and wrap; a negative
    integer exponent truncates, and is an error with a base of 0.
    """

    name = "pow"
    accepts = dtypes.ALL[1:]
    example = {"x": [0, 2, 9], "y": [2, 3, 0.5]}

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        x, y = args
        return chain(g, times_log(out, x) if index else pow_term(y, x, y, scalar(1, x.dtype)))


class PowTerm(Elementwise):
    """`c * x ** (y - n)` for a small integer `n`, and 0 wherever `c` is 0.

    Every derivative of `pow` in its base has this form. The kernel takes `n` apart from `y`,
    because a rounded `y - n` loses digits that the power then magnifies.
    """

    name = "pow_term"
    operands = ("c", "x", "y", "n")

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        c, x, y, n = args
        if index == 0:
            return chain(g, pow_term(1, x, y, n))
        if index == 1:
            factor = multiply(c, subtract(y, n))
            return chain(g, pow_term(factor, x, y, scalar(n.attrs + 1, n.dtype)))
        return chain(g, times_log(out, x))


class TimesLog(Elementwise):
    """`t * log(x)`: `pow`'s derivative in `y`.

    Where `x` is 0 it is 0 for a finite `t`, and -inf for a real, infinite `t` of either sign.
    """

    name = "times_log"
    operands = ("t", "x")

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        t, x = args
        return chain(g, unless_zero(x, divide(t, x)) if index else times_log(1, x))


class Transcendental(Elementwise):
    def result_dtype(self, promoted: DType) -> DType:
        return promoted if promoted.inexact else dtypes.float32


class Exp(Transcendental):
    """`e ** x`. Integers give float32."""

    name = "exp"

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        return chain(g, out)


class Log(Transcendental):
    """The natural logarithm. Integers give float32."""

    name = "log"

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        return divide(g, conjugate(args[0]))


class Sqrt(Transcendental):
    """The square root; NaN for a negative real. Integers give float32."""

    name = "sqrt"

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        return divide(g, conjugate(multiply(out, 2)))


pow_ = Pow()
pow_term = PowTerm()
times_log = TimesLog()
exp = Exp()
log = Log()
sqrt = Sqrt()
