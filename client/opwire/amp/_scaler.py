"""`GradScaler`."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from opwire._ops.creation import to_tensor
from opwire._ops.grad_mode import no_grad
from opwire._ops.join_split import stack
from opwire._tensor.tensor import Tensor, fetch
from opwire._tensor.undo import atomic
from opwire.amp._casting import auto_cast
from opwire_core.errors import InvalidArgumentError

_OPTIONS = (
    *("incr_ratio", "decr_ratio", "incr_every_n_steps", "decr_every_n_nan_or_inf"),
    "use_dynamic_loss_scaling",
)


class GradScaler:
    """Scales a loss up, so that small float16 gradients survive, and scales the gradients back.

    A step whose gradients overflow is skipped, and the scale shrinks. After many good steps it
    grows. The server makes both decisions, so no tensor is read.

    >>> w = opwire.nn.Parameter(opwire.ones([1]))
    >>> scaler, sgd = GradScaler(), opwire.optimizer.SGD(0.5, [w])
    >>> scaler.scale(w.sum()).backward()
    >>> scaler.step(sgd); scaler.update()
    >>> w.tolist()
    [0.5]
    """

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 65536.0,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        if enable and not decr_ratio < 1 < incr_ratio:
            raise InvalidArgumentError("GradScaler: expected decr_ratio < 1 < incr_ratio")
        self._enable, self._use_dynamic_loss_scaling = enable, use_dynamic_loss_scaling
        self._incr_ratio, self._decr_ratio = incr_ratio, decr_ratio
        self._incr_every_n_steps = incr_every_n_steps
        self._decr_every_n_nan_or_inf = decr_every_n_nan_or_inf
        self.set_init_loss_scaling(init_loss_scaling)
        self._incr_count, self._decr_count = to_tensor(0), to_tensor(0)
        self._overflows: dict[Any, Tensor] = {}
        """For each optimiser whose gradients are unscaled: whether any of them is not finite."""
        self._stepped: set[Any] = set()

    def scale(self, var: Tensor) -> Tensor:
        """`var` times the scale."""
        with auto_cast(enable=False):
            wide = var.to("float64" if var.dtype == "float64" else "float32")
            return wide * self._scale if self._enable else var

    def unscale_(self, optimizer: Any) -> None:
        """Divide the gradients by the scale now, and not in `step`, to clip or inspect them."""
        if not self._enable:
            return
        if optimizer in self._overflows:
            raise InvalidArgumentError("unscale_: the gradients are unscaled; call update() first")
        gradients = [x.grad for x in optimizer._parameter_list if x.grad is not None]
        # If the batch turns out to be bad, the loop may never reach `update`.
        with no_grad(), auto_cast(enable=False), atomic(lambda: self._forget(optimizer)):
            for each in gradients:
                each.set_value(
                    each.to("float64" if each.dtype == "float64" else "float32") / self._scale
                )
            are_finite = [to_tensor(True), *(each.isfinite().all() for each in gradients)]
            self._overflows[optimizer] = ~stack(are_finite).all()

    def step(self, optimizer: Any) -> None:
        """Take the optimiser's step with the unscaled gradients, unless they have overflowed."""
        if not self._enable:
            optimizer.step()
            return
        if optimizer in self._stepped:
            raise InvalidArgumentError("step: this optimiser has stepped; call update() first")
        if optimizer not in self._overflows:
            self.unscale_(optimizer)
        optimizer._skip = self._overflows[optimizer]
        try:
            optimizer.step()
        finally:
            optimizer._skip = None
        self._stepped.add(optimizer)
        if not self._use_dynamic_loss_scaling:  # Paddle asks for no `update` then.
            self._forget(optimizer)

    def _forget(self, optimizer: Any) -> None:
        self._stepped.discard(optimizer)
        self._overflows.pop(optimizer, None)

    def update(self) -> None:
        """Adjust the scale to how the latest steps went."""
        overflows, self._overflows, self._stepped = list(self._overflows.values()), {}, set()
        if not (overflows and self._use_dynamic_loss_scaling):
            return
        overflowed = functools.reduce(operator.or_, overflows)
        good = overflowed.where(0, self._incr_count + 1)
        bad = overflowed.where(self._decr_count + 1, 0)
        grows, shrinks = good >= self._incr_every_n_steps, bad >= self._decr_every_n_nan_or_inf
        with auto_cast(enable=False):
            larger = self._scale * self._incr_ratio
            scale = (grows & larger.isfinite()).where(larger, self._scale)
            self._scale.set_value(shrinks.where(scale * self._decr_ratio, scale))
        self._incr_count.set_value(grows.where(0, good))
        self._decr_count.set_value(shrinks.where(0, bad))

    def minimize(self, optimizer: Any, *args: object, **kwargs: object) -> None:
        """`step`, and then `update`."""
        self.step(optimizer)
        self.update()

    def is_enable(self) -> bool:
        """Whether it scales at all."""
        return self._enable

    def get_init_loss_scaling(self) -> float:
        """The scale that it started from."""
        return self._init_loss_scaling

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        """Start again from this scale."""
        self._init_loss_scaling = float(new_init_loss_scaling)
        self._scale = to_tensor(self._init_loss_scaling, "float32")

    def state_dict(self) -> dict[str, Any]:
        """The options, the scale and the counts, which are read."""
        if not self._enable:
            return {}
        scale, good, bad = fetch(self._scale, self._incr_count, self._decr_count)
        state = {"scale": np.reshape(scale, 1), "incr_count": int(good), "decr_count": int(bad)}
        return state | {name: getattr(self, f"_{name}") for name in _OPTIONS}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave."""
        if not self._enable:
            return
        if missing := {"scale", "incr_count", "decr_count", *_OPTIONS} - state_dict.keys():
            raise InvalidArgumentError(f"load_state_dict: the state lacks {min(missing)}")
        vars(self).update({f"_{name}": state_dict[name] for name in _OPTIONS})
        self.set_init_loss_scaling(state_dict["scale"][0])
        self._incr_count.set_value(state_dict["incr_count"])
        self._decr_count.set_value(state_dict["decr_count"])
