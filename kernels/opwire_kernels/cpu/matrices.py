"""Matrix products: choosing a kernel for the shapes and strides, and cutting the work into units.

A unit is a block of the result, so the order of each element's additions never depends on the
units, nor on the threads. 16-bit operands are converted as they are read, never as a whole.
"""

import math

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_kernels.cpu import gemm, gemv
from opwire_kernels.cpu.compiler import KernelSpec
from opwire_kernels.cpu.kernel import Kernel, Loop
from opwire_kernels.cpu.product_units import Operand, Product, table_for
from opwire_kernels.tasks import Matmul

FEW_ROWS = 3
"""With no more rows than this, each is a vector that multiplies the matrix where it lies."""
UNITS_PER_THREAD = 4
LONG_PRODUCT = 1 << 28
"""With fewer products than this each thread gets half as many units, so that it packs less."""
MAX_UNIT_PRODUCTS = 1 << 29
"""A bound on a unit, where the shape allows, since a program stops only between units."""
MIN_HEIGHT = 16 * gemm.HEIGHT
"""With fewer rows than this, a unit spends much of its time packing `y`."""
COLUMN_GRAIN = 64
"""A unit's width is a multiple of this, which every CPU's register tile divides."""


def is_supported(task: Matmul) -> bool:
    """Partial sums are kept in the result, so that can't be a 16-bit float."""
    return dtypes.computed_as(task.dtype) is task.dtype


def matmul_kernel(task: Matmul, threads: int) -> Kernel:
    kernel = Kernel(2)
    kernel.allocate(task.dtype, math.prod(task.shape), is_output=True)
    x, y = (
        Operand(buffer, dtype, access)
        for buffer, (dtype, access) in enumerate(zip(task.operands, (task.x, task.y), strict=True))
    )
    if task.shape[-1] == 1:  # a column lies in memory as a row does
        x, y = y.transposed(), x.transposed()
    is_long = task.x.size * task.shape[-1] >= LONG_PRODUCT
    wanted = 1 if threads == 1 else threads * UNITS_PER_THREAD // (1 if is_long else 2)
    build = _by_vectors if x.rows.length <= FEW_ROWS else _by_blocks
    kernel.loops.append(build(x, y, task.dtype, -(-wanted // math.prod(task.shape[:-2])), threads))
    return kernel


def _by_blocks(x: Operand, y: Operand, dtype: DType, units: int, threads: int) -> Loop:
    rows, depth, columns = x.rows.length, x.columns.length, y.columns.length
    step = _share(depth, -(-depth // gemm.DEPTH), 1)
    # With few rows, `y` streams through the cache while it is packed, and needs half of it.
    panel = gemm.PANEL_BYTES // (2 if rows < MIN_HEIGHT else 1)
    widest = max(panel // (gemm.DEPTH * dtype.itemsize), COLUMN_GRAIN)
    # Each unit reads its rows of `x` and its columns of `y` for itself. These are about the cycles
    # that that takes for an element, and the grid of units is the one with the least total.
    x_cost = rows * (0.1 if _is_row_major(x) and x.dtype is dtype else 0.8)
    y_cost = columns * (0.25 if _is_row_major(y) else 0.6)
    least = -(-columns // widest)
    grids = [
        (-(-units // n), n)
        for n in range(least, max(min(units, columns // COLUMN_GRAIN), least) + 1)
    ]
    down, across = min(grids, key=lambda grid: grid[0] * y_cost + grid[1] * x_cost)
    down = max(down, rows * depth * min(columns, widest) // MAX_UNIT_PRODUCTS)
    height, width = _share(rows, down, gemm.HEIGHT), _share(columns, across, COLUMN_GRAIN)
    height = max(height, min(rows, MIN_HEIGHT))
    product = Product(x.dtype, y.dtype, dtype, _is_row_major(x), _is_row_major(y))
    scratch = gemm.scratch_elements(step, width) * dtype.itemsize
    spec = gemm.multiply, product, columns * dtype.itemsize <= gemm.NARROW_BYTES
    return _loop(spec, x, y, dtype, height, width, step, scratch)


def _by_vectors(x: Operand, y: Operand, dtype: DType, units: int, threads: int) -> Loop:
    depth, columns = x.columns.length, y.columns.length
    is_row_major = _is_row_major(y) and columns > 1
    if is_row_major:  # wide units read long runs of memory, so there are as few as will do
        across = max(min(units, threads), -(-columns * dtype.itemsize // gemv.SUMS_BYTES))
    else:
        across = 8 * units
    width = _share(columns, max(across, depth * columns // (MAX_UNIT_PRODUCTS >> 4)), 16)
    product = Product(x.dtype, y.dtype, dtype, x.columns.stride == 1, is_row_major)
    if is_row_major:
        spec = gemv.sum_of_rows, product._replace(x_is_row_major=True)
        return _loop(spec, x, y, dtype, FEW_ROWS, width, depth, 0)
    step = min(depth, gemv.DEPTH)
    scratch = FEW_ROWS * step * dtype.itemsize
    return _loop((gemv.dot_products, product), x, y, dtype, FEW_ROWS, width, step, scratch)


def _loop(
    spec: KernelSpec,
    x: Operand,
    y: Operand,
    dtype: DType,
    height: int,
    width: int,
    step: int,
    scratch_bytes: int,
) -> Loop:
    rows, depth, columns = x.rows.length, x.columns.length, y.columns.length
    batch = x.access.size // (rows * depth)
    units = batch * -(-rows // height) * -(-columns // width)
    products = batch * rows * depth * columns * max(dtype.itemsize // 4, 1)
    moved = x.access.size * x.dtype.itemsize + y.access.size * y.dtype.itemsize
    work = products // (3 if dtype.inexact else 1) + moved + batch * rows * columns * dtype.itemsize
    return Loop(spec, table_for(x, y, height, width, step), units, work, scratch_bytes)


def _is_row_major(operand: Operand) -> bool:
    return operand.columns.stride == 1


def _share(length: int, parts: int, grain: int) -> int:
    """The length of each of about so many equal parts, as a multiple of `grain`."""
    return -(-length // (parts * grain)) * grain
