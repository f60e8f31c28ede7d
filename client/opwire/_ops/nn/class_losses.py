"""Losses of a choice among classes."""

import math
from typing import NamedTuple

from opwire._graph.tracing import Composite, Tracer, where
from opwire._graph.value_types import product
from opwire._ops.nn.losses import _read_reduction, _Reduction
from opwire._ops.signatures import Name, aliases
from opwire._ops.stable import (
    is_finite,
    log_of_sum,
    log_softmax_gradient,
    power_of_two_near,
    top_of,
)
from opwire._tensor.dispatch import call, checked
from opwire._tensor.indexing import gathering
from opwire._tensor.tensor import Tensor
from opwire_core import dtypes
from opwire_core.attributes import normalize_axis
from opwire_core.dtypes import DType, Kind
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError
from opwire_core.ops.partial_shapes import UNKNOWN, fits

_IGNORED = -1
"""What `_classes` puts in place of `ignore_index`."""


@aliases(target="label")
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: _Reduction = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: Name = None,
) -> Tensor:
    """`-log(softmax(input))` of each sample's class. The classes lie along `axis`.

    As in Paddle, a mean leaves the ignored samples out of its count only if `ignore_index` is 0 or
    more, or if there is a `weight`.

    Args:
        label: Integers, with or without an axis of length 1 for the classes. With `soft_label`, a
            chance for each class.
        weight: One for each class. A mean is then a weighted one.
        use_softmax: If False, `input` has chances, and not logits.
        label_smoothing: The share of each label that is spread over all the classes.

    >>> cross_entropy(opwire.to_tensor([[0.0, 1000.0]]), opwire.to_tensor([0])).item()
    1000.0
    """
    axis = normalize_axis(axis, checked(input, "input").ndim, "cross_entropy: axis")
    if not 0 <= label_smoothing <= 1:
        raise InvalidArgumentError(
            f"cross_entropy: label_smoothing is {label_smoothing}; expected a share from 0 to 1"
        )
    keeps_axis = checked(label, "label").ndim == input.ndim or label_smoothing > 0
    is_soft = soft_label or (label_smoothing > 0 and label.shape == input.shape)
    if not is_soft:
        label = _read_classes("cross_entropy", input, label, axis, ignore_index)
    # Two logits may be twice the greatest float apart. So a loss that has no wider dtype to go to
    # is halved until it has been reduced.
    is_halved = (
        is_soft or label_smoothing > 0 or (use_softmax and input._type.dtype is dtypes.float64)
    )
    if is_soft or label_smoothing:
        if is_soft and not fits(tuple(label.shape), tuple(input.shape)):
            raise InvalidShapeError(
                f"cross_entropy: the soft label has shape {label.shape}; expected {input.shape}"
            )
        half_logs = Composite(_half_logs_of_chances)
        if use_softmax:
            half_logs = Composite(_half_logs_of_logits, (axis,), gradient=_half_logs_gradient)
        logs = call(half_logs._replace(label="cross_entropy"), input)
        smoothing = float(label_smoothing), 1 - float(label_smoothing)
        label = call(Composite(_chances, (axis, is_soft)), logs, label, *smoothing)
        losses = call(Composite(_expected_loss, (axis,)), logs, label)
    elif use_softmax:
        loss = Composite(_cross_entropy, (axis, is_halved), gradient=_cross_entropy_gradient)
        losses = call(loss, input, label)
    else:
        losses = call(Composite(_picked, (axis,)), input, label).log().neg()
        losses = (label == _IGNORED).where(0, losses)
    counts_all = ignore_index < 0 and weight is None
    options = axis, keeps_axis, counts_all, is_halved
    return _reduce("cross_entropy", input, losses, label, weight, reduction, *options)


def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Tensor | tuple[Tensor, Tensor]:
    """Each sample's `cross_entropy`, with an axis of length 1 in place of the classes.

    >>> softmax_with_cross_entropy(opwire.to_tensor([[0.0, 99.0]]), opwire.to_tensor([0])).tolist()
    [[99.0]]
    """
    losses = cross_entropy(logits, label, None, ignore_index, "none", soft_label, axis)
    losses = losses if losses.ndim == logits.ndim else losses.unsqueeze(axis)
    return (losses, logits.softmax(axis)) if return_softmax else losses


def label_smooth(
    label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1, name: Name = None
) -> Tensor:
    """One-hot labels, with the share `epsilon` spread over the classes: evenly, or by `prior_dist`.

    >>> label_smooth(opwire.to_tensor([1.0, 0.0]), epsilon=0.5).tolist()
    [0.75, 0.25]
    """
    count = checked(label, "label").shape[-1]
    prior = 1 / count if prior_dist is None else prior_dist
    return call(Composite(_label_smooth), label, 1 - epsilon, epsilon * prior)


