"""Convolution, pooling, resampling and padding, as layers."""

import math
from collections.abc import Callable
from typing import Any

from opwire._namespaces import export
from opwire._ops.signatures import aliases
from opwire._tensor.arguments import Integers, read_integers
from opwire._tensor.data_types import DTypeLike
from opwire._tensor.devices import PlaceLike
from opwire._tensor.tensor import Tensor
from opwire.nn import functional as F
from opwire.nn._layer import Layer
from opwire.nn._parameter import Attr
from opwire.nn._stateless import PublicOptions, Stateless, for_sequences
from opwire.nn.initializer import Normal
from opwire_core.errors import InvalidArgumentError, show


class _ConvNd(Layer):
    _function: Callable[..., Tensor]
    _padding_mode = "zeros"
    weight: Tensor
    bias: Tensor | None

    def _keep(
        self,
        channels: tuple[int, int],
        window: tuple[Integers, Integers, Integers],
        padding: Any,
        groups: int,
        data_format: str,
    ) -> None:
        """`window` has the kernel's size, the stride and the dilation."""
        self._in_channels, self._out_channels = channels
        if groups < 1 or any(count % groups for count in channels):
            raise InvalidArgumentError(
                f"{type(self).__name__}: {channels[0]} and {channels[1]} channels don't both make "
                f"{groups} groups"
            )
        rank = len(data_format) - 2
        self._kernel_size, self._stride, self._dilation = (_for_each_axis(x, rank) for x in window)
        self._padding, self._groups, self._data_format = padding, groups, data_format

    def _convolve(self, x: Tensor, padding: Any, **more: Any) -> Tensor:
        more |= {"dilation": self._dilation, "groups": self._groups}
        operands = x, self.weight, self.bias, self._stride, padding
        return self._function(*operands, data_format=self._data_format, **more)

    def extra_repr(self) -> str:
        ones = [1] * len(self._stride)
        usual = {
            "stride": ones,
            "padding": 0,
            "padding_mode": "zeros",
            "dilation": ones,
            "groups": 1,
        }
        names = [name for name, value in usual.items() if getattr(self, f"_{name}") != value]
        shown = (
            f"{name}={getattr(self, f'_{name}')}" for name in ["kernel_size", *names, "data_format"]
        )
        return f"{self._in_channels}, {self._out_channels}, {', '.join(shown)}"


