"""Ops that relabel or reorder the elements of one tensor."""

from opwire._graph.scripts import Spelling, Term
from opwire._graph.spellings import single
from opwire._graph.value_types import UNKNOWN, product
from opwire._paddle import positions
from opwire._paddle.dispatch import (
    Integers,
    aliases,
    along_axes,
    call,
    one_by_one,
    read_axes,
    read_integer,
    read_integers,
    type_of,
    unary,
)
from opwire._paddle.positions import END, WHOLE, Axes
from opwire._paddle.state import T
from opwire._paddle.views import Lens
from opwire_core.attributes import normalize_axis
from opwire_core.errors import InvalidArgumentError, InvalidShapeError
from opwire_core.graph import Shape


@unary
def reshape(x: T, shape: Integers, name: str | None = None) -> T:
    """The same elements under another shape. One length may be -1, and a 0 copies that of `x`.

    >>> reshape(ones([2, 6]), [0, -1, 2]).shape
    [2, 3, 2]
    """
    result = call(Spelling(_reshape, (read_integers(shape, "reshape: shape"),)), x)
    return result._as_copy_of(x, "reshape")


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
    return x.op("reshape", shape=new)


@along_axes
def unsqueeze(x: T, axis: Integers, name: str | None = None) -> T:
    """Insert an axis of length 1 at each of these positions, one after another.

    >>> unsqueeze(ones([3]), [0, -1]).shape
    [1, 3, 1]
    """
    result = call(Spelling(_unsqueeze, (read_integers(axis, "unsqueeze: axis"),)), x)
    return result._as_copy_of(x, "unsqueeze")


def _unsqueeze(axes: tuple[int, ...], x: Term) -> Term:
    shape = list(x.shape)
    for axis in axes:
        shape.insert(normalize_axis(axis, len(shape) + 1, "unsqueeze: axis"), 1)
    return x.reshape(shape)


@along_axes
def squeeze(x: T, axis: Integers | None = None, name: str | None = None) -> T:
    """A view without the axes of length 1, among these or all.

    >>> squeeze(ones([1, 3, 1]), [0, 1]).shape
    [3, 1]
    """
    shape = type_of(x).shape
    # Which axes go is settled now, so that a feed can't change the rank.
    named = read_axes(axis, "squeeze") or range(len(shape))
    axes = {normalize_axis(each, max(len(shape), 1), "squeeze: axis") for each in named}
    dropped = tuple(each for each, length in enumerate(shape) if each in axes and length == 1)
    return x._view(Lens(Spelling(_squeeze, (dropped,)), _RESTORE_SHAPE))


def _squeeze(dropped: Axes, x: Term) -> Term:
    return x.reshape(length for axis, length in enumerate(x.shape) if axis not in dropped)


@aliases(input="x", start_dim="start_axis", end_dim="stop_axis")
def flatten(x: T, start_axis: int = 0, stop_axis: int = -1, name: str | None = None) -> T:
    """A view with the axes from `start_axis` to `stop_axis`, both included, merged into one.

    >>> flatten(ones([2, 3, 4]), 1).shape
    [2, 12]
    """
    rank = max(len(type_of(x).shape), 1)
    start, stop = (
        normalize_axis(read_integer(axis, field), rank, field)
        for axis, field in ((start_axis, "flatten: start_axis"), (stop_axis, "flatten: stop_axis"))
    )
    if start > stop:
        raise InvalidArgumentError(f"flatten: start_axis, {start}, is after stop_axis, {stop}")
    return x._view(Lens(Spelling(_flatten, (start, stop + 1)), _RESTORE_SHAPE))


def _flatten(start: int, stop: int, x: Term) -> Term:
    return x.reshape([*x.shape[:start], product(x.shape[start:stop]), *x.shape[stop:]])


def _restore_shape(parent: Term, contents: Term) -> Term:
    return contents.reshape(parent.shape)


_RESTORE_SHAPE = Spelling(_restore_shape)


@aliases(input="x", dim0="perm", dim1="other")
def transpose(x: T, perm: Integers, other: int | str | None = None, name: str | None = None) -> T:
    """A view whose axis `i` is axis `perm[i]` of `x`. Given two integers, it swaps those axes.

    >>> transpose(ones([2, 3, 4]), [2, 0, 1]).shape, transpose(ones([2, 3, 4]), 0, -1).shape
    ([4, 2, 3], [4, 3, 2])
    """
    if not isinstance(name, str | None):
        raise InvalidArgumentError("transpose: give two axes to swap, or all of them in a list")
    rank = len(type_of(x).shape)
    order = [normalize_axis(n, rank, "transpose: perm") for n in one_by_one(perm, [other], "perm")]
    if not isinstance(other, str | None):
        swap = dict(zip(order, reversed(order), strict=True))
        order = [swap.get(axis, axis) for axis in range(rank)]
    return x._view(Lens(single("transpose", perm=order), Spelling(_untranspose, (tuple(order),))))


def _untranspose(perm: Axes, parent: Term, contents: Term) -> Term:
    return contents.transpose(positions.inverse(perm))


@aliases(x="input")
def t(input: T, name: str | None = None) -> T:
    """A view of a matrix, transposed. A vector stays as it is.

    >>> t(ones([2, 3])).shape
    [3, 2]
    """
    if len(shape := type_of(input).shape) > 2:
        raise InvalidShapeError(f"t: got shape {list(shape)}; for more than two axes use transpose")
    return transpose(input, range(len(shape))[::-1])


@aliases(input="x", dims="axis")
def flip(x: T, axis: Integers, name: str | None = None) -> T:
    """The elements in reverse order along these axes.

    >>> flip(to_tensor([[1, 2], [3, 4]]), 1).tolist()
    [[2, 1], [4, 3]]
    """
    return call(Spelling(_flip, (read_integers(axis, "flip: axis"),)), x)


def _flip(axes: Axes, x: Term) -> Term:
    named = {x.script.axis(axis, max(x.rank, 1)) for axis in axes}
    backward = -1, -END, -1
    return positions.index(tuple(backward if n in named else WHOLE for n in range(x.rank)), x)
