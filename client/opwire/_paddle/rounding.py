"""Rounding. Integers pass unchanged, and the gradient is zero."""

import math

from opwire._graph.scripts import Spelling, Term, where
from opwire._graph.spellings import single
from opwire._paddle.dispatch import (
    aliases,
    call,
    deliver,
    read_integer,
    unary,
)
from opwire._paddle.state import T


@unary
def floor(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The nearest whole number below.

    >>> floor(to_tensor([-1.5])).tolist()
    [-2.0]
    """
    return deliver(call(single("floor"), x), out)


@unary
def ceil(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The nearest whole number above.

    >>> ceil(to_tensor([-1.5])).tolist()
    [-1.0]
    """
    return deliver(call(single("ceil"), x), out)


@aliases(x="input")
def trunc(input: T, name: str | None = None, *, out: T | None = None) -> T:
    """The nearest whole number toward zero.

    >>> trunc(to_tensor([-1.5])).tolist()
    [-1.0]
    """
    return deliver(call(single("trunc"), input), out)


@unary
def round(x: T, decimals: int = 0, name: str | None = None, *, out: T | None = None) -> T:
    """The nearest number with so many decimals. A tie goes to the even one.

    >>> round(to_tensor([0.5, 1.5, 2.7])).tolist()
    [0.0, 2.0, 3.0]
    """
    return deliver(call(Spelling(_round, (read_integer(decimals, "round: decimals"),)), x), out)


def _round(decimals: int, x: Term) -> Term:
    if not decimals or not x.dtype.inexact:
        return x.op("round")
    wide = x.widen() if abs(decimals) < 38 else x.double()
    power = 10.0 ** min(abs(decimals), 308)
    if decimals < 0:
        return ((wide / power).op("round") * power).cast(x.dtype)
    scaled = wide * power
    # A number so large that it overflows here has no decimals to lose.
    rounded = where(scaled.op("abs") < math.inf, scaled.op("round") / power, wide.detach())
    return rounded.cast(x.dtype)
