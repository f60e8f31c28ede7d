"""Comparisons. They give bool, and so carry no gradient."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

import ml_dtypes

from opwire_core import conversion, dtypes
from opwire_core.dtypes import DType, Number
from opwire_core.graph import Derived, Node, scalar
from opwire_core.ops.arithmetic import Binary
from opwire_core.ops.definition import public
from opwire_core.ops.elementwise import NodeOrNumber
from opwire_core.ops.error_models import EXACT

Rule = Callable[[Number, DType], Number]


def _as_held(toward: float, number: Number, dtype: DType) -> Number:
    """A number as a tensor of `dtype` would hold it.

    One that would overflow goes to its neighbour on the side that keeps the comparison's answer.
    """
    if isinstance(number, complex):
        return complex(_as_held(toward, number.real, dtype), _as_held(toward, number.imag, dtype))
    real = dtypes.real_part(dtype)
    rounded = conversion.rounded(number, real)
    if not math.isinf(rounded) or rounded in (number, toward):
        return rounded
    largest = ml_dtypes.finfo(real.numpy).max  # type: ignore[no-untyped-call]
    return toward if math.isnan(toward) else math.copysign(largest, number)


_UP, _DOWN, _NEITHER = (partial(_as_held, side) for side in (math.inf, -math.inf, math.nan))


class Comparison(Binary):
    as_held: ClassVar[tuple[Rule, Rule]]
    """How a number is rounded on the left, and on the right."""
    differentiable = False
    error_model = EXACT
    accepts: ClassVar[tuple[DType, ...]] = dtypes.REAL

    def __call__(self, *operands: NodeOrNumber) -> Node:
        node = super().__call__(*operands)
        weak = [not isinstance(each, Node) or each.weak is not None for each in operands]
        if any(weak) and (tensor := node.args[weak.index(False)]).dtype.inexact:
            rule = self.as_held[weak.index(True)]
            args = tuple(
                scalar(Derived(arg.attrs, rule, tensor.dtype), arg.dtype) if is_weak else arg
                for arg, is_weak in zip(node.args, weak, strict=True)
            )
            return Node(self, args, node.attrs, node.dtype, node.shape)
        return node

    def result_dtype(self, promoted: DType) -> DType:
        return dtypes.bool_

    def operand_dtype(self, promoted: DType, args: Sequence[Node]) -> DType:
        # `uint8 < 300` has an answer, though 300 is no uint8. Any dtype holds a bool.
        has_number = any(arg.weak is not None and arg.dtype is not dtypes.bool_ for arg in args)
        return dtypes.int64 if has_number and not promoted.inexact else promoted


class Equal(Comparison):
    """`x == y`, broadcast."""

    as_held = _NEITHER, _NEITHER
    accepts = dtypes.ALL


class Less(Comparison):
    """`x < y`, broadcast."""

    as_held = _DOWN, _UP


class LessEqual(Comparison):
    """`x <= y`, broadcast."""

    as_held = _UP, _DOWN


equal = public(Equal())
less = public(Less())
less_equal = public(LessEqual())


def greater(x: Node, y: Node) -> Node:
    return less(y, x)
