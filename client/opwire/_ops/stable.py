"""Numerically stable formulas that several families share: no overflow, no small term lost."""

import math
from typing import NamedTuple

from opwire._graph.tracing import Tracer, where
from opwire._graph.value_types import Axes
from opwire._tensor.arguments import read_number
from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.errors import InvalidArgumentError


def top_of(axis: int, x: Tracer) -> Tracer:
    """The greatest element of each line, as a shift that no gradient passes through."""
    return x.op("max", axis=axis, keepdim=True).detach()


def log_of_sum(x: Tracer, top: Tracer, axes: Axes | None) -> Tracer:
    """`log(sum(exp(x - top)))`. The greatest power, 1, stays out of the sum, for `log1p` to add."""
    powers = _powers(x, top, top, axes)
    return (powers.lower_sum + (powers.tops - 1)).op("log1p")


def log_softmax_gradient(axis: int, x: Tracer, seed: Tracer) -> Tracer:
    """`seed - softmax * sum(seed)`. Those two may all but cancel at the top of a line.

    So there the mean of the top's own seeds is first taken from both, which leaves small terms.
    """
    if 0 in x.shape:
        return seed
    # These are not detached, so a second derivative at the top is a sum of small terms too.
    top, own_top = (x.op("max", axis=axis, keepdim=True) for _ in range(2))
    is_top, lower, lower_sum, tops = _powers(x, top, own_top, (axis,))
    top_seeds, lower_seeds = (
        each.double().op("sum", axis=axis, keepdim=True)
        for each in (where(is_top, seed, False), where(is_top, False, seed))
    )
    total, mean = lower_sum.double() + tops, top_seeds / tops
    share = (top_seeds / total + lower_seeds / total).cast(seed.dtype)
    rounded = mean.cast(seed.dtype)
    small = (rounded - mean) + (mean * (lower_sum / total) - lower_seeds / total)
    at_top = (seed - rounded) + small.cast(seed.dtype)
    return where(is_top, at_top, seed) - lower * share


class _Powers(NamedTuple):
    is_top: Tracer
    lower: Tracer
    """`exp(x - top)`, but 0 at the top."""
    lower_sum: Tracer
    tops: Tracer
    """How many elements of each line are at its top."""


def _powers(x: Tracer, top: Tracer, own_top: Tracer, axes: Axes | None) -> _Powers:
    """`top` and `own_top` are both the maximum, and the greatest elements use only the second.

    Such an element gets two large gradients: directly, and as the maximum. With a node of their
    own, those cancel exactly before the small gradients through `top` are added.
    """
    is_top, power = x.op("equal", top), x.op("shifted_exp", top)
    lower = where(is_top, x.op("shifted_exp", own_top) - 1, power)
    lower_sum, tops = (each.op("sum", axis=axes, keepdim=True) for each in (lower, is_top))
    return _Powers(is_top, lower, lower_sum, tops.cast(x.dtype))


_LOG_2 = 0.6931471805599453, 2.3190468138462996e-17, 5.707708438416212e-34
"""Three floats that add up to log(2)."""
_TAYLOR = [math.factorial(22) / math.factorial(n) for n in range(25)]
"""The coefficients of `exp`, times a factor that makes a float hold all but the last two."""


