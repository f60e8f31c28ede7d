"""Elementary functions."""

from opwire._graph import spellings
from opwire._paddle.dispatch import (
    T,
    call,
    deliver,
    unary,
)


@unary
def sqrt(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The square root; NaN for a negative real. Integers give float32.

    >>> import opwire
    >>> opwire.sqrt(opwire.to_tensor([4, 9])).tolist()
    [2.0, 3.0]
    """
    return deliver(call(spellings.SQRT, x), out)


@unary
def exp(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """`e ** x`. Integers give float32.

    >>> import opwire
    >>> opwire.exp(opwire.to_tensor([0.0])).tolist()
    [1.0]
    """
    return deliver(call(spellings.EXP, x), out)


@unary
def log(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The natural logarithm. Integers give float32.

    >>> import opwire
    >>> opwire.log(opwire.to_tensor([1.0, 0.0])).tolist()
    [0.0, -inf]
    """
    return deliver(call(spellings.LOG, x), out)
