"""Matrix products: choosing a kernel for the shapes and strides, and cutting the work into units.

The shapes and strides alone fix the order of each element's additions, so it never depends on the
threads. 16-bit operands are converted as they are read, never as a whole.
"""

import math
from collections.abc import Callable

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.ops.sums import sum_
from opwire_kernels.access import Access
from opwire_kernels.cpu import gemm, gemv, small_gemm
from opwire_kernels.cpu.compiler import KernelSpec
from opwire_kernels.cpu.copies import move_loop
from opwire_kernels.cpu.gemv import FEW_ROWS
from opwire_kernels.cpu.kernel import Kernel, Loop
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.packing import SLACK
from opwire_kernels.cpu.product_units import Cut, Operand, Product, table_for
from opwire_kernels.cpu.reductions.orders import CHUNK, order_of
from opwire_kernels.cpu.reductions.passes import Pass
from opwire_kernels.cpu.reductions.stages import add_reduction, tiling_for
from opwire_kernels.cpu.tiles import Pointer, TileLoop
from opwire_kernels.tasks import FUSED_SIZE, AxisLayout, Matmul, Move

MAX_UNIT_PRODUCTS = 1 << 29
"""A bound on a unit, where the shape allows, since a program stops only between units."""
MIN_HEIGHT = 16 * gemm.HEIGHT
"""With fewer rows than this, a unit spends much of its time packing `y`."""
MAX_HEIGHT = 256 * gemm.HEIGHT
"""This bounds the scratch memory for a unit's packed rows of `x`."""
SMALL_HEIGHT = 256
"""The most rows of a unit whose `y` is small. They stay in the cache from strip to strip."""
MAX_PARTS = 16
"""Several units may each add a *part* of every sum's terms. A second loop then adds the parts."""
PART_ROWS, PART_BYTES = 64, 256 << 10
"""Where a vector multiplies a matrix, a part has at least this much of the matrix."""
PARTS_ROW_BYTES = 64 << 10
"""Each part adds a row of results to sum up, so the parts times a row's bytes stay within this."""
STREAMED_ROWS, STREAMED_COLUMNS, STREAMED_PART = 32, 64, 2048
"""The most rows and columns of a deep product that is never packed; and a part's fewest terms."""
TURNING_COST = 8
"""A result is worth transposing if its sums have this many terms for each of its columns."""
COLUMN_GRAIN = 64
"""A panel's width is a multiple of this, which every CPU's register tile divides."""
_SHORT_VECTORS = 16, 32
"""In bytes."""


def is_supported(task: Matmul) -> bool:
    """Partial sums are kept in the result, so that can't be a 16-bit float."""
    return dtypes.computed_as(task.dtype) is task.dtype


