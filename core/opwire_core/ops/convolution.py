"""Ops on a window that slides over the last two axes: convolution, and the search of a max pool.

There is one kind of convolution node. Its two gradients are nodes of that kind, on operands whose
axes are rearranged, and so is a transposed convolution.
"""

import math
import operator
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

from opwire_core import dtypes
from opwire_core.attributes import INTEGER, INTEGERS, Attribute
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError, show
from opwire_core.graph import Node, Shape
from opwire_core.limits import MAX_ELEMENTS, check_shape
from opwire_core.ops.batching import Batched, Tracer
from opwire_core.ops.definition import Primitive, public
from opwire_core.ops.elementwise import as_dtype, full
from opwire_core.ops.error_models import EXACT, ErrorModel
from opwire_core.ops.movement import reshape
from opwire_core.ops.partial_shapes import UNKNOWN
from opwire_core.ops.slices import Box, Integers, put_slice, slice_, transpose
from opwire_core.symbolic import minimum


class Slide(NamedTuple):
    """How a window of so many `taps` moves along one axis, to make so many `windows`.

    Tap `t` of window `i` is element `i * stride + t * dilation - padding`, or is padding if there
    is no such element. `padding` may be negative.
    """

    taps: int
    stride: int
    dilation: int
    padding: int
    windows: int

    @property
    def span(self) -> int:
        """The distance that one window covers."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def reach(self) -> int:
        """The distance that all the windows cover."""
        return (self.windows - 1) * self.stride + self.span

    @property
    def period(self) -> int:
        """Taps that are this many apart meet the same elements, in different windows."""
        return self.stride // math.gcd(self.dilation, self.stride % self.dilation)

    def swapped(self) -> "Slide":
        """The same elements, with the roles of taps and windows exchanged."""
        return Slide(self.windows, self.dilation, self.stride, self.padding, self.taps)

    def normalized(self) -> "Slide":
        """With 1 for a step that is never taken."""
        return self._replace(
            stride=self.stride if self.windows > 1 else 1,
            dilation=self.dilation if self.taps > 1 else 1,
        )


Slides = tuple[Slide, ...]

_STRIDE = Attribute("stride", INTEGERS, "The window's step down and across.", default=(1,))
_PADDING = Attribute("padding", INTEGERS, "Top, bottom, left and right.", default=(0,))
_CONV = (
    _STRIDE,
    _PADDING,
    Attribute("dilation", INTEGERS, "The step between taps, down and across.", default=(1,)),
    Attribute("groups", INTEGER, "How many parts the channels are split into.", default=1),
)
_PICTURE = [[[[1, 2, 3], [4, 5, 6]]]]


def _read(name: str, given: Integers, count: int, least: int) -> Integers:
    """So many numbers, or one for all of them."""
    if len(given) not in (1, count) or not all(least <= n <= MAX_ELEMENTS for n in given):
        raise InvalidArgumentError(
            f"{name}: got {show(list(given))}; expected one integer or {count}, "
            f"from {least} to 2**48"
        )
    return given * (count // len(given))


def _check_pictures(**operands: Node) -> None:
    for name, x in operands.items():
        if len(x.shape) != 4:
            raise InvalidShapeError(f"{name} has shape {list(x.shape)}; expected four axes")
        if x.dtype not in dtypes.FLOATS:
            raise InvalidDTypeError(f"{name} is {x.dtype}; expected a float dtype")


class _Sliding(Primitive):
    accepts = dtypes.FLOATS

    def slides(
        self,
        lengths: Shape,
        window: Shape,
        stride: Integers,
        padding: Integers,
        dilation: Integers = (1,),
        output_padding: Integers = (0,),
    ) -> tuple[Slides, Shape]:
        """The slide down and the slide across, and the last two lengths of the result."""
        pads = _read("padding", padding, 4, 0)
        steps = _read("stride", stride, 2, 1), _read("dilation", dilation, 2, 1)
        ends = map(operator.sub, pads[1::2], _read("output_padding", output_padding, 2, 0))
        slides, result = [], []
        for length, after, *rest in zip(lengths, ends, window, *steps, pads[::2], strict=True):
            slide, made = self.fitted(Slide._make((*rest, 0)), length, after)
            if UNKNOWN in (length, slide.taps):
                made = UNKNOWN
            elif min(made, slide.taps, slide.windows) < 1:
                raise InvalidShapeError(
                    f"a window of {show(list(window))} gives no result from {list(lengths)}, "
                    f"with a dilation of {list(steps[1])} and a padding of {list(pads)}"
                )
            slides.append(slide.normalized())
            result.append(made)
        check_shape(tuple(slide.reach for slide in slides))
        return tuple(slides), tuple(result)

    def fitted(self, slide: Slide, length: int, after: int) -> tuple[Slide, int]:
        """The slide with its `windows`, and the result's length. `after` is the far padding."""
        count = (slide.padding + length + after - slide.span) // slide.stride + 1
        return slide._replace(windows=count), count


