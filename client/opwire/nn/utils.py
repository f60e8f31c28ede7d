"""Clipping gradients in place, for a loop that does not give its optimiser a `grad_clip`."""

from collections.abc import Iterable

from opwire._namespaces import publish
from opwire._ops.creation import zeros
from opwire._tensor.tensor import Tensor
from opwire.nn._clip import _clipped

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients so that their norm is `max_norm` at most. It gives the norm before.

    `error_if_nonfinite` reads that norm, and raises `RuntimeError` unless it is finite.
    """
    if not (gradients := _gradients(parameters)):
        return zeros([])
    scaled, total = _clipped(gradients, float(max_norm), float(norm_type), 1e-6)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"clip_grad_norm_: the norm of the gradients is {total.item()}")
    for gradient, clipped in zip(gradients, scaled, strict=True):
        gradient.set_value(clipped)
    return total.astype("float64" if gradients[0].dtype == "float64" else "float32")


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Keep each element of the gradients from `-clip_value` to `clip_value`."""
    for gradient in _gradients(parameters):
        gradient.clip_(-clip_value, clip_value)


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    return [each.grad for each in given if each.grad is not None]


publish(globals())
