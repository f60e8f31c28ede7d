"""Pooling: the greatest or the mean of each window."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opwire._graph.tracing import Composite, Tracer, where
from opwire._graph.value_types import product
from opwire._ops.nn.sliding import Format, Padding, Pair, count_along, same_padding
from opwire._ops.signatures import Name, aliases
from opwire._tensor.arguments import Integers, read_integer, read_integers
from opwire._tensor.dispatch import call
from opwire._tensor.tensor import Tensor
from opwire_core import dtypes
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError
from opwire_core.ops.partial_shapes import UNKNOWN

_Sizes = int | Sequence[int | Tensor | None] | Tensor


class _Pool(NamedTuple):
    format: Format
    window: Pair
    stride: Pair
    padding: tuple[int, ...] | None
    ceil_mode: bool

    @classmethod
    def of(
        cls, form: Format, size: Integers, stride: Integers | None, padding: Padding, ceil: bool
    ) -> "_Pool":
        window = form.pair(size, "kernel_size")
        steps = window if stride is None else form.pair(stride, "stride")
        return cls(form, window, steps, form.padding(padding), bool(ceil))

    def sides(self, x: Tracer) -> list[int]:
        """The padding, plus what the last window overhangs.

        Paddle makes one window even where the input is slightly too short for it.
        """
        sides = list(self.padding or same_padding(x, self.window, self.stride))
        for axis, length in enumerate(x.shape[2:]):
            room = length + sum(sides[2 * axis : 2 * axis + 2]) - self.window[axis]
            if length != UNKNOWN and (self.ceil_mode or -self.stride[axis] < room < 0):
                sides[2 * axis + 1] += -room % self.stride[axis]
        return sides

    def covered(self, x: Tracer, out: Tracer, with_padding: bool = False) -> Tracer:
        """How many elements each window covers. Paddle counts the near padding at both ends."""
        counts = []
        for axis, before in enumerate(self.sides(x)[::2]):
            margin = before * with_padding
            start = count_along(out, 2 + axis, out.shape[2 + axis]) * self.stride[axis] - before
            stop = (start + self.window[axis]).op("minimum", x.shape[2 + axis] + margin)
            counts.append((stop - start.op("maximum", -margin)).op("maximum", 0))
        return counts[0] * counts[1]

    def has_empty_windows(self, x: Tracer) -> bool:
        return any(side >= self.window[n // 2] for n, side in enumerate(self.sides(x)))


def _floats(form: Format, x: Tracer) -> Tracer:
    if x.dtype not in dtypes.FLOATS:
        raise InvalidDTypeError(f"{form.name}: x is {x.dtype}; expected a float dtype")
    return form.pictures(x)


def _avg_pool(pool: _Pool, exclusive: bool, divisor: int | None, given: Tracer) -> Tracer:
    x = _floats(pool.format, given)
    sides, (batch, channels, *lengths) = pool.sides(x), x.shape
    if x.shape[2:] == pool.window and not any(sides):
        mean = x.widen().op("mean", axis=(2, 3), keepdim=True)
    else:
        planes = x.widen().reshape((product((batch, channels)), 1, *lengths))
        share = 0.5 ** (math.prod(pool.window) - 1).bit_length()  # so that no sum overflows
        taps = x.trace.step("cast", share, dtype=planes.dtype).expand((1, 1, *pool.window))
        total = planes.op("conv2d", taps, stride=pool.stride, padding=sides)
        total = total.reshape((batch, channels, *total.shape[2:]))
        count = pool.covered(x, total, with_padding=not exclusive)
        mean = total / ((count if exclusive else count.op("maximum", 1)).cast(total.dtype) * share)
    if divisor:
        mean = mean * (math.prod(pool.window) / divisor)
    return pool.format.restored(mean.cast(x.dtype))


def _max_positions(pool: _Pool, given: Tracer) -> Tracer:
    """Where each window's greatest lies in its picture, or -1 if it has only padding."""
    x = _floats(pool.format, given)
    found = x.op("argmax_pool2d", window=pool.window, stride=pool.stride, padding=pool.sides(x))
    return where(pool.covered(x, found) > 0, found, -1) if pool.has_empty_windows(x) else found


def _picked(form: Format, pool: _Pool | None, given: Tracer, positions: Tracer) -> Tracer:
    x = form.pictures(given)
    lines, index = (y.reshape((*y.shape[:2], product(y.shape[2:]))) for y in (x, positions))
    found = lines.op("gather", index, axis=2).reshape(positions.shape)
    if pool and pool.has_empty_windows(x):
        found = where(positions < 0, -math.inf, found)
    return form.restored(found)


def _mask(form: Format, positions: Tracer) -> Tracer:
    return form.restored(positions.cast(dtypes.int32))


def _greatest(
    form: Format, find: Callable[..., Tracer], how: Any, x: Tensor, return_mask: bool
) -> Any:
    positions = call(Composite(find, (how,), label=form.name), x)
    pool = how if isinstance(how, _Pool) else None
    values = call(Composite(_picked, (form, pool), label=form.name), x, positions)
    return (values, call(Composite(_mask, (form,)), positions)) if return_mask else values


