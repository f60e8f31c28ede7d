"""Loss functions."""

import math
from collections.abc import Callable
from typing import Literal

from opwire._graph.tracing import Composite, Tracer, where
from opwire._ops.signatures import Name, aliases
from opwire._ops.stable import is_finite, power_of_two_near
from opwire._tensor.dispatch import call, checked
from opwire._tensor.tensor import Tensor
from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.errors import InvalidArgumentError, InvalidShapeError, show
from opwire_core.ops.partial_shapes import fits

_Reduction = Literal["mean", "sum", "none"]
_Scale = Callable[[Tracer], Tracer]
"""Gives a tracer in float64, times the power of two that keeps the losses in range."""


def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """`mse_loss` of each element.

    >>> square_error_cost(opwire.to_tensor([3.0]), opwire.ones([1])).tolist()
    [4.0]
    """
    return mse_loss(input, label, "none")


@aliases(target="label")
def binary_cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: _Reduction = "mean",
    name: Name = None,
) -> Tensor:
    """`-(label * log(input) + (1 - label) * log(1 - input))`. Neither logarithm is below -100.

    >>> chances = opwire.to_tensor([1.0, 0.0])
    >>> binary_cross_entropy(chances, opwire.ones([2]), reduction="none").tolist()
    [0.0, 100.0]
    """
    return _loss(_binary_cross_entropy, reduction, weight, input, checked(label, "label"))


def _binary_cross_entropy(scaled: _Scale, p: Tracer, label: Tracer) -> Tracer:
    _check_label(p, label)
    p, label = p.widen(), label.cast(p.widen().dtype)
    # At 0 and 1 a logarithm has no slope. There Paddle's gradient is (p - label) / 1e-12.
    at_end = ~p | p.op("equal", 1)
    inside = where(at_end, 0.5, p)
    logs = inside.op("log"), (-inside).op("log1p")
    log_p, log_q = (where(each < -100, -100, each) for each in logs)
    end = (p - p.detach()) * ((p - label).detach() * 1e12) + where(~p, label, 1 - label) * 100
    return scaled(where(at_end, end, -(label * log_p + (1 - label) * log_q)))


