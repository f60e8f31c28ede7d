"""Views: ops that only move elements become a way of addressing the buffer beneath them."""

from collections.abc import Callable, Sequence

from opwire_core.graph import Node, Op, Shape, input_, scalar
from opwire_core.ops.elementwise import as_dtype, cast
from opwire_core.ops.movement import detach, reshape, roll
from opwire_core.ops.windows import slice_, transpose
from opwire_kernels.access import Access, Axis
from opwire_kernels.tasks import Copy, Window

SMALL_SHARE = 16
"""A slice that is so many times smaller than a temporary is copied, which lets that be freed."""


class View(Op):
    """`attrs` is an `Access` to its argument, which is no view."""

    name = "view"


class Placed(Op):
    """`attrs` is the task that makes it from its arguments' buffers. Those are no views."""

    name = "placed"


view, placed = View(), Placed()


def is_given(node: Node) -> bool:
    """Whether it is there before any task runs."""
    return not node.args and node.op is not placed


def storage(node: Node) -> Node:
    """The node whose buffer holds this one's elements."""
    return node.args[0] if node.op is view else node


def access_of(node: Node) -> Access:
    access: Access = node.attrs if node.op is view else Access.dense(node.shape).merged()
    return access


def is_dense(node: Node) -> bool:
    """Whether it is all of its buffer, in order."""
    return node.op is not view or (node.size == storage(node).size and node.attrs.is_contiguous)


def dense(node: Node) -> Node:
    """The same tensor with a buffer to itself. A Python number has none: it is passed by value."""
    if node.op is scalar:
        return cast(node, node.dtype)
    if node.op is cast and node.args[0].size > 1:
        node = expanded(node)
    if is_dense(node):
        return node
    window = Window(node.attrs, Access.dense((node.size,)).merged())
    return Node(placed, node.args, Copy(node.dtype, node.size, (window,)), *node.type)


def rearranged(x: Node, change: Callable[[Access], Access | None], shape: Shape) -> Node:
    """A view of `x`. `change` gets an access with the axes of `x`, and gives None if it can't."""
    fitted = access_of(x).fitted(x.shape)
    if (access := fitted and change(fitted)) is None:
        x, access = dense(x), change(Access.dense(x.shape))
    assert access is not None
    return _view(storage(x), access, shape)


def _view(buffer: Node, access: Access, shape: Shape) -> Node:
    number = buffer.args[0] if buffer.op is cast else buffer
    if number.op is scalar:
        return buffer if buffer.shape == shape else cast.broadcast(number, buffer.dtype, shape)
    node = Node(view, (buffer,), access.merged(), buffer.dtype, shape)
    return buffer if buffer.shape == shape and is_dense(node) else node


def permuted(x: Node, order: Sequence[int]) -> Node:
    shape = tuple(x.shape[axis] for axis in order)
    longer = [axis for axis in order if x.shape[axis] > 1]
    if longer == sorted(longer):
        return _view(storage(x), access_of(x), shape)
    return rearranged(x, lambda access: access.permuted(order), shape)


def in_order(x: Node, order: Sequence[int]) -> Node:
    """An input whose buffer has its axes in this order."""
    buffer = Node(x.op, (), x.attrs, x.dtype, tuple(x.shape[axis] for axis in order))
    return permuted(buffer, [order.index(axis) for axis in range(len(order))])


def broadcastable(x: Node, shape: Shape) -> Node:
    """Broadcasting needs the axes of `x` apart, which a reshaped view may not have."""
    is_mixed = x.op is view and x.size != Access.dense(shape).size
    return dense(x) if is_mixed and x.attrs.fitted(x.shape) is None else x


def expanded(x: Node) -> Node:
    """A broadcast as a view. Any other tensor stays as it is."""
    if x.op is not cast or x.size == x.args[0].size:
        return x
    source = as_dtype(x.args[0], x.dtype)
    if source.size == 1:
        buffer = storage(dense(source))
        return Node(view, (buffer,), Access((Axis(x.size, 0),)), *x.type)
    return rearranged(source, lambda access: access.broadcast(x.shape), x.shape)


def _sliced(x: Node, node: Node) -> Node:
    part = rearranged(x, lambda access: access.sliced(*node.attrs), node.shape)
    buffer = storage(part)
    is_small = buffer.op is not input_ and part.size * SMALL_SHARE <= buffer.size
    return dense(part) if is_small else part


def _relabelled(x: Node, node: Node) -> Node:
    return _view(storage(x), access_of(x), node.shape)


MOVES: dict[Op, Callable[[Node, Node], Node]] = {
    reshape: _relabelled,
    detach: _relabelled,
    roll: lambda x, node: rearranged(x, lambda access: access.rolled(node.attrs), node.shape),
    transpose: lambda x, node: permuted(x, node.attrs),
    slice_: _sliced,
}
"""For each op that only moves elements: its view, from its operand and its own node."""


def moved(node: Node) -> Node:
    return MOVES[node.op](expanded(node.args[0]), node)
