"""A copy: each move is a loop over tiles, which go straight from one buffer to the other."""

from opwire_core.dtypes import DType
from opwire_kernels.access import Access
from opwire_kernels.cpu.kernel import InPlace, Kernel, Loop
from opwire_kernels.cpu.moves import add_move, elements_to_transpose
from opwire_kernels.cpu.tiles import Pointer, TileLoop, Tiling
from opwire_kernels.tasks import Copy, Move

TILE = 1 << 13


def copy_kernel(task: Copy, inputs: int | None = None) -> Kernel:
    """`inputs` is the number of the kernel's inputs, if the copy is only the start of a task."""
    kernel = Kernel(inputs or len(task.moves))
    out = kernel.allocate(task.dtype, task.size, is_output=True)
    kernel.loops += [_loop(task.dtype, *each, out) for each in enumerate(task.moves)]
    whole = Access.flat(task.size)
    if task.moves[0] == Move(whole, whole) and (inputs or len(task.moves) > 1):
        kernel.in_place.append(InPlace(out, 0, skipped_loops=1))
    return kernel


def _loop(dtype: DType, input: int, move: Move, out: int) -> Loop:
    (source, target), size = move, dtype.itemsize
    span = min(max(TILE, elements_to_transpose(source, dtype)), source.size)
    tiles = TileLoop(Tiling.flat(source.size, span))
    if target.is_contiguous:
        add_move(tiles, dtype, Pointer(out, target.offset * size), Pointer(input), source)
    else:
        flat = Pointer(input, source.offset * size)
        if not source.is_contiguous:
            add_move(tiles, dtype, flat := tiles.temporary(size), Pointer(input), source)
        add_move(tiles, dtype, flat, Pointer(out), target, writes=True)
    return tiles.finish(2 * source.size * size)
