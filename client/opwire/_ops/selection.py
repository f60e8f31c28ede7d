"""Picking elements, by a mask or by indices. An index out of range fails the read."""

from typing import Any, cast

import numpy as np

from opwire._graph import sources
from opwire._graph.composites import primitive
from opwire._graph.tracing import Composite, Tracer
from opwire._ops.factories import family
from opwire._ops.masks import nonzero
from opwire._ops.signatures import Name, Operand, Out, axis_method, method, unary_method
from opwire._tensor.arguments import Integer, as_element, read_integer
from opwire._tensor.defaults import DEFAULTS
from opwire._tensor.dispatch import call, checked, type_of, write_out
from opwire._tensor.indexing import gathering, slicing
from opwire._tensor.tensor import Tensor
from opwire_core import dtypes
from opwire_core.errors import InvalidArgumentError, InvalidShapeError
from opwire_core.ops.partial_shapes import UNKNOWN


@method(input="x", other="y")
def where(
    condition: Tensor,
    x: Operand | None = None,
    y: Operand | None = None,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """`x` where the bool `condition` is true and `y` elsewhere, broadcast. Either may be a number.

    With neither, it gives the tuple of `nonzero`.

    >>> where(to_tensor([True, False]), to_tensor([1, 2]), 0).tolist()
    [1, 0]
    """
    if x is None and y is None:
        return cast(Tensor, nonzero(condition, as_tuple=True))
    if x is None or y is None:
        raise InvalidArgumentError("where: give both x and y")
    if isinstance(x, int | float) and isinstance(y, int | float) and isinstance(x + y, float):
        x = sources.element(x, DEFAULTS.float_dtype)
    return write_out(call(primitive("where"), checked(condition, "where: condition"), x, y), out)


@unary_method
def masked_fill(x: Tensor, mask: Tensor, value: Operand, name: Name = None) -> Tensor:
    """`x`, with `value` in its dtype wherever `mask` is other than zero. All three broadcast.

    >>> masked_fill(to_tensor([1.0, 2.0]), to_tensor([True, False]), -inf).tolist()
    [-inf, 2.0]
    """
    if not isinstance(value, Tensor | np.ndarray):
        value = as_element(value, type_of(x).dtype)
    return call(Composite(_masked_fill), checked(x, "x"), mask, value)


def _masked_fill(x: Tracer, mask: Tracer, value: Tracer) -> Tracer:
    return mask.cast(dtypes.bool_).op("where", value if value.is_number else value.cast(x.dtype), x)


@unary_method
def gather(
    x: Tensor,
    *args: Tensor | int | str | None,
    index: Tensor | None = None,
    axis: Integer | None = None,
    dim: int | None = None,
    name: Name = None,
    out: Out = None,
) -> Tensor:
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
    return write_out(call(Composite(_gather, (along,)), x, checked(picks, "gather: index")), out)


def _gather(axis: int, x: Tracer, index: Tracer) -> Tracer:
    if index.shape[1:] not in ((), (1,)):
        raise InvalidShapeError(
            f"gather: index has shape {list(index.shape)}; expected [], [n] or [n, 1]. "
            "take_along_axis and x[index] take more"
        )
    return gathering.gather((x.trace.axis(axis, x.rank),), x, index.reshape(index.shape[:1]))


@axis_method
def index_select(
    x: Tensor, index: Tensor | int, axis: Tensor | int = 0, name: Name = None, *, out: Out = None
) -> Tensor:
    """The slices along `axis` at a 1-d `index`. As in Paddle, the axis may also come first.

    >>> index_select(to_tensor([10, 20, 30]), to_tensor([2, 0])).tolist()
    [30, 10]
    """
    picks, along = (axis, index) if isinstance(index, int) else (index, axis)
    return gather(x, index=picks, axis=along, out=out)  # type: ignore[arg-type]


@unary_method
def gather_nd(x: Tensor, index: Tensor, name: Name = None) -> Tensor:
    """The slices at the positions that lie along the last axis of `index`.

    >>> gather_nd(to_tensor([[1, 2], [3, 4]]), to_tensor([[1, 0], [0, 1]])).tolist()
    [3, 2]
    """
    return call(Composite(_gather_nd), x, checked(index, "gather_nd: index"))


def _gather_nd(x: Tracer, index: Tracer) -> Tracer:
    if not index.shape or not 0 <= index.shape[-1] <= x.rank:
        raise InvalidShapeError(
            f"gather_nd: index has shape {list(index.shape)}; expected a known last length, "
            f"up to the {x.rank} axes of x"
        )
    axes, last = tuple(range(index.shape[-1])), index.rank - 1
    if not axes:
        return x.expand(index.shape[:last] + x.shape)
    columns = (slicing.index(slicing.along_axis(last, axis, index.rank), index) for axis in axes)
    return gathering.gather(axes, x, *columns)


@method(input="arr", dim="axis")
def take_along_axis(
    arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True, *, out: Out = None
) -> Tensor:
    """`out[i, j] = arr[i, indices[i, j]]` for an `axis` of 1, and likewise for any other.

    The other axes broadcast. Without `broadcast`, `arr` is cut to the lengths of `indices` there.

    >>> take_along_axis(to_tensor([[1, 2], [3, 4]]), to_tensor([[1], [0]]), 1).tolist()
    [[2], [3]]
    """
    composite = Composite(_take_along_axis, (read_integer(axis, "axis"), bool(broadcast)))
    return write_out(call(composite, arr, checked(indices, "indices")), out)


def _take_along_axis(axis: int, broadcast: bool, x: Tracer, index: Tracer) -> Tracer:
    axis = x.trace.axis(axis, x.rank)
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
        x = slicing.index(tuple((0, n, 1) for n in wanted), x)
    else:
        x = x.reshape([UNKNOWN] * x.rank).reshape(wanted)  # Only the shape matters until the feed.
    return x.op("gather", index, axis=axis)


@method()
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """`take_along_axis` in each row of a matrix.

    >>> index_sample(to_tensor([[1, 2], [3, 4]]), to_tensor([[1], [0]])).tolist()
    [[2], [3]]
    """
    return take_along_axis(x, index, 1)


@method(input="x", diagonal="offset")
def diag(x: Tensor, offset: int = 0, padding_value: float = 0, name: Name = None) -> Tensor:
    """A diagonal of a matrix, or a matrix with a vector as that diagonal. Positive ones are above.

    >>> diag(to_tensor([1, 2])).tolist(), diag(to_tensor([[1, 2], [3, 4]]), 1).tolist()
    ([[1, 0], [0, 2]], [2])
    """
    filler = as_element(padding_value, type_of(x).dtype)
    return call(Composite(_diag, (read_integer(offset, "diag: offset"),)), x, filler)


def _diag(offset: int, x: Tracer, filler: Tracer) -> Tracer:
    if x.rank not in (1, 2) or UNKNOWN in x.shape:
        raise InvalidShapeError(f"diag: x has shape {list(x.shape)}; expected 1 or 2 known lengths")
    rows, columns = x.shape if x.rank == 2 else [x.shape[0] + abs(offset)] * 2
    row, column = max(-offset, 0), max(offset, 0)
    # In the flattened matrix, a diagonal is a slice.
    first, count = row * columns + column, max(min(rows - row, columns - column), 0)
    cut = ((first, first + count * (columns + 1), columns + 1),)
    if x.rank == 2:
        return slicing.index(cut, x.reshape([rows * columns]))
    blank = filler.cast(x.dtype).expand([rows * columns])
    return slicing.assign_by_index(cut, blank, x).reshape([rows, columns])


def _triangle(
    op: str, x: Tensor, diagonal: int = 0, name: Name = None, *, out: Out = None
) -> Tensor:
    composite = Composite(_keep_triangle, (op == "tril",), label=op)
    return write_out(call(composite, checked(x, "x"), read_integer(diagonal, "diagonal")), out)


def _keep_triangle(is_lower: bool, x: Tracer, diagonal: Tracer) -> Tracer:
    if x.rank < 2:
        raise InvalidShapeError(
            f"{x.trace.name}: x has shape {list(x.shape)}; expected two axes or more"
        )
    rows, columns = map(x.trace.arange, x.shape[-2:])
    own = columns - rows.reshape([x.shape[-2], 1])
    return (own <= diagonal if is_lower else diagonal <= own).op("where", x, False)


_cut = family(_triangle, unary_method)
_CUT = "The last two axes, with zeros {} a diagonal. A positive one is above the main one."
tril = _cut("tril", _CUT.format("above"), "(ones([2, 2])).tolist()", [[1.0, 0.0], [1.0, 1.0]])
triu = _cut("triu", _CUT.format("below"), "(ones([2, 2]), 1).tolist()", [[0.0, 1.0], [0.0, 0.0]])
