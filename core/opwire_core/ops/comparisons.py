"""Comparisons. They give bool, and so carry no gradient."""

from collections.abc import Sequence
from typing import ClassVar

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.graph import Node
from opwire_core.ops.arithmetic import Binary


class Comparison(Binary):
    differentiable = False
    accepts: ClassVar[tuple[DType, ...]] = dtypes.REAL

    def result_dtype(self, promoted: DType) -> DType:
        return dtypes.bool_

    def operand_dtype(self, promoted: DType, args: Sequence[Node]) -> DType:
        # `uint8 < 300` has an answer, though 300 is no uint8.
        has_number = any(arg.weak is not None for arg in args)
        return dtypes.int64 if has_number and not promoted.inexact else promoted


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