class Conv2d(_Sliding):
    """Each filter's sum of products with each window of `x`, which is padded with zeros.

    `x` is `[batch, channels, height, width]`, and `weight` is `[filters, channels / groups, rows,
    columns]`. The filters are not flipped. Sums are as those of `matmul`.
    """

    error_model = ErrorModel("sum", "sum")
    operands = ("x", "weight")
    attributes: ClassVar[tuple[Attribute, ...]] = _CONV
    example = {"x": _PICTURE, "weight": [[[[1, -1]]]]}
    length_attributes = {"groups": 1, "padding": (0,)}

    def __call__(self, x: Node, weight: Node, groups: int, **steps: Integers) -> Node:
        _check_pictures(x=x, weight=weight)
        (batch, channels, *lengths), (first, second, *window) = x.shape, weight.shape
        if groups < 1 or first % groups or channels != self.channels(weight.shape, groups)[0]:
            raise InvalidShapeError(
                f"x has shape {list(x.shape)} and weight has {list(weight.shape)}; "
                f"their channels don't match in {show(groups)} groups"
            )
        slides, result = self.slides(x.shape[2:], weight.shape[2:], **steps)
        dtype = dtypes.promote(x.dtype, weight.dtype)
        x, weight = (as_dtype(each, dtypes.computed_as(dtype)) for each in (x, weight))
        x = reshape.view(x, (batch, groups, channels // groups, *lengths))
        weight = reshape.view(weight, (groups, first // groups, second, *window))
        out = as_dtype(self.grouped(x, weight, slides, result), dtype)
        return reshape.view(out, (batch, groups * out.shape[2], *result))

    def channels(self, weight: Shape, groups: int) -> tuple[int, int]:
        """The number of channels of `x`, and that of the result."""
        return UNKNOWN if weight[1] == UNKNOWN else weight[1] * groups, weight[0]

    def grouped(self, x: Node, weight: Node, slides: Slides, result: Shape) -> Node:
        return _convolved(x, weight, slides)

    def gradient(self, node: Node, g: Node, index: int) -> Node:
        (x, weight), (slides, is_batch_inside, skips_padding) = node.args, node.attrs
        g = transpose(g, (2, 0, 1, 3, 4)) if is_batch_inside else g
        if index == 0:
            return _transposed(g, weight, slides, x.shape[3:])
        # The gradient in the filters convolves `x` with `g`, and sums over the batch. If the
        # filters are small, each example becomes a group of its own: that gives more work to do
        # in parallel, and autodiff adds up the results.
        batch, groups = x.shape[:2]
        is_split = 4 * batch * weight.size <= x.size + g.size
        if is_split:
            x, g = (reshape.view(each, (1, batch * groups, *each.shape[2:])) for each in (x, g))
        x, g = transpose(x, (2, 1, 0, 3, 4)), transpose(g, (1, 2, 0, 3, 4))
        swapped = tuple(each.swapped() for each in slides)
        found = _convolved(x, g, swapped, is_batch_inside=True, skips_padding=skips_padding)
        return reshape.view(found, (batch,) * is_split + weight.shape)

    def batch(self, result: Shape, x: Batched, weight: Batched, **attrs: Any) -> Tracer:
        size, (batch, channels, *lengths) = x.size, x.shape
        if not weight.has_axis:
            joined = x.tracer.reshape((size * batch, channels, *lengths))
            return joined.op(self.name, weight.tracer, **attrs)
        # Each example's filters become groups of their own.
        swap = 1, 0, 2, 3, 4
        joined = x.repeated().transpose(swap).reshape((batch, size * channels, *lengths))
        filters = weight.tracer.reshape((size * weight.shape[0], *weight.shape[1:]))
        out = joined.op(self.name, filters, **{**attrs, "groups": size * attrs["groups"]})
        return out.reshape((batch, size, *result[1:])).transpose(swap)

    def partial_shape(self, x: Shape, weight: Shape, groups: int, **steps: Integers) -> Shape:
        return x[0], self.channels(weight, groups)[1], *self.slides(x[2:], weight[2:], **steps)[1]


class Conv2dTranspose(Conv2d):
    """The adjoint of `conv2d`: each element of `x` adds a multiple of its filters to the result.

    `weight` is `[channels, filters / groups, rows, columns]`. `padding` is cut from the result, but
    first `output_padding` adds rows and columns of zeros at its far ends.
    """

    attributes = (
        *_CONV,
        Attribute("output_padding", INTEGERS, "Rows and columns to add.", default=(0,)),
    )

    def fitted(self, slide: Slide, length: int, after: int) -> tuple[Slide, int]:
        slide = slide._replace(windows=length)
        return slide, slide.reach - slide.padding - after

    def channels(self, weight: Shape, groups: int) -> tuple[int, int]:
        return super().channels(weight, groups)[::-1]

    def grouped(self, x: Node, weight: Node, slides: Slides, result: Shape) -> Node:
        return _transposed(x, weight, slides, result)


class ArgmaxPool2d(_Sliding):
    """Where the greatest element of each window lies, as `row * width + column` in int64.

    `x` is `[batch, channels, height, width]`. Of equal elements the first wins, and so does the
    first NaN. Padding never does: a window that holds nothing else gives the nearest element.
    """

    error_model = EXACT
    differentiable = False
    attributes = (
        Attribute("window", INTEGERS, "Its rows and columns.", required=True),
        _STRIDE,
        _PADDING,
    )
    example = {"x": _PICTURE, "window": 2}
    length_attributes = {"window": (1,)}

    def __call__(self, x: Node, window: Integers, **steps: Integers) -> Node:
        _check_pictures(x=x)
        if 0 in x.shape[2:]:
            raise InvalidShapeError(f"x has shape {list(x.shape)}; an empty picture has no max")
        slides, result = self.slides(x.shape[2:], _read("window", window, 2, 1), **steps)
        wide = as_dtype(x, dtypes.computed_as(x.dtype))
        return Node(self, (wide,), slides, dtypes.int64, x.shape[:2] + result)

    def batch(self, result: Shape, x: Batched, **attrs: Any) -> Tracer:
        return x.tracer.reshape((x.size * x.shape[0], *x.shape[1:])).op(self.name, **attrs)

    def partial_shape(self, x: Shape, window: Integers, **steps: Integers) -> Shape:
        return x[:2] + self.slides(x[2:], _read("window", window, 2, 1), **steps)[1]


conv2d = public(Conv2d())
conv2d_transpose = public(Conv2dTranspose())
argmax_pool2d = public(ArgmaxPool2d())


def _convolved(
    x: Node,
    weight: Node,
    slides: Slides,
    is_batch_inside: bool = False,
    skips_padding: bool = False,
) -> Node:
    """The node, for `[batch, groups, channels, ...]` and `[groups, filters, channels, ...]`.

    Its shape is `[batch, groups, filters, ...]`, or else `[groups, filters, batch, ...]`. With
    `skips_padding`, a tap in the padding is no term, so an infinite weight makes no NaN of it.
    """
    outer = weight.shape[:2] + x.shape[:1] if is_batch_inside else x.shape[:1] + weight.shape[:2]
    shape = outer + tuple(slide.windows for slide in slides)
    if not x.size or not weight.size:
        return full(0, x.dtype, shape)
    attrs = tuple(slide.normalized() for slide in slides), is_batch_inside, skips_padding
    return Node(conv2d, (x, weight), attrs, x.dtype, shape)


def _transposed(g: Node, weight: Node, slides: Slides, lengths: Shape) -> Node:
    """The gradient in an `x` whose last two axes have these lengths.

    The elements of `x` that are a stride apart form a *phase*, which meets only some of the taps.
    So each phase is a convolution of `g` with those taps, flipped, and with a stride of 1. No zero
    stands in for a tap, since an infinity in `g` would make NaN of it.
    """
    (batch, groups, filters), channels = g.shape[:3], weight.shape[2]
    if not g.size or not weight.size or 0 in lengths:
        return full(0, g.dtype, (batch, groups, channels, *lengths))
    # A single window takes no step, so any stride will do. Its span gives each phase one tap.
    slides = tuple(x if x.windows > 1 else x._replace(stride=x.span) for x in slides)
    # Each axis is folded into a table that has a column for each phase.
    periods = [minimum(x.period, x.taps) for x in slides]
    taps, places = _folded(weight.shape[3:], periods), _folded(lengths, [x.stride for x in slides])
    padded = full(0, g.dtype, (groups, filters, channels, *_unfolded(taps)))
    weight = put_slice.at(padded, weight, Box.of(weight.shape, {}))
    weight = reshape.view(weight, (groups, filters, channels, *taps))
    out = full(0, g.dtype, (batch, groups, channels, *places))
    for rows in _phases(slides[0], places[0]):
        for columns in _phases(slides[1], places[2]):
            cuts = dict(enumerate((*rows.taps, *columns.taps), 3))
            own = transpose(slice_.at(weight, Box.of(weight.shape, cuts)), (0, 2, 4, 6, 1, 3, 5))
            phases = own.shape[1:4]
            own = reshape.view(own, (groups, math.prod(phases), *own.shape[4:]))
            part = _convolved(g, own, (rows.slide, columns.slide), skips_padding=True)
            part = reshape.view(part, (batch, groups, *phases, *part.shape[3:]))
            box = Box.of(out.shape, {4: rows.places, 6: columns.places})
            out = put_slice.at(out, transpose(part, (0, 1, 2, 5, 3, 6, 4)), box)
    out = reshape.view(out, (batch, groups, channels, *_unfolded(places)))
    return slice_.at(out, Box.of((batch, groups, channels, *lengths), {}))


class _Phases(NamedTuple):
    """Phases along one axis that share a slide, so that one node makes them as it does filters."""

    taps: tuple[slice, slice]
    """Their rows and columns in the table of taps."""
    places: slice
    """Their columns in the table of results."""
    slide: Slide


def _phases(slide: Slide, windows: int) -> Iterator[_Phases]:
    stride, dilation, period = slide.stride, slide.dilation, slide.period
    first, gap = 0, dilation * period // stride
    while first < minimum(period, slide.taps):
        last, others = divmod(slide.taps - 1 - first, period)
        shift, place = divmod(first * dilation - slide.padding, stride)
        count = minimum(minimum(others + 1, period - first), -((place - stride) // dilation))
        yield _Phases(
            (slice(last, None, -1), slice(first, first + count)),
            slice(place, place + count * dilation, dilation),
            Slide(last + 1, 1, gap, last * gap + shift, windows),
        )
        first += count


def _folded(lengths: Shape, widths: list[int]) -> Shape:
    return -(-lengths[0] // widths[0]), widths[0], -(-lengths[1] // widths[1]), widths[1]


def _unfolded(tables: Shape) -> Shape:
    return tables[0] * tables[1], tables[2] * tables[3]
