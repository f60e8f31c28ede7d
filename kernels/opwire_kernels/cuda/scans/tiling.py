"""Sharing the lines of a scan among threads.

A line is cut into chunks, and a chunk into tiles. A team of `along` threads takes one chunk, a tile
at a time, with `items` elements for each thread. Teams lie `across` abreast on adjacent lines:

    many short rows   across = 1,  along = a few   a block holds many rows
    one long row      across = 1,  along = 256     a block holds one chunk of it
    a leading axis    across = 32, along = 1 to 8  a warp reads 32 adjacent columns
    a small tensor    across = 1,  along = 32      a warp takes a line, whichever way it lies

Each of these is a kernel of its own, so small tensors share one. The tiling depends on the shape
alone, never on the GPU, so results repeat to the bit.
"""

from dataclasses import dataclass

from opwire_core.dtypes import Array
from opwire_kernels.cuda.sizes import THREADS, WARP, ceil_div, divisor, power_of_two, struct
from opwire_kernels.tasks import AxisLayout

ENOUGH_THREADS = 1 << 17
"""This many threads keep a large GPU busy. Lines are then not cut, since that costs a pass."""
WAVES = 8
"""Cut lines give work to this many times `ENOUGH_THREADS`, so that blocks end together."""
BYTES_PER_THREAD = 64
MOST_ITEMS = 16
SMALL_ITEMS = 4
ROW_THREADS = 8
"""A short row gets at least this many threads, so that its accesses fill whole sectors."""


@dataclass(frozen=True)
class Tiling:
    layout: AxisLayout
    items: int
    across: int
    along: int
    tiles: int
    """The number of tiles in a chunk."""
    in_rows: bool
    """Whether the kernel may count on a line's elements being adjacent."""

    @property
    def chunks(self) -> AxisLayout:
        """The layout of a buffer with one element for each chunk."""
        count = ceil_div(self.layout.length, self.tiles * self.along * self.items)
        return self.layout._replace(length=count)

    @property
    def is_cut(self) -> bool:
        return self.chunks.length > 1

    @property
    def threads(self) -> int:
        return ceil_div(self.chunks.size, self.across) * self.across * self.along

    def constants(self, reverse: bool) -> dict[str, int]:
        """The constants of `team.cuh`. A `STEP` of 0 leaves the step to the argument."""
        step = (-1 if reverse else 1) * self.in_rows
        return {"ITEMS": self.items, "ACROSS": self.across, "ALONG": self.along, "STEP": step}

    def argument(self, reverse: bool, exclusive: bool) -> Array:
        """The `Tiling` of `team.cuh`."""
        divisors = *divisor(self.layout.inner), *divisor(self.chunks.length)
        teams, length = self.chunks.size, self.layout.length
        return struct([teams, length, *divisors, self.tiles, reverse, exclusive])


def tile(layout: AxisLayout, itemsize: int, *, looping: bool) -> Tiling:
    """The tiling for a kernel. Only one that is `looping` takes chunks of several tiles."""
    outer, length, inner = layout
    lines = outer * inner
    if length <= WARP * SMALL_ITEMS and lines * THREADS <= ENOUGH_THREADS:
        return Tiling(layout, SMALL_ITEMS, 1, WARP, 1, in_rows=False)

    across = min(power_of_two(inner), WARP)
    most = min(power_of_two(BYTES_PER_THREAD // itemsize), MOST_ITEMS)
    if not looping and (inner > 1 or itemsize < 4):
        most = min(most, MOST_ITEMS // 2)  # or a gradient's registers would fit one block to an SM
    wanted = power_of_two(length) * min(across, ROW_THREADS) // ROW_THREADS
    items = max(min(wanted, most), 2)
    along = min(power_of_two(ceil_div(length, items)), THREADS // across)
    if looping and across == WARP and lines >= ENOUGH_THREADS:
        along = 1

    tiles = ceil_div(length, along * items) if looping else 1
    if lines * along < ENOUGH_THREADS:
        tiles = ceil_div(tiles, WAVES * ENOUGH_THREADS // (lines * along))
    return Tiling(layout, items, across, along, tiles, in_rows=inner == 1)
