"""The norms of layers. Each standardises over some axes, and then scales and shifts.

Means and variances are taken in float64, so that no square of a narrower float overflows, and a
mean that is far larger than the spread costs no digits.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from opwire._graph.tracing import Composite, Tracer, where
from opwire._graph.value_types import Axes, product
from opwire._ops.grad_mode import no_grad
from opwire._ops.nn.layouts import channel_axis, per_channel
from opwire._ops.signatures import Name, aliases
from opwire._ops.stable import power_of_two_near
from opwire._tensor.arguments import Integers, read_shape
from opwire._tensor.dispatch import call, checked
from opwire._tensor.tensor import Tensor
from opwire_core import dtypes
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError


class _NormSpec(NamedTuple):
    axes: Axes
    """The axes that the statistics are taken over."""
    channels: Axes
    """The adjacent axes along which the weight and the bias vary."""
    is_centered: bool
    terms: tuple[str, ...]
    """Which of "weight" and "bias" are given."""


@aliases(input="x", eps="epsilon")
def layer_norm(
    x: Tensor,
    normalized_shape: Integers,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-05,
    name: Name = None,
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * weight + bias`, over the last axes of `x`.

    >>> layer_norm(opwire.to_tensor([1e30, 3e30]), 2).tolist()
    [-1.0, 1.0]
    """
    axes = _last_axes("layer_norm", x, normalized_shape)
    return _record("layer_norm", x, axes, axes, epsilon, weight, bias)


def rms_norm(
    input: Tensor,
    normalized_shape: Integers,
    weight: Tensor | None = None,
    eps: float = 1e-05,
    name: Name = None,
) -> tuple[Tensor, Tensor]:
    """`input / sqrt(mean(input ** 2) + eps) * weight`, over the last axes of `input`.

    As in Paddle, it gives a pair: that, and the factor `1 / sqrt(...)` of each row.
    """
    axes = _last_axes("rms_norm", input, normalized_shape)
    result = _record("rms_norm", input, axes, axes, eps, weight, None, is_centered=False)
    with no_grad():
        return result, call(Composite(_row_factors, (axes,)), input, float(eps))


def _row_factors(axes: Axes, x: Tracer, epsilon: Tracer) -> Tracer:
    _, factors = _standardized(_NormSpec(axes, axes, False, ()), x, epsilon)
    return factors.reshape([product(factors.shape)])


def _last_axes(op: str, x: Tensor, normalized_shape: Integers) -> Axes:
    lengths, shape = list(read_shape(normalized_shape, "normalized_shape")), checked(x, "x").shape
    if not lengths or shape[-len(lengths) :] != lengths:
        raise InvalidShapeError(f"{op}: got shape {shape}; expected one that ends in {lengths}")
    return tuple(range(len(shape) - len(lengths), len(shape)))


@aliases(input="x", eps="epsilon")
def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-05,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: str = "NCHW",
    name: Name = None,
) -> Tensor:
    """`layer_norm` of each sample's groups of channels, with a weight and a bias per channel."""
    axis, shape = _channels("group_norm", x, data_format), x.shape
    if num_groups < 1 or shape[axis] % num_groups:
        raise InvalidShapeError(
            f"group_norm: {shape[axis]} channels don't make {num_groups} groups"
        )
    grouped = x.reshape([*shape[:axis], num_groups, shape[axis] // num_groups, *shape[axis + 1 :]])
    axes = tuple(each for each in range(1, grouped.ndim) if each != axis)
    result = _record("group_norm", grouped, axes, (axis, axis + 1), epsilon, weight, bias)
    return result.reshape(shape)


def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-05,
    data_format: str = "NCHW",
    name: Name = None,
) -> Tensor:
    """`group_norm` with a group for each channel. As in Paddle, it keeps no running statistics."""
    if not use_input_stats:
        raise InvalidArgumentError(
            "instance_norm: use_input_stats must be True; batch_norm takes running statistics"
        )
    count = x.shape[_channels("instance_norm", x, data_format)]
    return group_norm(x, count, eps, weight, bias, data_format)


@aliases(input="x", eps="epsilon")
def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-05,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: Name = None,
) -> Tensor:
    """Standardise each channel: by the batch's statistics while `training`, or the running ones.

    A batch's statistics also update the running ones, to `momentum * old + (1 - momentum) * new`.
    As in Paddle, the variance is the biased one, and a batch with one element for each channel is
    passed through, since it has no spread. `use_global_stats` overrides `training`.
    """
    axis = _channels("batch_norm", x, data_format)
    axes = tuple(each for each in range(x.ndim) if each != axis)
    if not training if use_global_stats is None else use_global_stats:
        terms = _given(weight, bias)
        spec = _NormSpec(axes, (axis,), True, tuple(terms))
        statistics = running_mean.detach(), running_var.detach()
        composite = Composite(_by_running_statistics, (spec,), label="batch_norm")
        return call(composite, x, *statistics, float(epsilon), *terms.values())
    if all(x.shape[each] == 1 for each in axes):
        return x.clone()
    result = _record("batch_norm", x, axes, (axis,), epsilon, weight, bias)
    with no_grad():
        updated = [
            call(Composite(_running, (axes, axis, n), label="batch_norm"), x, old, float(momentum))
            for n, old in enumerate([running_mean, running_var])
        ]
    if x.size:
        running_mean.set_value(updated[0])
        running_var.set_value(updated[1])
    return result


