"""Composites that read and write the elements that index tensors pick: advanced indexing."""

from collections.abc import Sequence
from itertools import pairwise

from opwire._graph.tracing import IndexCheck, Tracer, where
from opwire._graph.value_types import Axes, product
from opwire._tensor.indexing.slicing import broadcast_value
from opwire_core import dtypes
from opwire_core.ops.slices import with_length


def result_axis(axes: Axes) -> int:
    """Where the indices' shape stands in the result: first, unless their axes are adjacent."""
    return axes[0] if all(b == a + 1 for a, b in pairwise(axes)) else 0


def gather(axes: Axes, x: Tracer, *indices: Tracer) -> Tracer:
    """`x` indexed by a tensor on each of these axes."""
    flat = _Flattened(axes, x, indices)
    return flat.x.op("gather", flat.index, axis=flat.axis).reshape(flat.picked_shape)


def look_up(table: Tracer, ids: Tracer, ignored: Tracer | None = None) -> Tracer:
    """The rows of `table` at these integers. A negative one fails, and doesn't count from the end.

    An integer that equals `ignored` is allowed too, and gives the first row.
    """
    wide, checks = ids.cast(dtypes.int64), ids.trace.indices
    positions = where(wide < 0, wide - table.shape[0], wide)
    if ignored is not None:
        positions = where(wide.op("equal", ignored), 0, positions)
    earlier = len(checks)
    rows = gather((0,), table, positions)
    if len(checks) > earlier:  # The client checks the integers as given, so an error quotes them.
        checks[-1] = IndexCheck(ids.slot, 0, table.shape[0], ignored.slot if ignored else None)
    return rows


def scatter(op: str, axes: Axes, x: Tracer, *operands: Tracer) -> Tracer:
    """`x`, after the last operand is assigned, or added, to what `gather` picks by the others."""
    *indices, value = operands
    flat = _Flattened(axes, x, indices)
    if value.shape:
        shape = with_length(flat.x.shape, flat.axis, flat.index.shape[flat.axis])
        value = broadcast_value(value, flat.picked_shape).reshape(shape)
    written = flat.x.op(op, flat.index, value, axis=flat.axis)
    moved = written.reshape(x.shape[axis] for axis in flat.perm)
    return moved.transpose(inverse(flat.perm))


def inverse(perm: Sequence[int]) -> Axes:
    return tuple(map(perm.index, range(len(perm))))


class _Flattened:
    """`x` with its indexed axes merged into one, and the indices merged into one along it."""

    def __init__(self, axes: Axes, x: Tracer, indices: Sequence[Tracer]) -> None:
        self.axis = at = result_axis(axes)
        others = [axis for axis in range(x.rank) if axis not in axes]
        self.perm = [*others[:at], *axes, *others[at:]]
        before, lengths, after = (
            [x.shape[n] for n in part] for part in (others[:at], axes, others[at:])
        )
        self.x = x.transpose(self.perm).reshape([*before, product(lengths), *after])

        merged = indices[0]
        if len(indices) > 1:
            merged, *rest = map(_normalize, indices, lengths)
            for each, length in zip(rest, lengths[1:], strict=True):
                merged = merged * length + each
        self.index = merged.reshape([*[1] * at, product(merged.shape), *[1] * len(after)])
        self.picked_shape = (*before, *merged.shape, *after)


def _normalize(positions: Tracer, length: int) -> Tracer:
    """The positions, counted from 0. The read fails if one is out of range."""
    return gather((0,), positions.trace.arange(length), positions)
