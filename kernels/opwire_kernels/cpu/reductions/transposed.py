"""The first pass of a float reduction whose operand is a transpose, reading memory as it lies."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from opwire_core.dtypes import Kind
from opwire_kernels.access import Access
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


class TransposedLines(NamedTuple):
    """The rows or columns of a stack of transposed matrices."""

    layout: AxisLayout
    in_memory: AxisLayout
    """The same lines in the buffer, where rows are columns and columns are rows."""

    @classmethod
    def of(cls, region: Region) -> Self | None:
        """None, unless all that a large region does is to reduce such lines of real floats."""
        if region.formula.instructions or not region.is_fused:
            return None
        (input,), (access,), (reduction,) = (
            region.formula.inputs,
            region.accesses,
            region.reductions,
        )
        if not (access and reduction and input.dtype.kind is Kind.FLOAT and len(access.axes) > 1):
            return None
        if needs_positions(reduction.op):
            return None
        rows, columns = (axis.length for axis in access.axes[-2:])
        matrices, layout = region.size // (rows * columns), reduction.layout_of_parts
        if access != Access.dense((matrices, columns, rows)).permuted((0, 2, 1)).coalesced():
            return None
        if layout == (matrices * rows, columns, 1):
            return cls(layout, AxisLayout(matrices, columns, rows))
        if layout == (matrices, rows, columns):
            return cls(layout, AxisLayout(matrices * columns, rows, 1))
        return None

    @property
    def tiling(self) -> Tiling:
        """Its items are the elements in memory."""
        if self.layout.length < LANES or self.layout.is_narrow:
            return stages.tiling_for(self.in_memory, _UNIT, only_reduces=True)
        if self.layout.inner == 1:
            matrices, length, rows = self.in_memory
            return Tiling(matrices, length, rows, CHUNK, min(rows, PANEL), CHUNK * rows)
        (matrices, length, columns), band = self.layout, chunk_length(self.layout)
        height = min(length, _UNIT // 2 // band * band)
        width = max(_UNIT // WAYS // height, 1) * WAYS
        return Tiling(matrices, columns, length, width, height, width * length)

    def add_reduction(
        self, tiles: TileLoop, kind: Pass, count: int, pointers: Sequence[Pointer]
    ) -> None:
        """As `stages.add_reduction`, for a loop that has this `tiling`."""
        (_, length, inner), chunk = self.layout, chunk_length(self.layout)
        if length < LANES:  # A short line is taken in order however it lies.
            stages.add_reduction(tiles, kind, self.in_memory, count, pointers)
        elif goes_as_rows(kind.op, self.layout):
            stages.add_in_order_of_rows(tiles, kind, self.in_memory, chunk, count, pointers)
        elif ways_of(kind.op, kind.source, self.layout) > 1:
            leaves = len(accumulator_dtypes(kind.op, kind.source))
            unfolded = tiles.scratch(-(-self.tiling.width // chunk) * WAYS * WAYS * leaves * WORD)
            spec: KernelSpec = down_transposed_columns, kind
            tiles.add(spec, [*pointers, unfolded], [length, inner, chunk, count])
        else:
            spec = down_transposed_columns_in_order, kind
            last_square = tiles.scratch(WAYS * CACHE_LINE)
            tiles.add(spec, [*pointers, last_square], [length, inner, chunk, count])
