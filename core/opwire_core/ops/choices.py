"""Ops that pick one of two operands for each element, and ops on bits."""

from collections.abc import Callable, Sequence
from functools import reduce

from opwire_core import dtypes
from opwire_core.errors import InvalidDTypeError
from opwire_core.graph import Node, scalar
from opwire_core.ops.arithmetic import Binary, multiply
from opwire_core.ops.batching import Batched, Tracer
from opwire_core.ops.comparisons import equal, greater, less
from opwire_core.ops.definition import public
from opwire_core.ops.elementwise import (
    Elementwise,
    NodeOrNumber,
    broadcast_shapes,
    check_fits,
    promote,
)
from opwire_core.ops.error_models import EXACT


class Where(Elementwise):
    """`x` where the bool `condition` is true and `y` elsewhere, broadcast.

    The operand that is passed over has no bearing on the result, even if it is NaN.
    """

    error_model = EXACT
    operands = ("condition", "x", "y")
    example = {"condition": {"dtype": "bool", "data": [True, False]}, "x": [4, 9], "y": 0}

    def __call__(self, *operands: NodeOrNumber) -> Node:
        condition, *values = (x if isinstance(x, Node) else scalar.weak(x) for x in operands)
        if condition.dtype is not dtypes.bool_:
            raise InvalidDTypeError(f"condition is {condition.dtype}; expected bool")
        if any(x.weak is None for x in values):
            dtype = promote(values)
        else:
            dtype = reduce(dtypes.promote_weak, (x.dtype.kind for x in values), dtypes.bool_)
        work = self.working_dtype(dtype, [x for x in values if x.weak is None])
        for x in values:
            check_fits(x.weak or 0, dtype)
        args = (
            condition if condition.weak is None else scalar(condition.attrs, dtypes.bool_),
            *(x if x.weak is None else scalar(x.attrs, work) for x in values),
        )
        return Node(self, args, work, dtype, broadcast_shapes(args))

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        return where(node.args[0], g, 0) if index == 1 else where(node.args[0], 0, g)

    def aligned(self, rank: int, operands: Sequence[Batched]) -> list[Tracer]:
        return [operands[0].aligned(rank), *super().aligned(rank, operands[1:])]


class Extreme(Binary):
    beats: Callable[[Node, Node], Node]
    accepts = dtypes.REAL
    example = {"x": [4, -9], "y": 0}
    error_model = EXACT

    def derivative(self, index: int, g: Node, out: Node, /, *args: Node) -> Node:
        own, other = args[index], args[1 - index]
        return where(self.beats(own, other), g, where(equal(own, other), multiply(g, 0.5), 0))


class Maximum(Extreme):
    """The greater of `x` and `y`, broadcast; NaN if either is. A tie halves the gradient."""

    beats = staticmethod(greater)


class Minimum(Extreme):
    """The lesser of `x` and `y`, broadcast; NaN if either is. A tie halves the gradient."""

    beats = less


class Bitwise(Binary):
    accepts = (dtypes.bool_, *dtypes.INTEGERS)
    differentiable = False
    example = {"x": {"dtype": "int32", "data": [12, -1]}, "y": 10}
    error_model = EXACT


class BitwiseAnd(Bitwise):
    """`x & y`, broadcast, for bools and integers."""


class BitwiseOr(Bitwise):
    """`x | y`, broadcast, for bools and integers."""


class BitwiseXor(Bitwise):
    """`x ^ y`, broadcast, for bools and integers."""


where = public(Where())
maximum = public(Maximum())
minimum = public(Minimum())
bitwise_and = public(BitwiseAnd())
bitwise_or = public(BitwiseOr())
bitwise_xor = public(BitwiseXor())