def _for_each_axis(given: Integers, rank: int) -> list[int]:
    lengths = list(read_integers(given, "kernel_size, stride or dilation"))
    return lengths * rank if len(lengths) == 1 else lengths


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Integers,
        stride: Integers = 1,
        padding: Any = 0,
        dilation: Integers = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: PlaceLike | None = None,
        dtype: DTypeLike | None = None,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__(dtype=dtype)
        window = kernel_size, stride, dilation
        self._keep((in_channels, out_channels), window, padding, groups, data_format)
        if padding_mode not in ("zeros", "reflect", "replicate", "circular"):
            raise InvalidArgumentError(
                f"padding_mode: got {show(padding_mode)}; expected 'zeros', 'reflect', 'replicate' "
                "or 'circular'"
            )
        self._padding_mode = padding_mode
        shape = [self._out_channels, self._in_channels // self._groups, *self._kernel_size]
        # Paddle counts all the input's channels here, also where there are groups.
        fan_in = max(self._in_channels * math.prod(self._kernel_size), 1)
        normal = Normal(std=math.sqrt(2 / fan_in))
        self.weight = self.create_parameter(shape, weight_attr, None, False, normal, device)
        self.bias = self.create_parameter(
            shape[:1], bias_attr if bias else False, None, True, None, device
        )

    @aliases(input="x")
    def forward(self, x: Tensor) -> Tensor:
        if self._padding_mode == "zeros":
            return self._convolve(x, self._padding)
        margins = _for_each_axis(self._padding, len(self._stride))
        counts = [count for count in reversed(margins) for _ in range(2)]
        return self._convolve(F.pad(x, counts, self._padding_mode, 0, self._data_format), 0)


class _ConvTranspose(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Integers,
        stride: Integers = 1,
        padding: Any = 0,
        output_padding: Integers = 0,
        dilation: Integers = 1,
        groups: int = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        window = kernel_size, stride, dilation
        self._keep((in_channels, out_channels), window, padding, groups, data_format)
        self.output_padding = output_padding
        shape = [self._in_channels, self._out_channels // self._groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr)
        self.bias = self.create_parameter([self._out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, output_size: Integers | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else 0
        return self._convolve(x, self._padding, output_padding=extra, output_size=output_size)


@for_sequences
class Conv1D(_Conv):
    """`functional.conv1d`, with a kernel and a bias to learn."""

    _function = staticmethod(F.conv1d)


class Conv2D(_Conv):
    """`functional.conv2d`, with a kernel and a bias to learn.

    >>> Conv2D(3, 8, 3, stride=2, padding=1)(opwire.ones([1, 3, 32, 32])).shape
    [1, 8, 16, 16]
    """

    _function = staticmethod(F.conv2d)


class Conv1DTranspose(_ConvTranspose):
    """`functional.conv1d_transpose`, with a kernel and a bias to learn."""

    _function = staticmethod(F.conv1d_transpose)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Integers,
        stride: Integers = 1,
        padding: Any = 0,
        output_padding: Integers = 0,
        groups: int = 1,
        dilation: Integers = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCL",
    ) -> None:
        window = kernel_size, stride, padding, output_padding, dilation, groups
        super().__init__(in_channels, out_channels, *window, weight_attr, bias_attr, data_format)


class Conv2DTranspose(_ConvTranspose):
    """`functional.conv2d_transpose`, with a kernel and a bias to learn."""

    _function = staticmethod(F.conv2d_transpose)


class Pad2D(Layer):
    """`functional.pad` of images: `padding` is one count, or the left, right, top and bottom."""

    def __init__(
        self,
        padding: Integers,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.padding = _for_each_axis(padding, 2 * (len(data_format) - 2))
        self._mode, self.value, self._data_format = mode, value, data_format

    @aliases(input="x")
    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x, self.padding, self._mode, self.value, self._data_format)

    def extra_repr(self) -> str:
        return f"padding={self.padding}, mode={self._mode}, value={self.value}"


@for_sequences
class Pad1D(Pad2D):
    """`Pad2D`, for sequences."""


class ZeroPad2D(Pad2D):
    """`Pad2D` with zeros."""

    def __init__(
        self, padding: Integers, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(padding, data_format=data_format)


# fmt: off
class AdaptiveAvgPool1D(PublicOptions, function=F.adaptive_avg_pool1d): ...
class AdaptiveAvgPool2D(Stateless, function=F.adaptive_avg_pool2d): ...
class AdaptiveMaxPool1D(PublicOptions, function=F.adaptive_max_pool1d): ...
class AdaptiveMaxPool2D(Stateless, function=F.adaptive_max_pool2d): ...
class AvgPool1D(PublicOptions, function=F.avg_pool1d): ...
class AvgPool2D(PublicOptions, function=F.avg_pool2d, kernel_size="ksize",
                divisor_override="divisor"): ...
class MaxPool1D(PublicOptions, function=F.max_pool1d): ...
class MaxPool2D(PublicOptions, function=F.max_pool2d, kernel_size="ksize"): ...
class ChannelShuffle(Stateless, function=F.channel_shuffle): ...
class PixelShuffle(Stateless, function=F.pixel_shuffle): ...
class PixelUnshuffle(Stateless, function=F.pixel_unshuffle): ...
# fmt: on


class Unfold(
    PublicOptions, function=F.unfold, options="kernel_sizes dilations paddings strides name"
): ...


class Upsample(
    PublicOptions,
    function=F.interpolate,
    options="size scale_factor mode align_corners align_mode data_format "
    "recompute_scale_factor name",
): ...


class UpsamplingNearest2D(Upsample):
    """`Upsample` of images, by the nearest pixel."""

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(size, scale_factor, "nearest", data_format=data_format)


class UpsamplingBilinear2D(Upsample):
    """`Upsample` of images, linearly and with the corners aligned."""

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(size, scale_factor, "bilinear", True, data_format=data_format)


Conv1d, Conv2d = Conv1D, Conv2D

export(globals())
