"""Ops that relabel or reorder the elements of one tensor."""

from functools import lru_cache

import numpy as np

from opwire._graph.composites import primitive
from opwire._graph.tracing import Composite, Tracer
from opwire._graph.value_types import Axes, product
from opwire._missing_names import left_out
from opwire._ops.signatures import Dims, Name, axis_method, method, unary_method
from opwire._tensor.arguments import Integers, read_axes, read_integer, read_integers, read_varargs
from opwire._tensor.data_types import DataType, DTypeLike
from opwire._tensor.dispatch import call, checked, type_of
from opwire._tensor.indexing import gathering, slicing
from opwire._tensor.indexing.slicing import END, WHOLE
from opwire._tensor.tensor import Tensor
from opwire._tensor.views import RESTORE_SHAPE, View, ViewOp
from opwire_core.attributes import normalize_axis
from opwire_core.errors import InvalidArgumentError, InvalidShapeError
from opwire_core.graph import Shape
from opwire_core.ops.partial_shapes import UNKNOWN


@unary_method
def reshape(x: Tensor, shape: Integers, name: Name = None) -> Tensor:
    """The same elements under another shape. One length may be -1, and a 0 copies that of `x`.

    >>> reshape(ones([2, 6]), [0, -1, 2]).shape
    [2, 3, 2]
    """
    return checked(x, "x")._reshaped(_reshaping(read_integers(shape, "reshape: shape")))


@lru_cache(maxsize=256)
def _reshaping(shape: Shape) -> Composite:
    return Composite(_reshape, (shape,))


def _reshape(shape: Shape, x: Tracer) -> Tracer:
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


@method(dtype="shape_or_dtype", size="shape_or_dtype")
def view(
    x: Tensor, shape_or_dtype: Integers | DTypeLike, *more: int | str | None, name: Name = None
) -> Tensor:
    """`reshape` that never copies, and where 0 is a length. The lengths may come one by one.

    >>> ones([2, 3]).view(3, -1).shape
    [3, 2]
    """
    if isinstance(shape_or_dtype, DataType | str | type | np.dtype):
        if checked(x, "x").dtype != shape_or_dtype:
            raise InvalidArgumentError(
                f"view: {left_out('views in another dtype')}; astype converts"
            )
        shape_or_dtype = x.shape
    shape = read_varargs(shape_or_dtype, more, "view: shape")
    result = checked(x, "x")._reshaped(primitive("reshape", shape=shape))
    if not isinstance(result._shared, View):
        raise InvalidShapeError(f"view: these elements can't be seen as {list(shape)}; use reshape")
    return result


@method(input="x", dim="axis", sizes="shape")
def unflatten(x: Tensor, axis: int, shape: Integers, name: Name = None) -> Tensor:
    """`reshape` of one axis into several. One length may be -1.

    >>> unflatten(ones([5, 6]), 1, [2, -1]).shape
    [5, 2, 3]
    """
    old = checked(x, "x").shape
    at = normalize_axis(read_integer(axis, "unflatten: axis"), len(old), "unflatten: axis")
    return reshape(x, [*[0] * at, *read_integers(shape, "unflatten: shape"), *old[at + 1 :]])


@axis_method
def unsqueeze(x: Tensor, axis: Integers, name: Name = None) -> Tensor:
    """Insert an axis of length 1 at each of these positions, one after another.

    >>> unsqueeze(ones([3]), [0, -1]).shape
    [1, 3, 1]
    """
    axes = read_integers(axis, "unsqueeze: axis")
    return checked(x, "x")._reshaped(Composite(_unsqueeze, (axes,)))


def _unsqueeze(axes: tuple[int, ...], x: Tracer) -> Tracer:
    shape = list(x.shape)
    for axis in axes:
        shape.insert(normalize_axis(axis, len(shape) + 1, "unsqueeze: axis"), 1)
    return x.reshape(shape)


@axis_method
def squeeze(x: Tensor, axis: Dims = None, name: Name = None) -> Tensor:
    """A view without the axes of length 1, among these or all.

    >>> squeeze(ones([1, 3, 1]), [0, 1]).shape
    [3, 1]
    """
    shape = type_of(x).shape
    # The axes to drop are chosen now, so that a feed can't change the rank.
    named = read_axes(axis, "squeeze") or range(len(shape))
    axes = {normalize_axis(each, max(len(shape), 1), "squeeze: axis") for each in named}
    dropped = tuple(each for each, length in enumerate(shape) if each in axes and length == 1)
    return x._view(ViewOp(Composite(_squeeze, (dropped,)), RESTORE_SHAPE))


