"""Elementwise work on inputs that are not row-major goes through memory as it lies.

An *order* has a tensor's axes from the longest stride down. Such work is done on the operands with
their axes in that order, and its result is a view that turns them back.
"""

from collections.abc import Callable, Mapping

from opwire_core.graph import Node, input_
from opwire_core.ops.elementwise import Elementwise, cast
from opwire_core.ops.movement import detach, reshape
from opwire_kernels.planning import views
from opwire_kernels.plans import Order


class MemoryOrders:
    """Sees each node of a graph in order. `replaced` has the rewritten form of the earlier ones."""

    def __init__(
        self,
        replaced: Mapping[Node, Node],
        of_inputs: Mapping[str, Order],
        rewrite: Callable[[Node], Node],
    ) -> None:
        self._replaced, self._of_inputs, self._rewrite = replaced, of_inputs, rewrite
        self.of_nodes: dict[Node, Order] = {}
        """The inputs that are not row-major, and the nodes that keep the order of those."""

    def rewrite(self, node: Node) -> Node | None:
        """The node as a view of a buffer that is not row-major, or None if it keeps no order."""
        if not (self._of_inputs and (order := self._order_for(node))):
            return None
        self.of_nodes[node] = order
        args = tuple(_turned(self._replaced[arg], order) for arg in node.args)
        shape = tuple(node.shape[axis] for axis in order)
        turned = self._rewrite(Node(node.op, args, node.attrs, node.dtype, shape, step=node.step))
        return views.unpermuted(turned, order)

    def _order_for(self, node: Node) -> Order | None:
        """The order that all its operands have, but for those that are broadcast."""
        if node.op is input_:
            return self._of_inputs.get(node.attrs)
        is_copy = node.op in (reshape, detach) and node.shape == node.args[0].shape
        if not (is_copy or isinstance(node.op, Elementwise)):
            return None
        orders = {self.of_nodes.get(arg) for arg in node.args if _size_read(arg) == node.size}
        order = orders.pop() if len(orders) == 1 else None
        return order if order and len(order) == len(node.shape) else None


def _size_read(x: Node) -> int:
    """Its size before any broadcast, such as that of a seed of ones."""
    return x.args[0].size if x.op is cast else x.size


def _turned(x: Node, order: Order) -> Node:
    if x.size == 1:
        return x
    full_rank = (1,) * (len(order) - len(x.shape)) + x.shape
    return views.permuted(views.reshaped(views.expanded(x), full_rank), order)