def _by_running_statistics(
    spec: _NormSpec, x: Tracer, mean: Tracer, variance: Tracer, epsilon: Tracer, *terms: Tracer
) -> Tracer:
    (axis,), wide = spec.channels, x.widen()
    weight, bias = _weight_and_bias(spec, wide, terms)
    spread = (per_channel(variance, x, axis, "running_var").double() + epsilon).op("sqrt")
    mean = per_channel(mean, x, axis, "running_mean").cast(wide.dtype)
    # Beside a vast mean the difference could overflow, so both its terms are halved.
    scale = where(mean.op("abs") > 2.0**100, 0.5, 1).cast(wide.dtype)
    factor = ((weight / spread if weight else 1 / spread) / scale).cast(wide.dtype)
    result = (wide * scale - mean * scale) * factor
    return (result + bias if bias else result).cast(x.inexact_dtype)


def _running(axes: Axes, axis: int, which: int, x: Tracer, old: Tracer, rate: Tracer) -> Tracer:
    per_channel(old, x, axis, "a running statistic")  # This checks its shape.
    mean, mean_square, scale = _moments(axes, True, x)
    variance = mean_square * scale * scale if scale else mean_square
    new = (mean, variance)[which].reshape(old.shape)
    return (old.double() * rate + (new - new * rate)).cast(old.dtype)


def _channels(op: str, x: Tensor, data_format: str) -> int:
    if checked(x, "x").ndim < 2:
        raise InvalidShapeError(f"{op}: got shape {x.shape}; expected a batch and channels")
    return channel_axis(data_format, op) % x.ndim


def _given(weight: Tensor | None, bias: Tensor | None) -> dict[str, Tensor]:
    terms = {"weight": weight, "bias": bias}
    return {name: checked(x, name) for name, x in terms.items() if x is not None}


def _record(
    op: str,
    x: Tensor,
    axes: Axes,
    channels: Axes,
    epsilon: float,
    weight: Tensor | None,
    bias: Tensor | None,
    is_centered: bool = True,
) -> Tensor:
    if x.is_complex():
        raise InvalidDTypeError(f"{op}: x is {x.dtype.name}; expected a real dtype")
    terms = _given(weight, bias)
    spec = _NormSpec(axes, channels, is_centered, tuple(terms))
    norm = Composite(_norm, (spec,), label=op, gradient=_norm_gradient)
    return call(norm, x, float(epsilon), *terms.values())


def _norm(spec: _NormSpec, x: Tracer, epsilon: Tracer, *terms: Tracer) -> Tracer:
    result, _ = _standardized(spec, x, epsilon)
    weight, bias = _weight_and_bias(spec, result, terms)
    result = result * weight if weight else result
    return (result + bias if bias else result).cast(x.inexact_dtype)