def log_sum_exp_near_zero(x: Tracer, axes: Axes | None) -> Tracer:
    """`log(sum(exp(x)))` of negative float64s, with twice their digits until 1 is taken off."""

    def summed(first: Tracer, *others: Tracer) -> Tracer:
        return sum(others, first).op("sum", axis=axes, keepdim=True)

    # exp(x) is 2 ** k * exp(r + lost).
    x = x.op("maximum", -800).op("minimum", 0)
    k = (x / _LOG_2[0]).op("round")
    rough = k.op("multiply_add", -_LOG_2[0], x)
    r = k.op("multiply_add", -_LOG_2[1], rough)
    lost = k.op("multiply_add", -_LOG_2[1], rough - r) - k * _LOG_2[2]
    # Horner's rule. `low` gathers what the larger terms round off.
    high, low = r * _TAYLOR[24] + _TAYLOR[23], r * 0
    for n in range(22, 0, -1):
        high, before = high.op("multiply_add", r, _TAYLOR[n]), high
        if n < 15:
            low = low.op("multiply_add", r, before.op("multiply_add", r, _TAYLOR[n] - high))
    one, product, scale = _TAYLOR[0], high * r, x.trace.step("pow", 2, k)
    low = high.op("multiply_add", r, -product) + low * r + (product + one) * lost
    # Where k is 0, the term's 1 is counted apart, so that it swamps no small term.
    parts = [where(k < 0, scale * one, 0), product * scale, low * scale]
    total, excess = summed((product + one) * scale), (summed((~k).cast(x.dtype)) - 1) * one
    for _ in range(2):  # Parts that are rounded to the last digit of `room` add up exactly.
        room = summed(*(part.op("abs") for part in parts)) * 4
        rounded = [part + room - room for part in parts]
        excess, parts = excess + summed(*rounded), list(map(Tracer.__sub__, parts, rounded))
    excess += summed(*parts)
    return where(total < one / 2, (total / one).op("log"), (excess / one).op("log1p"))


def is_finite(x: Tracer) -> Tracer:
    return ~(x.detach() * 0)


def power_of_two_near(size: Tracer, limit: int) -> Tracer:
    """A scale that rounds nothing, from `2 ** -limit` to `2 ** limit`. It is 1 for 0 or inf."""
    exponent = where((size > 0) & is_finite(size), size.detach(), 1).op("log2").op("floor")
    return size.trace.step("pow", 2, exponent.op("maximum", -limit).op("minimum", limit))


def in_two_doubles(x: Tracer) -> tuple[Tracer, Tracer | None]:
    """`x` in double precision, and for an int64 the part that this rounds off."""
    wide = x.double()
    return wide, (x - wide.cast(x.dtype)).double() if x.dtype is dtypes.int64 else None


def read_norm_order(p: object) -> float:
    order = read_number(p, "norm: p")
    if isinstance(order, complex) or math.isnan(order):
        raise InvalidArgumentError(f"norm: p is {order}; expected a real number")
    return float(order)


def scaled_norm(
    p: float, axes: Axes | None, x: Tracer, source: DType
) -> tuple[Tracer, Tracer | None]:
    """The norm of `x`, with its axes kept, and the scale to multiply it by, if there is one.

    Args:
        x: In float64 or complex128, which hold the square of anything narrower.
        source: The dtype that it had.
    """

    def over_axes(op: str, terms: Tracer) -> Tracer:
        return terms.op("sum" if 0 in x.shape else op, axis=axes, keepdim=True)

    sizes, scale = x.op("abs"), None
    if p == 0:
        return over_axes("sum", (~~sizes).cast(sizes.dtype)), None
    if math.isinf(p):
        return over_axes("max" if p > 0 else "min", sizes), None
    if p not in (1, 2):
        scale = over_axes("max" if p > 0 else "min", sizes).detach()
        scale = where((scale > 0) & (scale < math.inf), scale, 1)
    elif dtypes.real_part(source) is dtypes.float64:
        scale = power_of_two_near(over_axes("max", sizes).op("minimum", 2.0**1023), 900)
    x = x / scale if scale else x
    if p == 1:
        return over_axes("sum", x.op("abs")), scale
    # Squares avoid `abs`, whose kink at 0 would spoil their second derivative.
    powers = (x * x.op("conj")).cast(sizes.dtype) if p == 2 else x.op("abs").op("pow", p)
    total = over_axes("sum", powers)
    # The root has no derivative at 0, so it is never taken there.
    safe = where(~total, 1, total)
    root = safe.op("sqrt") if p == 2 else safe.op("pow", 1 / p)
    return where(~total, 0 if p > 0 else math.inf, root), scale
