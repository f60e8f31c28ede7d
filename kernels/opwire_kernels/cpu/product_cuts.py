"""Cutting a matrix product into units of work, for each of the kernels that multiply.

Threads may decide how the results are shared out, but never how a sum's terms are.
"""

from collections.abc import Callable

from opwire_core.dtypes import DType, Kind
from opwire_core.ops.sums import sum_
from opwire_core.recycling import PAGE
from opwire_kernels.cpu import gemm, gemv, grouped_dots, small_gemm
from opwire_kernels.cpu.compiler import KernelSpec
from opwire_kernels.cpu.gemv import FEW_ROWS
from opwire_kernels.cpu.kernel import Kernel, Loop
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.product_units import Cut, Operand, Product, table_for
from opwire_kernels.cpu.reductions.orders import CHUNK, order_of
from opwire_kernels.cpu.reductions.passes import Pass
from opwire_kernels.cpu.reductions.stages import add_reduction, tiling_for
from opwire_kernels.cpu.tiles import Pointer, TileLoop
from opwire_kernels.cpu.vectors import WIDEST_LANES
from opwire_kernels.tasks import FUSED_SIZE, AxisLayout

MAX_UNIT_PRODUCTS = 1 << 29
"""A bound on a unit, where the shape allows, since a program stops only between units."""
MIN_HEIGHT = 16 * gemm.HEIGHT
"""With fewer rows than this, a unit spends much of its time packing `y`."""
MAX_HEIGHT = 256 * gemm.HEIGHT
"""This bounds the scratch memory for a unit's packed rows of `x`."""
SMALL_HEIGHT = 256
"""The most rows of a unit whose `y` is small or narrow. They stay cached from strip to strip."""
MAX_PARTS = 16
"""Several units may each add a *part* of every sum's terms. A second loop then adds the parts."""
PART_ROWS, PART_BYTES = 64, 256 << 10
"""Where a vector multiplies a matrix, a part has at least this much of the matrix."""
PARTS_ROW_BYTES = 64 << 10
"""Each part adds a row of results to sum up, so the parts times a row's bytes stay within this."""
STREAMED_COLUMNS, STREAMED_PART = 64, 2048
"""The most columns of a narrow `y` that is streamed, and the fewest rows in a part of it."""
STREAMED_WIDTH = 1 << 14
"""About the most columns of a unit whose `y` is streamed."""
COLUMN_GRAIN = 64
"""A panel's width is a multiple of this, which every CPU's register tile divides."""
_TALL_ROWS = 96
"""From so many rows on, `y` is read mostly from the cache, and it is `x` that is waited for."""
_FEW_SUMS, _SPLIT_DEPTH = 5, 32
"""Up to so many vectors of results have their sums split, if those have at least so many terms."""
_SHORT_VECTORS = 16, 32
"""In bytes."""


