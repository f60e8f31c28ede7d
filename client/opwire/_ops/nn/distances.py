"""How far apart two tensors are, as vectors or as distributions."""

from opwire._graph.tracing import Composite, Tracer, where
from opwire._ops.nn.losses import _loss_dtype, _read_reduction, _reduce_in_range, _Reduction, _Scale
from opwire._ops.signatures import Name, aliases
from opwire._ops.stable import scaled_norm
from opwire._tensor.arguments import read_integer
from opwire._tensor.dispatch import call, checked
from opwire._tensor.tensor import Tensor
from opwire_core import dtypes
from opwire_core.errors import InvalidArgumentError


@aliases(target="label")
def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: _Reduction = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: Name = None,
) -> Tensor:
    """Huber's loss: half the squared error up to `delta`, and a line from there on.

    Without `is_huber`, that is divided by `delta`.

    >>> smooth_l1_loss(opwire.to_tensor([1.0, 3.0]), opwire.zeros([2]), "none").tolist()
    [0.5, 2.5]
    """
    if not delta > 0:
        raise InvalidArgumentError(f"smooth_l1_loss: delta is {delta}; expected a number above 0")
    numbers = float(delta), 1.0 if is_huber else 1 / delta
    composite = Composite(_huber, (_read_reduction(reduction),), label="smooth_l1_loss")
    return call(composite, checked(input, "input"), label, *numbers)


def _huber(reduction: str, x: Tracer, label: Tracer, delta: Tracer, factor: Tracer) -> Tracer:
    error = x.double() - label
    near = where(error.op("abs") <= delta, error, error.op("sign") * delta)

    def losses(scaled: _Scale) -> Tracer:
        return near * factor * (scaled(x) - scaled(label) - scaled(near) * 0.5)

    return _reduce_in_range(reduction, _loss_dtype(x, label), losses)


@aliases(target="label")
def kl_div(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    log_target: bool = False,
    name: Name = None,
) -> Tensor:
    """`label * (log(label) - input)`, for an `input` of logarithms. It is 0 where `label` is.

    With `log_target`, `label` has logarithms too. The reduction "batchmean" divides the sum by the
    length of the first axis.
    """
    parameters = reduction if reduction == "batchmean" else _read_reduction(reduction), log_target
    return call(Composite(_kl_div, parameters), checked(input, "input"), label)


def _kl_div(reduction: str, log_target: bool, logs: Tracer, label: Tracer) -> Tracer:
    def of_chances(scaled: _Scale) -> Tracer:
        is_void = label <= 0
        safe = where(is_void, 1, label.widen())
        return safe * scaled(where(is_void, False, safe.op("log").double() - logs))

    def of_logs(scaled: _Scale) -> Tracer:
        # A chance may be out of range where its term is not, so its root is applied twice.
        root = (label.widen() * 0.5).op("exp")
        return root * (root * where(~root, False, scaled(label) - scaled(logs)))

    losses = of_logs if log_target else of_chances
    return _reduce_in_range(reduction, _loss_dtype(logs, label), losses)


@aliases(dim="axis")
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """`sum(x1 * x2) / max(norm(x1) * norm(x2), eps)` along `axis`.

    >>> x = opwire.to_tensor([[3e30, 4e30]])
    >>> cosine_similarity(x, -x).tolist()
    [-1.0]
    """
    composite = Composite(_cosine_similarity, (read_integer(axis, "cosine_similarity: axis"),))
    return call(composite, checked(x1, "x1"), checked(x2, "x2"), float(eps))


def _cosine_similarity(axis: int, x: Tracer, y: Tracer, floor: Tracer) -> Tracer:
    shape, vectors, lengths = (x * y).shape, [], []
    for each in x, y:
        wide = each.double().expand(shape)
        length, scale = scaled_norm(2, (axis,), wide, each.dtype)
        vectors.append(wide / scale if scale else wide)
        lengths.append(length)
        floor = floor / scale if scale else floor
    dot = (vectors[0] * vectors[1]).op("sum", axis=axis, keepdim=True)
    cosine = dot / (lengths[0] * lengths[1]).op("maximum", floor)
    return cosine.op("sum", axis=axis).cast(dtypes.promote(x.inexact_dtype, y.inexact_dtype))
