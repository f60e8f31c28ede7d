"""The first pass of a reduction whose operand is a transpose or a slice, reading it as it lies."""

import operator
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

from opwire_core.dtypes import Kind
from opwire_kernels.access import Access, Axis
from opwire_kernels.arithmetic.reductions import accumulator_dtypes
from opwire_kernels.cpu.addresses import CACHE_LINE
from opwire_kernels.cpu.compiler import KernelSpec
from opwire_kernels.cpu.reductions import stages
from opwire_kernels.cpu.reductions.columns import (
    down_transposed_columns,
    down_transposed_columns_in_order,
)
from opwire_kernels.cpu.reductions.orders import (
    CHUNK,
    LANES,
    WAYS,
    Order,
    needs_positions,
    order_of,
)
from opwire_kernels.cpu.reductions.passes import Pass
from opwire_kernels.cpu.reductions.side_by_side import PANEL
from opwire_kernels.cpu.tiles import Pointer, TileLoop, Tiling
from opwire_kernels.cpu.vectors import WORD
from opwire_kernels.tasks import AxisLayout, Region

_UNIT = 16 * CHUNK
"""About how many elements a unit has, where its shape is free."""
_LEAST_SIDE_BY_SIDE = 256
"""A matrix with fewer elements is quicker to transpose than to take in the order of rows."""


class StridedLines(NamedTuple):
    """The lines of an operand whose axes lie in another order, or that has gaps, or both."""

    in_memory: AxisLayout
    """The lines in the buffer. In a transpose, rows are columns and columns are rows."""
    gap: int
    """The elements between the end of one row of memory and the start of the next."""
    order: Order
    """The order of additions, which is what a row-major operand would have."""
    written: Access
    """Reads what the first pass has written, in the order that a row-major operand would give."""

    @classmethod
    def of(cls, region: Region) -> Self | None:
        """None, unless all that a large region does is to reduce such lines."""
        if not (region.is_fused and (lone := region.lone_reduction)):
            return None
        dtype, access, reduction = lone
        if len(access.axes) < 2:
            return None
        found = with_axes_of_lines(access, layout := reduction.layout_of_parts)
        if not found or len(found[1]) != 1:
            return None
        access, (line,) = found
        axes = sorted(range(len(access.axes)), key=lambda axis: -access.axes[axis].stride)
        may_turn = dtype.kind is Kind.FLOAT and not needs_positions(reduction.op)
        if not (may_turn or axes == sorted(axes)):
            return None
        lengths = [axis.length for axis in access.axes]
        in_memory = AxisLayout.along(tuple(lengths[axis] for axis in axes), axes.index(line))
        if (gap := _gap(access.permuted(axes).coalesced(), in_memory)) is None:
            return None
        # A short line has one order however it lies.
        order = order_of(reduction.op, dtype, in_memory if layout.length < LANES else layout)
        is_side_by_side = order.as_rows and in_memory.inner > 1
        if is_side_by_side and in_memory.length * in_memory.inner < _LEAST_SIDE_BY_SIDE:
            return None
        lengths[line] = -(-layout.length // order.chunk)
        return cls(in_memory, gap, order, _written(lengths, line, axes, order))

    @property
    def _are_transposed_columns(self) -> bool:
        return self.in_memory.inner == 1 and not self.order.as_rows

    @property
    def tiling(self) -> Tiling:
        """Its items are the elements in memory, without the gaps."""
        (outer, length, inner), chunk = self.in_memory, self.order.chunk
        if self._are_transposed_columns:
            # A unit has so many of the columns, which are rows of memory, and a part of each.
            part = min(length, _UNIT // 2 // chunk * chunk)
            lines = max(_UNIT // WAYS // part, 1) * WAYS
            return Tiling(1, outer, length, lines, part, lines * length)
        if self.order.as_rows and inner > 1:
            return Tiling(outer, length, inner, chunk, min(inner, PANEL), chunk * inner)
        return stages.tiling_for(self.in_memory, max(_UNIT, chunk), self.order, only_reduces=True)

    def add_reduction(
        self, tiles: TileLoop, kind: Pass, count: int, pointers: Sequence[Pointer]
    ) -> None:
        """As `stages.add_reduction`, for a loop that has this `tiling`."""
        if not self._are_transposed_columns:
            stages.add_reduction(tiles, kind, self.in_memory, count, pointers, self.order, self.gap)
            return
        (columns, length, _), chunk = self.in_memory, self.order.chunk
        spec: KernelSpec = down_transposed_columns_in_order, kind, chunk
        nbytes = WAYS * CACHE_LINE
        if self.order.ways > 1:
            leaves = len(accumulator_dtypes(kind.op, kind.source))
            spec = down_transposed_columns, kind, chunk
            nbytes = -(-self.tiling.width // chunk) * WAYS * WAYS * leaves * WORD
        tiles.add(spec, [*pointers, tiles.scratch(nbytes)], [length, columns, count, self.gap])


def with_axes_of_lines(access: Access, layout: AxisLayout) -> tuple[Access, range] | None:
    """An equal access, and its axes along which the lines run. None if strides can't part those."""
    ends_of_line = layout.inner * layout.length, layout.inner
    sizes = accumulate((axis.length for axis in reversed(access.axes)), operator.mul, initial=1)
    bounds = sorted({*sizes, *ends_of_line}, reverse=True)
    if any(larger % smaller for larger, smaller in pairwise(bounds)):
        return None
    split = access.reshaped(tuple(larger // smaller for larger, smaller in pairwise(bounds)))
    return split and (split, range(*map(bounds.index, ends_of_line)))


def _written(lengths: Sequence[int], line: int, by_stride: Sequence[int], order: Order) -> Access:
    """The access to a buffer that has one element for each chunk of each line.

    Its axes have these `lengths`, and `line` is the one that counts chunks. A kernel writes them as
    the operand has them, `by_stride`. But in the order of rows the chunks' axis comes last, and for
    transposed columns it comes first.
    """
    own, wanted = list(by_stride), list(range(len(lengths)))
    if order.as_rows:
        own, wanted = ([*(axis for axis in each if axis != line), line] for each in (own, wanted))
    elif own[-1] == line:
        own = [line, *own[:-1]]
    dense = Access.dense(tuple(lengths[axis] for axis in own))
    return dense.permuted([own.index(axis) for axis in wanted]).coalesced()


def _gap(access: Access, in_memory: AxisLayout) -> int | None:
    """The gap after each row that a coalesced access reads. None if the kernels can't follow it."""
    if access.is_contiguous:
        return 0
    width = in_memory.inner if in_memory.inner > 1 else in_memory.length
    rows, *row = access.axes
    has_gaps = row == [Axis(width, 1)] and rows.stride > width and not rows.shift
    return rows.stride - width if has_gaps and stages.may_have_gaps(in_memory) else None
