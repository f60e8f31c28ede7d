"""Walking a graph in order, and recording it again with other inputs."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import TypeVar

from opwire._graph.tape import check
from opwire._graph.tracing import Composite
from opwire._graph.values import LazyValue, Node
from opwire_core.dtypes import Number

N = TypeVar("N", bound=Node)

args_of, by_serial = attrgetter("args"), attrgetter("serial")
is_variable = attrgetter("type.is_variable")


def toposort(
    roots: Iterable[N | Number | None],
    edges: Callable[[N], Iterable[N | Number | None]],
    include: Callable[[N], bool] | None = None,
) -> list[N]:
    """The roots and all the nodes behind them, each one after those that it is made from.

    Args:
        edges: Gives what a node is made from, as `args_of` does.
            It is called once for each node, and the numbers and Nones that it gives are skipped.
        include: The walk leaves out a node for which this is false, and does not go past it.
    """
    seen: set[N] = set()
    stack = list(roots)
    while stack:
        node = stack.pop()
        if isinstance(node, Node) and node not in seen and (include is None or include(node)):
            seen.add(node)
            stack += edges(node)
    return sorted(seen, key=by_serial)


def variables(roots: Iterable[LazyValue | Number]) -> list[LazyValue]:
    """The values behind the roots that depend on a placeholder, in topological order."""
    return toposort(roots, args_of, is_variable)


def substitute(
    order: Iterable[LazyValue],
    replacements: dict[LazyValue, LazyValue],
    rewrite: Callable[[Composite, Sequence[LazyValue | Number]], Composite] | None = None,
) -> dict[LazyValue, LazyValue]:
    """Record again each value that depends on a replaced one. Gives all the replacements.

    Args:
        order: The values to consider, in topological order.
        replacements: The new value for each of some old ones. The rest are added to it.
        rewrite: Gives the op to record in place of a value's own, from that and its old arguments.
    """
    for value in order:
        args = tuple(replacements.get(x, x) if isinstance(x, LazyValue) else x for x in value.args)
        if value.op and args != value.args:
            composite = rewrite(value.op.composite, value.args) if rewrite else value.op.composite
            op = check(composite, args)
            new = replacements[value] = LazyValue(op.type, op, args)
            new.site, new.constants = value.site, value.constants
    return replacements
