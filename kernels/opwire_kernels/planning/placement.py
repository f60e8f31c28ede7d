"""Joins, indexing and matrix products, as tasks that read their operands' buffers in place."""

from collections.abc import Callable, Iterable, Sequence

from opwire_core.graph import Node, Op, Shape
from opwire_core.ops import windows
from opwire_core.ops.elementwise import full
from opwire_core.ops.indexing import gather, scatter, scatter_add
from opwire_core.ops.matrices import matmul
from opwire_kernels.access import Access, Axis
from opwire_kernels.planning import views
from opwire_kernels.planning.views import access_of, dense, storage
from opwire_kernels.tasks import Arange, Copy, Gather, Layout, Matmul, Picks, Scatter, Task, Window

MAX_WINDOWS = 32
"""For a run of assignments that is made one copy. That holds all its sources at once."""

Source = tuple[Node, Access]
"""A buffer, and the elements of it that are read."""


def _placed(node: Node, task: Task, buffers: Iterable[Node]) -> Node:
    return Node(views.placed, tuple(buffers), task, node.dtype, node.shape)


def _source(x: Node) -> Source:
    x = views.expanded(x)
    return (storage(x) if x.op is views.view else dense(x)), access_of(x)


def _fitted(x: Node, shape: Shape, suits: Callable[[Access], bool] = bool) -> Source:
    """With the axes of `shape`, to which `x` broadcasts. It is copied unless its access suits."""
    buffer, access = _source(x)
    if (fitted := access.fitted(x.shape)) is None or not suits(fitted):
        buffer, fitted = storage(dense(x)), Access.dense(x.shape)
    return buffer, fitted.broadcast(shape)


def _copy(node: Node, parts: Sequence[tuple[Node, Window]]) -> Node:
    buffers, own = zip(*parts, strict=True)
    return _placed(node, Copy(node.dtype, node.size, own), buffers)


def _part(x: Node, shape: Shape, window: windows.Window | None = None) -> tuple[Node, Window]:
    """`x`, bound for a window of a tensor of this shape, or else for all of it."""
    (buffer, source), whole = _source(x), Access.dense(shape)
    target = whole.sliced(*window) if window else whole
    assert target
    return buffer, Window(source, target.merged())


def _concat(node: Node) -> Node:
    filled = [
        (x, windows.concat.window(node, index)) for index, x in enumerate(node.args) if x.size
    ]
    if len(filled) == 1:
        return filled[0][0]
    return _copy(node, [_part(x, node.shape, window) for x, window in filled])


def put_slice(node: Node, is_only_use: bool = False) -> Node:
    """If nothing else uses the tensor that is written to, a copy that makes it can do this too."""
    x, y = node.args
    if not y.size:
        return x
    if is_only_use and isinstance(x.attrs, Copy) and len(x.args) < MAX_WINDOWS:
        before = list(zip(x.args, x.attrs.windows, strict=True))
    else:
        before = [_part(x, x.shape)]
    return _copy(node, [*before, _part(y, x.shape, node.attrs)])


def _picks(node: Node, shape: Shape) -> tuple[Node, Picks]:
    (x, index), axis = node.args[:2], node.attrs
    buffer, access = _fitted(index, shape)
    return buffer, Picks(Layout.along(x.shape, axis), shape[axis], access.merged(), node.step)


def _gather(node: Node) -> Node:
    index, picks = _picks(node, node.shape)
    return _placed(node, Gather(node.dtype, picks), [storage(dense(node.args[0])), index])


def _scatter(node: Node) -> Node:
    x, _, y = node.args
    if not y.size:
        return x
    (index, picks), start = _picks(node, y.shape), _copy(node, [_part(x, x.shape)])
    values, access = _fitted(y, y.shape, lambda own: own.is_contiguous or own.is_uniform)
    task = Scatter(node.dtype, picks, start.attrs, access.merged(), node.op is scatter_add)
    return _placed(node, task, [*start.args, index, values])


def _for_blas(access: Access) -> Access | None:
    """An axis of one element can be given whatever stride BLAS wants."""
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
    if not node.args[0].size:
        return full(0, *node.type)
    (x, left), (y, right) = (
        _fitted(arg, node.shape[:-2] + arg.shape[-2:], lambda own: bool(_for_blas(own)))
        for arg in node.args
    )
    return _placed(
        node, Matmul(node.dtype, _for_blas(left) or left, _for_blas(right) or right), [x, y]
    )


PLACEMENTS: dict[Op, Callable[[Node], Node]] = {
    windows.arange: lambda node: _placed(node, Arange(node.size), []),
    windows.concat: _concat,
    gather: _gather,
    scatter: _scatter,
    scatter_add: _scatter,
    matmul: _matmul,
}
