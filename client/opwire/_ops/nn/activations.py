"""Activation functions. `sigmoid` and `tanh` are in `elementary`."""

from collections.abc import Callable
from typing import Literal

from opwire._graph.composites import primitive
from opwire._graph.tracing import Composite, Tracer, where
from opwire._ops.signatures import Name, Out, aliases
from opwire._ops.stable import is_finite, log_of_sum, log_softmax_gradient, top_of
from opwire._tensor.arguments import read_integer
from opwire._tensor.data_types import DTypeLike, read_optional_dtype
from opwire._tensor.dispatch import call, checked, overwrite, write_out
from opwire._tensor.tensor import Tensor
from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.errors import InvalidArgumentError, show


@aliases(input="x")
def relu(x: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
    """`x` where it is above 0, and else 0. The gradient at 0 is 0.

    >>> relu(opwire.to_tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """
    return write_out(call(Composite(_relu), x), out)


def _relu(x: Tracer) -> Tracer:
    return where(x <= 0, False, x)


@aliases(input="x")
def silu(x: Tensor, inplace: bool = False, name: Name = None) -> Tensor:
    """`x * sigmoid(x)`.

    >>> silu(opwire.to_tensor([0.0, 50.0])).tolist()
    [0.0, 50.0]
    """
    result = call(primitive("silu"), x)
    return overwrite(x, result) if inplace else result


@aliases(input="x")
def gelu(
    x: Tensor, approximate: bool | Literal["none", "tanh"] = False, name: Name = None
) -> Tensor:
    """`x` times the normal distribution's cdf at `x`, or the usual approximation by `tanh`.

    >>> gelu(opwire.to_tensor([0.0, 50.0])).tolist()
    [0.0, 50.0]
    """
    if approximate not in (False, True, "none", "tanh"):
        raise InvalidArgumentError(f"gelu: approximate is {show(approximate)}; expected a bool")
    return call(Composite(_gelu) if approximate in (True, "tanh") else primitive("gelu"), x)


_LINEAR = 1.5957691216057308, -9.96930880911092e-17
"""sqrt(8 / pi), and the part of it that a float64 rounds off."""
_CUBIC = 0.07135481627260025, -6.175149918155315e-19
"""0.044715 times that, likewise."""


def _gelu(x: Tracer) -> Tracer:
    """With u = x * (_LINEAR + _CUBIC * x ** 2), the tanh form is x * sigmoid(u).

    The sigmoid keeps its digits far below 0, but magnifies the error of `u` there. So `u` is in
    float64, and for a float64 result that error is made good. Past 100 the factor is 0 or 1.
    """
    wide = x.double()
    near = where(wide < -100, -100, where(wide > 100, 100, wide))
    square = near * near
    term = square * _CUBIC[0]
    factor = term + _LINEAR[0]
    u = near * factor
    result = near * u.op("sigmoid")
    if x.dtype is dtypes.float64:
        # A subnormal sigmoid has too few digits to be multiplied by x, so `silu` takes its place.
        result = where(u < -700, u.op("silu") / factor, result)
        in_square = near.op("multiply_add", near, -square) * _CUBIC[0] + square * _CUBIC[1]
        in_term = square.op("multiply_add", _CUBIC[0], -term) + in_square
        in_factor = _error_of_sum(term, _LINEAR[0], factor) + _LINEAR[1] + in_term
        lost = near.op("multiply_add", factor, -u) + near * in_factor
        result = result.op("multiply_add", (lost * (-u).op("sigmoid")).detach(), result)
    return where(wide > 100, wide, result).cast(x.inexact_dtype)


def _error_of_sum(x: Tracer, y: float, total: Tracer) -> Tracer:
    """What was rounded off in `total = x + y`, exactly. This is Knuth's two-sum."""
    excess = x - total
    return (x - (total + excess)) + (excess + y)


@aliases(input="x")
def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: Name = None) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, with no overflow and no loss of small terms.

    A `threshold` below 20 makes it `x` wherever `beta * x` is above that. One from 20 up is only
    Paddle's guard against overflow, and is not needed.

    >>> softplus(opwire.to_tensor([-1000.0, 1000.0])).tolist()
    [0.0, 1000.0]
    """
    if beta == 0:
        raise InvalidArgumentError("softplus: beta can't be 0")
    return call(Composite(_softplus, (beta == 1, threshold < 20)), checked(x, "x"), beta, threshold)


def _softplus(
    has_unit_beta: bool, has_threshold: bool, x: Tracer, beta: Tracer, threshold: Tracer
) -> Tracer:
    wide = x.widen() if has_unit_beta else x.double()
    scaled = wide if has_unit_beta else wide * beta
    result = _log1p_exp(scaled)
    if not has_unit_beta:
        result /= beta
        if x.dtype is dtypes.float64:
            # Far below 0 it is exp(scaled) / beta, which may fit though the power underflows.
            root = (where(scaled < -700, scaled, -700) / 2).op("exp")
            result = where(scaled < -700, root / beta * root, result)
            # `exp` magnifies the product's rounding error. That error times the slope undoes it.
            lost = wide.op("multiply_add", beta, -scaled).detach()
            is_magnified = (scaled < 0) & (scaled > -2e3) & is_finite(result)
            result += where(is_magnified, result, 0) * where(is_magnified, lost, 0)
        result = where(scaled > 1e3, wide, result)
    result = where(threshold < scaled, wide, result) if has_threshold else result
    return result.cast(x.inexact_dtype)


def _log1p_exp(x: Tracer) -> Tracer:
    """`log(1 + exp(x))`. It uses `where` and not `abs`, so that its derivatives are right at 0."""
    is_positive = x > 0
    return where(is_positive, x, 0) + where(is_positive, -x, x).op("exp").op("log1p")


@aliases(input="x")
def log_sigmoid(x: Tensor, name: Name = None, *, out: Out = None) -> Tensor:
    """`log(sigmoid(x))`, exact also where the sigmoid rounds to 0 or 1.

    >>> log_sigmoid(opwire.to_tensor([-1000.0])).tolist()
    [-1000.0]
    """
    return write_out(call(Composite(_log_sigmoid), x), out)


def _log_sigmoid(x: Tracer) -> Tracer:
    return (-_log1p_exp(-x.widen())).cast(x.inexact_dtype)


@aliases(input="x", dim="axis")
def softmax(
    x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: Name = None, *, out: Out = None
) -> Tensor:
    """`exp(x) / sum(exp(x))` along `axis`. `dtype` casts first.

    >>> softmax(opwire.to_tensor([1000.0, 1000.0, -1000.0])).tolist()
    [0.5, 0.5, 0.0]
    """
    along = read_integer(axis, "softmax: axis")
    return write_out(call(_softmax_op(_softmax, _softmax_gradient, along, dtype), x), out)


def _softmax_op(
    function: Callable[..., Tracer],
    gradient: Callable[..., Tracer],
    axis: int,
    dtype: DTypeLike | None,
) -> Composite:
    """`gradient` would pass through a cast to integers, so that case is left to autodiff."""
    cast = read_optional_dtype(dtype)
    passes = cast is None or cast.inexact
    return Composite(function, (axis, cast), gradient=gradient if passes else None)


def _softmax(axis: int, dtype: DType | None, x: Tracer) -> Tracer:
    x = x.cast(dtype or x.dtype)
    return _probabilities(axis, x.widen()).cast(x.inexact_dtype)


def _softmax_gradient(axis: int, dtype: DType | None, _: int, x: Tracer, seed: Tracer) -> Tracer:
    """`p * (seed - sum(seed * p))`. At a sure class those two all but cancel.

    So that mean is taken off twice: the second time, it is what the first rounded away.
    """
    p, seed = _probabilities(axis, x.cast(dtype or x.dtype).widen()), seed.widen()
    centred = seed - (seed * p).op("sum", axis=axis, keepdim=True).detach()
    rest = (centred * p).op("sum", axis=axis, keepdim=True)
    rest = where(is_finite(rest), rest, 0)  # or one element's overflow would spoil its whole line
    return (p * (centred - rest)).cast(x.dtype)


def _probabilities(axis: int, x: Tracer) -> Tracer:
    if 0 not in x.shape:
        x = x.op("shifted_exp", top_of(axis, x))
    return x / x.op("sum", axis=axis, keepdim=True)


@aliases(input="x", dim="axis")
def log_softmax(
    x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: Name = None
) -> Tensor:
    """`log(softmax(x))`, exact also where the softmax rounds to 0 or 1.

    >>> log_softmax(opwire.to_tensor([0.0, -1000.0])).tolist()
    [0.0, -1000.0]
    """
    along = read_integer(axis, "log_softmax: axis")
    return call(_softmax_op(_log_softmax, _log_softmax_gradient, along, dtype), x)


def _log_softmax(axis: int, dtype: DType | None, x: Tracer) -> Tracer:
    if 0 in x.shape:
        return _softmax(axis, dtype, x)
    x = x.cast(dtype or x.dtype)
    top = top_of(axis, wide := x.widen())
    log = log_of_sum(wide, top, (axis,))
    return (wide - top - log).cast(x.inexact_dtype)


def _log_softmax_gradient(
    axis: int, dtype: DType | None, _: int, x: Tracer, seed: Tracer
) -> Tracer:
    return log_softmax_gradient(axis, x.cast(dtype or x.dtype).widen(), seed.widen()).cast(x.dtype)
