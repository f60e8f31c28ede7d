"""Arithmetic, element by element."""

from typing import Any

from opwire._graph import spellings
from opwire._graph.scripts import Spelling, Term, where
from opwire._graph.spellings import single
from opwire._graph.value_types import product
from opwire._paddle.dispatch import (
    Plain,
    aliases,
    as_element,
    binary,
    call,
    deliver,
    type_of,
    unary,
)
from opwire._paddle.dtype import DTypeLike, read_dtype
from opwire._paddle.state import T, TensorState
from opwire_core import dtypes
from opwire_core.dtypes import Kind
from opwire_core.errors import InvalidArgumentError, show


@binary
def add(
    x: T | Plain,
    y: T | Plain,
    name: str | None = None,
    *,
    alpha: complex = 1,
    out: T | None = None,
) -> T:
    """`x + alpha * y`, broadcast and rounded once.

    >>> add(to_tensor([1, 2]), 10, alpha=2).tolist()
    [21, 22]
    """
    return deliver(_add_scaled(spellings.ADD, x, y, alpha), out)


@binary
def subtract(
    x: T | Plain,
    y: T | Plain,
    name: str | None = None,
    *,
    alpha: complex = 1,
    out: T | None = None,
) -> T:
    """`x - alpha * y`, broadcast and rounded once.

    >>> subtract(to_tensor([1, 2]), 10, alpha=2).tolist()
    [-19, -18]
    """
    return deliver(_add_scaled(spellings.SUBTRACT, x, y, alpha), out)


def _add_scaled(add_or_subtract: Spelling, x: T | Plain, y: T | Plain, alpha: Any) -> T:
    if alpha == 1:
        return call(add_or_subtract, x, y)
    result = call(spellings.MULTIPLY_ADD, y, alpha, x)
    if add_or_subtract is spellings.ADD:
        return result
    if result._type.dtype.inexact:
        return call(spellings.MULTIPLY_ADD, y, alpha * -1.0, x)
    # A uint8 holds no -alpha. But integers are never rounded, so `result - x` is `alpha * y`.
    return call(spellings.SUBTRACT, x, call(spellings.SUBTRACT, result, x))


