"""The ops in place. Each rebinds `x` to its result, and leaves what was recorded before alone.

The dtype may change, but not the shape. A leaf that needs a gradient takes them under `no_grad`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from opwire._tensor import ops
from opwire._tensor.dispatch import Operand, aliases, overwrite
from opwire._tensor.dtype import DTypeLike

if TYPE_CHECKING:
    from opwire._tensor.tensor import Tensor


@ops.binary
def divide_(
    x: Tensor, y: Operand, name: str | None = None, *, rounding_mode: str | None = None
) -> Tensor:
    """`divide`, in place.

    >>> import opwire
    >>> opwire.to_tensor([4.0, 9.0]).divide_(2).tolist()
    [2.0, 4.5]
    """
    return overwrite(x, ops.divide(x, y, name, rounding_mode=rounding_mode))


@aliases(input="x", exponent="y", other="y")
def pow_(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`pow`, in place.

    >>> import opwire
    >>> opwire.to_tensor([2, 3]).pow_(2).tolist()
    [4, 9]
    """
    return overwrite(x, ops.pow(x, y))


@ops.unary
def cumprod_(
    x: Tensor,
    dim: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """`cumprod`, in place. With no `dim`, `x` is flattened too.

    >>> import opwire
    >>> opwire.to_tensor([2, 3, 4]).cumprod_(0).tolist()
    [2, 6, 24]
    """
    result = ops.cumprod(x, dim, dtype=dtype, exclusive=exclusive, reverse=reverse)
    return overwrite(x, result, flattens=dim is None)


@ops.binary
def add_(x: Tensor, y: Operand, name: str | None = None, *, alpha: complex = 1) -> Tensor:
    """`add`, in place.

    >>> import opwire
    >>> opwire.to_tensor([1, 2]).add_(1).tolist()
    [2, 3]
    """
    return overwrite(x, ops.add(x, y, alpha=alpha))


@ops.binary
def subtract_(x: Tensor, y: Operand, name: str | None = None, *, alpha: complex = 1) -> Tensor:
    """`subtract`, in place.

    >>> import opwire
    >>> opwire.to_tensor([1, 2]).subtract_(1).tolist()
    [0, 1]
    """
    return overwrite(x, ops.subtract(x, y, alpha=alpha))


@ops.binary
def multiply_(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`multiply`, in place.

    >>> import opwire
    >>> opwire.to_tensor([1, 2]).multiply_(3).tolist()
    [3, 6]
    """
    return overwrite(x, ops.multiply(x, y))
