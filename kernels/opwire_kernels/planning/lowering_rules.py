"""Lowering rules for joins, indexing and products, whose tasks read strided operands in place."""

from collections.abc import Callable, Iterable, Sequence

from opwire_core.graph import Node, Op, Shape
from opwire_core.ops import slices
from opwire_core.ops.elementwise import full
from opwire_core.ops.indexing import gather, scatter, scatter_add
from opwire_core.ops.matrices import matmul
from opwire_kernels.access import Access, Axis
from opwire_kernels.planning import views
from opwire_kernels.planning.views import access_of, dense, storage
from opwire_kernels.tasks import (
    Arange,
    AxisLayout,
    Copy,
    Gather,
    Matmul,
    Move,
    Picks,
    Scatter,
    Task,
)

MAX_MOVES = 32
"""The most assignments that are merged into one copy, which holds all their sources at once."""

Source = tuple[Node, Access]
"""A buffer, and the elements of it that are read."""


def _lowered(node: Node, task: Task, buffers: Iterable[Node]) -> Node:
    return Node(views.lowered, tuple(buffers), task, node.dtype, node.shape)


def _source(x: Node) -> Source:
    x = views.expanded(x)
    return (storage(x) if x.op is views.view else dense(x)), access_of(x)


def _operand(x: Node, shape: Shape, suits: Callable[[Access], bool] = bool) -> Source:
    """`x` broadcast to `shape`, with exactly those axes. It is copied if `suits` refuses it."""
    buffer, access = _source(x)
    if (reshaped := access.reshaped(x.shape)) is None or not suits(reshaped):
        buffer, reshaped = storage(dense(x)), Access.dense(x.shape)
    return buffer, reshaped.broadcast(shape)


def copy_of(node: Node, parts: Sequence[tuple[Node, Move]]) -> Node:
    buffers, own = zip(*parts, strict=True)
    return _lowered(node, Copy(node.dtype, node.size, own), buffers)


def part_of(x: Node, shape: Shape, box: slices.Box | None = None) -> tuple[Node, Move]:
    """The buffer of `x`, and its copy into a box of a tensor of `shape`, or into all of it."""
    (buffer, source), whole = _source(x), Access.dense(shape)
    target = whole.sliced(*box) if box else whole
    assert target
    return buffer, Move(source, target.coalesced())


def _concat(node: Node) -> Node:
    filled = [(x, slices.concat.box(node, index)) for index, x in enumerate(node.args) if x.size]
    if len(filled) == 1:
        return filled[0][0]
    return copy_of(node, [part_of(x, node.shape, box) for x, box in filled])


def put_slice(node: Node, is_only_use: bool = False) -> Node:
    """Lower an assignment. If it is the only use of a tensor made by a copy, it joins that copy."""
    x, y = node.args
    if not y.size:
        return x
    if y.size == x.size and all(step == 1 for step in node.attrs.steps):
        return y
    if is_only_use and isinstance(x.attrs, Copy) and len(x.args) < MAX_MOVES:
        before = list(zip(x.args, x.attrs.moves, strict=True))
    else:
        before = [part_of(x, x.shape)]
    return copy_of(node, [*before, part_of(y, x.shape, node.attrs)])


def _picks(node: Node, shape: Shape) -> tuple[Node, Picks]:
    (x, index), axis = node.args[:2], node.attrs
    buffer, access = _operand(index, shape)
    return buffer, Picks(
        AxisLayout.along(x.shape, axis), shape[axis], access.coalesced(), node.step
    )


def _gather(node: Node) -> Node:
    index, picks = _picks(node, node.shape)
    return _lowered(node, Gather(node.dtype, picks), [storage(dense(node.args[0])), index])


def _scatter(node: Node) -> Node:
    x, _, y = node.args
    if not y.size:
        return x
    (index, picks), start = _picks(node, y.shape), copy_of(node, [part_of(x, x.shape)])
    values, access = _operand(y, y.shape, lambda own: own.is_contiguous or own.is_uniform)
    task = Scatter(node.dtype, picks, start.attrs, access.coalesced(), node.op is scatter_add)
    return _lowered(node, task, [*start.args, index, values])


def _for_blas(access: Access) -> Access | None:
    """The access as BLAS takes it, or None. An axis of length 1 gets the stride that BLAS wants."""
    *batch, rows, columns = access.axes
    if rows.length == 1:
        rows = Axis(1, columns.length if columns.stride == 1 else 1)
    if columns.length == 1:
        columns = Axis(1, rows.length if rows.stride == 1 else 1)
    orders = (rows, columns), (columns, rows)
    suits = any(inner.stride == 1 and outer.stride >= inner.length for outer, inner in orders)
    is_rolled = any(axis.shift for axis in access.axes)
    return access.with_axes([*batch, rows, columns]) if suits and not is_rolled else None


def _matmul(node: Node) -> Node:
    return product(node, node.args) if node.args[0].size else full(0, *node.type)


def product(node: Node, operands: Sequence[Node]) -> Node:
    """A matmul node as a task on these operands, which may be 16-bit floats."""
    (x, left), (y, right) = (
        _operand(arg, node.shape[:-2] + arg.shape[-2:], lambda own: bool(_for_blas(own)))
        for arg in operands
    )
    task = Matmul(
        node.dtype, _for_blas(left) or left, _for_blas(right) or right, (x.dtype, y.dtype)
    )
    return _lowered(node, task, [x, y])


def transposed_product(node: Node) -> Node:
    """`(x @ y).T` as `y.T @ x.T`, which needs no copy to be row-major."""
    task, rank = node.attrs, len(node.shape)
    x, y = (each.permuted([*range(rank - 2), rank - 1, rank - 2]) for each in (task.y, task.x))
    swapped = Matmul(task.dtype, x, y, task.operands[::-1])
    return Node(views.lowered, node.args[::-1], swapped, node.dtype, swapped.shape)


RULES: dict[Op, Callable[[Node], Node]] = {
    slices.arange: lambda node: _lowered(node, Arange(node.size), []),
    slices.concat: _concat,
    slices.put_slice: put_slice,
    gather: _gather,
    scatter: _scatter,
    scatter_add: _scatter,
    matmul: _matmul,
}
