"""The five ops that opwire is built around, with Paddle's signatures."""

from opwire._graph import spellings
from opwire._graph.spellings import single
from opwire._paddle.dispatch import (
    Integers,
    Plain,
    aliases,
    binary,
    call,
    deliver,
    read_axes,
    read_integer,
    read_integers,
    unary,
)
from opwire._paddle.dtype import DTypeLike, read_optional_dtype
from opwire._paddle.state import T, TensorState
from opwire_core.errors import InvalidArgumentError


@binary
def divide(
    x: T | Plain,
    y: T | Plain,
    name: str | None = None,
    *,
    rounding_mode: str | None = None,
    out: T | None = None,
) -> T:
    """`x / y`, broadcast, or that quotient rounded by `"trunc"` or `"floor"`.

    True division of integers gives float32. A rounded quotient keeps the promoted dtype, and an
    integer divisor of zero raises `ZeroDivisionError` when the result is read.

    >>> divide(to_tensor([-7, 7]), 2, rounding_mode="floor").tolist()
    [-4, 3]
    """
    if isinstance(name, str) and name in ("trunc", "floor"):
        raise InvalidArgumentError(f"divide: {name!r} is in the place of name; use rounding_mode=")
    return deliver(call(single("divide", rounding_mode=rounding_mode), x, y), out)


@binary
def true_divide(x: T | Plain, y: T | Plain, *, out: T | None = None) -> T:
    """`x / y`, never rounded to a whole number.

    >>> true_divide(to_tensor([1, 3]), 2).tolist()
    [0.5, 1.5]
    """
    return deliver(call(spellings.DIVIDE, x, y), out)


@binary
def floor_divide(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """`x // y`, rounded down as in Python.

    >>> floor_divide(to_tensor([-1.0, 3.0]), 2).tolist()
    [-1.0, 1.0]
    """
    return deliver(call(spellings.FLOOR_DIVIDE, x, y), out)


@aliases(input="x", exponent="y", other="y")
def pow(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """`x ** y`, broadcast. Either may be a number, and `0 ** 0` is 1.

    >>> pow(to_tensor([4.0, 9.0]), 0.5).tolist()
    [2.0, 3.0]
    """
    return deliver(call(spellings.POW, x, y), out)


@aliases(input="x", axis="dim")
def cumprod(
    x: T,
    dim: int | TensorState | None = None,
    *,
    dtype: DTypeLike | None = None,
    out: T | None = None,
    name: str | None = None,
    exclusive: bool = False,
    reverse: bool = False,
) -> T:
    """The cumulative product along `dim`, or of the flattened tensor.

    `dtype` casts first. `exclusive` leaves out each element's own factor, and `reverse` runs from
    the last element to the first. The gradient is right at zeros.

    >>> cumprod(to_tensor([2, 3, 4]), 0, exclusive=True).tolist()
    [1, 2, 6]
    """
    if isinstance(dim, TensorState):
        dim = read_integer(dim, "cumprod: dim")
    spelling = single(
        "cumprod", dim=dim, dtype=read_optional_dtype(dtype), exclusive=exclusive, reverse=reverse
    )
    return deliver(call(spelling, x), out)


@unary
def sgn(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """`x / abs(x)`, and 0 at 0, for floats and complex numbers. `sign` takes integers.

    >>> sgn(to_tensor([-2j, 0])).numpy().imag.tolist()
    [-1.0, 0.0]
    """
    return deliver(call(single("sgn"), x), out)


@aliases(input="x", dims="axis")
def roll(x: T, shifts: Integers, axis: Integers | None = None, name: str | None = None) -> T:
    """Shift elements round along axes, or along the flattened tensor.

    >>> roll(to_tensor([1, 2, 3]), 1).tolist()
    [3, 1, 2]
    """
    steps, axes = read_integers(shifts, "roll: shifts"), read_axes(axis, "roll")
    if not steps and axis is not None:
        axes = axes or ()  # No shifts along no axes is no error.
    return call(single("roll", shifts=steps, axis=axes), x)