@binary
def multiply(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """`x * y`, broadcast.

    >>> multiply(to_tensor([1, 2]), 3).tolist()
    [3, 6]
    """
    return deliver(call(spellings.MULTIPLY, x, y), out)


@unary
def neg(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """`-x`.

    >>> neg(to_tensor([1.0, 0.0])).tolist()
    [-1.0, -0.0]
    """
    return deliver(call(spellings.NEGATIVE, x), out)


@unary
def square(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """`x * x`.

    >>> square(to_tensor([-2, 3])).tolist()
    [4, 9]
    """
    return deliver(call(spellings.SQUARE, x), out)


@unary
def abs(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The absolute value, which is real. Its gradient at 0 is 0.

    >>> abs(to_tensor([3 + 4j])).tolist()
    [5.0]
    """
    return deliver(call(single("abs"), x), out)


@unary
def sign(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """-1, 0 or 1, for every dtype but complex.

    >>> sign(to_tensor([-5, 0, 2])).tolist()
    [-1, 0, 1]
    """
    return deliver(call(single("sign"), x), out)


@unary
def cast(x: T, dtype: DTypeLike) -> T:
    """Convert to `dtype`. Float to integer truncates and saturates, and NaN gives 0.

    >>> cast(to_tensor([-1.5, 1e9]), "int8").tolist()
    [-1, 127]
    """
    result = call(single("cast", dtype=read_dtype(dtype)), x)
    return result._as_copy_of(x, "astype") if result._type.dtype is x._type.dtype else result


@binary
def remainder(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """`x % y`, which has the sign of `y`, as in Python.

    >>> remainder(to_tensor([-7, 7]), 3).tolist()
    [2, 1]
    """
    return deliver(call(single("remainder"), x, y), out)


@binary
def maximum(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """The greater of `x` and `y`, broadcast; NaN if either is. A tie halves the gradient.

    >>> maximum(to_tensor([-1, 2]), 0).tolist()
    [0, 2]
    """
    return deliver(call(single("maximum"), x, y), out)


@binary
def minimum(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """The lesser of `x` and `y`, broadcast; NaN if either is. A tie halves the gradient.

    >>> minimum(to_tensor([-1, 2]), 0).tolist()
    [-1, 0]
    """
    return deliver(call(single("minimum"), x, y), out)


@unary
def reciprocal(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """`1 / x`. Integers give float32.

    >>> reciprocal(to_tensor([4])).tolist()
    [0.25]
    """
    return deliver(call(Spelling(_reciprocal), x), out)


def _reciprocal(x: Term) -> Term:
    return 1 / x


@aliases(input="x", end="y")
def lerp(x: T, y: T | Plain, weight: T | Plain, name: str | None = None) -> T:
    """`x + weight * (y - x)`, broadcast. It is `x` at a weight of 0, and `y` at 1, to the bit.

    >>> lerp(to_tensor([0.0, 4.0]), 8.0, 0.25).tolist()
    [2.0, 5.0]
    """
    return call(Spelling(_lerp), x, y, weight)


def _lerp(x: Term, y: Term, weight: Term) -> Term:
    dtype = (y - x).inexact_dtype
    work = dtypes.computed_as(dtype)
    x, y, weight = (each.cast(work) for each in (x, y, weight))
    near_x = weight < 0.5
    offset = where(near_x, weight, weight - 1)
    return offset.op("multiply_add", y - x, where(near_x, x, y)).cast(dtype)


@unary
def scale(
    x: T,
    scale: T | float = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: None = None,
    name: str | None = None,
) -> T:
    """`scale * x + bias`, or `scale * (x + bias)`. Both numbers take the dtype of `x` first.

    >>> scale(to_tensor([1, 2]), 10, 1).tolist()
    [11, 21]
    """
    if act is not None:
        raise InvalidArgumentError(f"scale: act is {show(act)}; apply that function to the result")
    dtype = dtypes.computed_as(type_of(x).dtype)
    factor, shift = (
        each if isinstance(each, TensorState) else as_element(each, dtype) for each in (scale, bias)
    )
    return call(Spelling(_scale, (bool(bias_after_scale),)), x, factor, shift)


def _scale(bias_after_scale: bool, x: Term, factor: Term, bias: Term) -> Term:
    wide = x.cast(dtypes.computed_as(x.dtype))
    factor = _as_setting(factor).cast(wide.dtype) if not factor.is_number else factor
    scaled = wide.op("multiply_add", factor, bias) if bias_after_scale else (wide + bias) * factor
    return scaled.cast(x.dtype)


@unary
def clip(
    x: T,
    min: T | Plain | None = None,
    max: T | Plain | None = None,
    name: str | None = None,
    *,
    out: T | None = None,
) -> T:
    """`x`, kept between two bounds, either of which may be None. At a bound the gradient passes.

    >>> clip(to_tensor([-2, 1, 5]), 0, 3).tolist()
    [0, 1, 3]
    """
    dtype = type_of(x).dtype
    given = {side: bound for side, bound in (("min", min), ("max", max)) if bound is not None}
    if isinstance(min, int | float) and isinstance(max, int | float) and min > max:
        raise InvalidArgumentError(f"clip: min is {min}, which is above max, {max}")
    if dtype.kind is Kind.INTEGER:  # A bound that the dtype can't reach is no overflow.
        reach = dtypes.integer_range(dtype)
        if type(min) is int and min < reach[0]:
            del given["min"]
        if type(max) is int and max > reach[-1]:
            del given["max"]
    return deliver(call(Spelling(_clip, (tuple(given),)), x, *given.values()), out)


def _clip(sides: tuple[str, ...], x: Term, *bounds: Term) -> Term:
    for side, bound in zip(sides, map(_as_setting, bounds), strict=True):
        if not bound.is_number and not bound.shape and bound.dtype.kind <= x.dtype.kind:
            bound = bound.cast(x.dtype)
        x = where(x < bound if side == "min" else bound < x, bound, x)
    return x


def _as_setting(x: Term) -> Term:
    """A tensor of one element stands for a number, as in Paddle: no shape, and no gradient."""
    return x.reshape(()).detach() if product(x.shape) == 1 else x
