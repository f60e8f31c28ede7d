"""Activation functions. `sigmoid` and `tanh` are among the elementary `functions`."""

import math
from typing import Literal

from opwire._graph.scripts import Spelling, Term, where
from opwire._graph.spellings import single
from opwire._paddle.dispatch import (
    call,
    checked,
    deliver,
    overwrite,
    unary,
)
from opwire._paddle.state import T
from opwire_core.errors import InvalidArgumentError, show


@unary
def relu(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """`x` where it is above 0, and else 0. The gradient at 0 is 0.

    >>> relu(opwire.to_tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """
    return deliver(call(Spelling(_relu), x), out)


def _relu(x: Term) -> Term:
    return where(x <= 0, False, x)


@unary
def silu(x: T, inplace: bool = False, name: str | None = None) -> T:
    """`x * sigmoid(x)`.

    >>> silu(opwire.to_tensor([0.0, 50.0])).tolist()
    [0.0, 50.0]
    """
    result = call(single("silu"), x)
    return overwrite(x, result) if inplace else result


@unary
def gelu(x: T, approximate: bool | Literal["none", "tanh"] = False, name: str | None = None) -> T:
    """`x` times the normal distribution's cdf at `x`, or the usual approximation by `tanh`.

    >>> gelu(opwire.to_tensor([0.0, 50.0])).tolist()
    [0.0, 50.0]
    """
    if approximate not in (False, True, "none", "tanh"):
        raise InvalidArgumentError(f"gelu: approximate is {show(approximate)}; expected a bool")
    return call(Spelling(_gelu) if approximate in (True, "tanh") else single("gelu"), x)


def _gelu(x: Term) -> Term:
    """(1 + tanh(u)) / 2 is sigmoid(2u), which keeps its digits far below 0.

    It magnifies the error of `u` there, hence float64. Past 100 the factor is 0 or 1.
    """
    wide = x.double()
    near = where(wide < -100, -100, where(wide > 100, 100, wide))
    twice_u = near * (near * near * 0.044715 + 1) * math.sqrt(8 / math.pi)
    return where(wide > 100, wide, near * twice_u.op("sigmoid")).cast(x.inexact_dtype)


@unary
def softplus(x: T, beta: float = 1, threshold: float = 20, name: str | None = None) -> T:
    """`log(1 + exp(beta * x)) / beta`, with no overflow and no loss of small terms.

    A `threshold` below 20 makes it `x` wherever `beta * x` is above that. One from 20 up is only
    Paddle's guard against overflow, and is not needed.

    >>> softplus(opwire.to_tensor([-1000.0, 1000.0])).tolist()
    [0.0, 1000.0]
    """
    if beta == 0:
        raise InvalidArgumentError("softplus: beta can't be 0")
    return call(Spelling(_softplus, (beta == 1, threshold < 20)), checked(x, "x"), beta, threshold)


def _softplus(is_plain: bool, is_cut: bool, x: Term, beta: Term, threshold: Term) -> Term:
    wide = x.widen() if is_plain else x.double()
    scaled = wide if is_plain else wide * beta
    result = log_one_plus_exp(scaled)
    if not is_plain:
        # `exp` magnifies the rounding of the product. Slope times that rounding makes it good.
        lost = wide.op("multiply_add", beta, -scaled).detach()
        result = (
            result + where(scaled < 0, result, 0) * where(scaled.op("abs") < 1e3, lost, 0)
        ) / beta
        result = where(scaled > 1e3, wide, result)
    return (where(threshold < scaled, wide, result) if is_cut else result).cast(x.inexact_dtype)


def log_one_plus_exp(x: Term) -> Term:
    """It branches by `where`, not by `abs`, so that every derivative is right at 0 too."""
    is_positive = x > 0
    return where(is_positive, x, 0) + where(is_positive, -x, x).op("exp").op("log1p")


@unary
def log_sigmoid(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """`log(sigmoid(x))`, exact also where the sigmoid rounds to 0 or 1.

    >>> log_sigmoid(opwire.to_tensor([-1000.0])).tolist()
    [-1000.0]
    """
    return deliver(call(Spelling(_log_sigmoid), x), out)


def _log_sigmoid(x: Term) -> Term:
    return (-log_one_plus_exp(-x.widen())).cast(x.inexact_dtype)
