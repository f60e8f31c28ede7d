"""Sharing the lines of a scan or a sum among threads.

A line is cut into chunks, and a chunk into tiles. A team of `along` threads takes one chunk, a tile
at a time, with `items` elements for each thread. Teams lie `across` abreast on adjacent lines:

    many short rows   across = 1,  along = a few   a block holds many rows
    one long row      across = 1,  along = 256     a block holds one chunk of it
    a leading axis    across = 32, along = 1 to 8  a warp reads 32 adjacent columns

It depends on the shape alone, never on the GPU, so results repeat to the bit.
"""

from dataclasses import dataclass

from opwire_core.dtypes import Array
from opwire_kernels.cuda.kernel import THREADS, WARP, ceil_div, divisor, struct
from opwire_kernels.tasks import Layout

ENOUGH_THREADS = 1 << 17
"""They keep a large GPU's memory busy. With this many, lines are not cut: that costs a pass."""
WAVES = 8
"""Lines that must be cut give work for this many times more, so that all blocks end together."""


@dataclass(frozen=True)
class Tiling:
    layout: Layout
    items: int
    across: int
    along: int
    tiles: int
    """In a chunk."""

    @property
    def chunks(self) -> Layout:
        """The layout of a buffer with one element for each chunk."""
        count = ceil_div(self.layout.length, self.tiles * self.along * self.items)
        return self.layout._replace(length=count)

    @property
    def is_cut(self) -> bool:
        return self.chunks.length > 1

    @property
    def threads(self) -> int:
        return ceil_div(self.chunks.size, self.across) * self.across * self.along

    def argument(self, reverse: bool = False) -> Array:
        """The `Tiling` of `team.cuh`."""
        divisors = *divisor(self.layout.inner), *divisor(self.chunks.length)
        logs = self.across.bit_length() - 1, self.along.bit_length() - 1
        return struct([self.chunks.size, self.layout.length, *divisors, self.tiles, *logs, reverse])


def tile(layout: Layout, itemsize: int, *, looping: bool) -> Tiling:
    """The tiling for a kernel. Only one that is `looping` takes chunks of several tiles."""
    outer, length, inner = layout
    lines = outer * inner
    across = min(_power_of_two(inner), WARP)
    # With fewer items a short row has more threads, whose accesses then fill whole sectors.
    items = 2 if length * across <= WARP else 8 if itemsize <= 8 else 4
    along = min(_power_of_two(ceil_div(length, items)), THREADS // across)
    if looping and across == WARP and lines >= ENOUGH_THREADS:
        along = 1

    tiles = ceil_div(length, along * items) if looping else 1
    if lines * along < ENOUGH_THREADS:
        tiles = ceil_div(tiles, WAVES * ENOUGH_THREADS // (lines * along))
    return Tiling(layout, items, across, along, tiles)


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
