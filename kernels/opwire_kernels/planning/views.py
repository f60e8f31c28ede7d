"""Views: ops that only move elements become a way of addressing the buffer beneath them."""

import math
from collections.abc import Callable, Sequence

from opwire_core.graph import Node, Op, Shape, input_, scalar
from opwire_core.ops.elementwise import as_dtype, cast
from opwire_core.ops.movement import detach, reshape, roll
from opwire_core.ops.slices import slice_, transpose
from opwire_kernels.access import Access, Axis, span_of
from opwire_kernels.tasks import Copy, Move

SMALL_SHARE = 16
"""A slice this many times smaller than a temporary is copied, so the temporary can be freed."""


class View(Op):
    """A strided view. `attrs` is an `Access` to its argument, which is never itself a view."""

    name = "view"


class Lowered(Op):
    """A node that is lowered already. `attrs` is its task, and no argument is a view."""

    name = "lowered"


view, lowered = View(), Lowered()


def is_leaf(node: Node) -> bool:
    """Whether the node is an input or a number, which no task computes."""
    return not node.args and node.op is not lowered


def storage(node: Node) -> Node:
    """The node whose buffer holds this one's elements."""
    return node.args[0] if node.op is view else node


def access_of(node: Node) -> Access:
    access: Access = node.attrs if node.op is view else Access.flat(node.size)
    return access


def is_dense(node: Node) -> bool:
    """Whether the node covers all of its buffer, in order."""
    return node.op is not view or (node.size == storage(node).size and node.attrs.is_contiguous)


def dense(node: Node) -> Node:
    """The same tensor with a buffer to itself. A Python number has none: it is passed by value."""
    if node.op is scalar:
        return cast(node, node.dtype)
    if node.op is cast and node.args[0].size > 1:
        node = expanded(node)
    if is_dense(node):
        return node
    move = Move(node.attrs, Access.flat(node.size))
    return Node(lowered, node.args, Copy(node.dtype, node.size, (move,)), *node.type)


def rearranged(x: Node, change: Callable[[Access], Access | None], shape: Shape) -> Node:
    """A view of `x`, or of a copy of it if strides can't express the change.

    `change` takes an access with the axes of `x`, and gives the new access or None.
    """
    own = access_of(x).reshaped(x.shape)
    if (access := own and change(own)) is None:
        x, access = dense(x), change(Access.dense(x.shape))
    assert access is not None
    return _view(storage(x), access, shape)


def _view(buffer: Node, access: Access, shape: Shape) -> Node:
    number = buffer.args[0] if buffer.op is cast else buffer
    if number.op is scalar:
        return buffer if buffer.shape == shape else cast.broadcast(number, buffer.dtype, shape)
    node = Node(view, (buffer,), access.coalesced(), buffer.dtype, shape)
    return buffer if is_dense(node) and buffer.shape == shape else node


def with_gaps(x: Node, strides: Sequence[int]) -> Node:
    """An input as a view of all the memory that it spans."""
    buffer = Node(input_, (), x.attrs, x.dtype, (span_of(x.shape, strides),))
    return _view(buffer, Access(tuple(map(Axis, x.shape, strides))), x.shape)


def permuted(x: Node, order: Sequence[int]) -> Node:
    shape = tuple(x.shape[axis] for axis in order)
    longer = [axis for axis in order if x.shape[axis] > 1]
    if longer == sorted(longer):
        return reshaped(x, shape)
    return rearranged(x, lambda access: access.permuted(order), shape)


def unpermuted(x: Node, order: Sequence[int]) -> Node:
    return permuted(x, [order.index(axis) for axis in range(len(order))])


def reshaped(x: Node, shape: Shape) -> Node:
    return _view(storage(x), access_of(x), shape)


def order_in_memory(x: Node) -> list[int] | None:
    """For a transposed view, sliced or not: its axes, from the longest stride down."""
    if x.op is not view or x.attrs.is_contiguous or (access := x.attrs.reshaped(x.shape)) is None:
        return None
    strides = [axis.stride for axis in access.axes if axis.length > 1]
    if strides == sorted(strides, reverse=True) or min(strides) <= 0:
        return None
    return sorted(range(len(x.shape)), key=lambda axis: -access.axes[axis].stride)


def broadcastable(x: Node, shape: Shape) -> Node:
    """`x`, ready to be broadcast. A reshaped view with no stride for some axis is copied first."""
    is_mixed = x.op is view and x.size != math.prod(shape)
    return dense(x) if is_mixed and x.attrs.reshaped(x.shape) is None else x


def expanded(x: Node) -> Node:
    """Turn a broadcast into a view with strides of 0. Any other node is returned unchanged."""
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
    return reshaped(x, node.shape)


MOVES: dict[Op, Callable[[Node, Node], Node]] = {
    reshape: _relabelled,
    detach: _relabelled,
    roll: lambda x, node: rearranged(x, lambda access: access.rolled(node.attrs), node.shape),
    transpose: lambda x, node: permuted(x, node.attrs),
    slice_: _sliced,
}
"""For each op that only moves elements, a function from its operand and its node to a view."""


def moved(node: Node) -> Node:
    return MOVES[node.op](expanded(node.args[0]), node)