def _label_smooth(label: Tracer, kept: Tracer, spread: Tracer) -> Tracer:
    return (label.widen() * kept + spread).cast((label.cast(label.inexact_dtype) + spread).dtype)


@aliases(target="label")
def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: _Reduction = "mean",
    name: Name = None,
) -> Tensor:
    """`-input` at each sample's class. The classes lie along axis 1, and `weight` has one for each.

    >>> nll_loss(opwire.to_tensor([[-1.0, -2.0]]), opwire.to_tensor([1])).item()
    2.0
    """
    axis = normalize_axis(1, checked(input, "input").ndim, "nll_loss: the axis of the classes")
    label = _read_classes("nll_loss", input, label, axis, ignore_index)
    losses = (label == _IGNORED).where(0, -call(Composite(_picked, (axis,)), input, label))
    return _reduce("nll_loss", input, losses, label, weight, reduction, axis, False, False, False)


def _read_classes(op: str, x: Tensor, label: Tensor, axis: int, ignore_index: int) -> Tensor:
    lengths, given = x._type.shape, checked(label, "label")._type.shape
    if lengths[axis] == UNKNOWN:
        raise InvalidShapeError(f"{op}: the input has shape {x.shape}; give the number of classes")
    shape = (*lengths[:axis], 1, *lengths[axis + 1 :])
    if not (fits(given, shape) or fits(given, shape[:axis] + shape[axis + 1 :])):
        raise InvalidShapeError(
            f"{op}: the label has shape {label.shape}; expected one class for each sample of "
            f"{x.shape}, whose classes lie along axis {axis}"
        )
    if label._type.dtype.kind is not Kind.INTEGER:
        raise InvalidDTypeError(f"{op}: the label is {label.dtype.name}; expected integers")
    return call(Composite(_classes, (shape, lengths[axis]), label=op), label, int(ignore_index))


def _classes(shape: tuple[int, ...], count: int, label: Tracer, ignore_index: Tracer) -> Tracer:
    classes = gathering.look_up(label.trace.arange(count), label, ignore_index)  # to check them
    is_ignored = label.cast(dtypes.int64).op("equal", ignore_index)
    return where(is_ignored, _IGNORED, classes).reshape(shape)


def _is_class(axis: int, x: Tracer, classes: Tracer) -> Tracer:
    count = x.shape[axis]
    dtype = dtypes.int32 if count < 2**31 else dtypes.int64  # the narrower compares faster
    positions = x.trace.arange(count).reshape([count, *[1] * (x.rank - 1 - axis)])
    return positions.cast(dtype).op("equal", classes.cast(dtype))


def _picked(axis: int, x: Tracer, classes: Tracer) -> Tracer:
    """Each sample's element at its class, or 1 for an ignored sample."""
    terms = where(_is_class(axis, x, classes), x.widen(), False)
    return where(classes < 0, 1, terms.op("sum", axis=axis, keepdim=True))


def _cross_entropy(axis: int, is_halved: bool, x: Tracer, classes: Tracer) -> Tracer:
    """It is in float64, since the mean may fit the dtype although a sample's loss does not."""
    shifted = _shifted(axis, x, classes)
    terms = shifted.excess.op("log1p"), shifted.top, shifted.picked
    log_total, top, picked = (term * 0.5 if is_halved else term for term in terms)
    return where(classes < 0, False, log_total + (top - picked))


class _Shifted(NamedTuple):
    """The parts of a softmax. All but `powers` are in float64, and are one for each sample."""

    top: Tracer
    """The greatest logit."""
    picked: Tracer
    """The logit of the sample's class."""
    powers: Tracer
    """The `exp` of each logit less `top`, but 0 at the class."""
    excess: Tracer
    """The softmax's denominator less 1, which keeps its digits where the loss is near 0."""


def _shifted(axis: int, x: Tracer, classes: Tracer) -> _Shifted:
    top = x.widen().op("max", axis=axis, keepdim=True).detach()
    powers = where(_is_class(axis, x, classes), False, x.widen().op("shifted_exp", top))
    others = powers.double().op("sum", axis=axis, keepdim=True)
    top, picked = top.double(), _picked(axis, x, classes).double()
    own = where(classes < 0, False, picked - top).op("expm1")
    return _Shifted(top, picked, powers, others + own)


