"""Picking elements, by a mask or by indices. An index out of range fails the read."""

from typing import Any

import numpy as np

from opwire._graph import sources
from opwire._graph.scripts import Spelling, Term
from opwire._graph.spellings import single
from opwire._graph.value_types import UNKNOWN
from opwire._paddle import positions
from opwire._paddle.dispatch import (
    Integer,
    Plain,
    aliases,
    along_axes,
    as_element,
    call,
    checked,
    deliver,
    read_integer,
    type_of,
    unary,
)
from opwire._paddle.dtype import default_float
from opwire._paddle.missing import left_out
from opwire._paddle.state import T, TensorState
from opwire_core import dtypes
from opwire_core.errors import InvalidArgumentError, InvalidShapeError


@aliases(input="x", other="y")
def where(
    condition: T,
    x: T | Plain | None = None,
    y: T | Plain | None = None,
    name: str | None = None,
    *,
    out: T | None = None,
) -> T:
    """`x` where the bool `condition` is true and `y` elsewhere, broadcast. Either may be a number.

    >>> where(to_tensor([True, False]), to_tensor([1, 2]), 0).tolist()
    [1, 0]
    """
    if x is None and y is None:
        raise InvalidArgumentError(
            f"where(condition): {left_out('shapes that depend on data')}; give x and y, "
            "or use np.nonzero(condition.numpy())"
        )
    if x is None or y is None:
        raise InvalidArgumentError("where: give both x and y")
    if isinstance(x, int | float) and isinstance(y, int | float) and isinstance(x + y, float):
        x = sources.element(x, default_float())
    return deliver(call(single("where"), checked(condition, "where: condition"), x, y), out)


@unary
def masked_fill(x: T, mask: T, value: T | Plain, name: str | None = None) -> T:
    """`x`, with `value` in its dtype wherever `mask` is other than zero. All three broadcast.

    >>> masked_fill(to_tensor([1.0, 2.0]), to_tensor([True, False]), -inf).tolist()
    [-inf, 2.0]
    """
    if not isinstance(value, TensorState | np.ndarray):
        value = as_element(value, type_of(x).dtype)
    return call(Spelling(_masked_fill), checked(x, "x"), mask, value)


def _masked_fill(x: Term, mask: Term, value: Term) -> Term:
    return mask.cast(dtypes.bool_).op("where", value if value.is_number else value.cast(x.dtype), x)


@unary
def gather(
    x: T,
    *args: T | int | str | None,
    index: T | None = None,
    axis: Integer | None = None,
    dim: int | None = None,
    name: str | None = None,
    out: T | None = None,
) -> T:
    """`gather(x, index, axis=0)`: the slices at a 1-d `index`, or the one at a 0-d `index`.

    `gather(x, dim, index)` is Paddle's other form: `take_along_axis`, with no broadcasting.

    >>> gather(to_tensor([[1, 2], [3, 4]]), to_tensor([1, 1, 0]), axis=1).tolist()
    [[2, 2, 1], [4, 4, 3]]
    """
    rest: list[Any] = list(args)
    if rest and isinstance(rest[0], int):
        dim = rest.pop(0)
    picks: Any = rest.pop(0) if index is None and rest else index
    if dim is not None:
        return take_along_axis(x, picks, dim, broadcast=False, out=out)
    given = rest[0] if rest else axis
    along = 0 if given is None else read_integer(given, "gather: axis")
    return deliver(call(Spelling(_gather, (along,)), x, checked(picks, "gather: index")), out)


def _gather(axis: int, x: Term, index: Term) -> Term:
    if index.shape[1:] not in ((), (1,)):
        raise InvalidShapeError(
            f"gather: index has shape {list(index.shape)}; expected [], [n] or [n, 1]. "
            "take_along_axis and x[index] take more"
        )
    return positions.gather((x.script.axis(axis, x.rank),), x, index.reshape(index.shape[:1]))


@along_axes
def index_select(
    x: T, index: T | int, axis: T | int = 0, name: str | None = None, *, out: T | None = None
) -> T:
    """The slices along `axis` at a 1-d `index`. As in Paddle, the axis may also come first.

    >>> index_select(to_tensor([10, 20, 30]), to_tensor([2, 0])).tolist()
    [30, 10]
    """
    picks, along = (axis, index) if isinstance(index, int) else (index, axis)
    return gather(x, index=picks, axis=along, out=out)  # type: ignore[arg-type]