def matmul_kernel(task: Matmul, threads: int) -> Kernel:
    x, y = (
        Operand(buffer, dtype, access)
        for buffer, (dtype, access) in enumerate(zip(task.operands, (task.x, task.y), strict=True))
    )
    # The fewest units for each matrix that threads share evenly. Four to a thread is even enough.
    batch, (rows, columns) = math.prod(task.shape[:-2]), task.shape[-2:]
    units = min(threads // math.gcd(threads, batch), -(-4 * threads // batch))
    if columns > 1 and not _is_better_transposed(x, y):
        return _product(x, y, task.dtype, units)
    kernel = _product(y.transposed(), x.transposed(), task.dtype, units)
    if columns > 1:  # A lone column lies in memory as a row does.
        turned = Access.dense((batch, columns, rows)).permuted([0, 2, 1]).coalesced()
        move, source = Move(turned, Access.flat(turned.size)), kernel.outputs.pop()
        out = kernel.allocate(task.dtype, turned.size, is_output=True)
        kernel.loops.append(move_loop(task.dtype, source, move, out))
    return kernel


def _is_better_transposed(x: Operand, y: Operand) -> bool:
    """Whether `y` has too few columns to fill a vector, and the result is cheap to turn round."""
    rows, depth, columns = x.rows.length, x.columns.length, y.columns.length
    if columns > 2 * FEW_ROWS or rows <= columns or depth < TURNING_COST * columns:
        return False
    if columns <= FEW_ROWS or _may_take_dots(y.transposed(), x.transposed()):
        return True
    return not _is_row_major(x) and rows >= SLACK


def _product(x: Operand, y: Operand, dtype: DType, units: int) -> Kernel:
    if _may_take_dots(x, y):
        return _by_columns(x, y, dtype, units)
    if _is_small(x, y, dtype):
        return _unblocked(x, y, dtype, units, "small")
    if _may_stream(x, y):
        is_cached = y.access.size * y.dtype.itemsize <= small_gemm.CACHED_BYTES
        return _unblocked(x, y, dtype, units, "cache" if is_cached else "memory")
    if x.rows.length > FEW_ROWS:
        return _by_blocks(x, y, dtype, units)
    if y.rows.stride == 1:
        return _by_columns(x, y, dtype, units)
    return _by_rows(x, y, dtype, units)


def _may_take_dots(x: Operand, y: Operand) -> bool:
    """Whether `y` has long columns, and stays in the cache for up to two groups of rows of `x`."""
    has_long_columns = y.rows.stride == 1 and y.rows.length > gemv.SHORT_DEPTH
    return has_long_columns and x.rows.length <= 2 * FEW_ROWS and _is_middling(y)


def _is_small(x: Operand, y: Operand, dtype: DType) -> bool:
    """Whether `y` fits the first-level cache, and `x` has the rows to repay any packing of it."""
    depth = y.rows.length
    return (
        x.rows.length >= (2 if _is_row_major(y) else small_gemm.HEIGHT)
        and depth <= gemm.DEPTH
        and depth * y.columns.length * dtype.itemsize <= small_gemm.MAX_BYTES
        and _has_compact_rows(x)
    )


def _may_stream(x: Operand, y: Operand) -> bool:
    """Whether `x` has so few rows that `y` is best read where it lies."""
    rows, columns = x.rows.length, y.columns.length
    if not (_is_row_major(y) and _has_compact_rows(x, _streamed_parts(x, y))):
        return False
    has_few_rows = columns >= SLACK and 1 < rows <= 2 * small_gemm.HEIGHT and _is_middling(y)
    return has_few_rows or (FEW_ROWS < rows <= STREAMED_ROWS and columns <= STREAMED_COLUMNS)


def _streamed_parts(x: Operand, y: Operand) -> int:
    """Few results are too few units, so their terms are shared out."""
    return _parts(x.columns.length // STREAMED_PART) if y.columns.length <= STREAMED_COLUMNS else 1


def _is_middling(y: Operand) -> bool:
    return y.rows.length * y.columns.length * y.dtype.itemsize <= small_gemm.MAX_STREAMED_BYTES


def _has_compact_rows(x: Operand, parts: int = 1) -> bool:
    """Whether the elements in each part of a row are too close, or too few, to evict each other."""
    span = x.columns.length // parts * x.columns.stride * x.dtype.itemsize
    return span <= small_gemm.MAX_ROW_SPAN or x.columns.length <= gemv.STREAMS


def _by_blocks(x: Operand, y: Operand, dtype: DType, units: int) -> Kernel:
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
    height, width = _share(rows, down, gemm.HEIGHT), _share(columns, across, 16)
    height = max(height, min(rows, MIN_HEIGHT))

    # With few rows, `y` streams through the cache while it is packed, and needs half of it.
    panel_bytes = gemm.PANEL_BYTES // (2 if rows < MIN_HEIGHT else 1)
    widest = max(panel_bytes // (gemm.DEPTH * dtype.itemsize), COLUMN_GRAIN)
    cut = Cut(height, width, step, _share(width, -(-width // widest), COLUMN_GRAIN), parts)
    product = Product(x.dtype, y.dtype, dtype, _is_row_major(x), _is_row_major(y))
    packs_x = not _is_row_major(x) or x.dtype is not dtype
    scratch = gemm.scratch_elements(step, cut.panel, height * packs_x) * dtype.itemsize
    spec = gemm.multiply, product, columns * dtype.itemsize <= gemm.NARROW_BYTES
    return _kernel(spec, x, y, dtype, cut, scratch)


def _unblocked(
    x: Operand, y: Operand, dtype: DType, units: int, y_source: small_gemm.Source
) -> Kernel:
    rows, depth, columns = x.rows.length, x.columns.length, y.columns.length
    parts = _streamed_parts(x, y)
    down = _share(-(-rows // SMALL_HEIGHT), 1, -(-units // parts))
    cut = Cut(_share(rows, down, 2 * small_gemm.HEIGHT), columns, gemm.DEPTH, parts=parts)
    product = Product(x.dtype, y.dtype, dtype, _is_row_major(x), _is_row_major(y))
    scratch = small_gemm.scratch_elements(depth, columns) if y_source == "small" else 0
    if x.dtype is not dtype:
        scratch += small_gemm.scratch_elements(-(-depth // parts), cut.height)
    spec = small_gemm.multiply, product, y_source, y_source != "small" and columns < SLACK
    return _kernel(
        _for_lines(spec, columns, x, y, dtype), x, y, dtype, cut, scratch * dtype.itemsize
    )


def _by_rows(x: Operand, y: Operand, dtype: DType, units: int) -> Kernel:
    """Memory is read fastest in long runs, so threads share out the rows of a narrow matrix.

    A wide one is cut down its columns, into as few units as will do.
    """
    rows, depth, columns = x.rows.length, x.columns.length, y.columns.length
    row_bytes = columns * y.dtype.itemsize
    limits = depth // PART_ROWS, depth * row_bytes // PART_BYTES, PARTS_ROW_BYTES // row_bytes
    parts = _parts(min(limits))
    sums_bytes = gemv.THIN_SUMS_BYTES if depth <= gemv.THIN_DEPTH else gemv.SUMS_BYTES
    across = max(-(-units // parts), -(-rows * columns * dtype.itemsize // sums_bytes))
    cut = Cut(FEW_ROWS, _vectors_width(y, across), depth, parts=parts)
    product = Product(x.dtype, y.dtype, dtype, _is_row_major(x), True)
    spec: KernelSpec = gemv.sum_of_rows, product
    if depth <= gemv.THIN_DEPTH and depth * columns >= FUSED_SIZE:
        spec = gemv.sum_of_few_rows, product, depth
    return _kernel(_for_lines(spec, columns, x, y, dtype), x, y, dtype, cut)


def _by_columns(x: Operand, y: Operand, dtype: DType, units: int) -> Kernel:
    """Threads share out the columns. Where those are few and long, they share their terms too."""
    depth, is_narrow = x.columns.length, y.columns.length < COLUMN_GRAIN
    parts = _parts(depth // gemv.DEPTH) if is_narrow else 1
    is_read_in_place = _is_row_major(x) and x.dtype is dtype
    units *= 2 if is_read_in_place else 1  # Otherwise each unit makes its own copy of `x`.
    width = _vectors_width(y, -(-units // parts))
    height = _share(x.rows.length, -(-x.rows.length // FEW_ROWS), 1)
    cut = Cut(height, width, min(depth, gemv.DEPTH), parts=parts)
    product = Product(x.dtype, y.dtype, dtype, _is_row_major(x), False)
    spec = gemv.dot_products, product, height, depth <= gemv.SHORT_DEPTH
    scratch = 0 if is_read_in_place else height * (cut.step + SLACK) * dtype.itemsize
    return _kernel(_for_lines(spec, depth, x, y, dtype), x, y, dtype, cut, scratch)


def _for_lines(spec: KernelSpec, length: int, x: Operand, y: Operand, dtype: DType) -> KernelSpec:
    """A kernel whose vectors lie along lines of this length, with vectors no longer than need be.

    A masked vector touches all the cache lines that a whole one would. But only a large product is
    worth compiling another kernel.
    """
    nbytes = next((n for n in _SHORT_VECTORS if length * dtype.itemsize <= n), None)
    is_large = max(x.access.size, y.access.size) >= FUSED_SIZE
    return (_with_short_vectors, nbytes, *spec) if nbytes and is_large else spec


def _with_short_vectors(
    target: Target, nbytes: int, record: Callable[..., None], *args: object
) -> None:
    record(target._replace(most_vector_bytes=nbytes), *args)


def _parts(most: int) -> int:
    """A power of two, which threads share evenly. It must follow from the shapes alone."""
    return 1 << max(min(most, MAX_PARTS).bit_length() - 1, 0)


def _vectors_width(y: Operand, across: int) -> int:
    least = y.rows.length * y.columns.length // (MAX_UNIT_PRODUCTS >> 4)
    return _share(y.columns.length, max(across, least), 16)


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


def _is_row_major(operand: Operand) -> bool:
    return operand.columns.stride == 1


def _share(length: int, parts: int, grain: int) -> int:
    """The length of each of about so many equal parts, as a multiple of `grain`."""
    return -(-length // (parts * grain)) * grain
