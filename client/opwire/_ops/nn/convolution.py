"""Convolution, and its windows laid out as columns."""

from collections.abc import Sequence
from typing import NamedTuple

from opwire._graph.tracing import Composite, Trace, Tracer
from opwire._graph.value_types import product
from opwire._ops.nn.padding import _pad
from opwire._ops.nn.sliding import Format, Padding, Pair, same_padding
from opwire._ops.signatures import Name, aliases
from opwire._tensor.arguments import Integers, read_integer, read_integers
from opwire._tensor.dispatch import call, checked
from opwire._tensor.tensor import Tensor
from opwire_core import dtypes
from opwire_core.errors import InvalidArgumentError, InvalidShapeError
from opwire_core.ops.partial_shapes import UNKNOWN, fits


class _Conv(NamedTuple):
    format: Format
    stride: Pair
    padding: tuple[int, ...] | None
    dilation: Pair
    groups: int
    output_padding: Pair | None
    """None unless it is transposed."""
    output_size: Pair | None


def _convolve(
    form: Format,
    operands: tuple[Tensor, Tensor, Tensor | None],
    stride: Integers,
    padding: Padding,
    dilation: Integers,
    groups: int,
    output_padding: Integers | None = None,
    output_size: Integers | None = None,
) -> Tensor:
    extra = None if output_padding is None else form.pair(output_padding, "output_padding", 0)
    size = None if output_size is None else form.pair(output_size, "output_size")
    if size and any(extra or ()):
        raise InvalidArgumentError(f"{form.name}: give output_padding or output_size, not both")
    steps = form.pair(stride, "stride"), form.padding(padding), form.pair(dilation, "dilation")
    conv = _Conv(form, *steps, read_integer(groups, f"{form.name}: groups"), extra, size)
    x, weight, bias = operands
    given = checked(x, "x"), checked(weight, "weight"), *(() if bias is None else (bias,))
    return call(Composite(_conv, (conv,), label=form.name), *given)


def _conv(conv: _Conv, x: Tracer, weight: Tracer, bias: Tracer | None = None) -> Tracer:
    form, stride, padding, dilation, groups, extra, size = conv
    x, weight, dtype = form.pictures(x), form.filters(weight), dtypes.promote(x.dtype, weight.dtype)
    if bias and x.dtype in dtypes.FLOATS:
        x = x.cast(dtypes.computed_as(dtype))
    if padding is None:  # Paddle drops the dilation too, and saved weights depend on that.
        padding, dilation = same_padding(x, weight.shape[2:], stride), (1, 1)
    attrs = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if size and UNKNOWN not in x.shape[2:]:
        least = [
            (n - 1) * step + (taps - 1) * gap + 1 - padding[2 * axis] - padding[2 * axis + 1]
            for axis, (n, step, taps, gap) in enumerate(
                zip(x.shape[2:], stride, weight.shape[2:], dilation, strict=True)
            )
        ]
        extra = size[0] - least[0], size[1] - least[1]
        if not all(0 <= more < step for more, step in zip(extra, stride, strict=True)):
            raise InvalidShapeError(
                f"{form.name}: output_size is {list(size[-form.rank :])}; expected "
                f"{least[-form.rank :]}, or more by less than the stride"
            )
    out = x.op("conv2d_transpose" if extra else "conv2d", weight, **attrs, output_padding=extra)
    if bias:
        if not fits((product(bias.shape),), out.shape[1:2]) and bias.shape != (1,):
            raise InvalidShapeError(
                f"{form.name}: bias has shape {list(bias.shape)}; expected [{out.shape[1]}]"
            )
        return (form.restored(out) + form.restored(bias.reshape((1, -1, 1, 1)))).cast(dtype)
    return form.restored(out)


@aliases(input="x")
def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    dilation: Integers = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: Name = None,
) -> Tensor:
    """`conv2d`, along one axis.

    >>> conv1d(opwire.to_tensor([[[1.0, 4.0, 9.0]]]), opwire.to_tensor([[[-1.0, 1.0]]])).tolist()
    [[[3.0, 5.0]]]
    """
    form = Format.of("conv1d", 1, data_format)
    return _convolve(form, (x, weight, bias), stride, padding, dilation, groups)


@aliases(input="x")
def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    dilation: Integers = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: Name = None,
) -> Tensor:
    """Slide the filters `[filters, channels / groups, rows, columns]` over `x`, and add `bias`.

    `padding` is a count of zeros for all sides, for each axis or for each side; or `"VALID"` for
    none; or `"SAME"` for a result at each stride, which as in Paddle also sets `dilation` to 1.

    >>> conv2d(opwire.ones([1, 1, 2, 3]), opwire.ones([1, 1, 2, 2]), padding=[0, 1]).tolist()
    [[[[2.0, 4.0, 4.0, 2.0]]]]
    """
    form = Format.of("conv2d", 2, data_format)
    return _convolve(form, (x, weight, bias), stride, padding, dilation, groups)


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    output_padding: Integers = 0,
    groups: int = 1,
    dilation: Integers = 1,
    output_size: Integers | None = None,
    data_format: str = "NCL",
    name: Name = None,
) -> Tensor:
    """`conv2d_transpose`, along one axis.

    >>> conv1d_transpose(opwire.ones([1, 1, 2]), opwire.ones([1, 1, 3]), stride=2).tolist()
    [[[1.0, 1.0, 2.0, 1.0, 1.0]]]
    """
    form, ends = Format.of("conv1d_transpose", 1, data_format), (output_padding, output_size)
    return _convolve(form, (x, weight, bias), stride, padding, dilation, groups, *ends)


