"""Complex numbers from their parts, and back. The real part is a `cast`."""

from collections.abc import Sequence

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.graph import Node
from opwire_core.ops.arithmetic import Binary
from opwire_core.ops.elementwise import Elementwise, cast


class Imag(Elementwise):
    """The imaginary part of a complex number."""

    name = "imag"
    accepts = dtypes.COMPLEX
    example = {"x": {"dtype": "complex64", "data": [[3, 4], [0, -1]]}}

    def result_dtype(self, promoted: DType) -> DType:
        return dtypes.real_part(promoted)

    def operand_dtype(self, promoted: DType, args: Sequence[Node]) -> DType:
        return promoted

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        return complex_(0, g)


class Complex(Binary):
    """The complex number with the float parts `x` and `y`, broadcast."""

    name = "complex"
    accepts = dtypes.FLOATS

    def result_dtype(self, promoted: DType) -> DType:
        return dtypes.promote(promoted, dtypes.complex64)

    def operand_dtype(self, promoted: DType, args: Sequence[Node]) -> DType:
        return promoted

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        return imag(g) if index else cast(g, dtypes.real_part(g.dtype))


imag = Imag()
complex_ = Complex()
