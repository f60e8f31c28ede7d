"""Cutting a reduction into tiles, and choosing the kernel that takes them."""

from collections.abc import Sequence

from opwire_core.recycling import PAGE
from opwire_kernels.arithmetic.reductions import RUN, accumulator_dtypes
from opwire_kernels.cpu.kernel import SCRATCH
from opwire_kernels.cpu.llvm_ir import MAX_LANES
from opwire_kernels.cpu.reductions import columns, rows
from opwire_kernels.cpu.reductions.orders import LANES, Order
from opwire_kernels.cpu.reductions.passes import Pass
from opwire_kernels.cpu.reductions.side_by_side import (
    LEAF_BYTES,
    ONE_RUN,
    short_side_by_side,
    side_by_side,
)
from opwire_kernels.cpu.tiles import Pointer, TileLoop, Tiling
from opwire_kernels.cpu.vectors import WORD
from opwire_kernels.tasks import FUSED_SIZE, NARROW, AxisLayout

_PANEL = 1024
"""The most columns whose accumulators stay in the fastest cache."""
_STREAMED = 6 << 20
"""The elements from which a reduction of columns waits on memory."""
_PANEL_ROWS = 8
"""The rows that are read together. They may all compete for one set of that cache's lines."""


def tiling_for(layout: AxisLayout, tile: int, order: Order, *, only_reduces: bool) -> Tiling:
    """A tiling in which no chunk is split between units. `tile` is a multiple of `CHUNK`.

    A loop that `only_reduces` has no other stage, so its tiles need not be contiguous. If its
    columns have several ways, a tile is that much taller, so that each gets as many rows.
    """
    (outer, length, inner), (_, band, ways) = layout, order
    if layout.is_narrow:
        height = band if only_reduces else min(in_whole_runs(tile // inner), band)
        return Tiling(outer, length, inner, band, inner, height * inner)
    if (plane := length * inner) <= tile:
        return Tiling(1, outer, plane, tile // plane, plane, tile // plane * plane)
    if inner == 1:
        tile = max(tile // band, 1) * band
        return Tiling(outer, length, 1, tile, 1, tile)
    if only_reduces and (ways > 1 or inner > _PANEL or _is_streamed(layout)):
        height = RUN if ways == 1 and _is_streamed(layout) else ways * _PANEL_ROWS
        height = length if length < 2 * _PANEL_ROWS else height
        return Tiling(outer, length, inner, band, min(inner, _PANEL), height * inner)
    height = max(tile // inner, 1)
    return Tiling(outer, length, inner, band, min(inner, tile), height * inner)


def in_whole_runs(height: int) -> int:
    """Round down the rows of a narrow matrix's tile, to one or more runs for each accumulator."""
    return max(height // (RUN * LANES), 1) * RUN * LANES


def _is_streamed(layout: AxisLayout) -> bool:
    """Whether columns are read a run of rows at a time, while the next run is prefetched."""
    return layout.size >= _STREAMED and layout.inner > _PANEL // 4


def _fits_registers(in_memory: AxisLayout, row_bytes: int) -> bool:
    """Whether all its rows can be read at once. Rows whole pages apart evict each other."""
    most_rows = ONE_RUN if row_bytes % PAGE else ONE_RUN // 2
    return in_memory.length <= most_rows and in_memory.inner >= LANES


def _has_short_columns(tiles: TileLoop, in_memory: AxisLayout) -> bool:
    """Whether the columns are short, fill a vector, and are whole in each tile.

    Among fused rows, whose scale is not 1, a tile may start at any row. Elsewhere such a tile has
    all the columns, or reads the operand itself, so its last vector can overlap another unit's.
    """
    _, length, inner = in_memory
    return length < LANES <= inner and tiles.scale == 1 and not tiles.tiling.span % (length * inner)


def may_have_gaps(in_memory: AxisLayout) -> bool:
    """The kernels for short rows load several at once, so those must lie end to end."""
    return in_memory.length >= LANES if in_memory.inner == 1 else in_memory.inner > NARROW


def unfolded_scratch(tiles: TileLoop, kinds: Sequence[Pass]) -> Pointer:
    """Room for a batch of chunks of rows, before their lanes are folded."""
    leaves = sum(len(accumulator_dtypes(kind.op, kind.source)) for kind in kinds)
    return tiles.scratch(rows.BATCH * rows.SPILLED_LANES * leaves * WORD)


def add_reduction(
    tiles: TileLoop,
    kind: Pass,
    layout: AxisLayout,
    count: int,
    pointers: Sequence[Pointer],
    order: Order,
    gap: int = 0,
) -> None:
    """Add a stage that reduces. `pointers` are to the tiles it reads, then the buffers it writes.

    `count` is the number of elements in a whole line, which `mean` divides by. The `gap` is the
    elements to skip after each row of memory. It is 0 unless the layout `may_have_gaps`.
    """
    as_rows, chunk, ways = order
    (_, length, inner), leaves = layout, len(accumulator_dtypes(kind.op, kind.source))
    is_large = layout.size >= FUSED_SIZE  # and so worth compiling a kernel for its own lengths
    has_short_columns = is_large and _has_short_columns(tiles, layout)
    row_bytes = (inner + gap) * kind.source.itemsize
    if inner == 1 and length < LANES:
        known_length = length if is_large else None
        tiles.add((rows.along_short_rows, kind, known_length), pointers, [count, length])
    elif inner == 1:
        unfolded = unfolded_scratch(tiles, [kind])
        tiles.add((rows.along_rows, kind), [*pointers, unfolded], [length, chunk, count, gap])
    elif has_short_columns or (as_rows and _fits_registers(layout, row_bytes)):
        tiles.add((short_side_by_side, kind, length), pointers, [inner, count, gap])
    elif as_rows:
        held = tiles.scratch(leaves * LEAF_BYTES)
        tiles.add((side_by_side, kind), [*pointers, held], [length, inner, chunk, count, gap])
    else:
        # With room for a last vector, and so that each way starts a cache line.
        width = (min(inner, tiles.tiling.width * tiles.scale) + MAX_LANES) & -LANES
        open_accumulators = tiles.scratch(ways * width * leaves * WORD)
        known_width = inner if inner <= LANES and is_large else None
        reads_memory = pointers[0].buffer != SCRATCH and not kind.takes_accumulators
        prefetches = reads_memory and ways == 1 and _is_streamed(layout)
        spec = columns.down_columns, kind, known_width, ways, prefetches
        tiles.add(spec, [*pointers, open_accumulators], [length, inner, chunk, count, width, gap])
