"""Matrix products: choosing a kernel for the shapes and strides.

The shapes and strides alone fix the order of each element's additions, so it never depends on the
threads. 16-bit operands are converted as they are read, never as a whole.
"""

import math
from collections.abc import Iterable, Sequence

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
from opwire_kernels.tasks import FUSED_SIZE, Matmul, Task

CACHED_BYTES = 8 << 20
"""So much is likely to stay in a cache from one run of a plan to the next."""
STREAMED_ROWS = 128
"""Up to so many rows of `x`, a `y` that is shallow, or has short rows, is not worth packing."""
SHALLOW_DEPTH = 16
"""So many rows of `y` can be read side by side, however long they are."""
SMALL_SIDE = 32
"""An `x` with no more rows and columns than this can't repay packing a `y` that stays cached."""
FEW_TERMS = 12
"""With no more terms than this, to store a result takes about as long as to compute it."""
DOTS_ROWS, DOTS_DEPTH = 18, 1 << 18
"""The most rows of `x` that `gemv.dot_products` takes, and their most terms, which keep a unit
short. A narrow `y`, which is dear to pack, may meet twice the rows.
"""
GROUPED_ROWS, GROUPED_BYTES = 48, 320 << 10
"""The largest `x` that `grouped_dots` takes. Its copy must stay in the cache."""
FOLDING_COST = 4
"""To fold each result's lanes is cheaper than to pack `y`, given this many terms for each row."""
COPYING_COST = 2
"""A narrow `y` is worth copying column by column, given this many rows of `x` for each column, and
for each pass that its dot products take.
"""
TURNING_COST, TURNED_COLUMNS = 3, 48
"""A result may be worth transposing if its sums have about this many terms for each of its
columns, and it has no more columns than this.
"""
CACHE_SETS_BYTES, CACHED_ROW_BYTES = 64 << 10, 256 << 10
"""After the first of these, the sets of the second-level cache repeat. The second is how much of
that cache a row of a column-major `x` may take.
"""


def is_supported(task: Matmul) -> bool:
    """Partial sums are kept in the result, so that can't be a 16-bit float."""
    return dtypes.computed_as(task.dtype) is task.dtype


def cached_products(tasks: Sequence[Task], launches: Iterable[int]) -> list[bool]:
    """Which of a plan's tasks are products whose matrices are likely to be in the cache.

    That is all of them or none, by their bytes in all. So a model's weights don't count as cached,
    however small each is. `launches` has the number of the task that each launch runs.
    """
    sizes = [_bytes_touched(task) if isinstance(task, Matmul) else 0 for task in tasks]
    all_fit = sum(map(sizes.__getitem__, launches)) <= CACHED_BYTES
    return [all_fit and size > 0 for size in sizes]


def _bytes_touched(task: Matmul) -> int:
    """A span counts the gaps of a slice, and a size the repeats of a broadcast."""
    operands = zip((task.x, task.y), task.operands, strict=True)
    read = sum(min(access.span, access.size) * dtype.itemsize for access, dtype in operands)
    return read + math.prod(task.shape) * task.dtype.itemsize


