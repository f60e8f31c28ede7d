"""Powers and logarithms."""

from functools import cache

from opwire_core import conversion, dtypes
from opwire_core.dtypes import DType, Kind, Number
from opwire_core.errors import LimitExceededError
from opwire_core.graph import Derived, Node, scalar
from opwire_core.ops.arithmetic import Binary, chain, conjugate, divide, multiply
from opwire_core.ops.elementwise import Elementwise, NodeOrNumber, as_dtype

SHORT_EXPONENTS = (2, 3, -1, 0.5, -0.5)
"""As Python numbers, these are built into a kernel, which then takes a shorter way."""
LONG_EXPONENT = 2**24
"""From here on, a float may not hold an integer exponent."""
MAX_MIXED_ORDER = 256
"""The order of a derivative in `x` times that in `y`, which its code grows with."""


class Pow(Binary):
    """`x ** y`, broadcast.

    Real floats follow C's `pow`, and `0 ** 0` is 1. Integers are exact and wrap; a negative
    integer exponent truncates, and is an error with a base of 0.
    """

    name = "pow"
    accepts = dtypes.ALL[1:]
    example = {"x": [0, 2, 9], "y": [2, 3, 0.5]}

    def __call__(self, *operands: NodeOrNumber) -> Node:
        node = super().__call__(*operands)
        exponent = operands[1].weak if isinstance(operands[1], Node) else operands[1]
        if type(exponent) is not int or abs(exponent) < LONG_EXPONENT or not node.dtype.inexact:
            return node
        # Rounding would change this exponent's parity, so what it adds goes along.
        (x, y), work = node.args, node.attrs
        if work.kind is Kind.COMPLEX:
            x, y = as_dtype(x, dtypes.complex128), scalar(y.attrs, dtypes.complex128)
            return as_dtype(super().__call__(x, y), node.dtype)
        args = scalar(1, work), x, y, scalar(Derived(y.attrs, _excess, work), work)
        return Node(pow_derivative(0, 0), args, work, node.dtype, node.shape)

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        return pow_derivative(1 - index, index)(g, *map(conjugate, args), scalar(0, g.dtype))


def _excess(exponent: Number, dtype: DType) -> int:
    """What rounding to `dtype` adds to an integer. For a vast one, only the parity matters."""
    assert isinstance(exponent, int)
    if exponent.bit_length() > (64 if dtype is dtypes.float64 else 40):
        return exponent % 2
    return int(conversion.scalar(exponent, dtype)) - exponent


class PowDerivative(Elementwise):
    """`g` times a derivative of `x ** (y - excess)`, whose orders in x and y are its parameters.

    It is one op, so that nothing overflows on the way, and a zero base meets no `0 * log(0)`.
    """

    name = "pow_derivative"
    operands = ("g", "x", "y", "excess")

    def __init__(self, in_x: int, in_y: int) -> None:
        self.parameters = in_x, in_y

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        seed, x, y, excess = args
        in_x, in_y = self.parameters
        higher = pow_derivative(in_x + (index == 1), in_y + (index == 2))
        return higher(chain(g, seed) if index else g, conjugate(x), conjugate(y), excess)


@cache
def pow_derivative(in_x: int, in_y: int) -> PowDerivative:
    if in_x * in_y > MAX_MIXED_ORDER:
        raise LimitExceededError.past(
            "max_differentiated", f"pow has no derivative of order {in_x} in x and {in_y} in y here"
        )
    return PowDerivative(in_x, in_y)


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
exp = Exp()
log = Log()
sqrt = Sqrt()
