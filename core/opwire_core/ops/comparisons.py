"""Comparisons. They give bool, and so carry no gradient."""

import math
from collections.abc import Sequence
from typing import ClassVar

from opwire_core import conversion, dtypes
from opwire_core.dtypes import DType, Number
from opwire_core.graph import Derived, Node, scalar
from opwire_core.ops.arithmetic import Binary
from opwire_core.ops.elementwise import NodeOrNumber


class Comparison(Binary):
    differentiable = False
    accepts: ClassVar[tuple[DType, ...]] = dtypes.REAL

    def __call__(self, *operands: NodeOrNumber) -> Node:
        node = super().__call__(*operands)
        weak = [not isinstance(each, Node) or each.weak is not None for each in operands]
        if any(weak) and (tensor := node.args[weak.index(False)]).dtype.inexact:
            # In the widest dtype, which also holds a number that the tensor's does not.
            work = dtypes.widest(node.attrs)
            args = tuple(
                scalar(Derived(arg.attrs, _as_held, tensor.dtype), work) if is_weak else arg
                for arg, is_weak in zip(node.args, weak, strict=True)
            )
            return Node(self, args, work, node.dtype, node.shape)
        return node

    def result_dtype(self, promoted: DType) -> DType:
        return dtypes.bool_

    def operand_dtype(self, promoted: DType, args: Sequence[Node]) -> DType:
        # `uint8 < 300` has an answer, though 300 is no uint8.
        has_number = any(arg.weak is not None for arg in args)
        return dtypes.int64 if has_number and not promoted.inexact else promoted


def _as_held(number: Number, dtype: DType) -> Number:
    """A number as a tensor of `dtype` would hold it, unless it would overflow there."""
    if isinstance(number, complex):
        return complex(_as_held(number.real, dtype), _as_held(number.imag, dtype))
    rounded = float(conversion.scalar(number, dtypes.real_part(dtype)))
    return number if math.isinf(rounded) else rounded


class Equal(Comparison):
    """`x == y`, broadcast."""

    name = "equal"
    accepts = dtypes.ALL


class Less(Comparison):
    """`x < y`, broadcast."""

    name = "less"


class LessEqual(Comparison):
    """`x <= y`, broadcast."""

    name = "less_equal"


equal = Equal()
less = Less()
less_equal = LessEqual()
