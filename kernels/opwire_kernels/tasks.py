"""Tasks: the units of work that the planner hands to a back end.

A task reads and writes flat, contiguous buffers, none of them empty. Tasks hold no data and
compare by value, so a back end can cache what it compiles for one.
"""

from dataclasses import dataclass
from typing import NamedTuple

from opwire_core.dtypes import DType
from opwire_core.errors import DivisionByZeroError
from opwire_kernels.access import Access
from opwire_kernels.formulas import Formula

FUSED_SIZE = 1 << 16
"""Elements. A smaller region runs op by op, rather than wait for a kernel of its own."""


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
class Reduce:
    """Combine along the middle axis, by the reduction named `op`, and round once to `dtype`."""

    op: str
    layout: Layout
    dtype: DType


class Guard(NamedTuple):
    """What to say if a guarded instruction meets a division by zero."""

    op: str
    step: str

    def division_by_zero(self) -> DivisionByZeroError:
        cause = "integer 0 to a negative power" if self.op == "pow" else "integer division by zero"
        return DivisionByZeroError(f"{self.step}: {cause}; cast to a float dtype to get inf")


@dataclass(frozen=True, slots=True)
class Region:
    """A formula on each of `size` elements. Its outputs are stored or reduced as they come."""

    size: int
    formula: Formula
    accesses: tuple[Access | None, ...]
    """For each input, merged. None is a Python number, which comes as a 0-d NumPy array."""
    reductions: tuple[Reduce | None, ...]
    """For each output; all have one layout. None stores the output, which is no mere input."""
    guards: tuple[Guard, ...] = ()
    """For each guarded instruction."""

    @property
    def is_fused(self) -> bool:
        return self.size >= FUSED_SIZE

    @property
    def outputs(self) -> list[tuple[DType, int]]:
        """The dtype and size of each buffer that it makes."""
        return [
            (reduce.dtype, self.size // reduce.layout.length)
            if reduce
            else (self.formula.dtype_of(value), self.size)
            for value, reduce in zip(self.formula.outputs, self.reductions, strict=True)
        ]


class Window(NamedTuple):
    """Two merged accesses of one size. The target has no shifts, and meets no element twice."""

    source: Access
    target: Access


@dataclass(frozen=True, slots=True)
class Copy:
    """Fill a buffer of `size` elements from a window on each input. Later ones overwrite."""

    dtype: DType
    size: int
    windows: tuple[Window, ...]


Task = Region | Scan | Copy
