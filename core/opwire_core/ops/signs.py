"""Direction and size: `x == sgn(x) * abs(x)`."""

from collections.abc import Sequence

from opwire_core import dtypes
from opwire_core.dtypes import DType, Kind
from opwire_core.graph import Node
from opwire_core.ops.arithmetic import conj, divide, multiply, unless_zero
from opwire_core.ops.elementwise import Elementwise, cast


class Sgn(Elementwise):
    """`x / abs(x)`, and 0 at 0, for floats and complex numbers.

    NaN stays NaN, and an infinite part gives its direction. The real gradient is 0.
    """

    name = "sgn"
    accepts = dtypes.FLOATS + dtypes.COMPLEX
    example = {"x": {"dtype": "complex64", "data": [[3, 4], [0, 0]]}}

    def refusal(self, promoted: DType) -> str:
        return f"x is {promoted}; expected a float or complex dtype (sign takes integers)"

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node | None:
        (z,) = args
        if z.dtype.kind is not Kind.COMPLEX:
            return None
        # i * s * Im(conj(s) * g) / |z|. Masking g too keeps 0 / 0 out of the next derivative.
        tangent = multiply(out, 1j)
        along = cast(multiply(conj(tangent), unless_zero(z, g)), dtypes.real_part(z.dtype))
        return unless_zero(z, multiply(tangent, divide(along, abs_(z))))


class Sign(Elementwise):
    """-1, 0 or 1, for every dtype but complex. NaN stays NaN, and the gradient is 0."""

    name = "sign"
    accepts = dtypes.REAL
    example = {"x": [-2.5, 0, 4]}

    def refusal(self, promoted: DType) -> str:
        return f"x is {promoted}; expected a real dtype (sgn takes complex numbers)"


class Abs(Elementwise):
    """The absolute value, which is real. The gradient at 0 is 0."""

    name = "abs"
    example = {"x": [-2.5, 0, 4]}

    def result_dtype(self, promoted: DType) -> DType:
        return dtypes.real_part(promoted)

    def operand_dtype(self, promoted: DType, args: Sequence[Node]) -> DType:
        return promoted

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        (x,) = args
        return multiply(unless_zero(x, g), sgn(x))


sgn = Sgn()
sign = Sign()
abs_ = Abs()
