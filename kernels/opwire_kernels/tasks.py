"""Tasks: the units of work that the planner hands to a back end.

A task reads and writes flat, contiguous buffers, none of them empty. Tasks hold no data and
compare by value, so a back end can cache what it compiles for one.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from opwire_core.dtypes import DType
from opwire_core.errors import DivisionByZeroError
from opwire_core.graph import Shape


class Operand(NamedTuple):
    """An input of a region."""

    dtype: DType
    strides: tuple[int, ...] | None
    """In elements, for each axis of the region, and 0 where it is broadcast.

    None for a Python number, which is passed by value, as a 0-d NumPy array of `dtype`.
    """


class Instruction(NamedTuple):
    """Convert `args` to `work`, apply the kernel named `op`, and round the result to `dtype`.

    `args` index the region's values: its operands, then its instructions. The kernel of `cast` is
    the identity. Comparisons give bool, and `abs` a real; other kernels give `work`.
    """

    op: str
    args: tuple[int, ...]
    work: DType
    dtype: DType
    step: str = ""
    """Set where the kernel can meet an integer division by zero."""

    def division_by_zero(self) -> DivisionByZeroError:
        cause = "integer 0 to a negative power" if self.op == "pow" else "integer division by zero"
        return DivisionByZeroError(f"{self.step}: {cause}; cast to a float dtype to get inf")


@dataclass(frozen=True, slots=True)
class Region:
    """Elementwise instructions over one shape, to be run fused.

    Axes are merged where every operand allows it, so with no broadcast there is just one.
    """

    shape: Shape
    operands: tuple[Operand, ...]
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]
    """The values to store, which are always instructions."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def dtype_of(self, value: int) -> DType:
        count = len(self.operands)
        return (self.operands[value] if value < count else self.instructions[value - count]).dtype


class Layout(NamedTuple):
    """A buffer seen as `[outer, length, inner]`, for work along the middle axis."""

    outer: int
    length: int
    inner: int

    @property
    def size(self) -> int:
        return self.outer * self.length * self.inner


@dataclass(frozen=True, slots=True)
class Scan:
    """`cumprod`, `cumprod_gradient` or `recurrence`, as `opwire_core.ops.scans` defines them.

    Inputs and output share `dtype`. Integers, int32 and int64 alone, occur only in `cumprod`.
    """

    op: str
    layout: Layout
    dtype: DType
    exclusive: bool
    reverse: bool


@dataclass(frozen=True, slots=True)
class Sum:
    """The sum along the middle axis, carried in `widest(source)` and then cast to `dtype`."""

    layout: Layout
    source: DType
    dtype: DType


@dataclass(frozen=True, slots=True)
class Roll:
    """`out[i] = x[(i - shifts) % shape]`. An axis that is not shifted can only be the first.

    Unshifted axes are merged into the one before them, so there is at least one shift.
    """

    shape: Shape
    shifts: tuple[int, ...]
    dtype: DType


Task = Region | Scan | Sum | Roll
