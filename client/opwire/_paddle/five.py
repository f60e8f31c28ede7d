"""The five ops that opwire is built around, with Paddle's signatures."""

from opwire._graph import spellings
from opwire._paddle.dispatch import (
    Integers,
    Plain,
    T,
    TensorState,
    aliases,
    binary,
    call,
    deliver,
    read_integers,
    unary,
)
from opwire._paddle.dtype import DTypeLike, read_optional_dtype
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

    >>> import opwire
    >>> opwire.divide(opwire.to_tensor([-7, 7]), 2, rounding_mode="floor").tolist()
    [-4, 3]
    """
    if isinstance(name, str) and name in ("trunc", "floor"):
        raise InvalidArgumentError(f"divide: {name!r} is in the place of name; use rounding_mode=")
    return deliver(call(spellings.single("divide", rounding_mode=rounding_mode), x, y), out)


@binary
def true_divide(x: T | Plain, y: T | Plain, *, out: T | None = None) -> T:
    """`x / y`, never rounded to a whole number.

    >>> import opwire
    >>> opwire.true_divide(opwire.to_tensor([1, 3]), 2).tolist()
    [0.5, 1.5]
    """
    return deliver(call(spellings.DIVIDE, x, y), out)


@binary
def floor_divide(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """`x // y`, rounded down as in Python.

    >>> import opwire
    >>> opwire.floor_divide(opwire.to_tensor([-1.0, 3.0]), 2).tolist()
    [-1.0, 1.0]
    """
    return deliver(call(spellings.FLOOR_DIVIDE, x, y), out)


@aliases(input="x", exponent="y", other="y")
def pow(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """`x ** y`, broadcast. Either may be a number, and `0 ** 0` is 1.

    >>> import opwire
    >>> opwire.pow(opwire.to_tensor([4.0, 9.0]), 0.5).tolist()
    [2.0, 3.0]
    """
    return deliver(call(spellings.POW, x, y), out)


@unary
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

    >>> import opwire
    >>> opwire.cumprod(opwire.to_tensor([2, 3, 4]), 0, exclusive=True).tolist()
    [1, 2, 6]
    """
    if isinstance(dim, TensorState):
        (dim,) = read_integers(dim, "cumprod: dim")
    spelling = spellings.single(
        "cumprod", dim=dim, dtype=read_optional_dtype(dtype), exclusive=exclusive, reverse=reverse
    )
    return deliver(call(spelling, x), out)


@unary
def sgn(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """`x / abs(x)`, and 0 at 0, for floats and complex numbers. `sign` takes integers.

    >>> import opwire
    >>> opwire.sgn(opwire.to_tensor([-2j, 0])).numpy().imag.tolist()
    [-1.0, 0.0]
    """
    return deliver(call(spellings.SGN, x), out)


@aliases(input="x", dims="axis")
def roll(x: T, shifts: Integers, axis: Integers | None = None, name: str | None = None) -> T:
    """Shift elements round along axes, or along the flattened tensor.

    >>> import opwire
    >>> opwire.roll(opwire.to_tensor([1, 2, 3]), 1).tolist()
    [3, 1, 2]
    """
    axes = None if axis is None else read_integers(axis, "roll: axis")
    return call(
        spellings.single("roll", shifts=read_integers(shifts, "roll: shifts"), axis=axes), x
    )
