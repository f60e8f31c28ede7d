"""Sums of slices that are padded with zeros, as the gradient of a tensor that was split is.

Each term has the size of the whole. Terms that don't overlap are written into one copy instead. A
zero is still added to that, so that -0.0 becomes 0.0, as it does in the sum.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from opwire_core.graph import Node, scalar
from opwire_core.ops.arithmetic import add
from opwire_core.ops.elementwise import cast
from opwire_core.ops.movement import reshape
from opwire_core.ops.slices import Box, put_slice
from opwire_kernels.planning.lowering_rules import MAX_MOVES, copy_of, part_of
from opwire_kernels.tasks import Move


class _Sum(NamedTuple):
    """A rewritten tensor, if there is one, plus some parts that don't overlap."""

    rest: Node | None
    boxes: tuple[Box, ...]
    parts: tuple[tuple[Node, Move], ...]
    zeros: Node


class PaddedSums:
    """Sees each node of a graph in order. `replaced` has the rewritten form of the earlier ones."""

    def __init__(
        self,
        replaced: Mapping[Node, Node],
        uses: Mapping[Node, int],
        rewrite: Callable[[Node], Node],
    ) -> None:
        self._replaced, self._uses, self._rewrite = replaced, uses, rewrite
        self._sums: dict[Node, _Sum] = {}
        """The nodes that are such a sum, and have one use."""

    def rewrite(self, node: Node) -> Node | None:
        """The node with its padded terms joined, or None if it adds no two of those."""
        if not (node.op is put_slice or (self._sums and node.op in (add, reshape))):
            return None
        found, is_joined = self._as_sum(node)
        if found and self._uses[node] == 1:
            self._sums[node] = found
        if not (found and is_joined):
            return None
        is_covered = sum(move.source.size for _, move in found.parts) == node.size
        fill = [] if is_covered else [part_of(found.zeros, node.shape)]
        total = copy_of(node, [*fill, *found.parts])
        if found.rest:
            total = self._rewrite(add(found.rest, total))
        return self._rewrite(add(total, scalar(0, node.dtype)))

    def _as_sum(self, node: Node) -> tuple[_Sum | None, bool]:
        """The node as a sum, if it is one; and whether that joins two."""
        x, y = node.args[0], node.args[-1]
        if node.op is put_slice:
            if not (_is_zeros(x) and y.size and node.dtype.inexact):
                return None, False
            part = part_of(self._replaced[y], node.shape, node.attrs)
            return _Sum(None, (node.attrs,), (part,), self._replaced[x]), False
        one, other = self._sums.get(x), self._sums.get(y)
        if not (one or other) or not x.type == y.type == node.type:
            return None, False
        if node.op is reshape:
            return one, False
        if one and not one.rest and not (other and not other.rest):
            x, one, other = y, other, one
        if not other or other.rest:
            return None, False
        if one and len(one.parts + other.parts) < MAX_MOVES and _are_apart(one, other):
            return one._replace(boxes=one.boxes + other.boxes, parts=one.parts + other.parts), True
        return other._replace(rest=self._replaced[x]), False


def _is_zeros(node: Node) -> bool:
    return node.op is cast and node.args[0].op is scalar and repr(node.args[0].attrs) == "0"


def _are_apart(one: _Sum, other: _Sum) -> bool:
    """Whether each pair of boxes has an axis along which one ends before the other starts."""
    return all(
        any(a[1] < b[0] or b[1] < a[0] for a, b in zip(_ends(x), _ends(y), strict=True))
        for x in one.boxes
        for y in other.boxes
    )


def _ends(box: Box) -> list[list[int]]:
    """The least and the greatest index along each axis."""
    return [
        sorted([start, start + step * (count - 1)]) for start, step, count in zip(*box, strict=True)
    ]
