"""Matrix products: choosing a kernel for the shapes and strides.

The shapes and strides alone fix the order of each element's additions, so it never depends on the
threads. 16-bit operands are converted as they are read, never as a whole.
"""

import math

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_kernels.access import Access
from opwire_kernels.cpu import gemm, gemv, small_gemm
from opwire_kernels.cpu import product_cuts as cuts
from opwire_kernels.cpu.addresses import CACHE_LINE
from opwire_kernels.cpu.copies import reordering_loop
from opwire_kernels.cpu.gemv import FEW_ROWS
from opwire_kernels.cpu.kernel import Kernel
from opwire_kernels.cpu.packing import TINY_DEPTH
from opwire_kernels.cpu.product_units import Operand
from opwire_kernels.cpu.vectors import WIDEST_LANES
from opwire_kernels.tasks import FUSED_SIZE, Matmul

STREAMED_ROWS = 128
"""The most rows of `x` for which `y` may be read where it lies, and never packed."""
SHALLOW_DEPTH = 16
"""So many rows of `y` can be read side by side, however long they are."""
DOTS_ROWS, DOTS_DEPTH = 16, 1 << 18
"""The most rows of `x` for which a column-major `y` may be read where it lies, and their most
terms, which keep a unit short.
"""
FOLDING_COST = 4
"""To fold each result's lanes is cheaper than to pack `y`, given this many terms for each row."""
TURNING_COST, TURNED_COLUMNS = 3, 32
"""A result may be worth transposing if its sums have this many terms for each of its columns, and
it has no more columns than this.
"""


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
        source = kernel.outputs.pop()
        out = kernel.allocate(task.dtype, turned.size, is_output=True)
        kernel.loops.append(reordering_loop(task.dtype, source, turned, out))
    return kernel


def _is_better_transposed(x: Operand, y: Operand) -> bool:
    """Whether `y` has few columns, and the result is cheap to turn round."""
    rows, depth, columns = x.rows.length, x.columns.length, y.columns.length
    if columns > TURNED_COLUMNS or depth < TURNING_COST * columns:
        return False
    if rows <= columns:  # It gains only if the rows of a narrow `y` become long dot products.
        are_row_major = x.is_row_major and y.is_row_major
        return are_row_major and rows > 1 and columns <= FEW_ROWS and depth > gemv.SHORT_DEPTH
    if x.is_row_major and columns > FEW_ROWS:
        return columns <= 2 * FEW_ROWS and _may_take_dots(y.transposed(), x.transposed())
    return columns <= FEW_ROWS or rows >= WIDEST_LANES  # A column-major `x` is slow to pack.


def _product(x: Operand, y: Operand, dtype: DType, units: int) -> Kernel:
    rows, is_small = x.rows.length, _is_small(x, y, dtype)
    if _has_tiny_columns(y) and rows <= FEW_ROWS:
        return cuts.by_tiny_columns(x, y, dtype, units)
    if _may_take_dots(x, y):
        return cuts.by_columns(x, y, dtype, units)
    # Where both kernels fit, many rows go to the one for a small `y`. It prefetches the next
    # pair of matrices, which pays only if the present pair takes a while.
    is_narrow = y.columns.length <= cuts.STREAMED_COLUMNS
    has_many_rows = rows > (small_gemm.FITTED_ROWS if is_narrow else 2 * small_gemm.HEIGHT)
    if _may_stream(x, y, dtype) and not (is_small and has_many_rows):
        is_cached = y.access.size * y.dtype.itemsize <= small_gemm.CACHED_BYTES
        return cuts.unblocked(x, y, dtype, units, "cache" if is_cached else "memory")
    if is_small:
        return cuts.unblocked(x, y, dtype, units, "small")
    if rows > FEW_ROWS:
        return cuts.by_blocks(x, y, dtype, units)
    if y.rows.stride == 1:
        return cuts.by_columns(x, y, dtype, units)
    return cuts.by_rows(x, y, dtype, units)


def _has_tiny_columns(y: Operand) -> bool:
    """Whether a large `y` has many columns of a few elements, such as points or pixels."""
    are_tiny = y.rows.stride == 1 and y.rows.length <= 2 * TINY_DEPTH
    return are_tiny and y.columns.length >= WIDEST_LANES and y.access.size >= FUSED_SIZE


def _may_take_dots(x: Operand, y: Operand) -> bool:
    """Whether `y` has long columns, and `x` only a few groups of rows."""
    rows = max(x.rows.length, FEW_ROWS)
    has_long_columns = y.rows.stride == 1 and FOLDING_COST * rows <= y.rows.length <= DOTS_DEPTH
    return has_long_columns and rows <= DOTS_ROWS


def _is_small(x: Operand, y: Operand, dtype: DType) -> bool:
    """Whether `y` fits the first-level cache, and `x` has the rows to repay any packing of it."""
    depth = y.rows.length
    return (
        x.rows.length >= (2 if y.is_row_major else small_gemm.HEIGHT)
        and depth <= gemm.DEPTH
        and depth * y.columns.length * dtype.itemsize <= small_gemm.MAX_BYTES
        and _has_compact_rows(x)
    )


def _may_stream(x: Operand, y: Operand, dtype: DType) -> bool:
    """Whether `x` has so few rows that `y` is best read where it lies."""
    rows, depth, columns = x.rows.length, y.rows.length, y.columns.length
    parts = cuts.streamed_parts(x, y)
    if not (y.is_row_major and rows <= STREAMED_ROWS and _has_compact_rows(x, parts)):
        return False
    converted_bytes = small_gemm.scratch_elements(depth // parts, rows) * dtype.itemsize
    if x.dtype is not dtype and converted_bytes > small_gemm.MAX_STREAMED_BYTES:
        return False
    has_few_tiles = rows <= small_gemm.FITTED_ROWS
    most_bytes = small_gemm.MAX_STREAMED_BYTES // (1 if has_few_tiles else 2)
    stays_cached = depth // parts * columns * y.dtype.itemsize <= most_bytes
    if rows > 1 and columns <= cuts.STREAMED_COLUMNS:
        return has_few_tiles or stays_cached
    if columns < WIDEST_LANES or (rows == 1 and columns > small_gemm.WIDE_COLUMNS):
        return False
    return depth <= SHALLOW_DEPTH or (has_few_tiles and stays_cached)


def _has_compact_rows(x: Operand, parts: int = 1) -> bool:
    """Whether the elements in each part of a row are too close, or too few, to evict each other."""
    depth, step = x.columns.length, x.columns.stride * x.dtype.itemsize
    are_close = step <= CACHE_LINE or depth // parts * step <= small_gemm.MAX_ROW_SPAN
    return are_close or depth <= SHALLOW_DEPTH
