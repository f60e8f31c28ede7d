"""A copy: each window is a loop over tiles, which go straight from one buffer to the other."""

from collections.abc import Sequence

from opwire_core.dtypes import Array, DType
from opwire_kernels.cpu.moves import add_move, elements_to_transpose
from opwire_kernels.cpu.threads import Compile, Workers
from opwire_kernels.cpu.tiles import Pointer, TileLoop, Tiling
from opwire_kernels.tasks import Copy, Window

TILE = 1 << 13
_SOURCE, _TARGET = range(2)


class CopyKernel:
    def __init__(self, task: Copy) -> None:
        self._size, self._dtype = task.size, task.dtype.numpy
        self._tiles = [_tiles(task.dtype, window) for window in task.windows]
        self._loops = [
            tiles.finish(2 * window.source.size * task.dtype.itemsize)
            for tiles, window in zip(self._tiles, task.windows, strict=True)
        ]

    def workspace(self, threads: int) -> int:
        return max(loop.workspace(threads) for loop in self._loops)

    def compile(self, compile: Compile) -> None:
        for tiles in self._tiles:
            tiles.compile(compile)

    def __call__(self, workers: Workers, inputs: Sequence[Array]) -> Sequence[Array]:
        out = workers.memory.empty(self._size, self._dtype)
        for loop, source in zip(self._loops, inputs, strict=True):
            loop(workers, [source, out])
        return [out]


def _tiles(dtype: DType, window: Window) -> TileLoop:
    (source, target), size = window, dtype.itemsize
    rows = elements_to_transpose(source, dtype)
    span = min(max(TILE, rows), source.size)
    tiles = TileLoop(Tiling.flat(source.size, span))
    if target.is_contiguous:
        add_move(tiles, dtype, Pointer(_TARGET, target.offset * size, size), _SOURCE, source)
        return tiles
    tile = Pointer(_SOURCE, source.offset * size, size)
    if not source.is_contiguous:
        add_move(tiles, dtype, tile := tiles.scratch(span * size), _SOURCE, source)
    add_move(tiles, dtype, tile, _TARGET, target, writes=True)
    return tiles
