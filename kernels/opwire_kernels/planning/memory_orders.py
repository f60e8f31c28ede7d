"""Elementwise ops, slices, joins and rolls go through memory as it lies, row-major or not.

An *order* has a tensor's axes from the longest stride down. Such work is done on the operands with
their axes in that order, and its result is a view that turns them back.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opwire_core.graph import Node, Op, input_, scalar
from opwire_core.ops.elementwise import Elementwise, cast
from opwire_core.ops.movement import detach, reshape, roll
from opwire_core.ops.slices import Box, Seams, concat, put_slice, slice_
from opwire_kernels.planning import views
from opwire_kernels.plans import Order


def _in_order(by_axis: Sequence[int], order: Order) -> tuple[int, ...]:
    return tuple(by_axis[axis] for axis in order)


def _turned_box(box: Box, order: Order) -> Box:
    return Box(*(_in_order(each, order) for each in box))


_TURNED_ATTRS: dict[Op, Callable[[Any, Order], Any]] = {
    roll: _in_order,
    slice_: _turned_box,
    put_slice: _turned_box,
    concat: lambda seams, order: Seams(order.index(seams.axis), seams.offsets),
}
"""For each op that moves elements along axes: its `attrs` once the axes are in another order."""


class MemoryOrders:
    """Sees each node of a graph in order. `replaced` has the rewritten form of the earlier ones."""

    def __init__(
        self,
        replaced: Mapping[Node, Node],
        of_inputs: Mapping[str, Order],
        strides: Mapping[str, Sequence[int]],
        rewrite: Callable[[Node], Node],
    ) -> None:
        self._replaced, self._of_inputs, self._rewrite = replaced, of_inputs, rewrite
        self._strides = strides
        """Those of the inputs that have gaps."""
        self.of_nodes: dict[Node, Order] = {}
        """The inputs that are not row-major, and the nodes that keep the order of those."""

    def rewrite(self, node: Node) -> Node | None:
        """The node as a view of a buffer that has gaps or is not row-major, or else None."""
        order = self._order_for(node) if self._of_inputs else None
        if order:
            self.of_nodes[node] = order
        if node.op is input_ and node.attrs in self._strides:
            return views.with_gaps(node, self._strides[node.attrs])
        if not order:
            return None
        args = tuple(_turned(self._replaced[arg], order) for arg in node.args)
        attrs = (
            _TURNED_ATTRS[node.op](node.attrs, order) if node.op in _TURNED_ATTRS else node.attrs
        )
        shape = _in_order(node.shape, order)
        turned = self._rewrite(Node(node.op, args, attrs, node.dtype, shape, step=node.step))
        return views.unpermuted(turned, order)

    def _order_for(self, node: Node) -> Order | None:
        """The order that all its operands have, but for those that are broadcast or assigned."""
        if node.op is input_:
            return self._of_inputs.get(node.attrs)
        is_copy = node.op in (reshape, detach) and node.shape == node.args[0].shape
        if is_copy or isinstance(node.op, Elementwise):
            operands = tuple(arg for arg in node.args if _size_read(arg) == node.size)
        elif node.op in _TURNED_ATTRS and all(each.size for each in (node, *node.args)):
            operands = node.args[:1] if node.op is put_slice else node.args
        else:
            return None
        orders = set(map(self.of_nodes.get, operands))
        order = orders.pop() if len(orders) == 1 else None
        return order if order and len(order) == len(node.shape) else None


def _size_read(x: Node) -> int:
    """Its size before any broadcast, such as that of a seed of ones."""
    return x.args[0].size if x.op is cast else x.size


def _turned(x: Node, order: Order) -> Node:
    if x.op is scalar:
        return x
    full_rank = (1,) * (len(order) - len(x.shape)) + x.shape
    return views.permuted(views.reshaped(views.expanded(x), full_rank), order)
