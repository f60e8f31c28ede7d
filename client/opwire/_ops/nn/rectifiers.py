"""The kin of `relu`: activations that are made of pieces. At a joint, each has Paddle's slope."""

from opwire._graph.tracing import Composite, Tracer, where
from opwire._ops.nn.layouts import channel_axis, per_channel
from opwire._ops.random import uniform
from opwire._ops.signatures import Name, aliases
from opwire._tensor.dispatch import call, checked
from opwire._tensor.tensor import Tensor
from opwire_core.errors import InvalidArgumentError


@aliases(input="x")
def relu6(x: Tensor, name: Name = None) -> Tensor:
    """`x`, kept from 0 to 6.

    >>> relu6(opwire.to_tensor([-1.0, 2.0, 7.0])).tolist()
    [0.0, 2.0, 6.0]
    """
    return call(Composite(_relu6), x)


def _relu6(x: Tracer) -> Tracer:
    return where(x <= 0, False, where(x.trace.step("less_equal", 6, x), 6, x))


@aliases(input="x", min_val="min", max_val="max")
def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0, name: Name = None) -> Tensor:
    """`x`, kept from `min` to `max`."""
    return call(Composite(_hardtanh), checked(x, "x"), min, max)


def _hardtanh(x: Tracer, low: Tracer, high: Tracer) -> Tracer:
    return where(x <= low, low, where(high <= x, high, x))


@aliases(input="x")
def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: Name = None) -> Tensor:
    """`x` where it is above 0, and else `negative_slope * x`.

    >>> leaky_relu(opwire.to_tensor([-4.0, 2.0]), 0.5).tolist()
    [-2.0, 2.0]
    """
    return call(Composite(_leaky_relu), checked(x, "x"), negative_slope)


def _leaky_relu(x: Tracer, slope: Tracer) -> Tracer:
    wide = x.widen()
    return where(wide < 0, _sloped(wide, slope), wide).cast(x.inexact_dtype)


def _sloped(x: Tracer, slope: Tracer) -> Tracer:
    """`x * slope`, but a slope of 0 makes 0 even of -inf, as in `relu`."""
    return where(x.op("equal", float("-inf")) & ~slope, False, x) * slope


@aliases(input="x")
def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW", name: Name = None) -> Tensor:
    """`leaky_relu` with a tensor for the slope: one in all, or one for each channel."""
    return call(Composite(_prelu, (channel_axis(data_format, "prelu"),)), x, weight)


def _prelu(axis: int, x: Tracer, slope: Tracer) -> Tracer:
    slope = (
        slope.reshape([]) if slope.shape in ((), (1,)) else per_channel(slope, x, axis, "weight")
    )
    return where(x > 0, x, _sloped(where(x > 0, False, x.widen()), slope)).cast(x.inexact_dtype)


@aliases(input="x")
def rrelu(
    x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = True, name: Name = None
) -> Tensor:
    """`leaky_relu` with a uniform slope for each element while `training`, and else their mean."""
    if not 0 <= lower <= upper <= 1:
        raise InvalidArgumentError(f"rrelu: got {lower} to {upper}; expected slopes from 0 to 1")
    if not training:
        return leaky_relu(x, (lower + upper) / 2)
    slopes = uniform(checked(x, "x").shape, x.dtype, lower, upper, device=x._type.device)
    return call(Composite(_leaky_relu, label="rrelu"), x, slopes)


@aliases(input="x")
def thresholded_relu(
    x: Tensor, threshold: float = 1.0, value: float = 0.0, name: Name = None
) -> Tensor:
    """`x` where it is above `threshold`, and else `value`."""
    return call(Composite(_thresholded_relu), checked(x, "x"), threshold, value)


def _thresholded_relu(x: Tracer, threshold: Tracer, value: Tracer) -> Tracer:
    return where(x <= threshold, value, x)


@aliases(input="x", lambd="threshold")
def hardshrink(x: Tensor, threshold: float = 0.5, name: Name = None) -> Tensor:
    """0 where `abs(x)` is below `threshold`, and else `x`."""
    return call(Composite(_hardshrink), checked(x, "x"), threshold)


def _hardshrink(x: Tracer, threshold: Tracer) -> Tracer:
    return where(x.op("abs") < threshold, False, x)


@aliases(input="x", lambd="threshold")
def softshrink(x: Tensor, threshold: float = 0.5, name: Name = None) -> Tensor:
    """`x`, moved towards 0 by `threshold`, and no further than to 0."""
    if threshold < 0:
        raise InvalidArgumentError(f"softshrink: threshold is {threshold}; expected 0 or more")
    return call(Composite(_softshrink), checked(x, "x"), threshold)


def _softshrink(x: Tracer, threshold: Tracer) -> Tracer:
    wide = x.double()
    moved = where(wide > 0, wide - threshold, wide + threshold)
    return where(wide.op("abs") <= threshold, False, moved).cast(x.inexact_dtype)


@aliases(input="x")
def elu(x: Tensor, alpha: float = 1.0, name: Name = None) -> Tensor:
    """`x` where it is above 0, and else `alpha * (exp(x) - 1)`.

    >>> elu(opwire.to_tensor([-100.0, 2.0])).tolist()
    [-1.0, 2.0]
    """
    return call(Composite(_elu), checked(x, "x"), 1.0, alpha)


@aliases(input="x")
def celu(x: Tensor, alpha: float = 1.0, name: Name = None) -> Tensor:
    """`x` where it is above 0, and else `alpha * (exp(x / alpha) - 1)`."""
    if alpha == 0:
        raise InvalidArgumentError("celu: alpha can't be 0")
    return call(Composite(_elu, label="celu"), checked(x, "x"), 1.0, alpha, alpha)


@aliases(input="x")
def selu(
    x: Tensor,
    scale: float = 1.0507009873554805,
    alpha: float = 1.6732632423543772,
    name: Name = None,
) -> Tensor:
    """`scale * elu(x, alpha)`."""
    return call(Composite(_elu, label="selu"), checked(x, "x"), scale, scale * alpha)


def _elu(x: Tracer, slope: Tracer, depth: Tracer, width: Tracer | None = None) -> Tracer:
    wide = x.double() if width else x.widen()
    below = where(wide > 0, False, wide)
    curve = (below / width if width else below).op("expm1") * depth
    return where(wide > 0, wide * slope, curve).cast(x.inexact_dtype)
