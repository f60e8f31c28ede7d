"""Rewrites of a graph that save work and change no bit of any result."""

from collections.abc import Hashable, Sequence

from opwire_core import dtypes
from opwire_core.dtypes import Kind
from opwire_core.graph import Node, Op, ancestors, scalar
from opwire_core.ops.arithmetic import conj, multiply
from opwire_core.ops.elementwise import Elementwise, cast, full
from opwire_core.ops.movement import detach, reshape, roll
from opwire_core.ops.signs import abs_, sign
from opwire_core.ops.sums import sum_


class Empty(Op):
    """A tensor with no elements, which takes no work whatever it was made from."""

    name = "empty"


empty = Empty()


def simplify(outputs: Sequence[Node]) -> list[Node]:
    """Equivalent outputs, with equal steps merged and steps that do nothing dropped."""
    replaced: dict[Node, Node] = {}
    merged: dict[Hashable, Node] = {}
    for node in ancestors(outputs):
        args = tuple(replaced[arg] for arg in node.args)
        new = _rewrite(Node(node.op, args, node.attrs, node.dtype, node.shape, step=node.step))
        attrs = repr(new.attrs) if new.op is scalar else new.attrs  # 0.0 == -0.0
        replaced[node] = merged.setdefault((new.op, new.args, attrs, new.dtype, new.shape), new)
    return [_in_memory(replaced[node]) for node in outputs]


def _in_memory(node: Node) -> Node:
    """A number is passed by value, but an output needs a buffer."""
    return cast(node, node.dtype) if node.op is scalar else node


def _rewrite(node: Node) -> Node:
    if 0 in node.shape:
        return Node(empty, (), None, node.dtype, node.shape)
    if not node.args:
        return node
    x = node.args[0]
    if node.op is reshape or node.op is detach or (node.op is roll and not any(node.attrs)):
        return _view(x, node)
    if node.op is sum_ and x.op is empty:
        return full(0, *node.type)
    if isinstance(node.op, Elementwise):
        return _rewrite_elementwise(node)
    return node


def _view(x: Node, like: Node) -> Node:
    if x.op is reshape:
        x = x.args[0]
    if x.shape == like.shape:
        return x
    if x.op is scalar or (x.op is cast and x.args[0].op is scalar):
        number = x if x.op is scalar else x.args[0]
        return cast.broadcast(number, like.dtype, like.shape)
    return reshape.view(x, like.shape)


def _rewrite_elementwise(node: Node) -> Node:
    node.args = tuple(map(_before_broadcast, node.args))
    x = node.args[0]
    is_one = x.op is scalar and x.attrs == 1
    if node.op is multiply and is_one and node.attrs.kind is Kind.FLOAT:
        # A seed of ones. Not for complex numbers: (1 + 0i) * inf has a NaN part.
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
