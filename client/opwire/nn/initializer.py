"""What gives a parameter its first values. The server draws them, so nothing is uploaded."""

import math
from collections.abc import Callable

from opwire._graph.random_keys import KEY_SOURCE, STREAM
from opwire._graph.tracing import Composite, Tracer
from opwire._namespaces import publish
from opwire._ops.creation import full, to_tensor
from opwire._ops.random import rand, randn, uniform
from opwire._tensor.dispatch import call
from opwire._tensor.tensor import Tensor
from opwire_core.contexts import assigned
from opwire_core.errors import InvalidArgumentError, InvalidShapeError, show

__all__ = [
    *("Assign", "Constant", "Initializer", "KaimingNormal", "KaimingUniform", "Normal"),
    *("TruncatedNormal", "Uniform", "XavierNormal", "XavierUniform", "calculate_gain"),
]


class Initializer:
    """The base of initializers. Calling one on a tensor sets that tensor's values."""

    def __call__(self, param: Tensor, block: object = None) -> None:
        with assigned(KEY_SOURCE, STREAM):  # A static graph would otherwise draw at each run.
            self.forward(param, block)

    def forward(self, var: Tensor, block: object = None) -> None:
        """Set the values of `var`. Define it in an initializer of your own."""
        var.set_value(self._values(var))

    def _values(self, like: Tensor) -> Tensor:
        raise NotImplementedError


class Constant(Initializer):
    """One number throughout.

    >>> opwire.create_parameter([2], "float32", default_initializer=Constant(3)).tolist()
    [3.0, 3.0]
    """

    def __init__(self, value: float = 0.0) -> None:
        self.value = value

    def _values(self, like: Tensor) -> Tensor:
        return full(like.shape, self.value, like.dtype, device=like._type.device)


class Assign(Initializer):
    """The elements of a list, an array or a tensor.

    >>> opwire.create_parameter([2], "float32", default_initializer=Assign([1, 2])).tolist()
    [1.0, 2.0]
    """

    def __init__(self, value: object, name: str | None = None) -> None:
        self.value = value

    def _values(self, like: Tensor) -> Tensor:
        values = to_tensor(self.value, like.dtype, like._type.device)
        if values.size != like.size:
            raise InvalidShapeError(f"Assign: got shape {values.shape}, expected {like.shape}")
        return values.reshape(like.shape)


class Uniform(Initializer):
    """Uniform numbers from `low` to below `high`."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        self._low, self._high = low, high

    def _values(self, like: Tensor) -> Tensor:
        return uniform(like.shape, like.dtype, self._low, self._high, device=like._type.device)


class Normal(Initializer):
    """Normal numbers."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        self._mean, self._std = float(mean), float(std)

    def _values(self, like: Tensor) -> Tensor:
        wide = "float64" if like.dtype == "float64" else "float32"
        return randn(like.shape, wide, device=like._type.device) * self._std + self._mean


class TruncatedNormal(Initializer):
    """Normal numbers that lie from `a` to `b`. The bounds are not in units of `std`."""

    def __init__(
        self,
        mean: float = 0.0,
        std: float = 1.0,
        a: float = -2.0,
        b: float = 2.0,
        name: str | None = None,
    ) -> None:
        if not (a < b and std > 0):
            raise InvalidArgumentError(
                f"TruncatedNormal: got a={a}, b={b} and std={std}; expected a < b and std > 0"
            )
        self._mean, self._std, self._bounds = float(mean), float(std), (float(a), float(b))

    def _values(self, like: Tensor) -> Tensor:
        unit = self._std * math.sqrt(2)
        low, high = (math.erf((bound - self._mean) / unit) for bound in self._bounds)
        level = rand(like.shape, "float64", device=like._type.device) * (high - low) + low
        return (call(Composite(_inverse_erf), level) * unit + self._mean).clip(*self._bounds)


def _inverse_erf(y: Tracer) -> Tracer:
    """Winitzki's estimate, which has three digits, and two of Newton's steps."""
    size = y.op("abs").op("minimum", 1 - 2**-50)
    log = (-size * size).op("log1p")
    half = log * 0.5 + 2 / (math.pi * 0.147)
    x = ((half * half - log / 0.147).op("sqrt") - half).op("abs").op("sqrt")
    for _ in range(2):
        x = x - (x.op("erf") - size) * (x * x).op("exp") * (math.sqrt(math.pi) / 2)
    return x * y.op("sign")


class _Scaled(Initializer):
    """Numbers around 0, whose deviation follows from the weight's shape."""

    _is_uniform = False
    _std: Callable[..., float]

    def _values(self, like: Tensor) -> Tensor:
        bound = (std := self._std(like)) * math.sqrt(3)
        return (Uniform(-bound, bound) if self._is_uniform else Normal(std=std))._values(like)


class _Xavier(_Scaled):
    def __init__(
        self,
        fan_in: float | None = None,
        fan_out: float | None = None,
        gain: float = 1.0,
        name: str | None = None,
    ) -> None:
        self._fan_in, self._fan_out, self._gain = fan_in, fan_out, gain

    def _std(self, like: Tensor) -> float:
        fan_in, fan_out = _fans(like)
        total = (self._fan_in or fan_in) + (self._fan_out or fan_out)
        return self._gain * math.sqrt(2 / total)


class XavierNormal(_Xavier):
    """Normal numbers with the variance `2 * gain**2 / (fan_in + fan_out)`."""


class XavierUniform(_Xavier):
    """Uniform numbers with the variance of `XavierNormal`. It is the default for a weight."""

    _is_uniform = True


class _Kaiming(_Scaled):
    def __init__(
        self,
        fan_in: float | None = None,
        negative_slope: float = 0.0,
        nonlinearity: str = "relu",
        mode: str = "fan_in",
    ) -> None:
        if mode not in ("fan_in", "fan_out") or (mode == "fan_out" and fan_in is not None):
            raise InvalidArgumentError(
                f"mode: got {show(mode)}; expected 'fan_in', or 'fan_out' with no fan_in given"
            )
        self._fan_in, self._mode = fan_in, mode
        self._gain = calculate_gain(nonlinearity, negative_slope)

    def _std(self, like: Tensor) -> float:
        return self._gain / math.sqrt(self._fan_in or _fans(like)[self._mode == "fan_out"])


class KaimingNormal(_Kaiming):
    """Normal numbers with the variance `gain**2 / fan_in`, for the gain of `nonlinearity`."""


class KaimingUniform(_Kaiming):
    """Uniform numbers with the variance of `KaimingNormal`."""

    _is_uniform = True


def _fans(weight: Tensor) -> tuple[int, int]:
    """How many inputs each output has, and the reverse. A matrix has a row for each input."""
    first, second, *window = weight.shape if weight.ndim > 1 else [weight.size] * 2
    fan_in, fan_out = (second, first) if window else (first, second)
    return max(fan_in * math.prod(window), 1), max(fan_out * math.prod(window), 1)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's deviation that suits an activation. `param` is a negative slope.

    >>> calculate_gain("leaky_relu", 1)
    1.0
    """
    slope = 0.01 if param is None else param
    gains = {"linear": 1, "sigmoid": 1, "tanh": 5 / 3, "selu": 3 / 4, "relu": math.sqrt(2)}
    gains["leaky_relu"] = math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in gains and not nonlinearity.startswith("conv"):
        raise InvalidArgumentError(
            f"nonlinearity: got {show(nonlinearity)}; expected a convolution or one of {[*gains]}"
        )
    return gains.get(nonlinearity, 1)


publish(globals())