class _Adaptive(NamedTuple):
    """Window `i` of `n` runs from `floor(i * length / n)` to `ceil((i + 1) * length / n)`."""

    format: Format
    sizes: tuple[int | None, ...]

    @classmethod
    def of(cls, form: Format, given: _Sizes) -> "_Adaptive":
        listed = list(given) if isinstance(given, Sequence) else None
        sizes = form.pair(
            [1 if n is None else n for n in listed] if listed else given, "output_size"
        )
        is_kept = [False, False, *(n is None for n in listed or ())][-2:]
        return cls(form, tuple(None if kept else n for n, kept in zip(sizes, is_kept, strict=True)))

    def windows(self, x: Tracer, axis: int) -> tuple[Tracer, Tracer, Tracer]:
        """`x`, with this axis as two: the windows and their taps. A short one repeats its last tap.

        It gives the position of each tap too, and whether it is no repeat, ready to be broadcast.
        """
        length = x.shape[axis]
        if not length:
            raise InvalidShapeError(f"{self.format.name}: an empty picture can't be pooled")
        count = self.sizes[axis - 2] or length
        taps = -(-(count - math.gcd(length, count) + length) // count)
        taps = UNKNOWN if length == UNKNOWN else taps
        split = (*x.shape[:axis], count, taps, *x.shape[axis + 1 :])
        ones = [1] * (x.rank - 1 - axis)
        scaled = x.trace.arange(count).reshape((count, 1, *ones)) * length
        last = (scaled + (length - 1)).op("divide", count, rounding_mode="floor")
        at = scaled.op("divide", count, rounding_mode="floor")
        at = at + x.trace.arange(taps).reshape((taps, *ones))
        positions = at.op("minimum", last)
        if length % count:
            index = positions.reshape((*[1] * axis, product((count, taps)), *ones))
            x = x.op("gather", index, axis=axis)
        return x.reshape(split), positions, at <= last


def _adaptive_avg_pool(pool: _Adaptive, given: Tracer) -> Tracer:
    x = _floats(pool.format, given).widen()
    if pool.sizes == (1, 1):
        return pool.format.restored(x.op("mean", axis=(2, 3), keepdim=True).cast(given.dtype))
    for axis in 2, 3:
        x, _, is_own = pool.windows(x, axis)
        count = is_own.op("sum", axis=1).cast(x.dtype)
        x = where(is_own, x, 0).op("mean", axis=axis + 1) / (count / x.shape[axis + 1])
    return pool.format.restored(x.cast(given.dtype))


def _adaptive_max_positions(pool: _Adaptive, given: Tracer) -> Tracer:
    """The greatest of each row's part of a window, and then the greatest of those."""
    x = _floats(pool.format, given)
    batch, channels, height, width = x.shape
    if pool.sizes == (1, 1):
        lines = x.reshape((batch, channels, 1, product((height, width))))
        return lines.op("argmax", axis=3, keepdim=True)

    def at_greatest(windows: Tracer, values: Tracer, axis: int) -> Tracer:
        first = windows.op("argmax", axis=axis, keepdim=True)
        found = values.expand(windows.shape).op("gather", first, axis=axis)
        return found.reshape(windows.shape[:axis] + windows.shape[axis + 1 :])

    windows, columns, _ = pool.windows(x, 3)
    positions = at_greatest(windows, columns, 4) + count_along(x, 2, height) * width
    windows, positions = (pool.windows(y, 2)[0] for y in (windows.op("max", axis=4), positions))
    return at_greatest(windows, positions, 3)


def avg_pool1d(
    x: Tensor,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: Name = None,
) -> Tensor:
    """`avg_pool2d`, along one axis.

    >>> avg_pool1d(opwire.to_tensor([[[1.0, 2.0, 6.0]]]), 2, ceil_mode=True).tolist()
    [[[1.5, 6.0]]]
    """
    pool = _Pool.of(Format("avg_pool1d", 1), kernel_size, stride, padding, ceil_mode)
    return call(Composite(_avg_pool, (pool, bool(exclusive), None), label="avg_pool1d"), x)


def avg_pool2d(
    x: Tensor,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: int | None = None,
    data_format: str = "NCHW",
    name: Name = None,
) -> Tensor:
    """The mean of each window. With `exclusive`, padding doesn't count.

    `stride` is the window's size by default. With `ceil_mode` a last window may overhang. As in
    Paddle, `divisor_override` scales each mean by the window's size over that number.

    >>> avg_pool2d(opwire.to_tensor([[[[1.0, 2.0], [3.0, 6.0]]]]), 2).tolist()
    [[[[3.0]]]]
    """
    form = Format.of("avg_pool2d", 2, data_format)
    pool = _Pool.of(form, kernel_size, stride, padding, ceil_mode)
    divisor = (
        None if divisor_override is None else read_integer(divisor_override, "divisor_override")
    )
    if divisor == 0:
        raise InvalidArgumentError("avg_pool2d: divisor_override can't be 0")
    return call(Composite(_avg_pool, (pool, bool(exclusive), divisor), label="avg_pool2d"), x)


def max_pool1d(
    x: Tensor,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: Name = None,
) -> Any:
    """`max_pool2d`, along one axis.

    >>> max_pool1d(opwire.to_tensor([[[1.0, 3.0, 2.0, 0.0]]]), 2).tolist()
    [[[3.0, 2.0]]]
    """
    pool = _Pool.of(Format("max_pool1d", 1), kernel_size, stride, padding, ceil_mode)
    return _greatest(pool.format, _max_positions, pool, x, return_mask)


def max_pool2d(
    x: Tensor,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: Name = None,
) -> Any:
    """The greatest of each window, or its first NaN. Only the first of a tie gets a gradient.

    `return_mask` gives its `int32` position too, as `row * width + column`. A window that holds
    only padding gives -inf, at -1.

    >>> max_pool2d(opwire.to_tensor([[[[1.0, 2.0], [7.0, 6.0]]]]), 2, return_mask=True)[1].item()
    2
    """
    form = Format.of("max_pool2d", 2, data_format)
    pool = _Pool.of(form, kernel_size, stride, padding, ceil_mode)
    return _greatest(pool.format, _max_positions, pool, x, return_mask)


@aliases(input="x")
def adaptive_avg_pool1d(x: Tensor, output_size: _Sizes, name: Name = None) -> Tensor:
    """`adaptive_avg_pool2d`, along one axis.

    >>> adaptive_avg_pool1d(opwire.to_tensor([[[1.0, 2.0, 6.0]]]), 2).tolist()
    [[[1.5, 4.0]]]
    """
    pool = _Adaptive.of(Format("adaptive_avg_pool1d", 1), output_size)
    return call(Composite(_adaptive_avg_pool, (pool,), label=pool.format.name), x)


@aliases(input="x")
def adaptive_avg_pool2d(
    x: Tensor, output_size: _Sizes, data_format: str = "NCHW", name: Name = None
) -> Tensor:
    """The means of `output_size` windows that cover `x` as evenly as they can. None keeps a length.

    >>> adaptive_avg_pool2d(opwire.to_tensor([[[[1.0, 2.0], [3.0, 6.0]]]]), [1, None]).tolist()
    [[[[2.0, 4.0]]]]
    """
    pool = _Adaptive.of(Format.of("adaptive_avg_pool2d", 2, data_format), output_size)
    return call(Composite(_adaptive_avg_pool, (pool,), label=pool.format.name), x)


@aliases(input="x", return_indices="return_mask")
def adaptive_max_pool1d(
    x: Tensor, output_size: _Sizes, return_mask: bool = False, name: Name = None
) -> Any:
    """`adaptive_max_pool2d`, along one axis.

    >>> adaptive_max_pool1d(opwire.to_tensor([[[1.0, 2.0, 6.0]]]), 2).tolist()
    [[[2.0, 6.0]]]
    """
    pool = _Adaptive.of(Format("adaptive_max_pool1d", 1), output_size)
    return _greatest(pool.format, _adaptive_max_positions, pool, x, return_mask)


@aliases(input="x", return_indices="return_mask")
def adaptive_max_pool2d(
    x: Tensor, output_size: _Sizes, return_mask: bool = False, name: Name = None
) -> Any:
    """`max_pool2d`, over the windows of `adaptive_avg_pool2d`.

    >>> adaptive_max_pool2d(opwire.to_tensor([[[[1.0, 2.0], [7.0, 6.0]]]]), 1).item()
    7.0
    """
    pool = _Adaptive.of(Format("adaptive_max_pool2d", 2), output_size)
    return _greatest(pool.format, _adaptive_max_positions, pool, x, return_mask)


def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Integers,
    stride: Integers | None = None,
    padding: Padding = 0,
    data_format: str = "NCHW",
    output_size: Integers | None = None,
    name: Name = None,
) -> Tensor:
    """Zeros, with each element of `x` at the place that the mask of `max_pool2d` gives for it.

    >>> x, indices = max_pool2d(opwire.to_tensor([[[[1.0, 2.0]]]]), [1, 2], return_mask=True)
    >>> max_unpool2d(x, indices, [1, 2]).tolist()
    [[[[0.0, 2.0]]]]
    """
    pool = _Pool.of(Format.of("max_unpool2d", 2, data_format), kernel_size, stride, padding, False)
    size = None if output_size is None else read_integers(output_size, "output_size")[-2:]
    return call(Composite(_max_unpool2d, (pool, size)), x, indices)


def _max_unpool2d(pool: _Pool, size: Pair | None, given: Tracer, indices: Tracer) -> Tracer:
    x, indices = map(pool.format.pictures, (given, indices))
    axes = zip(x.shape[2:], pool.stride, pool.window, (pool.padding or [0] * 4)[::2], strict=True)
    lengths = size or [(n - 1) * step + taps - 2 * side for n, step, taps, side in axes]
    values, index = (y.reshape((*y.shape[:2], product(y.shape[2:]))) for y in (x, indices))
    zeros = x.trace.step("cast", 0, dtype=x.dtype).expand((*x.shape[:2], product(lengths)))
    out = zeros.op("scatter", index, values, axis=2)
    return pool.format.restored(out.reshape((*x.shape[:2], *lengths)))
