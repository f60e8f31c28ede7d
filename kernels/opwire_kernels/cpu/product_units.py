"""What the kernels of matrix products share: their table, and each unit's part of the arrays."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from opwire_core.dtypes import DType, int64
from opwire_kernels.access import Access, Axis
from opwire_kernels.arithmetic.complexes import Complex, Element
from opwire_kernels.arithmetic.conversions import convert, dtype_of, number
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.vectors import WORD, ActiveLanes, load, words
from opwire_kernels.language import (
    Value,
    Variable,
    break_if,
    fma,
    loop,
    minimum,
    parameter,
    repeat,
    tree_map,
    where,
)

_HEAD_WORDS = 17
"""The words that `table_for` writes before the batch's axes."""


class Operand(NamedTuple):
    buffer: int
    dtype: DType
    access: Access
    is_cached: bool
    """Whether it is likely to be in a cache. That must not decide the order of any additions."""

    @property
    def rows(self) -> Axis:
        return self.access.axes[-2]

    @property
    def columns(self) -> Axis:
        return self.access.axes[-1]

    @property
    def is_row_major(self) -> bool:
        return self.columns.stride == 1

    @property
    def has_dense_columns(self) -> bool:
        """Whether the columns of a column-major matrix lie end to end."""
        return self.columns.stride == self.rows.length

    def transposed(self) -> "Operand":
        axes = *self.access.axes[:-2], self.columns, self.rows
        return self._replace(access=self.access.with_axes(axes))


class Product(NamedTuple):
    """What a kernel is compiled for. An operand that is not row-major is column-major."""

    x: DType
    y: DType
    dtype: DType
    x_is_row_major: bool
    y_is_row_major: bool
    prefetches: bool = True
    """Whether to prefetch the operands that are read where they lie. That slows cached ones."""


class Cut(NamedTuple):
    """How a product is cut into units, each of `height` by `width` results."""

    height: int
    width: int
    step: int
    """The terms of each sum that a unit takes at a time."""
    panel: int = 0
    """The columns of `y` that a unit packs at a time."""
    parts: int = 1
    """How many units share the terms of each sum. Each part has a matrix of results of its own."""


def table_for(x: Operand, y: Operand, cut: Cut) -> list[int]:
    table = [x.rows.length, x.columns.length, y.columns.length, *cut]
    for each in x, y:
        elements = each.access.offset, each.rows.stride, each.columns.stride
        table += [each.buffer, *(count * each.dtype.itemsize for count in elements)]
    batch = list(zip(x.access.axes[:-2], y.access.axes[:-2], strict=True))
    batch = batch or [(Axis(1, 0), Axis(1, 0))]
    table.append(len(batch))
    for left, right in reversed(batch):
        table += [left.length, left.stride * x.dtype.itemsize, right.stride * y.dtype.itemsize]
    return table


class Matrix(NamedTuple):
    """A matrix in memory, in a kernel that is being recorded. Its steps are in bytes."""

    dtype: DType
    address: Value
    row_step: Value | int
    column_step: Value | int

    def at(self, row: Value | int, column: Value | int) -> Value:
        return self.address + row * self.row_step + column * self.column_step

    def from_(self, row: Value | int, column: Value | int) -> "Matrix":
        return self._replace(address=self.at(row, column))

    def transposed(self) -> "Matrix":
        return self._replace(row_step=self.column_step, column_step=self.row_step)

    def read(
        self, dtype: DType, address: Value, lanes: int = 1, active: ActiveLanes | None = None
    ) -> Element:
        """Consecutive elements, converted to `dtype`. Lanes that are not `active` get 0."""
        return convert(load(self.dtype, address, lanes, active), dtype)


class Unit(NamedTuple):
    """`out = x @ y`, where `out` has so many rows and columns."""

    x: Matrix
    y: Matrix
    out: Matrix
    rows: Value
    columns: Value
    depth: Value
    step: Value
    panel: Value
    scratch: Value
    batch_steps: tuple[Value, Value]
    """The bytes from `x` and `y` to those of the next matrix along the batch's last axis."""
    prefetches: bool