@aliases(input="logit", target="label")
def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: _Reduction = "mean",
    pos_weight: Tensor | None = None,
    name: Name = None,
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(logit)`, exact for any logit.

    `pos_weight` multiplies the term of the positive label.

    >>> binary_cross_entropy_with_logits(opwire.to_tensor([-1000.0]), opwire.ones([1])).item()
    1000.0
    """
    factors = [] if pos_weight is None else [checked(pos_weight, "pos_weight")]
    others = checked(label, "label"), *factors
    return _loss(_binary_cross_entropy_with_logits, reduction, weight, logit, *others)


def _binary_cross_entropy_with_logits(
    scaled: _Scale, logit: Tracer, label: Tracer, *pos_weight: Tracer
) -> Tracer:
    _check_label(logit, label)
    x = logit.widen()
    label = label.cast(x.dtype)
    positive = label * pos_weight[0].cast(x.dtype) if pos_weight else label
    # positive * softplus(-x) + negative * softplus(x), where neither term can cancel the other.
    is_above = x > 0
    size = where(is_above, x, -x)
    wrong = where(is_above, 1 - label, positive)
    shared = scaled((-size).op("exp").op("log1p"))
    return wrong * scaled(where(~wrong & size.op("equal", math.inf), 0, size)) + (
        shared * (positive + (1 - label)) if pos_weight else shared
    )


@aliases(target="label")
def mse_loss(
    input: Tensor, label: Tensor, reduction: _Reduction = "mean", name: Name = None
) -> Tensor:
    """`(input - label) ** 2`.

    >>> mse_loss(opwire.to_tensor([1.0, 3.0]), opwire.zeros([2])).item()
    5.0
    """
    return _distance("mse_loss", reduction, input, label)


@aliases(target="label")
def l1_loss(
    input: Tensor, label: Tensor, reduction: _Reduction = "mean", name: Name = None
) -> Tensor:
    """`abs(input - label)`.

    >>> l1_loss(opwire.to_tensor([1.0, -3.0]), opwire.zeros([2])).item()
    2.0
    """
    return _distance("l1_loss", reduction, input, label)


def _distance(name: str, reduction: str, x: Tensor, label: Tensor) -> Tensor:
    parameters = name == "mse_loss", _read_reduction(reduction)
    return call(Composite(_errors, parameters, label=name), checked(x, "input"), label)


def _errors(is_squared: bool, reduction: str, x: Tracer, label: Tracer) -> Tracer:
    dtype = (x.cast(x.inexact_dtype) - label).dtype
    vast = None
    if is_squared and dtype is dtypes.float64:
        x, label, vast = _split_off_vast(x.double(), label.double())
    error = x.double() - label

    def losses(scaled: _Scale) -> Tracer:
        return scaled(error) * error if is_squared else (scaled(x) - scaled(label)).op("abs")

    result = _reduce_in_range(reduction, dtype if is_squared else dtypes.real_part(dtype), losses)
    return result + (vast if reduction == "none" else vast.op(reduction)) if vast else result


def _split_off_vast(x: Tracer, label: Tracer) -> tuple[Tracer, Tracer, Tracer]:
    """The operands with zeros where their squared error is far past float64; and those squares.

    Such a loss is infinite, but its gradient may fit. So each square is written as its Taylor
    series about the operands, whose slope meets the incoming gradient before it can overflow.
    """
    half = (x * 0.5 - label * 0.5).detach()
    is_vast = (half.op("abs") > 2.0**600) & is_finite(half)
    change = where(is_vast, (x - x.detach()) - (label - label.detach()), False)
    squares = where(is_vast, math.inf, change) + change * where(is_vast, half, False) * 4
    return where(is_vast, False, x), where(is_vast, False, label), squares + change * change


def _read_reduction(reduction: str) -> str:
    if reduction not in ("mean", "sum", "none"):
        raise InvalidArgumentError(
            f"reduction: got {show(reduction)}, expected 'mean', 'sum' or 'none'"
        )
    return reduction


def _loss(
    each: Callable[..., Tracer], reduction: str, weight: Tensor | None, x: Tensor, *others: Tensor
) -> Tensor:
    weights = [] if weight is None else [weight]
    parameters = each, _read_reduction(reduction), bool(weights)
    composite = Composite(_weighted, parameters, label=each.__name__[1:])
    return call(composite, checked(x, "input"), *others, *weights)


def _weighted(
    each: Callable[..., Tracer], reduction: str, is_weighted: bool, *operands: Tracer
) -> Tracer:
    x = operands[0]
    if len(operands) == 2:  # With no weight of any kind, a sample's loss fits the dtype of `x`.
        losses = each(lambda term: term, *operands)
        return (losses if reduction == "none" else losses.op(reduction)).cast(x.inexact_dtype)
    if not is_weighted:
        return _reduce_in_range(reduction, x.inexact_dtype, lambda scaled: each(scaled, *operands))
    *others, weight = operands
    dtype = _loss_dtype(x, weight)
    return _reduce_in_range(reduction, dtype, lambda scaled: each(scaled, *others) * weight)


def _loss_dtype(x: Tracer, other: Tracer) -> DType:
    """That of `x`, unless the other operand has double precision."""
    common = (x.widen() - other).dtype
    return x.inexact_dtype if common.itemsize <= 4 else common


def _reduce_in_range(reduction: str, dtype: DType, losses_of: Callable[[_Scale], Tracer]) -> Tracer:
    """The reduced losses in `dtype`, which may hold a mean although it can't hold each term.

    float64 holds the terms of any narrower dtype. Where a float64 result overflows, the losses are
    worked out again, scaled down by about their count.
    """

    def reduced(losses: Tracer) -> Tracer:
        if reduction == "batchmean":
            return (losses.op("mean", axis=0) if losses.rank else losses).op("sum")
        return losses if reduction == "none" else losses.op(reduction)

    losses = losses_of(Tracer.double)
    if dtype is not dtypes.float64:
        return reduced(losses).cast(dtype)
    count = (losses < 0).op("bitwise_or", True).op("sum").double()
    scale = where(is_finite(reduced(losses)), 1, 0.5 / power_of_two_near(count, 64))
    return reduced(losses_of(lambda x: x.double() * scale)) / scale


def _check_label(x: Tracer, label: Tracer) -> None:
    """A label that broadcast would nearly always be a mistake."""
    if not fits(x.shape, label.shape):
        raise InvalidShapeError(
            f"{x.trace.name}: the label has shape {list(label.shape)}; expected {list(x.shape)}"
        )
