"""A copy: each move is a loop over tiles, which go straight from one buffer to the other."""

from opwire_core.dtypes import DType
from opwire_kernels.access import Access
from opwire_kernels.cpu.kernel import InPlace, Kernel, Loop
from opwire_kernels.cpu.moves import add_move, elements_to_transpose
from opwire_kernels.cpu.tiles import Pointer, TileLoop, Tiling
from opwire_kernels.tasks import Copy, Move

TILE = 1 << 13
"""The elements of a tile, where tiles pass through scratch memory."""
DIRECT_TILE_BYTES = 128 << 10
"""Any other tile is long, since `memmove` takes a while to get up to speed."""


def copy_kernel(task: Copy, inputs: int | None = None) -> Kernel:
    """`inputs` is the number of the kernel's inputs, if the copy is only the start of a task."""
    kernel = Kernel(inputs or len(task.moves))
    out = kernel.allocate(task.dtype, task.size, is_output=True)
    kernel.loops += [move_loop(task.dtype, *each, out) for each in enumerate(task.moves)]
    whole = Access.flat(task.size)
    if task.moves[0] == Move(whole, whole) and (inputs or len(task.moves) > 1):
        kernel.in_place.append(InPlace(out, 0, skipped_loops=1))
    return kernel


def move_loop(dtype: DType, input: int, move: Move, out: int) -> Loop:
    size = move.source.size
    is_direct = move.source.is_contiguous or move.target.is_contiguous
    tile = DIRECT_TILE_BYTES // dtype.itemsize if is_direct else TILE
    span = min(elements_to_transpose(move.source, dtype) or tile, size)
    tiles = TileLoop(Tiling.flat(size, span))
    add_copy(tiles, dtype, move, Pointer(input), Pointer(out))
    return tiles.finish(2 * size * dtype.itemsize)


def reordering_loop(dtype: DType, input: int, access: Access, out: int) -> Loop:
    """Fill `out` with the elements of `input`, in the order in which `access` reads them."""
    return move_loop(dtype, input, Move(access, Access.flat(access.size)), out)


def add_copy(tiles: TileLoop, dtype: DType, move: Move, input: Pointer, out: Pointer) -> None:
    """Add the stages of one move. If both its ends are strided, it goes through scratch memory."""
    (source, target), size = move, dtype.itemsize
    if target.is_contiguous:
        add_move(tiles, dtype, out.plus(target.offset * size), input, source)
    elif source.is_contiguous:
        add_move(tiles, dtype, input.plus(source.offset * size), out, target, writes=True)
    else:
        add_move(tiles, dtype, flat := tiles.temporary(size), input, source)
        add_move(tiles, dtype, flat, out, target, writes=True)
        tiles.release(flat)