def units(product: Product) -> Iterator[Unit]:
    """Record a kernel's parameters, and its loop over units."""
    table, frame, scratch, first, stop = (parameter(int64) for _ in range(5))
    rows, depth, columns, height, width, step, panel, parts, *operands, rank = words(
        table, _HEAD_WORDS
    )
    down, across = (rows + height - 1) // height, (columns + width - 1) // width
    size, share = product.dtype.itemsize, (depth + parts - 1) // parts
    last_length, x_batch_step, y_batch_step = words(batch_axes := table + _HEAD_WORDS * WORD, 3)
    x_steps = _steps(product.x, operands[2:4], is_row_major=product.x_is_row_major)
    y_steps = _steps(product.y, operands[6:8], is_row_major=product.y_is_row_major)
    following = Variable(first)
    with repeat():
        break_if((unit := following.value) >= stop)
        row, column = unit % down * height, unit // down % across * width
        matrix = unit // down // across
        batch, term = matrix // parts, matrix % parts * share
        starts = tuple(load(int64, frame + operands[k] * WORD) + operands[k + 1] for k in (0, 4))
        x, y = _in_batch(batch_axes, rank, batch, starts)
        out = load(int64, frame + 2 * WORD) + matrix * rows * columns * size
        # Whole matrices along the batch's last axis are found by steps, which spares the divisions.
        in_axis = minimum(last_length - batch % last_length, stop - unit)
        count = where(down * across * parts == 1, in_axis, 1)
        following.value = unit + count
        for k in loop(0, count):
            own_x = Matrix(product.x, x + k * x_batch_step, *x_steps)
            own_y = Matrix(product.y, y + k * y_batch_step, *y_steps)
            own_out = Matrix(product.dtype, out + k * (rows * columns * size), columns * size, size)
            yield Unit(
                own_x.from_(row, term),
                own_y.from_(term, column),
                own_out.from_(row, column),
                minimum(rows - row, height),
                minimum(columns - column, width),
                minimum(depth - term, share),
                step,
                panel,
                scratch,
                (x_batch_step, y_batch_step),
                product.prefetches,
            )


def _steps(
    dtype: DType, given: Sequence[Value], *, is_row_major: bool
) -> tuple[Value | int, Value | int]:
    """A matrix's two steps, with the one that its order fixes as a constant."""
    return (given[0], dtype.itemsize) if is_row_major else (dtype.itemsize, given[1])


def _in_batch(axes: Value, rank: Value, index: Value, starts: Sequence[Value]) -> list[Value]:
    """The addresses of `x` and `y` at a flat index of the batch, whose `axes` are in the table."""
    position = Variable((index, *starts))
    for axis in loop(0, rank):
        length, x_step, y_step = words(axes + axis * (3 * WORD), 3)
        rest, x, y = position.value
        position.value = rest // length, x + rest % length * x_step, y + rest % length * y_step
    return list(position.value[1:])


class TileSums:
    """The sums of one tile of a result, in registers: for each of its `rows`, some vectors."""

    def __init__(self, target: Target, dtype: DType, height: int, vectors: int) -> None:
        self._target, self._dtype, self._lanes = target, dtype, lanes_for(target, dtype)
        self.rows = [
            [Variable(number(0, dtype), self._lanes) for _ in range(vectors)] for _ in range(height)
        ]

    def add(self, addresses: Sequence[Value], factors: Sequence[Element]) -> None:
        """Add a term to each sum: the element at its row's address, times its vector's factor."""
        for address, totals in zip(addresses, self.rows, strict=True):
            element = tree_map(lambda part: part.splat(self._lanes), load(self._dtype, address))
            for factor, total in zip(factors, totals, strict=True):
                total.value = multiply_add(self._target, element, factor, total.value)

    def absorb(self, other: "TileSums") -> None:
        for total, own in zip(chain(*self.rows), chain(*other.rows), strict=True):
            total.value += own.value


def lanes_for(target: Target, dtype: DType) -> int:
    """The elements in one register, or for a complex dtype in one register for each part."""
    part = dtype.itemsize // 2 if dtype.numpy.kind == "c" else dtype.itemsize
    return target.vector_bytes // max(part, 4)


def registers_for(target: Target, dtype: DType) -> int:
    """How many vectors the registers hold. A complex one takes a register for each part."""
    return target.vector_registers // (2 if dtype.numpy.kind == "c" else 1)


def multiply_add(target: Target, x: Element, y: Element, total: Element) -> Element:
    """`x * y + total`, in one instruction for each real product where the CPU has that."""
    if isinstance(x, Complex):
        real = multiply_add(target, x.real, y.real, total.real)
        imag = multiply_add(target, x.real, y.imag, total.imag)
        return Complex(
            multiply_add(target, -x.imag, y.imag, real), multiply_add(target, x.imag, y.real, imag)
        )
    return fma(x, y, total) if target.has_fma and dtype_of(x).inexact else x * y + total
