"""The ops, with Paddle's signatures. Each is a method of `Tensor` too.

`name` is accepted and ignored. `out` is rebound to the result, and returned.

>>> from opwire import to_tensor
>>> to_tensor([1.0, 2.0]).cumprod(0).sum().item()
3.0
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from opwire._tensor import rules
from opwire._tensor.dispatch import Holder, Integers, Operand, aliases, call, deliver, read_integers
from opwire._tensor.dtype import DTypeLike, read_dtype, read_optional_dtype
from opwire._tensor.rules import Rule
from opwire_core.errors import InvalidArgumentError

if TYPE_CHECKING:
    from opwire._tensor.tensor import Tensor

unary = aliases(input="x")
binary = aliases(input="x", other="y")


@binary
def divide(
    x: Operand,
    y: Operand,
    name: str | None = None,
    *,
    rounding_mode: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`x / y`, broadcast, or that quotient rounded by `"trunc"` or `"floor"`.

    True division of integers gives float32. A rounded quotient keeps the promoted dtype, and an
    integer divisor of zero raises `ZeroDivisionError` when the result is read.

    >>> import opwire
    >>> opwire.divide(opwire.to_tensor([-7, 7]), 2, rounding_mode="floor").tolist()
    [-4, 3]
    """
    if isinstance(name, str) and name in ("trunc", "floor"):
        raise InvalidArgumentError(f"divide: {name!r} is in the place of name; use rounding_mode=")
    return deliver(call(rules.single("divide", rounding_mode=rounding_mode), x, y), out)


@binary
def true_divide(x: Operand, y: Operand, *, out: Tensor | None = None) -> Tensor:
    """`x / y`, never rounded to a whole number.

    >>> import opwire
    >>> opwire.true_divide(opwire.to_tensor([1, 3]), 2).tolist()
    [0.5, 1.5]
    """
    return deliver(call(rules.DIVIDE, x, y), out)


