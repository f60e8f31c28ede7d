"""Arithmetic, element by element."""

from typing import Any

from opwire._graph import spellings
from opwire._graph.scripts import Spelling
from opwire._paddle.dispatch import (
    Plain,
    T,
    binary,
    call,
    deliver,
    unary,
)
from opwire._paddle.dtype import DTypeLike, read_dtype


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

    >>> import opwire
    >>> opwire.add(opwire.to_tensor([1, 2]), 10, alpha=2).tolist()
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

    >>> import opwire
    >>> opwire.subtract(opwire.to_tensor([1, 2]), 10, alpha=2).tolist()
    [-19, -18]
    """
    return deliver(_add_scaled(spellings.SUBTRACT, x, y, alpha), out)


def _add_scaled(add_or_subtract: Spelling, x: T | Plain, y: T | Plain, alpha: Any) -> T:
    if alpha == 1:
        return call(add_or_subtract, x, y)
    result = call(spellings.MULTIPLY_ADD, y, alpha, x)
    if add_or_subtract is spellings.ADD:
        return result
    if result._handle.value.type.dtype.inexact:
        return call(spellings.MULTIPLY_ADD, y, alpha * -1.0, x)
    # A uint8 holds no -alpha. But integers are never rounded, so `result - x` is `alpha * y`.
    return call(spellings.SUBTRACT, x, call(spellings.SUBTRACT, result, x))


@binary
def multiply(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """`x * y`, broadcast.

    >>> import opwire
    >>> opwire.multiply(opwire.to_tensor([1, 2]), 3).tolist()
    [3, 6]
    """
    return deliver(call(spellings.MULTIPLY, x, y), out)


@unary
def neg(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """`-x`.

    >>> import opwire
    >>> opwire.neg(opwire.to_tensor([1.0, 0.0])).tolist()
    [-1.0, -0.0]
    """
    return deliver(call(spellings.NEGATIVE, x), out)


@unary
def square(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """`x * x`.

    >>> import opwire
    >>> opwire.square(opwire.to_tensor([-2, 3])).tolist()
    [4, 9]
    """
    return deliver(call(spellings.SQUARE, x), out)


@unary
def abs(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The absolute value, which is real. Its gradient at 0 is 0.

    >>> import opwire
    >>> opwire.abs(opwire.to_tensor([3 + 4j])).tolist()
    [5.0]
    """
    return deliver(call(spellings.ABS, x), out)


@unary
def sign(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """-1, 0 or 1, for every dtype but complex.

    >>> import opwire
    >>> opwire.sign(opwire.to_tensor([-5, 0, 2])).tolist()
    [-1, 0, 1]
    """
    return deliver(call(spellings.SIGN, x), out)


@unary
def cast(x: T, dtype: DTypeLike) -> T:
    """Convert to `dtype`. Float to integer truncates and saturates, and NaN gives 0.

    >>> import opwire
    >>> opwire.cast(opwire.to_tensor([-1.5, 1e9]), "int8").tolist()
    [-1, 127]
    """
    return call(spellings.single("cast", dtype=read_dtype(dtype)), x)
