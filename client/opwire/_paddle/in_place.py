"""The ops in place. Each gives `x` its result, and leaves what was recorded before alone.

The shape can't change, nor the dtype of a view. A leaf that needs a gradient takes them under
`no_grad`.
"""

from opwire._paddle import arithmetic, five, picking
from opwire._paddle.dispatch import Plain, aliases, binary, checked, overwrite, unary
from opwire._paddle.dtype import DTypeLike
from opwire._paddle.indexing import set_item
from opwire._paddle.state import T
from opwire._paddle.storage import Storage


@binary
def divide_(x: T, y: T | Plain, name: str | None = None, *, rounding_mode: str | None = None) -> T:
    """`divide`, in place.

    >>> to_tensor([4.0, 9.0]).divide_(2).tolist()
    [2.0, 4.5]
    """
    return overwrite(x, five.divide(x, y, name, rounding_mode=rounding_mode))


@aliases(input="x", exponent="y", other="y")
def pow_(x: T, y: T | Plain, name: str | None = None) -> T:
    """`pow`, in place.

    >>> to_tensor([2, 3]).pow_(2).tolist()
    [4, 9]
    """
    return overwrite(x, five.pow(x, y))


@aliases(input="x", axis="dim")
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

    >>> to_tensor([2, 3, 4]).cumprod_(0).tolist()
    [2, 6, 24]
    """
    result = five.cumprod(x, dim, dtype=dtype, exclusive=exclusive, reverse=reverse)
    return overwrite(x, result, reshapes=dim is None)


@binary
def add_(x: T, y: T | Plain, name: str | None = None, *, alpha: complex = 1) -> T:
    """`add`, in place.

    >>> to_tensor([1, 2]).add_(1).tolist()
    [2, 3]
    """
    return overwrite(x, arithmetic.add(x, y, alpha=alpha))


@binary
def subtract_(x: T, y: T | Plain, name: str | None = None, *, alpha: complex = 1) -> T:
    """`subtract`, in place.

    >>> to_tensor([1, 2]).subtract_(1).tolist()
    [0, 1]
    """
    return overwrite(x, arithmetic.subtract(x, y, alpha=alpha))


@binary
def multiply_(x: T, y: T | Plain, name: str | None = None) -> T:
    """`multiply`, in place.

    >>> to_tensor([1, 2]).multiply_(3).tolist()
    [3, 6]
    """
    return overwrite(x, arithmetic.multiply(x, y))


@unary
def clip_(
    x: T, min: T | Plain | None = None, max: T | Plain | None = None, name: str | None = None
) -> T:
    """`clip`, in place.

    >>> to_tensor([-2, 5]).clip_(0, 3).tolist()
    [0, 3]
    """
    return _overwrite_or_warn(x, arithmetic.clip(x, min, max))


@unary
def masked_fill_(x: T, mask: T, value: T | Plain, name: str | None = None) -> T:
    """`masked_fill`, in place.

    >>> to_tensor([1, 2]).masked_fill_(to_tensor([True, False]), 0).tolist()
    [0, 2]
    """
    return _overwrite_or_warn(x, picking.masked_fill(x, mask, value))


def _overwrite_or_warn(x: T, result: T) -> T:
    if isinstance(x._link, Storage):  # A view warns of its own accord.
        x._link.warn_if_copy()
    return overwrite(x, result)


def fill_(x: T, value: T | Plain) -> T:
    """Set every element to `value`.

    >>> ones([2]).fill_(7).tolist()
    [7.0, 7.0]
    """
    set_item(checked(x, "x"), ..., value)
    return x


def zero_(x: T) -> T:
    """Set every element to zero.

    >>> ones([2]).zero_().tolist()
    [0.0, 0.0]
    """
    return fill_(x, 0)
