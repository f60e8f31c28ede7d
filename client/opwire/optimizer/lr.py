"""Schedules of the learning rate. They are plain Python, and each `step()` moves one on."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, SupportsFloat

from opwire._namespaces import export, publish
from opwire_core.errors import InvalidArgumentError, show


class LRScheduler:
    """The base of the schedules. Define `get_lr` from `base_lr` and the count `last_epoch`.

    >>> class Halving(LRScheduler):
    ...     def get_lr(self):
    ...         return self.base_lr / 2**self.last_epoch
    >>> schedule = Halving(1.0)
    >>> schedule.step(); schedule()
    0.5
    """

    def __init__(
        self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        if not learning_rate >= 0:
            raise InvalidArgumentError(f"learning_rate: got {learning_rate}, expected 0 or more")
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch, self.verbose = last_epoch, verbose
        self.step()

    def __call__(self) -> float:
        return self.last_lr

    def get_lr(self) -> float:
        """The rate at `last_epoch`."""
        raise NotImplementedError

    def step(self, epoch: int | None = None) -> None:
        """Move on by one, or to `epoch`."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_lr = self.get_lr()
        if self.verbose:
            name = type(self).__name__
            print(f"Epoch {self.last_epoch}: {name} set learning rate to {self.last_lr}.")

    def state_keys(self) -> None:
        """Set `keys` to the names of the attributes that `state_dict` saves."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """Where the schedule has got to."""
        self.state_keys()
        return {key: vars(self)[key] for key in self.keys if key in vars(self)}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from what `state_dict` gave."""
        self.state_keys()
        if missing := [key for key in self.keys if key not in state_dict]:
            raise InvalidArgumentError(f"set_state_dict: the schedule's state lacks {missing[0]}")
        vars(self).update({key: state_dict[key] for key in self.keys})

    set_dict = set_state_dict


@dataclass(eq=False)
class _Declared(LRScheduler):
    """A schedule whose arguments are the fields of a dataclass."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.type is int and field.name != "last_epoch":  # It counts steps, or a width.
                _positive(field.name, getattr(self, field.name))
        LRScheduler.__init__(self, vars(self)["learning_rate"], self.last_epoch, self.verbose)


@dataclass(eq=False)
class _Decay(_Declared):
    learning_rate: float
    gamma: float
    last_epoch: int = -1
    verbose: bool = False


class ExponentialDecay(_Decay):
    """`learning_rate * gamma ** epoch`."""

    def get_lr(self) -> float:
        return self.base_lr * self.gamma**self.last_epoch


class NaturalExpDecay(_Decay):
    """`learning_rate * exp(-gamma * epoch)`."""

    def get_lr(self) -> float:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class InverseTimeDecay(_Decay):
    """`learning_rate / (1 + gamma * epoch)`."""

    def get_lr(self) -> float:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


@dataclass(eq=False)
class StepDecay(_Declared):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    learning_rate: float
    step_size: int
    gamma: float = 0.1
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


@dataclass(eq=False)
class MultiStepDecay(_Declared):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    learning_rate: float
    milestones: Sequence[int]
    gamma: float = 0.1
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        return self.base_lr * self.gamma ** sum(each <= self.last_epoch for each in self.milestones)


class PiecewiseDecay(LRScheduler):
    """The first of `values`, and then the next one from each of the `boundaries` on."""

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if len(values) <= len(boundaries):
            raise InvalidArgumentError("PiecewiseDecay: expected one more value than boundaries")
        self.boundaries, self.values = boundaries, values
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def get_lr(self) -> float:
        pairs = zip(self.boundaries, self.values, strict=False)
        return next((value for end, value in pairs if self.last_epoch < end), self.values[-1])


@dataclass(eq=False)
class LambdaDecay(_Declared):
    """`learning_rate * lr_lambda(epoch)`."""

    learning_rate: float
    lr_lambda: Callable[[int], float]
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class MultiplicativeDecay(LambdaDecay):
    """Multiplies the rate by `lr_lambda(epoch)` at each epoch."""

    def get_lr(self) -> float:
        return math.prod(map(self.lr_lambda, range(1, self.last_epoch + 1)), start=self.base_lr)


@dataclass(eq=False)
class NoamDecay(_Declared):
    """Rises in a line for `warmup_steps`, and then falls as `1 / sqrt(d_model * epoch)`."""

    d_model: int
    warmup_steps: int
    learning_rate: float = 1.0
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        longer = max(self.last_epoch, self.warmup_steps)
        return self.base_lr * self.last_epoch / math.sqrt(self.d_model * longer**3)


@dataclass(eq=False)
class PolynomialDecay(_Declared):
    """Falls to `end_lr` in `decay_steps`, as a `power` of the share that is left.

    With `cycle`, the end then moves on by `decay_steps` each time that it is passed.
    """

    learning_rate: float
    decay_steps: int
    end_lr: float = 0.0001
    power: float = 1.0
    cycle: bool = False
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        cycles = max(math.ceil(self.last_epoch / self.decay_steps), 1) if self.cycle else 1
        left = max(1 - self.last_epoch / (cycles * self.decay_steps), 0)
        return _between(self.end_lr, self.base_lr, left**self.power)


@dataclass(eq=False)
class LinearLR(_Declared):
    """`learning_rate`, times a factor that moves in a line for `total_steps`."""

    learning_rate: float
    total_steps: int
    start_factor: float = 1 / 3
    end_factor: float = 1.0
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        done = min(self.last_epoch / self.total_steps, 1)
        return self.base_lr * _between(self.start_factor, self.end_factor, done)


class LinearWarmup(LRScheduler):
    """Rises from `start_lr` to `end_lr`, and then follows a number or a schedule."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.learning_rate, self.warmup_steps = learning_rate, warmup_steps
        self.start_lr, self.end_lr = start_lr, end_lr
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        if self.last_epoch < self.warmup_steps:
            return _between(self.start_lr, self.end_lr, self.last_epoch / self.warmup_steps)
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if isinstance(self.learning_rate, LRScheduler):
            state["LinearWarmup_LR"] = self.learning_rate.state_dict()
        return state

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(state_dict.get("LinearWarmup_LR", {}))
        super().set_state_dict(state_dict)

    set_dict = set_state_dict


