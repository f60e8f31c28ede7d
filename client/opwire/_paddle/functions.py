"""Elementary functions. Integers give float32. Only `sqrt`, `exp` and `log` take complex dtypes."""

from opwire._graph.scripts import Spelling, Term
from opwire._graph.spellings import single
from opwire._paddle.dispatch import Plain, binary, call, deliver, unary
from opwire._paddle.state import T


@unary
def sqrt(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The square root; NaN for a negative real. Integers give float32.

    >>> sqrt(to_tensor([4, 9])).tolist()
    [2.0, 3.0]
    """
    return deliver(call(single("sqrt"), x), out)


@unary
def exp(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """`e ** x`. Integers give float32.

    >>> exp(to_tensor([0.0])).tolist()
    [1.0]
    """
    return deliver(call(single("exp"), x), out)


@unary
def log(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The natural logarithm. Integers give float32.

    >>> log(to_tensor([1.0, 0.0])).tolist()
    [0.0, -inf]
    """
    return deliver(call(single("log"), x), out)


@unary
def log1p(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """`log(1 + x)`, exact for small `x` too.

    >>> log1p(to_tensor([0.0])).tolist()
    [0.0]
    """
    return deliver(call(single("log1p"), x), out)


@unary
def log2(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The logarithm to base 2.

    >>> log2(to_tensor([8.0])).tolist()
    [3.0]
    """
    return deliver(call(single("log2"), x), out)


@unary
def expm1(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """`exp(x) - 1`, exact for small `x` too.

    >>> expm1(to_tensor([0.0])).tolist()
    [0.0]
    """
    return deliver(call(single("expm1"), x), out)


@unary
def sin(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The sine, of an angle of any size, in radians.

    >>> sin(to_tensor([0.0])).tolist()
    [0.0]
    """
    return deliver(call(single("sin"), x), out)


@unary
def cos(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The cosine, of an angle of any size, in radians.

    >>> cos(to_tensor([0.0])).tolist()
    [1.0]
    """
    return deliver(call(single("cos"), x), out)


@unary
def asin(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The arcsine; NaN outside -1 to 1.

    >>> asin(to_tensor([0.0])).tolist()
    [0.0]
    """
    return deliver(call(single("asin"), x), out)


@unary
def acos(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The arccosine; NaN outside -1 to 1.

    >>> acos(to_tensor([1.0])).tolist()
    [0.0]
    """
    return deliver(call(single("acos"), x), out)


@unary
def tanh(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The hyperbolic tangent.

    >>> tanh(to_tensor([-50.0])).tolist()
    [-1.0]
    """
    return deliver(call(single("tanh"), x), out)


@unary
def erf(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The error function.

    >>> erf(to_tensor([0.0, 9.0])).tolist()
    [0.0, 1.0]
    """
    return deliver(call(single("erf"), x), out)


@unary
def sigmoid(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """`1 / (1 + exp(-x))`.

    >>> sigmoid(to_tensor([0.0])).tolist()
    [0.5]
    """
    return deliver(call(single("sigmoid"), x), out)


@unary
def atan(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """The arctangent.

    >>> atan(to_tensor([0.0])).tolist()
    [0.0]
    """
    return deliver(call(Spelling(_atan), x), out)


def _atan(x: Term) -> Term:
    return x.op("atan2", 1)


@binary
def atan2(x: T | Plain, y: T | Plain, name: str | None = None, *, out: T | None = None) -> T:
    """The angle of the point (`y`, `x`), from -pi to pi. Integers give float64, as in Paddle.

    >>> atan2(to_tensor([0]), to_tensor([-1])).tolist()
    [3.141592653589793]
    """
    return deliver(call(Spelling(_atan2), x, y), out)


def _atan2(x: Term, y: Term) -> Term:
    if not (x.dtype.inexact or y.dtype.inexact):
        x, y = x.double(), y.double()
    return x.op("atan2", y)


@unary
def rsqrt(x: T, name: str | None = None, *, out: T | None = None) -> T:
    """`1 / sqrt(x)`.

    >>> rsqrt(to_tensor([4.0])).tolist()
    [0.5]
    """
    return deliver(call(Spelling(_rsqrt), x), out)


def _rsqrt(x: Term) -> Term:
    return (1 / x.widen().op("sqrt")).cast(x.inexact_dtype)