def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Integers = 1,
    padding: Padding = 0,
    output_padding: Integers = 0,
    dilation: Integers = 1,
    groups: int = 1,
    output_size: Integers | None = None,
    data_format: str = "NCHW",
    name: Name = None,
) -> Tensor:
    """The adjoint of `conv2d`, with `weight` as `[channels, filters / groups, rows, columns]`.

    With a stride, several sizes of result fit. `output_padding` or `output_size` picks one.

    >>> conv2d_transpose(opwire.ones([1, 1, 1, 2]), opwire.ones([1, 1, 1, 2])).tolist()
    [[[[1.0, 2.0, 1.0]]]]
    """
    form, ends = Format.of("conv2d_transpose", 2, data_format), (output_padding, output_size)
    return _convolve(form, (x, weight, bias), stride, padding, dilation, groups, *ends)


def unfold(
    x: Tensor,
    kernel_sizes: Integers,
    strides: Integers = 1,
    paddings: Integers = 0,
    dilations: Integers = 1,
    name: Name = None,
) -> Tensor:
    """The windows of a convolution as columns: `[batch, channels * rows * columns, windows]`.

    Four `paddings` are top, left, bottom and right.

    >>> unfold(opwire.to_tensor([[[[1.0, 2.0, 3.0]]]]), [1, 2]).tolist()
    [[[1.0, 2.0], [2.0, 3.0]]]
    """
    windows = _Windows.of("unfold", kernel_sizes, strides, paddings, dilations)
    return call(Composite(_unfold, (windows,)), x)


@aliases(
    input="x",
    output_size="output_sizes",
    kernel_size="kernel_sizes",
    stride="strides",
    padding="paddings",
    dilation="dilations",
)
def fold(
    x: Tensor,
    output_sizes: Integers,
    kernel_sizes: Integers,
    strides: Integers = 1,
    paddings: Integers = 0,
    dilations: Integers = 1,
    name: Name = None,
) -> Tensor:
    """The adjoint of `unfold`: pictures of `output_sizes`, in which windows that overlap add up.

    >>> fold(opwire.to_tensor([[[1.0, 2.0], [2.0, 3.0]]]), [1, 3], [1, 2]).tolist()
    [[[[1.0, 4.0, 3.0]]]]
    """
    windows = _Windows.of("fold", kernel_sizes, strides, paddings, dilations)
    return call(Composite(_fold, (windows, windows.format.pair(output_sizes, "output_sizes"))), x)


class _Windows(NamedTuple):
    format: Format
    size: Pair
    stride: Pair
    dilation: Pair
    padding: tuple[Pair, Pair]

    @classmethod
    def of(
        cls, name: str, sizes: Integers, strides: Integers, paddings: Integers, dilations: Integers
    ) -> "_Windows":
        form, pads = Format(name, 2), read_integers(paddings, f"{name}: paddings")
        top, bottom, left, right = form.padding(pads[::2] + pads[1::2]) or ()
        steps = form.pair(strides, "strides"), form.pair(dilations, "dilations")
        return cls(form, form.pair(sizes, "kernel_sizes"), *steps, ((top, bottom), (left, right)))

    def places(self, trace: Trace, lengths: Sequence[int]) -> Tracer:
        """Where each tap lies in a flattened picture with its padding, as `[taps, windows]`."""
        places = []
        for length, taps, step, gap in zip(
            lengths, self.size, self.stride, self.dilation, strict=True
        ):
            count = (length - (taps - 1) * gap - 1) // step + 1
            if count < 1 and length != UNKNOWN:
                raise InvalidShapeError(f"{trace.name}: no window fits {list(lengths)}, as padded")
            starts = trace.arange(UNKNOWN if length == UNKNOWN else count) * step
            places.append(trace.arange(taps).reshape((taps, 1)) * gap + starts)
        rows, columns = places
        index = rows.reshape((self.size[0], 1, rows.shape[1], 1)) * lengths[1]
        index += columns.reshape((self.size[1], 1, columns.shape[1]))
        return index.reshape((product(self.size), product(index.shape[2:])))


def _unfold(windows: _Windows, x: Tracer) -> Tracer:
    zero = x.trace.step("cast", 0, dtype=x.dtype)
    x = _pad(((0, 0), (0, 0), *windows.padding), windows.format.pictures(x), zero)
    (batch, channels, *lengths), index = x.shape, windows.places(x.trace, x.shape[2:])
    flat = x.reshape((batch, channels, product(lengths)))
    picked = flat.op("gather", index.reshape((1, 1, product(index.shape))), axis=2)
    return picked.reshape((batch, product((channels, index.shape[0])), index.shape[1]))


def _fold(windows: _Windows, sizes: Pair, x: Tracer) -> Tracer:
    lengths = [n + sum(sides) for n, sides in zip(sizes, windows.padding, strict=True)]
    taps, count = (index := windows.places(x.trace, lengths)).shape
    if x.rank != 3 or x.shape[1] % taps or not fits(x.shape[2:], (count,)):
        raise InvalidShapeError(
            f"fold: x has shape {list(x.shape)}; expected [batch, channels * {taps}, {count}]"
        )
    planes = x.shape[0], x.shape[1] // taps
    zeros = x.trace.step("cast", 0, dtype=x.dtype).expand((*planes, product(lengths)))
    terms = x.reshape((*planes, taps * count))
    sums = zeros.op("scatter_add", index.reshape((1, 1, taps * count)), terms, axis=2)
    (top, _), (left, _) = windows.padding
    stops = top + sizes[0], left + sizes[1]
    return sums.reshape((*planes, *lengths)).op(
        "slice", axes=(2, 3), starts=(top, left), stops=stops
    )
