"""The first pass of a reduction whose operand is a transpose or a slice, reading it as it lies."""

from collections.abc import Sequence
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
    chunk_length,
    goes_as_rows,
    needs_positions,
    ways_of,
)
from opwire_kernels.cpu.reductions.passes import Pass
from opwire_kernels.cpu.reductions.rows import PANEL
from opwire_kernels.cpu.tiles import Pointer, TileLoop, Tiling
from opwire_kernels.cpu.vectors import WORD
from opwire_kernels.tasks import AxisLayout, Region

_UNIT = 16 * CHUNK
"""About how many elements a unit has, where its shape is free."""


class StridedLines(NamedTuple):
    """The rows or columns of a stack of matrices that are transposed, or have gaps, or both."""

    layout: AxisLayout
    in_memory: AxisLayout
    """The same lines in the buffer. In a transpose, rows are columns and columns are rows."""
    gap: int
    """The elements between the end of one row of memory and the start of the next."""
    ways: int

    @classmethod
    def of(cls, region: Region) -> Self | None:
        """None, unless all that a large region does is to reduce such lines."""
        if region.formula.instructions or not region.is_fused:
            return None
        (input,), (access,), (reduction,) = (
            region.formula.inputs,
            region.accesses,
            region.reductions,
        )
        if not (access and reduction and len(access.axes) > 1):
            return None
        layout = in_memory = reduction.layout_of_parts
        *stack, rows, columns = access.axes
        if columns.stride != 1:
            if input.dtype.kind is not Kind.FLOAT or needs_positions(reduction.op):
                return None
            access = access.with_axes([*stack, columns, rows]).coalesced()
            matrices = region.size // (rows.length * columns.length)
            if layout == (matrices * rows.length, columns.length, 1):
                in_memory = AxisLayout(matrices, columns.length, rows.length)
            elif layout == (matrices, rows.length, columns.length):
                in_memory = AxisLayout(matrices * columns.length, rows.length, 1)
            else:
                return None
        if (gap := _gap(access, in_memory)) is None:
            return None
        return cls(layout, in_memory, gap, ways_of(reduction.op, input.dtype, layout))

    @property
    def _is_as_in_memory(self) -> bool:
        """Whether `in_memory` gives the right order. A short line has one order however it lies."""
        return self.in_memory == self.layout or self.layout.length < LANES

    @property
    def tiling(self) -> Tiling:
        """Its items are the elements in memory, without the gaps."""
        if self._is_as_in_memory or self.layout.is_narrow:
            unit = max(_UNIT, chunk_length(self.layout))  # Both are powers of two, if it is narrow.
            return stages.tiling_for(self.in_memory, unit, only_reduces=True, ways=self.ways)
        if self.layout.inner == 1:
            matrices, length, rows = self.in_memory
            return Tiling(matrices, length, rows, CHUNK, min(rows, PANEL), CHUNK * rows)
        (matrices, length, columns), band = self.layout, chunk_length(self.layout)
        # A unit has so many of the operand's columns, which are rows of memory, and a part of each.
        part = min(length, _UNIT // 2 // band * band)
        lines = max(_UNIT // WAYS // part, 1) * WAYS
        return Tiling(matrices, columns, length, lines, part, lines * length)

    def add_reduction(
        self, tiles: TileLoop, kind: Pass, count: int, pointers: Sequence[Pointer]
    ) -> None:
        """As `stages.add_reduction`, for a loop that has this `tiling`."""
        (_, length, inner), chunk, gap = self.layout, chunk_length(self.layout), self.gap
        if self._is_as_in_memory:
            stages.add_reduction(tiles, kind, self.in_memory, count, pointers, gap)
        elif goes_as_rows(kind.op, self.layout):
            stages.add_in_order_of_rows(tiles, kind, self.in_memory, chunk, count, pointers, gap)
        elif self.ways > 1:
            leaves = len(accumulator_dtypes(kind.op, kind.source))
            unfolded = tiles.scratch(-(-self.tiling.width // chunk) * WAYS * WAYS * leaves * WORD)
            spec: KernelSpec = down_transposed_columns, kind
            tiles.add(spec, [*pointers, unfolded], [length, inner, chunk, count, gap])
        else:
            spec = down_transposed_columns_in_order, kind
            last_square = tiles.scratch(WAYS * CACHE_LINE)
            tiles.add(spec, [*pointers, last_square], [length, inner, chunk, count, gap])


def _gap(access: Access, in_memory: AxisLayout) -> int | None:
    """The gap after each row that a coalesced access reads. None if the kernels can't follow it."""
    if access.is_contiguous:
        return 0
    width = in_memory.inner if in_memory.inner > 1 else in_memory.length
    rows, *row = access.axes
    has_gaps = row == [Axis(width, 1)] and rows.stride > width and not rows.shift
    return rows.stride - width if has_gaps and stages.may_have_gaps(in_memory) else None
