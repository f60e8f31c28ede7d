"""The parts of complex numbers."""

from opwire._graph import spellings
from opwire._paddle.dispatch import (
    T,
    call,
    deliver,
    unary,
)


@unary
def conj(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The complex conjugate. Other dtypes pass unchanged.

    >>> import opwire
    >>> opwire.conj(opwire.to_tensor([3 + 4j])).tolist()
    [(3-4j)]
    """
    return deliver(call(spellings.CONJ, x), out)
