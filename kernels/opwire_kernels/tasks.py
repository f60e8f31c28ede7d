"""Tasks: the units of work that the planner hands to a back end.

A task reads and writes flat, contiguous buffers, none of them empty. Tasks hold no data and
compare by value, so a back end can cache what it compiles for one.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from opwire_core.dtypes import DType
from opwire_core.errors import DivisionByZeroError, IndexOutOfRangeError
from opwire_core.ops.convolution import Slides
from opwire_kernels.access import Access
from opwire_kernels.formulas import Formula

FUSED_SIZE = 1 << 16
"""The fewest elements for which a region gets a kernel of its own.

A smaller region runs op by op, since compiling would take longer than fusion saves.
"""
NARROW, TALL = 128, 256
"""The most columns of a narrow matrix, and its fewest rows. They decide the last bits of sums."""


class AxisLayout(NamedTuple):
    """A buffer seen as `[outer, length, inner]`, for work along the middle axis."""

    outer: int
    length: int
    inner: int

    @classmethod
    def along(cls, shape: tuple[int, ...], axis: int) -> "AxisLayout":
        return cls(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))

    @property
    def size(self) -> int:
        return self.outer * self.length * self.inner

    @property
    def is_narrow(self) -> bool:
        """Whether its lines are the long columns of a narrow matrix."""
        return 1 < self.inner <= NARROW and self.length >= TALL


@dataclass(frozen=True, slots=True)
class Scan:
    """`cumsum`, `cumprod`, `cumprod_gradient` or `recurrence`, as `opwire_core.ops` defines them.

    Inputs and output share `dtype`. Integers, int32 and int64 alone, occur only in the first two.
    """

    op: str
    layout: AxisLayout
    dtype: DType
    exclusive: bool
    reverse: bool


@dataclass(frozen=True, slots=True)
class Reduce:
    """Combine along the middle axis, by the reduction named `op`, and round once to `dtype`."""

    op: str
    layout: AxisLayout
    dtype: DType
    parts: int = 1
    """How many equal parts each line is cut into, which a back end may reduce apart at first."""
    is_interleaved: bool = False
    """Whether the parts take turns, as the columns of a matrix do, and don't follow each other."""

    @property
    def layout_of_parts(self) -> AxisLayout:
        """The layout in which each part is a line."""
        outer, length, inner = self.layout
        if self.is_interleaved:
            return AxisLayout(outer, length // self.parts, self.parts * inner)
        return AxisLayout(outer * self.parts, length // self.parts, inner)


class Guard(NamedTuple):
    """Names the op and the step, for the error if a guarded instruction divides by zero."""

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
    """A coalesced access for each input. None marks a number, which comes as a 0-d array."""
    reductions: tuple[Reduce | None, ...]
    """The reduction of each output, or None if it is stored. They agree in both their layouts.

    A stored output is always the result of an instruction, never an input.
    """
    guards: tuple[Guard, ...] = ()
    """A guard for each guarded instruction, in order."""

    @property
    def is_fused(self) -> bool:
        return self.size >= FUSED_SIZE

    @property
    def lone_reduction(self) -> tuple[DType, Access, Reduce] | None:
        """If all that it does is to reduce an input: that input's dtype and access, and how."""
        if self.formula.instructions:
            return None
        (input,), (access,), (reduce,) = self.formula.inputs, self.accesses, self.reductions
        return (input.dtype, access, reduce) if access and reduce else None

    @property
    def outputs(self) -> list[tuple[DType, int]]:
        """The dtype and size of each buffer that it makes."""
        return [
            (reduce.dtype, self.size // reduce.layout.length)
            if reduce
            else (self.formula.dtype_of(value), self.size)
            for value, reduce in zip(self.formula.outputs, self.reductions, strict=True)
        ]


class Move(NamedTuple):
    """Two coalesced accesses of one size. The target has no shifts, and repeats no element."""

    source: Access
    target: Access


@dataclass(frozen=True, slots=True)
class Copy:
    """Fill a buffer of `size` elements by one move from each input. Later ones overwrite."""

    dtype: DType
    size: int
    moves: tuple[Move, ...]

    @property
    def accesses(self) -> tuple[Access, ...]:
        """How it reads each input."""
        return tuple(move.source for move in self.moves)

    @property
    def outputs(self) -> list[tuple[DType, int]]:
        return [(self.dtype, self.size)]


class RowStage(NamedTuple):
    task: Region | Copy
    inputs: tuple[int, ...]
    """The value of the `Rows` task that each of its inputs is."""


@dataclass(frozen=True, slots=True)
class Rows:
    """Tasks that run in turn, where row `r` of each needs only row `r` of the earlier ones.

    So a back end can take a few rows through all the stages, and keep the values between them in
    its cache or its registers. The results must have the bits of running the stages one by one.

    Values are numbered: first the task's `inputs`, then the outputs of each stage in order. A stage
    has up to `length` elements in each row. It may read an input through any access. Its accesses
    to earlier stages' values, and a copy's targets, keep to their rows. A stage of `rows * length`
    elements may reduce each row, or each column; no stage reads the result of a column.

    This task is optional.
    """

    rows: int
    length: int
    inputs: int
    stages: tuple[RowStage, ...]
    outputs: tuple[int, ...]
    """The values that go to buffers, in ascending order."""


@dataclass(frozen=True, slots=True)
class Arange:
    """The int64 numbers from 0 to below `size`. It has no inputs."""

    size: int


@dataclass(frozen=True, slots=True)
class Picks:
    """The elements that int64 indices pick from a buffer, along the middle axis of its `layout`.

    Pick `[o, c, i]`, for `c` below `count`, is the buffer's element `[o, k, i]`. Here `k` is
    element `[o, c, i]` of the indices, which are read through the coalesced access `index`. A
    negative `k` counts from the end. A `k` that is out of range must not be used, and the program
    then raises `out_of_range`.
    """

    layout: AxisLayout
    count: int
    index: Access
    step: str
    is_checked: bool = False
    """Whether an earlier task has found every index to be in range."""

    def out_of_range(self, index: int) -> IndexOutOfRangeError:
        """The error for a faulty index, as it was given. Index 0 is never faulty."""
        return IndexOutOfRangeError(
            f"{self.step}: index {index} is out of range for an axis of length {self.layout.length}"
        )


@dataclass(frozen=True, slots=True)
class Gather:
    """The picks, in row-major order. The inputs are the buffer to pick from, and the indices."""

    dtype: DType
    picks: Picks


@dataclass(frozen=True, slots=True)
class Scatter:
    """Copy a tensor, and write or add a value to each pick of the copy, as if in the order of `c`.

    The inputs are that tensor, the indices and the values. A sum is rounded to `dtype` after each
    term, and that is then neither bool nor a 16-bit float.
    """

    dtype: DType
    picks: Picks
    start: Copy
    """The task that makes the copy, from the first input."""
    values: Access
    """A coalesced access with a value for each pick. It is contiguous or uniform."""
    adds: bool


@dataclass(frozen=True, slots=True)
class Matmul:
    """`[*batch, rows, depth]` times `[*batch, depth, columns]`, into a row-major buffer.

    `x` and `y` have exactly those axes, and no shifts. A batch axis may have any stride. Each
    matrix is as BLAS takes it: in one of its axes the stride is 1, and in the other at least the
    length of the first. No dtype is bool, and integers wrap.

    The operands have the result's `dtype`, which is no 16-bit float, unless the task is optional.
    Then any of the three is a 16-bit float and the others are float32: the products are made and
    added in float32, and the result is rounded once.
    """

    dtype: DType
    x: Access
    y: Access
    operands: tuple[DType, DType]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the result."""
        return tuple(axis.length for axis in (*self.x.axes[:-1], self.y.axes[-1]))


@dataclass(frozen=True, slots=True)
class Argsort:
    """The first `count` int64 positions of each line, in the order of `arithmetic.sort_keys`.

    Equal elements keep their order. `dtype` is real, and has 32 or 64 bits.
    """

    dtype: DType
    layout: AxisLayout
    count: int
    descending: bool


@dataclass(frozen=True, slots=True)
class Conv:
    """A convolution in float32 or float64, whose terms may be added in any fixed order.

    `x` has exactly the axes `[batch, groups, channels, height, width]`, no shifts, and a last
    stride of 1. The second input is `[groups, filters, channels, *taps]`, row-major.
    """

    dtype: DType
    x: Access
    filters: int
    slides: Slides
    is_batch_inside: bool
    """Whether the result's batch axis comes after its groups and filters, and not first."""
    skips_padding: bool
    """Whether a tap in the padding is no term. A zero differs where a weight is not finite."""

    @property
    def has_padding(self) -> bool:
        """Whether some tap may lie outside `x`."""
        pairs = zip(self.x.axes[3:], self.slides, strict=True)
        return any(slide.padding or slide.reach > axis.length for axis, slide in pairs)

    @property
    def out(self) -> Access:
        """The result's buffer, as `[batch, groups, filters, rows, columns]`."""
        batch, groups = (axis.length for axis in self.x.axes[:2])
        counts = (slide.windows for slide in self.slides)
        if self.is_batch_inside:
            return Access.dense((groups, self.filters, batch, *counts)).permuted((2, 0, 1, 3, 4))
        return Access.dense((batch, groups, self.filters, *counts))

    @property
    def depth(self) -> int:
        """The terms of each sum."""
        return self.x.axes[2].length * math.prod(slide.taps for slide in self.slides)


@dataclass(frozen=True, slots=True)
class ArgmaxPool:
    """`argmax_pool2d` of float32 or float64. `x` is as in `Conv`, with a group for each channel."""

    dtype: DType
    x: Access
    slides: Slides


Task = (
    Region | Rows | Scan | Copy | Arange | Gather | Scatter | Matmul | Argsort | Conv | ArgmaxPool
)
