"""Rewrites of a graph that save work. Only `reduction_rules` bears on the bits of a result."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from opwire_core import dtypes
from opwire_core.dtypes import Kind
from opwire_core.graph import Node, Op, ancestors, scalar
from opwire_core.ops.arithmetic import conj, multiply
from opwire_core.ops.elementwise import Elementwise, cast, full
from opwire_core.ops.matrices import matmul
from opwire_core.ops.signs import abs_, sign
from opwire_core.ops.slices import put_slice, transpose
from opwire_core.ops.sums import Reduction, mean, sum_
from opwire_kernels.planning import lowering_rules, reduction_rules, views, window_rules
from opwire_kernels.planning.half_products import HalfProducts
from opwire_kernels.planning.memory_orders import MemoryOrders
from opwire_kernels.planning.padded_sums import PaddedSums
from opwire_kernels.plans import Order, Supports
from opwire_kernels.tasks import Matmul


class Empty(Op):
    """A tensor with no elements, which takes no work whatever it was made from."""

    name = "empty"


empty = Empty()
_RULES = lowering_rules.RULES | window_rules.RULES


def simplify(
    outputs: Sequence[Node],
    fetched: int,
    orders: Mapping[str, Order],
    strides: Mapping[str, Sequence[int]],
    supports: Supports,
) -> tuple[list[Node], list[Order | None]]:
    """Equivalent outputs, with common subexpressions merged and steps that do nothing dropped.

    Ops that only move elements become views or tasks. A reduction's `attrs` become a `Reduce`.

    The first `fetched` outputs may each keep one of the inputs' `orders`, and are then given with
    their axes in that order. The others are for the store, and so are row-major.
    """
    replaced: dict[Node, Node] = {}
    merged: dict[Hashable, Node] = {}
    settled: set[Node] = set()

    def merge(node: Node) -> Node:
        """The first node that equals this one. A rewrite may have put new nodes beneath it."""
        if node not in settled:
            if not settled.issuperset(node.args):
                node.args = tuple(map(merge, node.args))
            # 0.0 equals -0.0, but their texts differ.
            attrs = (node.attrs, repr(node.attrs)) if node.op is scalar else node.attrs
            node = merged.setdefault((node.op, node.args, attrs, node.dtype, node.shape), node)
            settled.add(node)
        return node

    nodes = ancestors(outputs)
    uses = Counter([*outputs, *[arg for node in nodes for arg in node.args]])
    halves = HalfProducts(replaced, uses, supports)
    padded = PaddedSums(replaced, uses, _rewrite)
    in_memory = MemoryOrders(replaced, orders, strides, _rewrite)
    products: set[Node] = set()
    """The nodes that are a matrix product which nothing else uses."""
    for node, step in zip(nodes, _steps(nodes), strict=True):
        args = tuple(map(replaced.__getitem__, node.args))
        new = Node(node.op, args, node.attrs, node.dtype, node.shape, step=step)
        if special := padded.rewrite(node) or halves.rewrite(node) or in_memory.rewrite(node):
            replaced[node] = merge(special)
        elif node.op is put_slice and node.size:
            replaced[node] = merge(lowering_rules.put_slice(new, uses[node.args[0]] == 1))
        elif node.op is transpose and node.args[0] in products and _swaps_last_two(node.attrs):
            replaced[node] = merge(lowering_rules.transposed_product(args[0]))
        else:
            replaced[node] = merge(_rewrite(new))
        is_product = isinstance(replaced[node].attrs, Matmul) and uses[node] == 1
        if is_product and (node.op is matmul or node.args[0] in products):
            products.add(node)
    output_orders = [in_memory.of_nodes.get(node) for node in outputs[:fetched]]
    output_orders += [None] * (len(outputs) - fetched)
    turned = [
        views.permuted(replaced[node], order) if order else replaced[node]
        for node, order in zip(outputs, output_orders, strict=True)
    ]
    return [merge(views.dense(each)) for each in turned], output_orders


def _swaps_last_two(order: Sequence[int]) -> bool:
    rank = len(order)
    return tuple(order) == (*range(rank - 2), rank - 1, rank - 2)


def _steps(nodes: Sequence[Node]) -> list[str]:
    """The label of the step that made each node. Tracing labels only a step's last node."""
    labels = [""]
    for node in reversed(nodes):
        labels.append(node.step or labels[-1])
    return labels[:0:-1]


def _rewrite(node: Node) -> Node:
    if 0 in node.shape:
        return Node(empty, (), None, node.dtype, node.shape)
    if node.op is matmul and node.args[0].shape[-1] == 1:  # BLAS is slow at outer products
        return _rewrite(multiply(*node.args))
    if node.op in _RULES:
        return _RULES[node.op](node)
    if not node.args:
        return node
    if node.op in views.MOVES:
        return views.moved(node)
    if isinstance(node.op, Reduction):
        return _rewrite_reduction(node, node.op)
    if isinstance(node.op, Elementwise):
        node = _rewrite_elementwise(node)
    if isinstance(node.op, Elementwise):
        return _with_args(node, [views.broadcastable(arg, node.shape) for arg in node.args])
    return node if node.op is views.view else _with_args(node, list(map(views.dense, node.args)))


def _with_args(node: Node, args: Sequence[Node]) -> Node:
    """The node with these arguments. It is made anew, since it must be younger than they are."""
    if tuple(args) == node.args:
        return node
    return Node(node.op, tuple(args), node.attrs, node.dtype, node.shape, step=node.step)


def _rewrite_reduction(node: Node, op: Reduction) -> Node:
    (x,) = node.args
    if x.op is empty:
        return full(op.of_nothing, *node.type)
    if op in (sum_, mean) and x.size == node.size:
        return _copy(x, node)
    return reduction_rules.lowered(node, op, _rewrite)


def _rewrite_elementwise(node: Node) -> Node:
    node.args = tuple(map(_before_broadcast, node.args))
    x = node.args[0]
    is_one = x.op is scalar and x.attrs == 1
    if node.op is multiply and is_one and node.attrs.kind is Kind.FLOAT:
        # This drops a gradient's seed of ones. Complex numbers keep it, since (1 + 0i) * inf has a
        # NaN part.
        return _copy(node.args[1], node)
    if node.op is cast and is_one:
        return full(1, *node.type)
    if node.op is conj and x.dtype.kind is not Kind.COMPLEX:
        return _copy(x, node)
    if node.op is cast or (node.op in (abs_, sign) and x.dtype is dtypes.bool_):
        return _copy(x, node)
    return node


def _copy(x: Node, like: Node) -> Node:
    return x if x.type == like.type else cast.broadcast(x, *like.type)


def _before_broadcast(arg: Node) -> Node:
    """Elementwise ops broadcast as they read, so they need no expanded copy."""
    return arg.args[0] if arg.op is cast and arg.dtype is arg.attrs else arg
