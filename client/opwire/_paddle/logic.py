"""Comparisons and logic. They give bool, and so carry no gradient."""

import math

from opwire._graph import spellings
from opwire._graph.scripts import Spelling, Term
from opwire._paddle.dispatch import (
    Integers,
    Plain,
    along_axes,
    binary,
    call,
    deliver,
    read_axes,
    unary,
)
from opwire._paddle.positions import Axes
from opwire._paddle.state import T
from opwire_core import dtypes
from opwire_core.dtypes import Kind


@binary
def equal(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """`x == y`, broadcast.

    >>> equal(to_tensor([1, 2]), 2).tolist()
    [False, True]
    """
    return deliver(call(spellings.EQUAL, x, y), out)


@binary
def not_equal(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """`x != y`, broadcast.

    >>> not_equal(to_tensor([1, 2]), 2).tolist()
    [True, False]
    """
    return deliver(call(spellings.NOT_EQUAL, x, y), out)


@binary
def less_than(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """`x < y`, broadcast.

    >>> less_than(to_tensor([1, 2]), 2).tolist()
    [True, False]
    """
    return deliver(call(spellings.LESS, x, y), out)


@binary
def less_equal(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """`x <= y`, broadcast.

    >>> less_equal(to_tensor([1, 2]), 2).tolist()
    [True, True]
    """
    return deliver(call(spellings.LESS_EQUAL, x, y), out)


@binary
def greater_than(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """`x > y`, broadcast.

    >>> greater_than(to_tensor([1, 2]), 2).tolist()
    [False, False]
    """
    return deliver(call(spellings.LESS, y, x), out)


@binary
def greater_equal(
    x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None
) -> T:
    """`x >= y`, broadcast.

    >>> greater_equal(to_tensor([1, 2]), 2).tolist()
    [False, True]
    """
    return deliver(call(spellings.LESS_EQUAL, y, x), out)


@binary
def logical_and(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """Whether both are other than zero, broadcast.

    >>> logical_and(to_tensor([0, 2]), True).tolist()
    [False, True]
    """
    return deliver(call(Spelling(_logical, ("bitwise_and",)), x, y), out)


@binary
def logical_or(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """Whether either is other than zero, broadcast.

    >>> logical_or(to_tensor([0, 2]), True).tolist()
    [True, True]
    """
    return deliver(call(Spelling(_logical, ("bitwise_or",)), x, y), out)


@binary
def logical_xor(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """Whether just one is other than zero, broadcast.

    >>> logical_xor(to_tensor([0, 2]), True).tolist()
    [True, False]
    """
    return deliver(call(Spelling(_logical, ("bitwise_xor",)), x, y), out)


def _logical(op: str, x: Term, y: Term) -> Term:
    return x.cast(dtypes.bool_).op(op, y.cast(dtypes.bool_))


@unary
def logical_not(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """Whether it is zero.

    >>> logical_not(to_tensor([0, 2])).tolist()
    [True, False]
    """
    return deliver(call(Spelling(Term.__invert__), x), out)


def invert(x: Term) -> Term:
    """`~x`."""
    if x.dtype is dtypes.bool_:
        return ~x
    return x.op("bitwise_xor", 255 if x.dtype is dtypes.uint8 else -1)


@unary
def isnan(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """Whether it, or either of its parts, is NaN.

    >>> isnan(to_tensor([nan, inf])).tolist()
    [True, False]
    """
    return deliver(call(Spelling(_isnan), x), out)


def _isnan(x: Term) -> Term:
    return ~x.op("equal", x)


@unary
def isinf(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """Whether it, or either of its parts, is infinite.

    >>> isinf(to_tensor([nan, -inf])).tolist()
    [False, True]
    """
    return deliver(call(Spelling(_isinf), x), out)


def _isinf(x: Term) -> Term:
    if x.dtype.kind is Kind.COMPLEX:
        return _isinf(x.cast(dtypes.real_part(x.dtype))) | _isinf(x.op("imag"))
    return x.op("abs").op("equal", math.inf)


@unary
def isfinite(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """Whether it is neither infinite nor NaN.

    >>> isfinite(to_tensor([nan, inf, 1])).tolist()
    [False, False, True]
    """
    return deliver(call(Spelling(_isfinite), x), out)


def _isfinite(x: Term) -> Term:
    return (x * 0).op("equal", 0)


@binary
def isclose(
    x: T,
    y: T,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
    name: str | None = None,
) -> T:
    """Whether `abs(x - y) <= atol + rtol * abs(y)`. An infinity is close only to itself.

    >>> isclose(to_tensor([1.0, 2.0]), to_tensor([1.000001, 2.1])).tolist()
    [True, False]
    """
    return call(Spelling(_isclose, (bool(equal_nan),)), x, y, rtol, atol)


def _isclose(equal_nan: bool, x: Term, y: Term, rtol: Term, atol: Term) -> Term:
    x, y = x.double(), y.double()
    is_near = (x - y).op("abs") <= y.op("abs") * rtol + atol
    is_close = x.op("equal", y) | (is_near & _isfinite(y))
    return is_close | (_isnan(x) & _isnan(y)) if equal_nan else is_close


@binary
def allclose(
    x: T,
    y: T,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
    name: str | None = None,
) -> T:
    """Whether `isclose` holds throughout.

    >>> allclose(to_tensor([1.0, 2.0]), to_tensor([1.000001, 2.0])).item()
    True
    """
    return all(isclose(x, y, rtol, atol, equal_nan))


@along_axes
def all(
    x: T,
    axis: Integers | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    out: T | None = None,
) -> T:
    """Whether every element along these axes, or all, is other than zero.

    >>> all(to_tensor([[0, 1], [1, 1]]), axis=1).tolist()
    [False, True]
    """
    return deliver(call(Spelling(_all, (read_axes(axis, "all"), bool(keepdim))), x), out)


@along_axes
def any(
    x: T,
    axis: Integers | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    out: T | None = None,
) -> T:
    """Whether some element along these axes, or all, is other than zero.

    >>> any(to_tensor([[0, 1], [1, 1]]), axis=1).tolist()
    [True, True]
    """
    return deliver(call(Spelling(_any, (read_axes(axis, "any"), bool(keepdim))), x), out)


def _all(axes: Axes | None, keepdim: bool, x: Term) -> Term:
    return ~_any(axes, keepdim, ~x)


def _any(axes: Axes | None, keepdim: bool, x: Term) -> Term:
    # There is no greatest of no elements, but there is a sum.
    found = x.cast(dtypes.bool_).op("sum" if 0 in x.shape else "max", axis=axes, keepdim=keepdim)
    return found.cast(dtypes.bool_)
