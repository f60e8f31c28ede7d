"""Cutting a reduction into tiles, and choosing the kernel that takes them."""

from collections.abc import Sequence

from opwire_kernels.arithmetic.reductions import RUN, accumulator_dtypes
from opwire_kernels.cpu.kernel import SCRATCH
from opwire_kernels.cpu.llvm_ir import MAX_LANES
from opwire_kernels.cpu.reductions import columns, rows
from opwire_kernels.cpu.reductions.orders import LANES, chunk_length, goes_as_rows, ways_of
from opwire_kernels.cpu.reductions.passes import Pass
from opwire_kernels.cpu.tiles import Pointer, TileLoop, Tiling
from opwire_kernels.cpu.vectors import WORD
from opwire_kernels.tasks import FUSED_SIZE, NARROW, AxisLayout

_PANEL = 1024
"""The most columns whose accumulators stay in the fastest cache."""
_STREAMED = 2 << 20
"""The elements from which a reduction of columns waits on memory."""
_PANEL_ROWS = 8
"""The rows that are read together. They may all compete for one set of that cache's lines."""


def tiling_for(layout: AxisLayout, tile: int, only_reduces: bool, ways: int = 1) -> Tiling:
    """A tiling in which no chunk is split between units. `tile` is a multiple of `CHUNK`.

    A loop that `only_reduces` has no other stage, so its tiles need not be contiguous. If its
    columns have several `ways`, a tile is that much taller, so that each gets as many rows.
    """
    (outer, length, inner), band = layout, chunk_length(layout)
    if layout.is_narrow:
        height = band if only_reduces else min(in_whole_runs(tile // inner), band)
        return Tiling(outer, length, inner, band, inner, height * inner)
    if (plane := length * inner) <= tile:
        return Tiling(1, outer, plane, tile // plane, plane, tile // plane * plane)
    if inner == 1:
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


def may_have_gaps(in_memory: AxisLayout) -> bool:
    """The kernels for short rows load several at once, so those must lie end to end."""
    return in_memory.length >= LANES if in_memory.inner == 1 else in_memory.inner > NARROW


def add_reduction(
    tiles: TileLoop,
    kind: Pass,
    layout: AxisLayout,
    count: int,
    pointers: Sequence[Pointer],
    gap: int = 0,
) -> None:
    """Add a stage that reduces. `pointers` are to the tiles it reads, then the buffers it writes.

    `count` is the number of elements in a whole line, which `mean` divides by. The `gap` is the
    elements to skip after each row of memory. It is 0 unless the layout `may_have_gaps`.
    """
    if layout.inner == 1 and layout.length < LANES:
        # Only a large reduction is worth compiling a kernel for its own length.
        known_length = layout.length if layout.size >= FUSED_SIZE else None
        tiles.add((rows.along_short_rows, kind, known_length), pointers, [count, layout.length])
    elif goes_as_rows(kind.op, layout):
        add_in_order_of_rows(tiles, kind, layout, chunk_length(layout), count, pointers, gap)
    else:
        # With room for a last vector, and so that each way starts a cache line.
        width = (min(layout.inner, tiles.tiling.width * tiles.scale) + MAX_LANES) & -LANES
        ways = 1 if kind.takes_accumulators else ways_of(kind.op, kind.source, layout)
        leaves = len(accumulator_dtypes(kind.op, kind.source))
        open_accumulators = tiles.scratch(ways * width * leaves * WORD)
        known_width = layout.inner if layout.inner < LANES and layout.size >= FUSED_SIZE else None
        reads_memory = pointers[0].buffer != SCRATCH and not kind.takes_accumulators
        prefetches = reads_memory and ways == 1 and _is_streamed(layout)
        spec = columns.down_columns, kind, known_width, ways, prefetches
        numbers = [layout.length, layout.inner, chunk_length(layout), count, width, gap]
        tiles.add(spec, [*pointers, open_accumulators], numbers)


def add_in_order_of_rows(
    tiles: TileLoop,
    kind: Pass,
    in_memory: AxisLayout,
    chunk: int,
    count: int,
    pointers: Sequence[Pointer],
    gap: int,
) -> None:
    """As `add_reduction`, for lines that lie in this way, and are cut into chunks this long."""
    (_, length, inner), leaves = in_memory, len(accumulator_dtypes(kind.op, kind.source))
    if inner == 1:
        unfolded = tiles.scratch(rows.BATCH * rows.SPILLED_LANES * leaves * WORD)
        tiles.add((rows.along_rows, kind), [*pointers, unfolded], [length, chunk, count, gap])
    else:
        held = tiles.scratch(leaves * rows.LEAF_BYTES)
        tiles.add((rows.side_by_side, kind), [*pointers, held], [length, inner, chunk, count, gap])
