"""The optimisers. Each is the names of its state, and one rule for an update."""

import math
from collections.abc import Callable

import numpy as np

from opwire._graph.tracing import Composite, Tracer, where
from opwire._namespaces import export
from opwire._ops.creation import zeros_like
from opwire._tensor.dispatch import call
from opwire._tensor.tensor import Tensor
from opwire.optimizer._optimizer import Clip, Decay, Group, Optimizer, Parameters, Rate
from opwire.optimizer._saved_state import State
from opwire.regularizer import WeightDecayRegularizer
from opwire_core.errors import InvalidArgumentError


class SGD(Optimizer):
    """`weight -= rate * gradient`.

    >>> w = opwire.nn.Parameter(opwire.ones([1]))
    >>> (3 * w).backward()
    >>> SGD(0.25, [w]).step()
    >>> w.tolist()
    [0.25]
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._multi_precision = multi_precision

    def _update(
        self, x: Tensor, weight: Tensor, gradient: Tensor, state: State, group: Group, rate: float
    ) -> tuple[Tensor, State]:
        return call(_ADD_SCALED, weight, gradient, -rate), {}


class Momentum(Optimizer):
    """`velocity = momentum * velocity + gradient`, and then `weight -= rate * velocity`.

    With `use_nesterov`, the weight moves by `gradient + momentum * velocity` instead.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        momentum: float = 0.9,
        parameters: Parameters = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        multi_precision: bool = False,
        rescale_grad: float = 1.0,
        use_multi_tensor: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._multi_precision = multi_precision
        self._set_options(momentum=momentum, use_nesterov=use_nesterov, rescale_grad=rescale_grad)

    def _moments(self, group: Group) -> list[str]:
        return ["velocity"]

    def _writes(self, place: int, gradient: Tensor, group: Group) -> list[tuple[Tensor, Tensor]]:
        factor = group["rescale_grad"]
        return super()._writes(place, gradient if factor == 1 else gradient * factor, group)

    def _update(
        self, x: Tensor, weight: Tensor, gradient: Tensor, state: State, group: Group, rate: float
    ) -> tuple[Tensor, State]:
        momentum = float(group["momentum"])
        velocity = direction = call(_ADD_SCALED, gradient, state["velocity"], momentum)
        if group["use_nesterov"]:
            direction = call(_ADD_SCALED, gradient, velocity, momentum)
        return call(_ADD_SCALED, weight, direction, -rate), {"velocity": velocity}


