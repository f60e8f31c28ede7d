"""Limits on gradients. Give one to an optimiser as its `grad_clip`."""

import math
from collections.abc import Iterable, Sequence

from opwire._graph.tracing import Composite, Tracer
from opwire._namespaces import export
from opwire._ops.grad_mode import no_grad
from opwire._ops.join_split import stack
from opwire._ops.norms import norm
from opwire._tensor.dispatch import call
from opwire._tensor.tensor import Tensor

_Pairs = list[tuple[Tensor, Tensor]]


class _Clip:
    def __call__(self, params_grads: Iterable[tuple[Tensor, Tensor | None]]) -> _Pairs:
        """The pairs of a parameter and its gradient, with the gradients clipped."""
        pairs = [(x, gradient) for x, gradient in params_grads if gradient is not None]
        chosen = [n for n, (x, _) in enumerate(pairs) if getattr(x, "need_clip", True)]
        with no_grad():
            clipped = self._clip([pairs[n][1] for n in chosen]) if chosen else []
        for n, gradient in zip(chosen, clipped, strict=True):
            pairs[n] = pairs[n][0], gradient
        return pairs

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        raise NotImplementedError


class ClipGradByValue(_Clip):
    """Keeps each element from `min` to `max`. With no `min`, that is `-max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = float(max), float(-max if min is None else min)

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        return [each.clip(self.min, self.max) for each in gradients]


class ClipGradByNorm(_Clip):
    """Scales each gradient whose norm is above `clip_norm` down to that."""

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = float(clip_norm)

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        return [_within_norm([each], self.clip_norm)[0] for each in gradients]


class ClipGradByGlobalNorm(_Clip):
    """Scales all the gradients alike, so that their norm as one vector is `clip_norm` at most."""

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False
    ) -> None:
        self.clip_norm = float(clip_norm)

    def _clip(self, gradients: list[Tensor]) -> list[Tensor]:
        return _within_norm(gradients, self.clip_norm)


def _within_norm(gradients: list[Tensor], limit: float) -> list[Tensor]:
    return _clipped(gradients, limit, 2, math.ulp(0))[0]


def _total_norm(gradients: Sequence[Tensor], order: float) -> Tensor:
    """In float64, where neither a norm nor its square overflows for narrower gradients."""
    if order == 2 and all(each.dtype != "float64" for each in gradients):
        return stack([call(Composite(_sum_of_squares), each) for each in gradients]).sum().sqrt()
    return norm(stack([norm(each.astype("float64").flatten(), order) for each in gradients]), order)


def _sum_of_squares(x: Tracer) -> Tracer:
    wide = x.double()
    return (wide * wide).op("sum")


def _clipped(
    gradients: Sequence[Tensor], limit: float, order: float, margin: float
) -> tuple[list[Tensor], Tensor]:
    """The gradients times `min(limit / (norm + margin), 1)`, and that norm."""
    total = _total_norm(gradients, order)
    factor, shrink = (limit / (total + margin)).clip(max=1.0), 2.0**-64
    # A factor that could be subnormal in the gradients' dtype is applied in two steps.
    is_tiny, rest = factor < shrink, factor / shrink
    if limit < math.inf and any(each.dtype == "float64" for each in gradients):
        # The norm itself may then be past float64, so it is taken again after the first step.
        shrunken = _total_norm([each.astype("float64") * shrink for each in gradients], order)
        rest = total.isinf().where(limit / shrunken, rest)
    factors = is_tiny.where(shrink, 1.0), is_tiny.where(rest, factor)
    return [call(Composite(_scale), each, *factors) for each in gradients], total


def _scale(x: Tracer, *factors: Tracer) -> Tracer:
    wide = x.widen()
    for factor in factors:
        wide *= factor.cast(wide.dtype)
    return wide.cast(x.dtype)


export(globals())