@unary
def gather_nd(x: T, index: T, name: str | None = None) -> T:
    """The slices at the positions that lie along the last axis of `index`.

    >>> gather_nd(to_tensor([[1, 2], [3, 4]]), to_tensor([[1, 0], [0, 1]])).tolist()
    [3, 2]
    """
    return call(Spelling(_gather_nd), x, checked(index, "gather_nd: index"))


def _gather_nd(x: Term, index: Term) -> Term:
    if not index.shape or not 0 <= index.shape[-1] <= x.rank:
        raise InvalidShapeError(
            f"gather_nd: index has shape {list(index.shape)}; expected a known last length, "
            f"up to the {x.rank} axes of x"
        )
    axes, last = tuple(range(index.shape[-1])), index.rank - 1
    if not axes:
        return x.expand(index.shape[:last] + x.shape)
    columns = (positions.index(positions.only(last, axis, index.rank), index) for axis in axes)
    return positions.gather(axes, x, *columns)


@aliases(input="arr", dim="axis")
def take_along_axis(
    arr: T, indices: T, axis: int, broadcast: bool = True, *, out: T | None = None
) -> T:
    """`out[i, j] = arr[i, indices[i, j]]` for an `axis` of 1, and likewise for any other.

    The other axes broadcast. Without `broadcast`, `arr` is cut to the lengths of `indices` there.

    >>> take_along_axis(to_tensor([[1, 2], [3, 4]]), to_tensor([[1], [0]]), 1).tolist()
    [[2], [3]]
    """
    spelling = Spelling(_take_along_axis, (read_integer(axis, "axis"), bool(broadcast)))
    return deliver(call(spelling, arr, checked(indices, "indices")), out)


def _take_along_axis(axis: int, broadcast: bool, x: Term, index: Term) -> Term:
    axis = x.script.axis(axis, x.rank)
    if index.rank != x.rank:
        raise InvalidShapeError(
            f"take_along_axis: shapes {list(x.shape)} and {list(index.shape)} differ in rank"
        )
    wanted = [
        own if each == axis else n
        for each, (own, n) in enumerate(zip(x.shape, index.shape, strict=True))
    ]
    if broadcast:
        x = x.expand(n if own == 1 else own for own, n in zip(x.shape, wanted, strict=True))
    elif UNKNOWN not in wanted + list(x.shape):
        x = positions.index(tuple((0, n, 1) for n in wanted), x)
    else:
        x = x.reshape([UNKNOWN] * x.rank).reshape(wanted)  # Only the shape matters until the feed.
    return x.op("gather", index, axis=axis)


@unary
def tril(x: T, diagonal: int = 0, name: str | None = None, *, out: T | None = None) -> T:
    """The last two axes, with zeros above a diagonal. A positive one is above the main one.

    >>> tril(to_tensor([[1, 2], [3, 4]])).tolist()
    [[1, 0], [3, 4]]
    """
    return deliver(call(Spelling(_tril), checked(x, "x"), read_integer(diagonal, "diagonal")), out)


def _tril(x: Term, diagonal: Term) -> Term:
    return (_diagonal_of_each(x) <= diagonal).op("where", x, False)


@unary
def triu(x: T, diagonal: int = 0, name: str | None = None, *, out: T | None = None) -> T:
    """The last two axes, with zeros below a diagonal. A positive one is above the main one.

    >>> triu(to_tensor([[1, 2], [3, 4]]), 1).tolist()
    [[0, 2], [0, 0]]
    """
    return deliver(call(Spelling(_triu), checked(x, "x"), read_integer(diagonal, "diagonal")), out)


def _triu(x: Term, diagonal: Term) -> Term:
    return (diagonal <= _diagonal_of_each(x)).op("where", x, False)


def _diagonal_of_each(x: Term) -> Term:
    if x.rank < 2:
        raise InvalidShapeError(
            f"{x.script.name}: x has shape {list(x.shape)}; expected two axes or more"
        )
    rows, columns = map(x.script.arange, x.shape[-2:])
    return columns - rows.reshape([x.shape[-2], 1])
