"""Ops that move or relabel elements, and compute nothing."""

from opwire._graph.scripts import Spelling, Term
from opwire._graph.value_types import UNKNOWN, product
from opwire._paddle.dispatch import Integers, T, aliases, call, read_integers, unary
from opwire_core.attributes import normalize_axis
from opwire_core.errors import InvalidShapeError
from opwire_core.graph import Shape


@unary
def reshape(x: T, shape: Integers, name: str | None = None) -> T:
    """The same elements under another shape. One length may be -1, and a 0 copies that of `x`.

    >>> import opwire
    >>> opwire.reshape(opwire.ones([2, 6]), [0, -1, 2]).shape
    [2, 3, 2]
    """
    return call(Spelling(_reshape, (read_integers(shape, "reshape: shape"),)), x)


def _reshape(shape: Shape, x: Term) -> Term:
    old = x.shape
    if 0 in shape[len(old) :] and 0 not in old:
        raise InvalidShapeError(
            f"reshape: a 0 in {list(shape)} copies a length, but {list(old)} has no such axis"
        )
    copied = [axis for axis, length in enumerate(shape[: len(old)]) if length == 0]
    new = [old[axis] if axis in copied else length for axis, length in enumerate(shape)]
    if UNKNOWN in old and -1 in shape:
        if shape.count(-1) > 1:
            raise InvalidShapeError(f"reshape: got {list(shape)}; only one length may be -1")
        # Copied lengths cancel, so a -1 can be known although they are not.
        rest = product(length for axis, length in enumerate(old) if axis not in copied)
        if rest != UNKNOWN:
            new[shape.index(-1)] = rest // product(length for length in shape if length > 0)
    return x.reshape(new)


@aliases(input="x", dim="axis")
def unsqueeze(x: T, axis: Integers, name: str | None = None) -> T:
    """Insert an axis of length 1 at each of these positions, one after another.

    >>> import opwire
    >>> opwire.unsqueeze(opwire.ones([3]), [0, -1]).shape
    [1, 3, 1]
    """
    return call(Spelling(_unsqueeze, (read_integers(axis, "unsqueeze: axis"),)), x)


def _unsqueeze(axes: tuple[int, ...], x: Term) -> Term:
    shape = list(x.shape)
    for axis in axes:
        shape.insert(normalize_axis(axis, len(shape) + 1, "unsqueeze: axis"), 1)
    return x.reshape(shape)
