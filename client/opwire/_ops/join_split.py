"""Joining tensors, and cutting one into views."""

from collections.abc import Sequence
from typing import NamedTuple

from opwire._graph.tape import GRAD_ENABLED
from opwire._graph.tracing import Composite, Tracer
from opwire._ops.signatures import Name, Out, aliases, axis_method, method, unary_method
from opwire._tensor import concatenation
from opwire._tensor.arguments import Integer, Integers, read_integer, read_integers
from opwire._tensor.dispatch import checked, handle_of, type_of, write_out
from opwire._tensor.indexing import slicing
from opwire._tensor.indexing.slicing import WHOLE, BasicIndex
from opwire._tensor.indexing.subscript import view_at
from opwire._tensor.tensor import Tensor
from opwire._tensor.views import ViewOp
from opwire_core.attributes import normalize_axis
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError
from opwire_core.graph import Shape
from opwire_core.ops.partial_shapes import UNKNOWN
from opwire_core.ops.slices import with_length


@aliases(tensors="x", dim="axis")
def concat(x: Sequence[Tensor], axis: Integer = 0, name: Name = None, *, out: Out = None) -> Tensor:
    """The tensors, joined along an axis that they have. Their dtypes promote.

    >>> concat([to_tensor([1]), to_tensor([2, 3])]).tolist()
    [1, 2, 3]
    """
    return write_out(_join("concat", x, axis), out)


cat = concat


@aliases(tensors="x", dim="axis")
def stack(x: Sequence[Tensor], axis: Integer = 0, name: Name = None, *, out: Out = None) -> Tensor:
    """The tensors, which have one shape, joined along a new axis.

    >>> stack([to_tensor([1, 2]), to_tensor([3, 4])], axis=1).tolist()
    [[1, 3], [2, 4]]
    """
    return write_out(_join("stack", x, axis), out)


def _join(op: str, tensors: Sequence[Tensor], axis: Integer) -> Tensor:
    if not isinstance(tensors, list | tuple):
        raise InvalidDTypeError(f"{op}: expected a list of tensors, got {type(tensors).__name__}")
    if not tensors:
        raise InvalidArgumentError(f"{op}: the list of tensors is empty")
    parts = [handle_of(each, f"{op}: x[{index}]") for index, each in enumerate(tensors)]
    along = read_integer(axis, f"{op}: axis")
    return Tensor._wrap(concatenation.join(parts, along, op == "stack", GRAD_ENABLED.get()))


@unary_method
def split(
    x: Tensor, num_or_sections: Integers, axis: Integer = 0, name: Name = None
) -> list[Tensor]:
    """Views of so many equal pieces along `axis`, or of these lengths. One length may be -1.

    >>> [piece.tolist() for piece in split(arange(4), [1, -1])]
    [[0], [1, 2, 3]]
    """
    along = normalize_axis(read_integer(axis, "split: axis"), len(type_of(x).shape), "split: axis")
    given = read_integers(num_or_sections, "split: num_or_sections")
    if not isinstance(num_or_sections, list | tuple) and not getattr(num_or_sections, "ndim", 0):
        if given[0] < 1:
            raise InvalidArgumentError(f"split: got {given[0]} pieces; expected 1 or more")
        pieces = [_Piece(along, given[0], index) for index in range(given[0])]
    else:
        if not given or given.count(-1) > 1 or min(given) < -1:
            raise InvalidArgumentError(f"split: got lengths {list(given)}; only one may be -1")
        pieces = [_Piece(along, given, index) for index in range(len(given))]
    return [
        x._view(ViewOp(Composite(_split, (at,)), Composite(_put_piece, (at,)))) for at in pieces
    ]