def _squeeze(dropped: Axes, x: Tracer) -> Tracer:
    return x.reshape(length for axis, length in enumerate(x.shape) if axis not in dropped)


@method(input="x", start_dim="start_axis", end_dim="stop_axis")
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1, name: Name = None) -> Tensor:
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
    return x._view(ViewOp(Composite(_flatten, (start, stop + 1)), RESTORE_SHAPE))


def _flatten(start: int, stop: int, x: Tracer) -> Tracer:
    return x.reshape([*x.shape[:start], product(x.shape[start:stop]), *x.shape[stop:]])


@method(input="x", dim0="perm", dim1="other")
def transpose(
    x: Tensor, perm: Integers, other: int | str | None = None, name: Name = None
) -> Tensor:
    """A view whose axis `i` is axis `perm[i]` of `x`. Given two integers, it swaps those axes.

    >>> transpose(ones([2, 3, 4]), [2, 0, 1]).shape, transpose(ones([2, 3, 4]), 0, -1).shape
    ([4, 2, 3], [4, 3, 2])
    """
    if not isinstance(name, str | None):
        raise InvalidArgumentError("transpose: give two axes to swap, or all of them in a list")
    swaps = not isinstance(other, str | None)
    axes = read_integers([perm, other] if swaps else perm, "perm")
    view_op = _transposition(axes, swaps, len(type_of(x).shape))
    return x._view(view_op)


@lru_cache(maxsize=256)
def _transposition(axes: Axes, swaps: bool, rank: int) -> ViewOp:
    order = [normalize_axis(n, rank, "transpose: perm") for n in axes]
    if swaps:
        swap = dict(zip(order, reversed(order), strict=True))
        order = [swap.get(axis, axis) for axis in range(rank)]
    return ViewOp(primitive("transpose", perm=order), Composite(_untranspose, (tuple(order),)))


def _untranspose(perm: Axes, parent: Tracer, contents: Tracer) -> Tracer:
    return contents.transpose(gathering.inverse(perm))


swapaxes = transpose


@method(x="input")
def permute(input: Tensor, dims: Integers, *more: int) -> Tensor:
    """`transpose`, by all the axes. They may come one by one.

    >>> ones([2, 3, 4]).permute(2, 0, 1).shape
    [4, 2, 3]
    """
    return transpose(input, read_varargs(dims, more, "permute: dims"))


@unary_method
def moveaxis(x: Tensor, source: Integers, destination: Integers, name: Name = None) -> Tensor:
    """A view with some axes in new places, and the rest in their old order.

    >>> moveaxis(ones([2, 3, 4]), 0, -1).shape
    [3, 4, 2]
    """
    rank = len(type_of(x).shape)
    old, new = (
        [normalize_axis(n, rank, "moveaxis") for n in read_integers(axes, "moveaxis")]
        for axes in (source, destination)
    )
    if not len(old) == len(new) == len(set(old)) == len(set(new)):
        raise InvalidArgumentError(f"moveaxis: got {old} and {new}; expected pairs, and no repeat")
    moved, rest = dict(zip(new, old, strict=True)), (n for n in range(rank) if n not in old)
    return transpose(x, [moved[n] if n in moved else next(rest) for n in range(rank)])


@method(x="input")
def t(input: Tensor, name: Name = None) -> Tensor:
    """A view of a matrix, transposed. A vector stays as it is.

    >>> t(ones([2, 3])).shape
    [3, 2]
    """
    if len(shape := type_of(input).shape) > 2:
        raise InvalidShapeError(f"t: got shape {list(shape)}; for more than two axes use transpose")
    return transpose(input, range(len(shape))[::-1])


@method(input="x", dims="axis")
def flip(x: Tensor, axis: Integers, name: Name = None) -> Tensor:
    """The elements in reverse order along these axes.

    >>> flip(to_tensor([[1, 2], [3, 4]]), 1).tolist()
    [[2, 1], [4, 3]]
    """
    return call(Composite(_flip, (read_integers(axis, "flip: axis"),)), x)


def _flip(axes: Axes, x: Tracer) -> Tracer:
    named = {x.trace.axis(axis, max(x.rank, 1)) for axis in axes}
    backward = -1, -END, -1
    return slicing.index(tuple(backward if n in named else WHOLE for n in range(x.rank)), x)