class Adam(Optimizer):
    """`weight -= rate * m / (sqrt(v) + epsilon)`.

    `m` and `v` are moving averages of the gradient and of its square, corrected for their start
    at 0. With `amsgrad`, `v` is the greatest so far. With `lazy_mode`, a row of a `sparse`
    embedding is left alone, with its averages, while its gradient is zero.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-08,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        use_multi_tensor: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._multi_precision, self._amsgrad, self._lazy_mode = multi_precision, amsgrad, lazy_mode
        self._set_options(beta1=float(beta1), beta2=float(beta2), epsilon=float(epsilon))
        for group in self._groups:
            if not (0 <= group["beta1"] < 1 and 0 <= group["beta2"] < 1 and group["epsilon"] >= 0):
                raise InvalidArgumentError(
                    f"got the betas {group['beta1']} and {group['beta2']} and the epsilon "
                    f"{group['epsilon']}; expected betas from 0 to below 1, and no number below 0"
                )

    def _moments(self, group: Group) -> list[str]:
        return ["moment1", "moment2", *["moment2_max"] * self._amsgrad]

    def _counters(self, group: Group) -> dict[str, float]:
        return {"beta1_pow_acc": group["beta1"], "beta2_pow_acc": group["beta2"]}

    def _writes(self, place: int, gradient: Tensor, group: Group) -> list[tuple[Tensor, Tensor]]:
        writes = super()._writes(place, gradient, group)
        if not (group["lazy_mode"] and getattr(self._parameter_list[place], "_is_sparse", False)):
            return writes
        is_used = (gradient != 0).any(1, keepdim=True)
        return [(old, is_used.where(new, old) if old.ndim else new) for old, new in writes]

    def _update(
        self, x: Tensor, weight: Tensor, gradient: Tensor, state: State, group: Group, rate: float
    ) -> tuple[Tensor, State]:
        return self._adam(weight, gradient, state, group, rate, 0.0)

    def _adam(
        self,
        weight: Tensor,
        gradient: Tensor,
        state: State,
        group: Group,
        rate: float,
        decay: float,
    ) -> tuple[Tensor, State]:
        # The betas are rounded first, so that the averages and their corrections agree.
        rounded = np.dtype(state["moment1"].dtype).type
        beta1, beta2 = float(rounded(group["beta1"])), float(rounded(group["beta2"]))
        power1, power2 = state["beta1_pow_acc"], state["beta2_pow_acc"]
        new = {
            "moment1": call(_AVERAGE, state["moment1"], gradient, beta1, 1 - beta1),
            "moment2": _next_square(state["moment2"], gradient, beta2),
            "beta1_pow_acc": self._once(Tracer.__mul__, power1, beta1),
            "beta2_pow_acc": self._once(Tracer.__mul__, power2, beta2),
        }
        square = new["moment2"]
        if self._amsgrad:
            square = new["moment2_max"] = square.maximum(state["moment2_max"])
        size = self._once(_corrected_rate, power1, power2, rate)
        epsilon = self._once(_corrected_epsilon, power2, float(group["epsilon"]))
        operands = weight, new["moment1"], square, size, epsilon, rate * decay
        return call(_ADAM_STEP, *operands), new


class AdamW(Adam):
    """`Adam`, after `weight -= rate * weight_decay * weight`.

    Args:
        lr_ratio: Gives a parameter's factor on the rate.
        apply_decay_param_fun: Says, from a parameter's `name`, whether it decays.
    """

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-08,
        parameters: Parameters = None,
        weight_decay: float = 0.01,
        use_lowprecision_moment: bool = False,
        lr_ratio: Callable[[Tensor], float] | None = None,
        apply_decay_param_fun: Callable[[str], bool] | None = None,
        grad_clip: Clip = None,
        lazy_mode: bool = False,
        multi_precision: bool = False,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        if use_lowprecision_moment:
            raise InvalidArgumentError("AdamW: opwire leaves out moments of 16 bits")
        options = float(weight_decay), grad_clip, lazy_mode, multi_precision, False, amsgrad, name
        super().__init__(learning_rate, beta1, beta2, epsilon, parameters, *options)
        self._lr_ratio, self._apply_decay_param_fun = lr_ratio, apply_decay_param_fun

    def _penalty(self, group: Group) -> WeightDecayRegularizer | None:
        return None

    def _update(
        self, x: Tensor, weight: Tensor, gradient: Tensor, state: State, group: Group, rate: float
    ) -> tuple[Tensor, State]:
        decays = self._apply_decay_param_fun is None or self._apply_decay_param_fun(x.name)
        rate *= float(self._lr_ratio(x)) if self._lr_ratio else 1
        return self._adam(
            weight, gradient, state, group, rate, group["weight_decay"] * bool(decays)
        )


class RMSProp(Optimizer):
    """`move = momentum * move + rate * gradient / sqrt(v + epsilon)`, and then `weight -= move`.

    `v` is a moving average of the gradient's square. With `centered`, it is of its variance.
    """

    def __init__(
        self,
        learning_rate: Rate,
        rho: float = 0.95,
        epsilon: float = 1e-06,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameters, weight_decay, grad_clip, name)
        self._set_options(rho=rho, epsilon=epsilon, momentum=momentum, centered=centered)

    def _moments(self, group: Group) -> list[str]:
        return ["momentum", "mean_square", "mean_grad"]

    def _update(
        self, x: Tensor, weight: Tensor, gradient: Tensor, state: State, group: Group, rate: float
    ) -> tuple[Tensor, State]:
        shares = float(group["rho"]), 1.0 - group["rho"]
        variance = _next_square(state["mean_square"], gradient, shares[0])
        new = {"mean_square": variance}
        if group["centered"]:
            mean = new["mean_grad"] = call(_AVERAGE, state["mean_grad"], gradient, *shares)
            variance = call(_VARIANCE, variance, mean)
        direction = gradient / (variance + group["epsilon"]).sqrt()
        new["momentum"] = call(_AVERAGE, state["momentum"], direction, group["momentum"], rate)
        return weight - new["momentum"], new


def _next_square(old: Tensor, gradient: Tensor, share: float) -> Tensor:
    """The moving average of squares. A `share` of 0 drops `old`, even if that is infinite."""
    return call(_AVERAGE_SQUARE, old if share else zeros_like(old), gradient, share, 1 - share)


def _add_scaled(x: Tracer, y: Tracer, factor: Tracer) -> Tracer:
    return x.widen() + y.widen() * factor


def _average(old: Tracer, new: Tracer, old_share: Tracer, new_share: Tracer) -> Tracer:
    return old * old_share + new.widen() * new_share


def _average_square(old: Tracer, new: Tracer, old_share: Tracer, new_share: Tracer) -> Tracer:
    wide = new.widen()
    return old * old_share + wide * new_share * wide


def _variance(square: Tracer, mean: Tracer) -> Tracer:
    """Rounding never makes it negative, and a square that has overflowed never makes it NaN."""
    return where(square < math.inf, (square - mean * mean).op("maximum", 0), square)


def _corrected_rate(power1: Tracer, power2: Tracer, rate: Tracer) -> Tracer:
    return (1 - power2).op("sqrt") / (1 - power1) * rate


def _corrected_epsilon(power2: Tracer, epsilon: Tracer) -> Tracer:
    return (1 - power2).op("sqrt") * epsilon


def _adam_step(
    weight: Tracer, mean: Tracer, square: Tracer, rate: Tracer, epsilon: Tracer, decay: Tracer
) -> Tracer:
    wide = weight.widen()
    return wide - (wide * decay + mean / (square.op("sqrt") + epsilon) * rate)


_ADD_SCALED, _ADAM_STEP = Composite(_add_scaled), Composite(_adam_step)
_AVERAGE, _AVERAGE_SQUARE = Composite(_average), Composite(_average_square)
_VARIANCE = Composite(_variance)

export(globals())