class _Piece(NamedTuple):
    axis: int
    sections: int | tuple[int, ...]
    number: int

    def basic_index(self, shape: Shape) -> BasicIndex:
        total, sections = shape[self.axis], self.sections
        if isinstance(sections, int):
            length = total // sections
            start, is_whole = self.number * length, length * sections == total
        else:
            rest = total - sum(length for length in sections if length != -1)
            *earlier, length = (rest if n == -1 else n for n in sections[: self.number + 1])
            start, is_whole = sum(earlier), rest >= 0 if -1 in sections else rest == 0
        if total == UNKNOWN:
            return (WHOLE,) * len(shape)
        if not is_whole:
            into = f"{sections} equal pieces" if isinstance(sections, int) else list(sections)
            raise InvalidShapeError(
                f"split: axis {self.axis} of {list(shape)} does not divide into {into}"
            )
        return slicing.along_axis(self.axis, (start, start + length, 1), len(shape))


def _split(piece: _Piece, x: Tracer) -> Tracer:
    part = slicing.index(piece.basic_index(x.shape), x)
    if isinstance(piece.sections, int) or x.shape[piece.axis] != UNKNOWN:
        return part
    return part.reshape(with_length(x.shape, piece.axis, piece.sections[piece.number]))


def _put_piece(piece: _Piece, x: Tracer, contents: Tracer) -> Tracer:
    return slicing.assign_by_index(piece.basic_index(x.shape), x, contents)


@axis_method
def chunk(x: Tensor, chunks: int, axis: Integer = 0, name: Name = None) -> list[Tensor]:
    """Views of so many equal pieces along `axis`.

    >>> [piece.tolist() for piece in chunk(arange(4), 2)]
    [[0, 1], [2, 3]]
    """
    return split(x, read_integer(chunks, "chunk: chunks"), axis)


@method(x="input", dim="axis")
def unbind(input: Tensor, axis: int = 0) -> list[Tensor]:
    """A view of each slice along `axis`, without that axis.

    >>> [column.tolist() for column in unbind(to_tensor([[1, 2], [3, 4]]), 1)]
    [[1, 3], [2, 4]]
    """
    shape = type_of(input, "input").shape
    along = normalize_axis(read_integer(axis, "unbind: axis"), len(shape), "unbind: axis")
    if shape[along] == UNKNOWN:
        raise InvalidShapeError(f"unbind: only the feed tells the length of axis {along}")
    return [view_at(input, slicing.along_axis(along, n, len(shape))) for n in range(shape[along])]


@method()
def unstack(x: Tensor, axis: int = 0, num: int | None = None) -> list[Tensor]:
    """A copy of each slice along `axis`, without that axis. `num` is their count.

    >>> [row.tolist() for row in unstack(to_tensor([[1, 2], [3, 4]]))]
    [[1, 2], [3, 4]]
    """
    slices = unbind(checked(x, "x").clone(), axis)
    if num not in (None, len(slices)):
        raise InvalidShapeError(f"unstack: num is {num}, but there are {len(slices)} slices")
    return slices


@method(x="input")
def slice(input: Tensor, axes: Integers, starts: Integers, ends: Integers) -> Tensor:
    """A view from `starts` to just short of `ends` along these axes, as by Python's slices.

    >>> slice(arange(5), [0], [1], [-1]).tolist()
    [1, 2, 3]
    """
    return strided_slice(input, axes, starts, ends, [1] * len(read_integers(axes, "slice: axes")))


@method()
def strided_slice(
    x: Tensor,
    axes: Integers,
    starts: Integers,
    ends: Integers,
    strides: Integers,
    name: Name = None,
) -> Tensor:
    """`slice`, with a step along each of the axes.

    >>> strided_slice(arange(5), [0], [4], [0], [-2]).tolist()
    [4, 2]
    """
    rank = len(type_of(x).shape)
    given = [read_integers(each, "slice") for each in (axes, starts, ends, strides)]
    if len(set(map(len, given))) > 1 or 0 in given[3]:
        raise InvalidArgumentError(
            "slice: give one start, one end and one stride other than 0 for each of the axes"
        )
    cuts = {
        normalize_axis(n, rank, "slice: axes"): (a, b, c) for n, a, b, c in zip(*given, strict=True)
    }
    return view_at(x, tuple(cuts.get(axis, WHOLE) for axis in range(rank)))