def matmul_kernel(task: Matmul, threads: int, is_cached: bool) -> Kernel:
    x, y = (
        Operand(buffer, dtype, access, is_cached)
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
    if columns >= rows or columns > TURNED_COLUMNS:
        return False
    if not x.is_row_major:  # It is slow to pack, but its columns fill vectors as they lie.
        if columns >= WIDEST_LANES:  # No lane is idle either way.
            return depth >= 2 * TURNING_COST * columns
        return depth >= columns and (columns <= FEW_ROWS or rows >= WIDEST_LANES)
    if columns <= FEW_ROWS:
        if _has_tiny_columns(x.transposed()):
            return depth >= 2 * columns
        return depth >= TURNING_COST * columns and rows > FEW_ROWS
    repays_folding = 2 * FOLDING_COST * columns <= depth <= DOTS_DEPTH
    passes = -(-columns // gemv.MAX_HEIGHT)
    repays_copying_y = rows >= COPYING_COST * columns * passes
    return passes <= 2 and repays_folding and repays_copying_y


def _product(x: Operand, y: Operand, dtype: DType, units: int) -> Kernel:
    rows = x.rows.length
    if _has_tiny_columns(y) and rows <= FEW_ROWS:
        return cuts.by_tiny_columns(x, y, dtype, units)
    if _may_group_rows(x, y, dtype):
        return cuts.by_groups_of_rows(x, y, dtype, units)
    if _may_take_dots(x, y):
        return cuts.by_columns(x, y, dtype, units)
    if _is_small(x, y, dtype):
        return cuts.unblocked(x, y, dtype, units, streams_y=_is_streamed_though_small(x, y, dtype))
    if _may_stream(x, y, dtype):
        return cuts.unblocked(x, y, dtype, units, streams_y=True)
    if rows > FEW_ROWS:
        return cuts.by_blocks(x, y, dtype, units)
    if y.rows.stride == 1:
        return cuts.by_columns(x, y, dtype, units)
    return cuts.by_rows(x, y, dtype, units)


def _has_tiny_columns(y: Operand) -> bool:
    """Whether a large `y` has many columns of a few elements, such as points or pixels."""
    are_tiny = y.rows.stride == 1 and y.rows.length <= 2 * TINY_DEPTH
    return are_tiny and y.columns.length >= WIDEST_LANES and y.access.size >= FUSED_SIZE


def _may_group_rows(x: Operand, y: Operand, dtype: DType) -> bool:
    """Whether a column-major `y` needs no converting, and has the columns to repay copying `x`."""
    rows, depth = x.rows.length, y.rows.length
    y_suits = y.rows.stride == 1 and y.dtype is dtype and y.columns.length > WIDEST_LANES
    x_is_small = rows <= GROUPED_ROWS and rows * depth * dtype.itemsize <= GROUPED_BYTES
    return y_suits and x_is_small and rows > gemv.MAX_HEIGHT and depth >= FOLDING_COST * rows


def _may_take_dots(x: Operand, y: Operand) -> bool:
    """Whether `y` has long columns, and `x` so few rows that a few passes take them all."""
    rows = max(x.rows.length, FEW_ROWS)
    has_long_columns = y.rows.stride == 1 and FOLDING_COST * rows <= y.rows.length <= DOTS_DEPTH
    is_narrow = y.columns.length < cuts.COLUMN_GRAIN
    return has_long_columns and rows <= DOTS_ROWS * (2 if is_narrow else 1)


def _is_small(x: Operand, y: Operand, dtype: DType) -> bool:
    """Whether `y` fits the first-level cache, and `x` has the rows to repay any packing of it."""
    depth = y.rows.length
    return (
        x.rows.length >= (2 if y.is_row_major else small_gemm.HEIGHT)
        and depth <= gemm.DEPTH
        and depth * y.columns.length * dtype.itemsize <= small_gemm.MAX_BYTES
        and _has_compact_rows(x)
    )


def _is_streamed_though_small(x: Operand, y: Operand, dtype: DType) -> bool:
    """The kernel for a small `y` prefetches the next pair of matrices, and its own results.

    That pays only if the present pair takes a while, and not where long rows are mostly stores.
    """
    depth, columns = y.rows.length, y.columns.length
    if columns > small_gemm.WIDE_COLUMNS and depth <= FEW_TERMS and y.dtype is dtype:
        return y.is_row_major
    most_rows = 2 * small_gemm.HEIGHT if columns >= WIDEST_LANES else STREAMED_ROWS
    return x.rows.length <= most_rows and _may_stream(x, y, dtype)


def _may_stream(x: Operand, y: Operand, dtype: DType) -> bool:
    """Whether `y` is best read where it lies, since it is narrow or meets few rows of `x`."""
    rows, depth, columns = x.rows.length, y.rows.length, y.columns.length
    parts = cuts.streamed_parts(x, y)
    if not (y.is_row_major and _has_compact_rows(x, parts)):
        return False
    converted_bytes = small_gemm.scratch_elements(depth // parts, rows) * dtype.itemsize
    if x.dtype is not dtype and converted_bytes > small_gemm.MAX_STREAMED_BYTES:
        return False
    has_few_tiles = rows <= small_gemm.FEW_TILES * small_gemm.MAX_HEIGHT
    most_bytes = small_gemm.MAX_STREAMED_BYTES // (1 if has_few_tiles else 2)
    stays_cached = depth // parts * columns * y.dtype.itemsize <= most_bytes
    if rows > 1 and columns <= cuts.STREAMED_COLUMNS:
        return has_few_tiles or stays_cached
    if columns < WIDEST_LANES or (rows == 1 and columns > small_gemm.WIDE_COLUMNS):
        return False
    if stays_cached and (has_few_tiles or max(rows, depth) <= SMALL_SIDE):
        return True
    lies_as_packed = y.rows.stride == columns <= small_gemm.WIDE_COLUMNS and y.dtype is dtype
    return rows <= STREAMED_ROWS and (depth <= SHALLOW_DEPTH or (lies_as_packed and stays_cached))


def _has_compact_rows(x: Operand, parts: int = 1) -> bool:
    """Whether the elements in each part of a row don't evict each other from the cache.

    The more twos there are in the step between them, the fewer of the cache's sets they can use.
    """
    depth, step = x.columns.length, x.columns.stride * x.dtype.itemsize
    room_of_each = max(math.gcd(step, CACHE_SETS_BYTES), CACHE_LINE)
    fit = depth // parts * room_of_each <= CACHED_ROW_BYTES
    return step <= CACHE_LINE or depth <= SHALLOW_DEPTH or fit
