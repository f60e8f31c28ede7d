"""Comparisons and logic. They give bool, and so carry no gradient."""

import math
import operator
from collections.abc import Callable

from opwire._graph import composites
from opwire._graph.tracing import Composite, Tracer, where
from opwire._graph.value_types import Axes
from opwire._ops.factories import binary, family, reduction, unary
from opwire._ops.signatures import Name, binary_method
from opwire._ops.stable import in_two_doubles, is_finite
from opwire._tensor.dispatch import call, type_of
from opwire._tensor.tensor import Tensor
from opwire_core import dtypes
from opwire_core.dtypes import Kind
from opwire_core.ops.partial_shapes import fits


def _logical(op: str) -> Callable[[Tracer, Tracer], Tracer]:
    return lambda x, y: x.cast(dtypes.bool_).op(op, y.cast(dtypes.bool_))


def _isnan(x: Tracer) -> Tracer:
    return ~x.op("equal", x)


def _isinf(x: Tracer) -> Tracer:
    if x.dtype.kind is Kind.COMPLEX:
        return _isinf(x.cast(dtypes.real_part(x.dtype))) | _isinf(x.op("imag"))
    return x.op("abs").op("equal", math.inf)


equal = binary("equal", "`x == y`, broadcast.", ([1, 2], 2, [False, True]))
not_equal = binary("not_equal", "`x != y`, broadcast.", ([1], 2, [True]), composites.not_equal)
less_than = binary("less_than", "`x < y`, broadcast.", ([1, 2], 2, [True, False]), operator.lt)
less_equal = binary("less_equal", "`x <= y`, broadcast.", ([2, 3], 2, [True, False]))
greater_than = binary("greater_than", "`x > y`, broadcast.", ([2], 2, [False]), operator.gt)
greater_equal = binary("greater_equal", "`x >= y`, broadcast.", ([2], 2, [True]), operator.ge)
eq, ne, lt, le, gt, ge = equal, not_equal, less_than, less_equal, greater_than, greater_equal
logical_and = binary(
    "logical_and", "Whether both are nonzero.", ([0, 2], 1, [False, True]), _logical("bitwise_and")
)
logical_or = binary(
    "logical_or", "Whether either is nonzero.", ([0, 2], 0, [False, True]), _logical("bitwise_or")
)
logical_xor = binary(
    "logical_xor", "Whether just one is nonzero.", ([2], 1, [False]), _logical("bitwise_xor")
)
logical_not = unary("logical_not", "Whether it is zero.", ([0, 2], [True, False]), operator.invert)
isnan = unary("isnan", "Whether it, or either of its parts, is NaN.", ([math.nan], [True]), _isnan)
isinf = unary("isinf", "Whether it, or either part, is infinite.", ([-math.inf], [True]), _isinf)
isfinite = unary("isfinite", "Whether it is neither infinite nor NaN.", ([1.0], [True]), is_finite)


def _close(
    op: str,
    x: Tensor,
    y: Tensor,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
    name: Name = None,
) -> Tensor:
    each = call(Composite(_isclose, (bool(equal_nan),)), x, y, rtol, atol)
    return all(each) if op == "allclose" else each


def _isclose(equal_nan: bool, x: Tracer, y: Tracer, rtol: Tracer, atol: Tracer) -> Tracer:
    (x, x_rest), (y, y_rest) = in_two_doubles(x), in_two_doubles(y)
    half = where(is_finite(x - y), 1, 0.5).double()  # if the difference would overflow
    gap = x * half - y * half
    gap = gap + x_rest if x_rest else gap
    gap = gap - y_rest if y_rest else gap
    is_near = gap.op("abs") <= (y * half).op("abs") * rtol + half * atol
    is_close = where(is_finite(gap), is_near | ~gap, x.op("equal", y))
    return is_close | (_isnan(x) & _isnan(y)) if equal_nan else is_close


_compare, _EXAMPLE = family(_close, binary_method), "(to_tensor([1.000001, 1.1]), 1.0).tolist()"
_CLOSE = "Whether `abs(x - y) <= atol + rtol * abs(y)`. An infinity is close only to itself."
isclose = _compare("isclose", _CLOSE, _EXAMPLE, [True, False])
allclose = _compare("allclose", "Whether `isclose` holds throughout.", _EXAMPLE, False)


@binary_method
def equal_all(x: Tensor, y: Tensor, name: Name = None) -> Tensor:
    """Whether they have one shape and equal elements.

    >>> equal_all(to_tensor([1, 1]), to_tensor([1])).item()
    False
    """
    return all(x == y) if fits(type_of(x).shape, type_of(y, "y").shape) else any(x) & False


def _all(axes: Axes | None, keepdim: bool, x: Tracer) -> Tracer:
    return ~_any(axes, keepdim, ~x)


def _any(axes: Axes | None, keepdim: bool, x: Tracer) -> Tracer:
    # There is no greatest of no elements, but there is a sum.
    found = x.cast(dtypes.bool_).op("sum" if 0 in x.shape else "max", axis=axes, keepdim=keepdim)
    return found.cast(dtypes.bool_)


all = reduction("all", "Whether every element along the axes is nonzero.", ([0, 1], False), _all)
any = reduction("any", "Whether some element along the axes is nonzero.", ([0, 1], True), _any)
