"""The ops in place. Each rebinds `x` to its result, and leaves what was recorded before alone.

The dtype may change, but not the shape. A leaf that needs a gradient takes them under `no_grad`.
"""

from opwire._paddle import arithmetic, five
from opwire._paddle.dispatch import Plain, T, aliases, binary, overwrite, unary
from opwire._paddle.dtype import DTypeLike


@binary
def divide_(x: T, y: T | Plain, name: str | None = None, *, rounding_mode: str | None = None) -> T:
    """`divide`, in place.

    >>> import opwire
    >>> opwire.to_tensor([4.0, 9.0]).divide_(2).tolist()
    [2.0, 4.5]
    """
    return overwrite(x, five.divide(x, y, name, rounding_mode=rounding_mode))


@aliases(input="x", exponent="y", other="y")
def pow_(x: T, y: T | Plain, name: str | None = None) -> T:
    """`pow`, in place.

    >>> import opwire
    >>> opwire.to_tensor([2, 3]).pow_(2).tolist()
    [4, 9]
    """
    return overwrite(x, five.pow(x, y))


@unary
def cumprod_(
    x: T,
    dim: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> T:
    """`cumprod`, in place. With no `dim`, `x` is flattened too.

    >>> import opwire
    >>> opwire.to_tensor([2, 3, 4]).cumprod_(0).tolist()
    [2, 6, 24]
    """
    result = five.cumprod(x, dim, dtype=dtype, exclusive=exclusive, reverse=reverse)
    return overwrite(x, result, flattens=dim is None)


@binary
def add_(x: T, y: T | Plain, name: str | None = None, *, alpha: complex = 1) -> T:
    """`add`, in place.

    >>> import opwire
    >>> opwire.to_tensor([1, 2]).add_(1).tolist()
    [2, 3]
    """
    return overwrite(x, arithmetic.add(x, y, alpha=alpha))


@binary
def subtract_(x: T, y: T | Plain, name: str | None = None, *, alpha: complex = 1) -> T:
    """`subtract`, in place.

    >>> import opwire
    >>> opwire.to_tensor([1, 2]).subtract_(1).tolist()
    [0, 1]
    """
    return overwrite(x, arithmetic.subtract(x, y, alpha=alpha))


@binary
def multiply_(x: T, y: T | Plain, name: str | None = None) -> T:
    """`multiply`, in place.

    >>> import opwire
    >>> opwire.to_tensor([1, 2]).multiply_(3).tolist()
    [3, 6]
    """
    return overwrite(x, arithmetic.multiply(x, y))