def _reduced(op: str, x: Tracer, axes: Axes) -> Tracer:
    """The `mean` or the `sum`. Only adjacent axes are fused, so those after a gap go first."""
    after = tuple(axis for n, axis in enumerate(axes) if axis - n == axes[-1] - len(axes) + 1)
    if after == axes:
        return x.op(op, axis=axes, keepdim=True)
    means = x.double().op("mean", axis=after, keepdim=True)  # A sum and a mean share this pass.
    found = means.op(op, axis=axes[: -len(after)], keepdim=True)
    return (found * product(x.shape[n] for n in after) if op == "sum" else found).cast(x.dtype)


def _moments(
    axes: Axes, is_centered: bool, x: Tracer, epsilon: Tracer | float = 0
) -> tuple[Tracer, Tracer, Tracer | None]:
    """The mean, the mean square of the deviations from it, and what they were divided by first.

    Only float64 needs that scale, to keep the deviations and their squares in range. It is never
    so small that `epsilon` would overflow when it is scaled like those squares.
    """
    mean, scale = _reduced("mean", x.double(), axes), None
    # `_standardized` subtracts the other way round. A value that both shared would be stored.
    deviations = mean - x if is_centered else x.double()
    if x.dtype is dtypes.float64 and 0 not in x.shape:
        greatest = deviations.op("abs").op("max", axis=axes, keepdim=True)
        greatest = greatest.op("maximum", x.trace.step("sqrt", epsilon))
        scale = power_of_two_near(greatest.op("minimum", 2.0**1023), 1023)
        deviations = _scaled_difference(mean, x, scale) if is_centered else x / scale
    return mean, _reduced("mean", deviations * deviations, axes), scale


def _scaled_difference(x: Tracer, y: Tracer, scale: Tracer) -> Tracer:
    """`(x - y) / scale`, scaled down before the subtraction or else up after it."""
    down = scale.op("maximum", 1)
    return (x / down - y / down) / (scale / down)


def _standardized(spec: _NormSpec, x: Tracer, epsilon: Tracer) -> tuple[Tracer, Tracer]:
    """`x` with mean 0 and variance 1, and the factor that made the variance so."""
    mean, mean_square, scale = _moments(spec.axes, spec.is_centered, x, epsilon)
    factor = 1 / (mean_square + (epsilon / scale / scale if scale else epsilon)).op("sqrt")
    if spec.is_centered:
        standard = (_scaled_difference(x, mean, scale) if scale else x - mean) * factor
    else:
        standard = (x / scale if scale else x) * factor
    dtype = dtypes.computed_as(x.inexact_dtype)
    return standard.cast(dtype), (factor / scale if scale else factor).cast(dtype)


def _weight_and_bias(spec: _NormSpec, x: Tracer, terms: Sequence[Tracer]) -> list[Tracer | None]:
    """Each in the dtype of `x`, and in a shape that broadcasts with it."""
    lengths = [x.shape[axis] for axis in spec.channels]
    shape = [*lengths, *[1] * (x.rank - 1 - spec.channels[-1])]
    given = dict(zip(spec.terms, terms, strict=True))
    for name, term in given.items():
        if product(term.shape) != math.prod(lengths):
            raise InvalidShapeError(
                f"{x.trace.name}: {name} has shape {list(term.shape)}; "
                f"expected {math.prod(lengths)} elements"
            )
        given[name] = term.reshape(shape).cast(x.dtype)
    return [given.get("weight"), given.get("bias")]


def _norm_gradient(spec: _NormSpec, index: int, *operands: Tracer) -> Tracer:
    """Autodiff would need one more pass over the data than these formulas."""
    x, epsilon, *terms, seed = operands
    standard, factor = _standardized(spec, x, epsilon)
    seed = seed.cast(standard.dtype)
    if index:
        term, name = terms[index - 2], spec.terms[index - 2]
        others = tuple(axis for axis in range(x.rank) if axis not in spec.channels)
        total = seed * standard if name == "weight" else seed
        total = _reduced("sum", total, others) if others else total
        return total.reshape(term.shape).cast(term.dtype)
    weight, _ = _weight_and_bias(spec, standard, terms)
    if weight and set(spec.channels).isdisjoint(spec.axes):
        factor = factor * weight  # It is constant under the means.
    elif weight:
        seed = seed * weight
    along, offset = (_reduced("mean", each, spec.axes) for each in (seed * standard, seed))
    slope = seed - standard * along
    if spec.is_centered:
        slope = slope - offset
    return (slope * factor).cast(x.dtype)
