"""What the kernels of sliding windows share: tables of offsets, and copies with padding."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

from opwire_core.dtypes import DType, int64
from opwire_kernels.access import Axis
from opwire_kernels.cpu.vectors import WORD, ActiveLanes, load, store
from opwire_kernels.language import Value, Variable, constant, loop, minimum, where
from opwire_kernels.tasks import ArgmaxPool, Conv

SLACK = 256
"""The bytes that a load or a store of whole vectors may reach past the end of a padded picture."""


class Numbers:
    """A loop's table, which the kernel reads in the order in which it was written."""

    def __init__(self, table: Value) -> None:
        self._words: Iterator[Value] = (load(int64, table + n * WORD) for n in count())

    def take(self, how_many: int) -> list[Value]:
        return [next(self._words) for _ in range(how_many)]


def in_bytes(axes: Iterable[Axis], dtype: DType) -> list[int]:
    """The length and the stride of each axis, for a table."""
    return [n for length, stride, _ in axes for n in (length, stride * dtype.itemsize)]


class SlideValues(NamedTuple):
    """A `Slide`, as a kernel reads it from its table."""

    taps: Value
    stride: Value
    dilation: Value
    padding: Value
    windows: Value


class Offsets(NamedTuple):
    """The byte offsets of the elements of three axes, in row-major order.

    `numbers` has each axis's length and stride, as `in_bytes` gives them.
    """

    numbers: list[Value]

    @property
    def size(self) -> Value:
        return self.numbers[0] * self.numbers[2] * self.numbers[4]

    def of(self, n: Value) -> Value:
        _, outer_step, rows, row_step, columns, column_step = self.numbers
        line = n // columns
        return line // rows * outer_step + line % rows * row_step + n % columns * column_step

    def tabulate(self, table: Value, first: Value, count: Value) -> None:
        """Write the offsets of so many elements. There is a division only for the first."""
        _, outer_step, rows, row_step, columns, column_step = self.numbers
        line, column = first // columns, first % columns
        state = Variable((table, line // rows, line % rows, column))
        end = table + count * WORD
        for _ in loop(0, (column + count + columns - 1) // columns):
            place, outer, row, column = state.value
            stop = minimum(place + (columns - column) * WORD, end)
            offset = Variable(outer * outer_step + row * row_step + column * column_step)
            for each in loop(place, stop, WORD):
                store(each, offset.value)
                offset.value += column_step
            wraps = row + 1 == rows
            state.value = (
                stop,
                outer + wraps.to(int64),
                where(wraps, 0, row + 1),
                constant(0, int64),
            )


def entry(table: Value, index: Value | int) -> Value:
    offset: Value = load(int64, table + index * WORD)
    return offset


class Padding(NamedTuple):
    """Copies rows of a picture to where they have their padding around them."""

    height: Value
    row_step: Value
    width: Value
    top: Value
    left: Value
    padded_width: Value

    @staticmethod
    def numbers(task: Conv | ArgmaxPool) -> list[int]:
        (down, across), (rows, columns) = task.slides, task.x.axes[3:]
        pitch = rows.stride * task.dtype.itemsize
        return [rows.length, pitch, columns.length, down.padding, across.padding, across.reach]

    def copy(
        self,
        dtype: DType,
        lanes: int,
        picture: Value,
        target: Value,
        rows: tuple[Value | int, Value],
        fill: float = 0,
    ) -> None:
        """Copy some rows of a picture to `target`, with their padding.

        `rows` is the first padded row and a count. Up to one vector past their end is overwritten.
        """
        size, (first, count) = dtype.itemsize, rows
        for row in loop(0, count):
            own = row + first - self.top
            end = where((own >= 0) & (own < self.height), self.left + self.width, 0)
            source = picture + own * self.row_step - self.left * size
            place = target + row * self.padded_width * size
            for at in loop(0, self.padded_width, lanes):
                active = ActiveLanes(self.left - at, end - at)
                store(
                    place + at * size, load(dtype, source + at * size, lanes, active, fill), lanes
                )