@dataclass(eq=False)
class CosineAnnealingDecay(_Declared):
    """Falls to `eta_min` in `T_max` epochs, along half a period of a cosine."""

    learning_rate: float
    T_max: int
    eta_min: float = 0
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        return _between(self.base_lr, self.eta_min, _eased(self.last_epoch / self.T_max))


@dataclass(eq=False)
class CosineAnnealingWarmRestarts(_Declared):
    """`CosineAnnealingDecay` over `T_0` epochs, and then anew, each time `T_mult` times as long."""

    learning_rate: float
    T_0: int
    T_mult: int = 1
    eta_min: float = 0
    last_epoch: int = -1
    verbose: bool = False

    def get_lr(self) -> float:
        epoch, length = self.last_epoch, self.T_0
        while self.T_mult > 1 and epoch >= length:
            epoch, length = epoch - length, length * self.T_mult
        return _between(self.base_lr, self.eta_min, _eased(epoch % length / length))


class OneCycleLR(LRScheduler):
    """Rises to `max_learning_rate` in the share `phase_pct` of `total_steps`, and then falls.

    It starts `divide_factor` times lower. With `three_phase`, it falls back to there first.
    """

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.total_steps = _positive("total_steps", total_steps)
        self._strategy = _one_of("anneal_strategy", anneal_strategy, "cos", "linear")
        first, peak = max_learning_rate / divide_factor, phase_pct * total_steps - 1
        self._corners = [(0.0, first), (peak, max_learning_rate)]
        self._corners += [(2 * peak, first)] * three_phase + [(total_steps - 1, end_learning_rate)]
        super().__init__(first, last_epoch, verbose)

    def get_lr(self) -> float:
        if (epoch := self.last_epoch) > self.total_steps:
            raise InvalidArgumentError(f"OneCycleLR: step {epoch} of only {self.total_steps}")
        phase = sum(epoch > corner for corner, _ in self._corners[1:-1])
        (start, first), (end, last) = self._corners[phase : phase + 2]
        done = (epoch - start) / (end - start) if end != start else 1
        return _between(first, last, _eased(done) if self._strategy == "cos" else done)


@dataclass(eq=False)
class ReduceOnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when a metric has not improved for over `patience` steps."""

    learning_rate: float
    mode: str = "min"
    factor: float = 0.1
    patience: int = 10
    threshold: float = 0.0001
    threshold_mode: str = "rel"
    cooldown: int = 0
    min_lr: float = 0
    epsilon: float = 1e-08
    verbose: bool = False

    def __post_init__(self) -> None:
        self.mode = _one_of("mode", self.mode.lower(), "min", "max")
        self.threshold_mode = _one_of("threshold_mode", self.threshold_mode.lower(), "rel", "abs")
        self.best: float | None = None
        self.cooldown_counter = self.num_bad_epochs = self.last_epoch = 0
        self.base_lr = self.last_lr = float(self.learning_rate)

    def state_keys(self) -> None:
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def get_lr(self) -> float:
        return self.last_lr

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take the latest value of the metric. A tensor is read."""
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
        elif self._improves(value := float(metrics)):
            self.best, self.num_bad_epochs = value, 0
        elif self.num_bad_epochs < self.patience:
            self.num_bad_epochs += 1
        else:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lower = max(self.last_lr * self.factor, self.min_lr)
            self.last_lr = lower if self.last_lr - lower > self.epsilon else self.last_lr
        super().step(epoch)

    def _improves(self, value: float) -> bool:
        if self.best is None:
            return True
        margin = self.threshold * (self.best if self.threshold_mode == "rel" else 1)
        return value < self.best - margin if self.mode == "min" else value > self.best + margin


def _between(first: float, last: float, share: float) -> float:
    return first + (last - first) * share


def _eased(share: float) -> float:
    """From 0 to 1 as `share` is, but along a cosine."""
    return (1 - math.cos(math.pi * share)) / 2


def _positive(field: str, count: int) -> int:
    if not count > 0:
        raise InvalidArgumentError(f"{field}: got {count}, expected a number above 0")
    return count


def _one_of(field: str, given: str, *choices: str) -> str:
    if given not in choices:
        raise InvalidArgumentError(f"{field}: got {show(given)}, expected one of {list(choices)}")
    return given


export(globals())
publish(globals())
