"""Strided addressing: where the elements of a view lie in a flat buffer."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from opwire_core.graph import Shape


class Axis(NamedTuple):
    """One axis of a view. Its index `i` adds `(i + shift) % length * stride` to an address.

    The stride counts elements. It is 0 in a broadcast, and negative in a flip. The shift is that of
    a roll, from 0 to below the length.
    """

    length: int
    stride: int
    shift: int = 0


class Access(NamedTuple):
    """Element `n` of a view is found by splitting `n` into an index for each axis, row-major.

    The axes need not be those of the view's own shape, so any view can be reshaped for nothing.
    """

    axes: tuple[Axis, ...]
    offset: int = 0

    @classmethod
    def dense(cls, shape: Shape) -> Self:
        axes, stride = [], 1
        for length in reversed(shape):
            axes.append(Axis(length, stride))
            stride *= length
        return cls(tuple(reversed(axes)))

    @classmethod
    def flat(cls, size: int) -> Self:
        """The coalesced access to a whole buffer."""
        return cls((Axis(size, 1),) if size != 1 else ())

    @property
    def size(self) -> int:
        return math.prod([axis.length for axis in self.axes])

    @property
    def span(self) -> int:
        """How many elements lie from its lowest in memory to its highest."""
        lengths = tuple(axis.length for axis in self.axes)
        return span_of(lengths, [abs(axis.stride) for axis in self.axes])

    @property
    def is_contiguous(self) -> bool:
        expected = 1
        for length, stride, shift in reversed(self.axes):
            if length != 1 and (stride != expected or shift):
                return False
            expected *= length
        return True

    @property
    def is_uniform(self) -> bool:
        """Whether every element of the view is the same element of the buffer."""
        return not any(stride and length != 1 for length, stride, _ in self.axes)

    def keeps_to_rows(self, rows: int, size: int) -> bool:
        """Whether row `r` of this coalesced view lies in row `r` of a buffer of `size` elements.

        The view and the buffer are each cut into `rows` equal runs of elements.
        """
        if rows == 1 or not self.axes:
            return rows == 1
        (length, stride, shift), *inner = self.axes
        if shift or length % rows or length * stride != size:
            return False
        # The first row starts the buffer, so it is enough that it doesn't reach into the second.
        first_row = Axis(length // rows, stride), *inner
        last = self.offset + sum((n - 1) * step for n, step, _ in first_row if step > 0)
        return last < size // rows

    def with_axes(self, axes: Iterable[Axis]) -> "Access":
        return Access(tuple(axes), self.offset)

    def coalesced(self) -> "Access":
        """An equal access in as few axes as possible. That of a single element has none."""
        if len(self.axes) == 1 and self.axes[0].stride == 1 != self.axes[0].length:
            return self
        axes: list[Axis] = []
        for axis in self.axes:
            length, stride, shift = axis
            if length == 1:
                continue
            if shift and not stride:
                axis, shift = Axis(length, 0), 0
            if axes and not shift and axes[-1].stride == length * stride:
                outer = axes.pop()
                axis = Axis(outer.length * length, stride, outer.shift * length)
            axes.append(axis)
        return Access(tuple(axes), self.offset)

    def reshaped(self, shape: Shape) -> "Access | None":
        """An equal access with exactly the axes of `shape`, or None if strides can't express it."""
        left, axes = list(self.coalesced().axes), []
        for length in reversed(shape):
            whole, stride, shift = left.pop() if length > 1 else Axis(1, 0)
            if whole == length:
                axes.append(Axis(length, stride, shift))
            elif whole % length or shift % length:
                return None
            else:
                axes.append(Axis(length, stride))
                left.append(Axis(whole // length, stride * length, shift // length))
        return self.with_axes(reversed(axes))

    def broadcast(self, shape: Shape) -> "Access":
        axes = [Axis(1, 0)] * (len(shape) - len(self.axes)) + list(self.axes)
        pairs = zip(axes, shape, strict=True)
        return self.with_axes([axis if axis.length == n else Axis(n, 0) for axis, n in pairs])

    def permuted(self, order: Sequence[int]) -> "Access":
        return self.with_axes(self.axes[axis] for axis in order)

    def rolled(self, shifts: Sequence[int]) -> "Access":
        return self.with_axes(
            axis._replace(shift=(axis.shift - shift) % axis.length)
            for axis, shift in zip(self.axes, shifts, strict=True)
        )

    def sliced(self, starts: Sequence[int], steps: Sequence[int], shape: Shape) -> "Access | None":
        """A slice of this access, or None if the slice would wrap round a rolled axis."""
        axes, offset = [], self.offset
        for axis, start, step, count in zip(self.axes, starts, steps, shape, strict=True):
            first = (start + axis.shift) % axis.length
            if count == axis.length and step == 1:
                axes.append(axis)
            elif 0 <= first + (count - 1) * step < axis.length:
                axes.append(Axis(count, axis.stride * step))
                offset += first * axis.stride
            else:
                return None
        return Access(tuple(axes), offset)


def span_of(shape: Shape, strides: Sequence[int]) -> int:
    """How many elements lie from a view's first to its last, if no stride is negative."""
    return 1 + sum([(length - 1) * stride for length, stride in zip(shape, strides, strict=True)])