@binary
def floor_divide(
    x: Operand, y: Operand, name: str | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`x // y`, rounded down as in Python.

    >>> import opwire
    >>> opwire.floor_divide(opwire.to_tensor([-1.0, 3.0]), 2).tolist()
    [-1.0, 1.0]
    """
    return deliver(call(rules.FLOOR_DIVIDE, x, y), out)


@aliases(input="x", exponent="y", other="y")
def pow(x: Operand, y: Operand, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """`x ** y`, broadcast. Either may be a number, and `0 ** 0` is 1.

    >>> import opwire
    >>> opwire.pow(opwire.to_tensor([4.0, 9.0]), 0.5).tolist()
    [2.0, 3.0]
    """
    return deliver(call(rules.POW, x, y), out)


@unary
def cumprod(
    x: Tensor,
    dim: int | Tensor | None = None,
    *,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
    name: str | None = None,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """The cumulative product along `dim`, or of the flattened tensor.

    `dtype` casts first. `exclusive` leaves out each element's own factor, and `reverse` runs from
    the last element to the first. The gradient is right at zeros.

    >>> import opwire
    >>> opwire.cumprod(opwire.to_tensor([2, 3, 4]), 0, exclusive=True).tolist()
    [1, 2, 6]
    """
    if isinstance(dim, Holder):
        dim = dim.item()
    rule = rules.single(
        "cumprod", dim=dim, dtype=read_optional_dtype(dtype), exclusive=exclusive, reverse=reverse
    )
    return deliver(call(rule, x), out)


@unary
def sgn(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """`x / abs(x)`, and 0 at 0, for floats and complex numbers. `sign` takes integers.

    >>> import opwire
    >>> opwire.sgn(opwire.to_tensor([-2j, 0])).numpy().imag.tolist()
    [-1.0, 0.0]
    """
    return deliver(call(rules.SGN, x), out)


@aliases(input="x", dims="axis")
def roll(
    x: Tensor, shifts: Integers, axis: Integers | None = None, name: str | None = None
) -> Tensor:
    """Shift elements round along axes, or along the flattened tensor.

    >>> import opwire
    >>> opwire.roll(opwire.to_tensor([1, 2, 3]), 1).tolist()
    [3, 1, 2]
    """
    axes = None if axis is None else read_integers(axis, "roll: axis")
    return call(rules.single("roll", shifts=read_integers(shifts, "roll: shifts"), axis=axes), x)


@binary
def add(
    x: Operand,
    y: Operand,
    name: str | None = None,
    *,
    alpha: complex = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`x + alpha * y`, broadcast.

    >>> import opwire
    >>> opwire.add(opwire.to_tensor([1, 2]), 10, alpha=2).tolist()
    [21, 22]
    """
    return deliver(call(rules.ADD, x, _scaled(y, alpha, x)), out)


@binary
def subtract(
    x: Operand,
    y: Operand,
    name: str | None = None,
    *,
    alpha: complex = 1,
    out: Tensor | None = None,
) -> Tensor:
    """`x - alpha * y`, broadcast.

    >>> import opwire
    >>> opwire.subtract(opwire.to_tensor([1, 2]), 10, alpha=2).tolist()
    [-19, -18]
    """
    return deliver(call(rules.SUBTRACT, x, _scaled(y, alpha, x)), out)


def _scaled(y: Any, alpha: complex, x: Any) -> object:
    """In the dtype of the sum, since an int8 `y` could wrap in its own."""
    if alpha == 1:
        return y
    if isinstance(y, Holder):
        y = cast(y, call(rules.ADD, x, y).dtype)  # type: ignore[arg-type]
    return y * alpha


@binary
def multiply(
    x: Operand, y: Operand, name: str | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`x * y`, broadcast.

    >>> import opwire
    >>> opwire.multiply(opwire.to_tensor([1, 2]), 3).tolist()
    [3, 6]
    """
    return deliver(call(rules.MULTIPLY, x, y), out)


@unary
def neg(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """`-x`.

    >>> import opwire
    >>> opwire.neg(opwire.to_tensor([1.0, 0.0])).tolist()
    [-1.0, -0.0]
    """
    return deliver(call(rules.NEGATIVE, x), out)


@unary
def square(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """`x * x`.

    >>> import opwire
    >>> opwire.square(opwire.to_tensor([-2, 3])).tolist()
    [4, 9]
    """
    return deliver(call(rules.SQUARE, x), out)


@unary
def sqrt(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The square root; NaN for a negative real. Integers give float32.

    >>> import opwire
    >>> opwire.sqrt(opwire.to_tensor([4, 9])).tolist()
    [2.0, 3.0]
    """
    return deliver(call(rules.SQRT, x), out)


@unary
def exp(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """`e ** x`. Integers give float32.

    >>> import opwire
    >>> opwire.exp(opwire.to_tensor([0.0])).tolist()
    [1.0]
    """
    return deliver(call(rules.EXP, x), out)


@unary
def log(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The natural logarithm. Integers give float32.

    >>> import opwire
    >>> opwire.log(opwire.to_tensor([1.0, 0.0])).tolist()
    [0.0, -inf]
    """
    return deliver(call(rules.LOG, x), out)


@unary
def abs(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The absolute value, which is real. Its gradient at 0 is 0.

    >>> import opwire
    >>> opwire.abs(opwire.to_tensor([3 + 4j])).tolist()
    [5.0]
    """
    return deliver(call(rules.ABS, x), out)


@unary
def sign(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """-1, 0 or 1, for every dtype but complex.

    >>> import opwire
    >>> opwire.sign(opwire.to_tensor([-5, 0, 2])).tolist()
    [-1, 0, 1]
    """
    return deliver(call(rules.SIGN, x), out)


@unary
def conj(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The complex conjugate. Other dtypes pass unchanged.

    >>> import opwire
    >>> opwire.conj(opwire.to_tensor([3 + 4j])).tolist()
    [(3-4j)]
    """
    return deliver(call(rules.CONJ, x), out)


@aliases(input="x", dim="axis")
def sum(
    x: Tensor,
    axis: Integers | None = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """The sum over some axes or all, rounded once. Integers and bools give int64.

    >>> import opwire
    >>> opwire.sum(opwire.to_tensor([[1, 2], [3, 4]]), axis=0).tolist()
    [4, 6]
    """
    axes = None if axis is None else read_integers(axis, "sum: axis")
    rule = rules.single("sum", axis=axes, keepdim=keepdim, dtype=read_optional_dtype(dtype))
    return deliver(call(rule, x), out)


@aliases(input="x", dim="axis")
def mean(
    x: Tensor,
    axis: Integers | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The mean over some axes or all, divided before it is rounded. Integers give float32.

    >>> import opwire
    >>> opwire.mean(opwire.to_tensor([1, 2])).item()
    1.5
    """
    axes = None if axis is None else read_integers(axis, "mean: axis")
    rule = Rule(rules.mean, (axes, bool(keepdim)))
    return deliver(call(rule, x if dtype is None else cast(x, dtype)), out)


@unary
def reshape(x: Tensor, shape: Integers, name: str | None = None) -> Tensor:
    """The same elements under another shape. One length may be -1, and a 0 copies that of `x`.

    >>> import opwire
    >>> opwire.reshape(opwire.ones([2, 6]), [0, -1, 2]).shape
    [2, 3, 2]
    """
    return call(Rule(rules.reshape, (read_integers(shape, "reshape: shape"),)), x)


@aliases(input="x", dim="axis")
def unsqueeze(x: Tensor, axis: Integers, name: str | None = None) -> Tensor:
    """Insert an axis of length 1 at each of these positions, one after another.

    >>> import opwire
    >>> opwire.unsqueeze(opwire.ones([3]), [0, -1]).shape
    [1, 3, 1]
    """
    return call(Rule(rules.unsqueeze, (read_integers(axis, "unsqueeze: axis"),)), x)


@unary
def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Convert to `dtype`. Float to integer truncates and saturates, and NaN gives 0.

    >>> import opwire
    >>> opwire.cast(opwire.to_tensor([-1.5, 1e9]), "int8").tolist()
    [-1, 127]
    """
    return call(rules.single("cast", dtype=read_dtype(dtype)), x)
