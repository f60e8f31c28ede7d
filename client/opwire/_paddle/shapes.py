"""Ops that move or relabel elements, and compute nothing."""

from opwire._graph import spellings
from opwire._graph.spellings import Spelling
from opwire._paddle.dispatch import Integers, T, aliases, call, read_integers, unary


@unary
def reshape(x: T, shape: Integers, name: str | None = None) -> T:
    """The same elements under another shape. One length may be -1, and a 0 copies that of `x`.

    >>> import opwire
    >>> opwire.reshape(opwire.ones([2, 6]), [0, -1, 2]).shape
    [2, 3, 2]
    """
    return call(Spelling(spellings.reshape, (read_integers(shape, "reshape: shape"),)), x)


@aliases(input="x", dim="axis")
def unsqueeze(x: T, axis: Integers, name: str | None = None) -> T:
    """Insert an axis of length 1 at each of these positions, one after another.

    >>> import opwire
    >>> opwire.unsqueeze(opwire.ones([3]), [0, -1]).shape
    [1, 3, 1]
    """
    return call(Spelling(spellings.unsqueeze, (read_integers(axis, "unsqueeze: axis"),)), x)