def _cross_entropy_gradient(
    axis: int, is_halved: bool, _: int, x: Tracer, classes: Tracer, seed: Tracer
) -> Tracer:
    """The softmax, less 1 at the class. `expm1` keeps the digits of that where it is near 0."""
    powers, excess = _shifted(axis, x, classes)[2:]
    seed = seed * 0.5 if is_halved else seed
    at_class = (-_cross_entropy(axis, False, x, classes)).op("expm1") * seed
    others = powers * (seed / (excess + 1)).cast(powers.dtype)
    slope = where(_is_class(axis, x, classes), at_class.cast(powers.dtype), others)
    return where(classes < 0, False, slope).cast(x.dtype)


def _half_logs_of_chances(chances: Tracer) -> Tracer:
    return chances.widen().op("log") * 0.5


def _half_logs_of_logits(axis: int, x: Tracer) -> Tracer:
    """Half the logarithm of each class's chance. Unlike the whole, it never overflows."""
    x = x.widen()
    if 0 in x.shape:
        return x
    top = top_of(axis, x)
    log = log_of_sum(x, top, (axis,))
    return x * 0.5 - top * 0.5 - log * 0.5


def _half_logs_gradient(axis: int, _: int, x: Tracer, seed: Tracer) -> Tracer:
    return log_softmax_gradient(axis, x.widen(), seed * 0.5).cast(x.dtype)


def _chances(
    axis: int, is_soft: bool, x: Tracer, label: Tracer, spread: Tracer, kept: Tracer
) -> Tracer:
    """The smoothed label, with a chance for each class. An ignored sample has only zeros."""
    chances = (label if is_soft else _is_class(axis, x, label)).cast(x.dtype)
    smoothed = chances * kept + spread.cast(x.dtype) / x.shape[axis]
    return smoothed if is_soft else where(label < 0, False, smoothed)


def _expected_loss(axis: int, logs: Tracer, chances: Tracer) -> Tracer:
    """A class that has no chance adds nothing, also where its logarithm is infinite."""
    is_void = ~chances & logs.op("abs").op("equal", math.inf)
    return -(chances * where(is_void, False, logs)).op("sum", axis=axis, keepdim=True)


def _reduce(
    op: str,
    input: Tensor,
    losses: Tensor,
    label: Tensor,
    weight: Tensor | None,
    reduction: str,
    axis: int,
    keeps_axis: bool,
    counts_all: bool,
    is_halved: bool,
) -> Tensor:
    _read_reduction(reduction)
    if weight is not None and checked(weight, "weight").size != input.shape[axis]:
        raise InvalidShapeError(
            f"{op}: weight has shape {weight.shape}; expected [{input.shape[axis]}], one per class"
        )
    dtype = input._type.dtype if input.is_floating_point() else dtypes.float32
    parameters = reduction, dtype, axis, keeps_axis, counts_all, is_halved
    weights = [] if weight is None else [weight]
    return call(Composite(_reduced, parameters, label=op), losses, label, *weights)


def _reduced(
    reduction: str,
    dtype: DType,
    axis: int,
    keeps_axis: bool,
    counts_all: bool,
    is_halved: bool,
    losses: Tracer,
    label: Tracer,
    *weights: Tracer,
) -> Tracer:
    """`label` has classes, or chances. `shares` is how much each sample counts in a mean."""
    is_soft = label.dtype.inexact
    shares = ~~label.op("sum", axis=axis, keepdim=True) if is_soft else label > _IGNORED
    for weight in weights:
        weight = weight.cast(losses.dtype).reshape([product(weight.shape)])
        if is_soft:
            along = weight.reshape([*weight.shape, *[1] * (label.rank - 1 - axis)])
            shares = (label * along).op("sum", axis=axis, keepdim=True)
        else:
            shares = where(shares, gathering.gather((0,), weight, label), False)
    weighted = losses.double() * shares if weights else losses
    if reduction == "none":
        shape = losses.shape if keeps_axis else losses.shape[:axis] + losses.shape[axis + 1 :]
        result = weighted.reshape(shape)
    elif reduction == "sum" or counts_all:
        result = weighted.op(reduction)
    else:
        result, total = weighted.double().op("sum"), shares.double().op("sum")
        if dtype is dtypes.float64:
            # Where the sums may have left the range, the shares are scaled to add up to about 1.
            unit = power_of_two_near(total.op("minimum", 2.0**1022), 1022) * 2
            shares = shares.double() / where(is_finite(result + total) & (total > 1), 1, unit)
            result, total = (losses * shares).op("sum"), shares.op("sum")
        result /= where(~total, 1, total)
    return (result * 2 if is_halved else result).cast(dtype)