def by_blocks(x: Operand, y: Operand, dtype: DType, units: int) -> Kernel:
    rows, depth, columns = x.rows.length, x.columns.length, y.columns.length
    # A deep product with few results, as a weight's gradient is, has its terms shared out.
    parts = _parts(depth // (2 * max(rows + columns, gemm.DEPTH)))
    step = _share(depth, parts * -(-depth // (parts * gemm.DEPTH)), 1)

    # Each unit reads its rows of `x` and its columns of `y` for itself, and the grid of units is
    # the one where that costs least. A row costs more, as units side by side contend for its cache
    # lines of the result.
    least_down = -(-rows // MAX_HEIGHT)
    needed = max(-(-rows * depth * columns // MAX_UNIT_PRODUCTS), least_down * parts)
    blocks = -(-_share(needed, 1, units) // parts)  # of the result; each has a unit for each part
    most_across = max(min(blocks, columns // COLUMN_GRAIN), 1)
    least_across = min(-(-blocks // max(rows // MIN_HEIGHT, 1)), most_across)
    grids = [(max(-(-blocks // n), least_down), n) for n in range(least_across, most_across + 1)]
    down, across = min(grids, key=lambda grid: 2 * grid[0] * columns + 3 * grid[1] * rows)
    height, width = _share(rows, down, gemm.HEIGHT), _share(columns, across, WIDEST_LANES)
    height = max(height, min(rows, MIN_HEIGHT))

    # Few rows wait mostly for `y`. They get small panels, since nothing prefetches the first.
    panel_bytes = gemm.PANEL_BYTES // (4 if rows < MIN_HEIGHT else 1)
    widest = max(panel_bytes // (gemm.DEPTH * dtype.itemsize), COLUMN_GRAIN)
    cut = Cut(height, width, step, _share(width, -(-width // widest), COLUMN_GRAIN), parts)
    product = Product(x.dtype, y.dtype, dtype, x.is_row_major, y.is_row_major)
    packs_x = not x.is_row_major or x.dtype is not dtype
    scratch = gemm.scratch_elements(step, cut.panel, height * packs_x) * dtype.itemsize
    spec = gemm.multiply, product, columns * dtype.itemsize <= gemm.NARROW_BYTES
    return _kernel(spec, x, y, dtype, cut, scratch)


def unblocked(x: Operand, y: Operand, dtype: DType, units: int, *, streams_y: bool) -> Kernel:
    rows, depth, columns = x.rows.length, x.columns.length, y.columns.length
    parts = streamed_parts(x, y)
    height, width, units = rows, columns, -(-units // parts)
    # Threads share the columns of a wide `y`, unless `x` has enough rows to share.
    if streams_y and columns > small_gemm.WIDE_COLUMNS and rows <= SMALL_HEIGHT:
        width = _share(columns, max(units, columns // STREAMED_WIDTH), COLUMN_GRAIN)
    else:
        down = _share(-(-rows // SMALL_HEIGHT), 1, units)
        height = _share(rows, down, 2 * small_gemm.HEIGHT)
    cut = Cut(height, width, gemm.DEPTH, parts=parts)
    is_tall = rows >= _TALL_ROWS
    prefetches = not (y.is_cached or (streams_y and is_tall))
    product = Product(x.dtype, y.dtype, dtype, x.is_row_major, y.is_row_major, prefetches)
    scratch = 0 if streams_y else small_gemm.scratch_elements(depth, columns)
    if x.dtype is not dtype:
        scratch += small_gemm.scratch_elements(-(-depth // parts), cut.height)
    masks_y = streams_y and (columns - 1) % width + 1 < WIDEST_LANES
    has_few_sums = rows * -(-columns // WIDEST_LANES) <= _FEW_SUMS
    splits_sums = has_few_sums and depth >= _SPLIT_DEPTH and _is_large(x, y)
    follows_x = is_tall and not x.is_row_major and x.dtype is dtype
    variant = small_gemm.Variant(
        streams_y,
        masks_y,
        depth > gemm.DEPTH,
        _tile_height(x, y, streams_y),
        splits_sums,
        follows_x,
    )
    spec = small_gemm.multiply, product, variant
    scratch *= dtype.itemsize
    return _kernel(_for_lines(spec, columns, x, y, dtype), x, y, dtype, cut, scratch)


def _tile_height(x: Operand, y: Operand, streams_y: bool) -> int:
    """A few rows get tiles that they fill.

    Each tile reads a streamed `y` again, so there the fewest tiles win even over full ones.
    """
    has_spare_registers = y.columns.length <= 2 * WIDEST_LANES and y.dtype.kind is not Kind.COMPLEX
    rows, scale = x.rows.length, 2 if has_spare_registers else 1
    tiles = -(-rows // (scale * small_gemm.MAX_HEIGHT))
    fills_usual_tiles = not streams_y and rows % (scale * small_gemm.HEIGHT) == 0
    if tiles > small_gemm.FEW_TILES or fills_usual_tiles or not _is_large(x, y):
        return small_gemm.HEIGHT
    return _share(rows, tiles, 1)


def _is_large(x: Operand, y: Operand) -> bool:
    """Whether a product is worth compiling a kernel for its own lengths."""
    return max(x.access.size, y.access.size) >= FUSED_SIZE


def streamed_parts(x: Operand, y: Operand) -> int:
    """Few results are too few units, so their terms are shared out."""
    return _parts(x.columns.length // STREAMED_PART) if y.columns.length <= STREAMED_COLUMNS else 1


def by_rows(x: Operand, y: Operand, dtype: DType, units: int) -> Kernel:
    """Memory is read fastest in long runs, so threads share out the rows of a narrow matrix.

    A wide one is cut down its columns, into as few units as will do.
    """
    rows, depth, columns = x.rows.length, x.columns.length, y.columns.length
    row_bytes = columns * y.dtype.itemsize
    limits = depth // PART_ROWS, depth * row_bytes // PART_BYTES, PARTS_ROW_BYTES // row_bytes
    parts = _parts(min(limits))
    across = max(-(-units // parts), -(-rows * columns * dtype.itemsize // gemv.SUMS_BYTES))
    cut = Cut(FEW_ROWS, _vectors_width(y, across), depth, parts=parts)
    are_neighbours = y.dtype is dtype and columns > STREAMED_COLUMNS and row_bytes <= PAGE
    # A stream's prefetches would run on into any gaps between long rows.
    avoids_gaps = are_neighbours or columns <= WIDEST_LANES or y.rows.stride == columns
    product = Product(
        x.dtype, y.dtype, dtype, x.is_row_major, True, avoids_gaps and not y.is_cached
    )
    spec: KernelSpec = gemv.sum_of_rows, product
    if depth <= gemv.THIN_DEPTH and depth * columns >= FUSED_SIZE:
        spec = gemv.sum_of_few_rows, product, depth
    elif are_neighbours:
        spec = gemv.sum_of_neighbouring_rows, product
    return _kernel(_for_lines(spec, columns, x, y, dtype), x, y, dtype, cut)


def by_columns(x: Operand, y: Operand, dtype: DType, units: int) -> Kernel:
    """Threads share out the columns. Where those are few and long, they share their terms too."""
    depth, is_narrow = x.columns.length, y.columns.length < COLUMN_GRAIN
    parts = _parts(depth // gemv.DEPTH) if is_narrow else 1
    is_read_in_place = x.is_row_major and x.dtype is dtype
    units *= 2 if is_read_in_place else 1  # Otherwise each unit makes its own copy of `x`.
    across = -(-units // parts)
    if x.rows.length > gemv.MAX_HEIGHT:  # Each pass over some rows reads the unit's columns again.
        across = max(across, depth * y.columns.length * y.dtype.itemsize // gemm.PANEL_BYTES)
    width = _vectors_width(y, across)
    height = _share(x.rows.length, -(-x.rows.length // gemv.MAX_HEIGHT), 1)
    cut = Cut(x.rows.length, width, min(depth, gemv.DEPTH), parts=parts)
    spec = gemv.dot_products, _product_for_dots(x, y, dtype), height, _kind_of_columns(x, y)
    scratch = 0 if is_read_in_place else gemv.copy_elements(cut.height, cut.step) * dtype.itemsize
    return _kernel(_for_lines(spec, depth, x, y, dtype), x, y, dtype, cut, scratch)


def _kind_of_columns(x: Operand, y: Operand) -> gemv.Columns:
    if y.rows.length > gemv.SHORT_DEPTH // (2 if x.rows.length == 1 else 1):
        fits_a_page = y.rows.length * y.dtype.itemsize <= PAGE
        return "gapped" if fits_a_page and not y.has_dense_columns else "long"
    return "dense" if y.has_dense_columns else "spread"


def by_groups_of_rows(x: Operand, y: Operand, dtype: DType, units: int) -> Kernel:
    """Each unit makes its own copy of `x`, so they are as few as will do."""
    rows, depth = x.rows.length, x.columns.length
    groups = -(-rows // grouped_dots.GROUP)
    in_tile = _share(groups, -(-groups // grouped_dots.MAX_GROUPS), 1)
    spec = grouped_dots.multiply, _product_for_dots(x, y, dtype), in_tile
    scratch = grouped_dots.scratch_elements(rows, depth) * dtype.itemsize
    across = max(units, -(-rows * depth * y.columns.length // MAX_UNIT_PRODUCTS))
    cut = Cut(rows, _share(y.columns.length, across, WIDEST_LANES), depth)
    return _kernel(spec, x, y, dtype, cut, scratch)


def _product_for_dots(x: Operand, y: Operand, dtype: DType) -> Product:
    """The `Product` of a kernel that reads a column-major `y` where it lies.

    To prefetch short columns costs little if they are cached, and saves half the time if not. A
    lone row only waits for `y`, so it gains by skipping gaps, and loses by fetching them.
    """
    kind = _kind_of_columns(x, y)
    if x.rows.length == 1 and not y.has_dense_columns:
        prefetches = kind != "long"
    else:
        prefetches = kind in gemv.SHORT_COLUMNS or not y.is_cached
    return Product(x.dtype, y.dtype, dtype, x.is_row_major, False, prefetches)


def by_tiny_columns(x: Operand, y: Operand, dtype: DType, units: int) -> Kernel:
    product, depth = Product(x.dtype, y.dtype, dtype, x.is_row_major, False), x.columns.length
    cut = Cut(FEW_ROWS, _vectors_width(y, max(units, y.columns.length // STREAMED_WIDTH)), depth)
    return _kernel((gemv.tiny_dot_products, product, depth, y.has_dense_columns), x, y, dtype, cut)


def _for_lines(spec: KernelSpec, length: int, x: Operand, y: Operand, dtype: DType) -> KernelSpec:
    """A kernel whose vectors lie along lines of this length, with vectors no longer than need be.

    A masked vector touches all the cache lines that a whole one would.
    """
    nbytes = next((n for n in _SHORT_VECTORS if length * dtype.itemsize <= n), None)
    return (_with_short_vectors, nbytes, *spec) if nbytes and _is_large(x, y) else spec


def _with_short_vectors(
    target: Target, nbytes: int, record: Callable[..., None], *args: object
) -> None:
    record(target._replace(most_vector_bytes=nbytes), *args)


def _parts(most: int) -> int:
    """A power of two, which threads share evenly. It must follow from the shapes alone."""
    return 1 << max(min(most, MAX_PARTS).bit_length() - 1, 0)


def _vectors_width(y: Operand, across: int) -> int:
    least = y.rows.length * y.columns.length // (MAX_UNIT_PRODUCTS >> 4)
    return _share(y.columns.length, max(across, least), WIDEST_LANES)


def _kernel(
    spec: KernelSpec, x: Operand, y: Operand, dtype: DType, cut: Cut, scratch_bytes: int = 0
) -> Kernel:
    rows, depth, columns = x.rows.length, x.columns.length, y.columns.length
    results = AxisLayout(x.access.size // (rows * depth), cut.parts, rows * columns)
    units = results.outer * cut.parts * -(-rows // cut.height) * -(-columns // cut.width)
    products = x.access.size * columns * max(dtype.itemsize // 4, 1)
    moved = x.access.size * x.dtype.itemsize + y.access.size * y.dtype.itemsize
    work = products // (3 if dtype.inexact else 1) + moved + results.size * dtype.itemsize
    kernel = Kernel(2, loops=[Loop(spec, table_for(x, y, cut), units, work, scratch_bytes)])
    parts = kernel.allocate(dtype, results.size, is_output=cut.parts == 1)
    if cut.parts > 1:
        total = Pointer(kernel.allocate(dtype, results.size // cut.parts, is_output=True))
        order = order_of(sum_.name, dtype, results)
        tiles = TileLoop(tiling_for(results, 4 * CHUNK, order, only_reduces=True))
        adding = Pass(sum_.name, dtype, dtype, False, False)
        add_reduction(tiles, adding, results, cut.parts, [Pointer(parts), total], order)
        kernel.loops.append(tiles.finish(results.size * dtype.itemsize))
    return kernel


def _share(length: int, parts: int, grain: int) -> int:
    """The length of each of about so many equal parts, as a multiple of `grain`."""
    return -(-length // (parts * grain)) * grain
