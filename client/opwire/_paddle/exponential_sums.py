"""`logsumexp` and the softmaxes.

Each subtracts the greatest element first, so that no exponential overflows.
"""

import math

from opwire._graph.scripts import Spelling, Term, where
from opwire._paddle.dispatch import Integers, along_axes, call, deliver, read_axes, read_integer
from opwire._paddle.dtype import DTypeLike, read_optional_dtype
from opwire._paddle.positions import Axes
from opwire._paddle.state import T
from opwire_core.dtypes import DType


@along_axes
def logsumexp(
    x: T,
    axis: Integers | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    out: T | None = None,
) -> T:
    """`log(sum(exp(x)))` over some axes or all. It neither overflows nor loses small terms.

    >>> logsumexp(to_tensor([1000.0, -inf])).item()
    1000.0
    """
    return deliver(
        call(Spelling(_logsumexp, (read_axes(axis, "logsumexp"), bool(keepdim))), x), out
    )


def _logsumexp(axes: Axes | None, keepdim: bool, x: Term) -> Term:
    if 0 in x.shape:
        return x.op("exp").op("sum", axis=axes, keepdim=keepdim).op("log")
    wide = x.double()  # The last sum cancels when the result is near 0, as for log-probabilities.
    top = wide.op("max", axis=axes, keepdim=True).detach()
    total = where(top.op("abs") < math.inf, top + _log_of_sum(*_shifted(wide, top), axes), top)
    return (total if keepdim else total.op("sum", axis=axes)).cast(x.inexact_dtype)


@along_axes
def softmax(
    x: T,
    axis: int = -1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: T | None = None,
) -> T:
    """`exp(x) / sum(exp(x))` along `axis`. `dtype` casts first.

    >>> softmax(opwire.to_tensor([1000.0, 1000.0, -1000.0])).tolist()
    [0.5, 0.5, 0.0]
    """
    parameters = read_integer(axis, "softmax: axis"), read_optional_dtype(dtype)
    return deliver(call(Spelling(_softmax, parameters, _softmax_gradient), x), out)


def _softmax(axis: int, dtype: DType | None, x: Term) -> Term:
    x = x.cast(dtype or x.dtype)
    return _shares(axis, x.widen()).cast(x.inexact_dtype)


def _softmax_gradient(axis: int, dtype: DType | None, x: Term, seed: Term) -> Term:
    shares, seed = _shares(axis, x.cast(dtype or x.dtype).widen()), seed.widen()
    return (shares * (seed - (seed * shares).op("sum", axis=axis, keepdim=True))).cast(x.dtype)


def _shares(axis: int, x: Term) -> Term:
    if 0 not in x.shape:
        _, x = _shifted(x, x.op("max", axis=axis, keepdim=True).detach())
    return x / x.op("sum", axis=axis, keepdim=True)


@along_axes
def log_softmax(x: T, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None) -> T:
    """`log(softmax(x))`, exact also where the softmax rounds to 0 or 1.

    >>> log_softmax(opwire.to_tensor([0.0, -1000.0])).tolist()
    [0.0, -1000.0]
    """
    along = read_integer(axis, "log_softmax: axis")
    return call(Spelling(_log_softmax, (along, read_optional_dtype(dtype))), x)


def _log_softmax(axis: int, dtype: DType | None, x: Term) -> Term:
    if 0 in x.shape:
        return _softmax(axis, dtype, x)
    x = x.cast(dtype or x.dtype)
    wide = x.widen()
    # Not detached, the greatest element gets its gradient as a sum of small terms, not as 1 - p.
    difference, power = _shifted(wide, wide.op("max", axis=axis, keepdim=True))
    return (difference - _log_of_sum(difference, power, (axis,))).cast(x.inexact_dtype)


def _log_of_sum(difference: Term, power: Term, axes: Axes | None) -> Term:
    """`log(sum(power))`. The greatest power, 1, stays out of the sum, for `log1p` to add."""
    is_top = (~difference).cast(power.dtype)
    others = (power - is_top).op("sum", axis=axes, keepdim=True)
    return (others + (is_top.op("sum", axis=axes, keepdim=True) - 1)).op("log1p")


def _shifted(x: Term, top: Term) -> tuple[Term, Term]:
    """`x - top`, and its `exp`, which would magnify its rounding if that were not made good."""
    difference = x - top
    minus_top = difference - x  # Knuth's two-sum
    lost = (x - (difference - minus_top)) - (top + minus_top)
    power = difference.op("exp")
    return difference, power.op("multiply_add", where(power > 0, lost, 0).detach(), power)
