"""Ops along axes."""

import builtins

from opwire._graph.scripts import Spelling, Term
from opwire._graph.spellings import single
from opwire._graph.step_types import Attrs
from opwire._graph.value_types import product
from opwire._paddle.arithmetic import cast
from opwire._paddle.dispatch import (
    Integer,
    Integers,
    along_axes,
    call,
    deliver,
    read_axes,
    read_integer,
)
from opwire._paddle.dtype import DTypeLike, read_dtype, read_optional_dtype
from opwire._paddle.positions import Axes
from opwire._paddle.state import T
from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.errors import InvalidDTypeError


@along_axes
def sum(
    x: T,
    axis: Integers | None = None,
    dtype: DTypeLike | bool | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    out: T | None = None,
) -> T:
    """The sum over some axes or all, rounded once. Integers and bools give int64.

    >>> sum(to_tensor([[1, 2], [3, 4]]), axis=0).tolist()
    [4, 6]
    """
    if isinstance(dtype, bool):  # Paddle takes the two in either order.
        dtype, keepdim = keepdim or None, dtype  # type: ignore[assignment]
    axes = read_axes(axis, "sum")
    spelling = single("sum", axis=axes, keepdim=keepdim, dtype=read_optional_dtype(dtype))
    return deliver(call(spelling, x), out)


@along_axes
def mean(
    x: T,
    axis: Integers | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
    out: T | None = None,
) -> T:
    """The mean over some axes or all, divided before it is rounded. Integers give float32.

    >>> mean(to_tensor([1, 2])).item()
    1.5
    """
    axes = read_axes(axis, "mean")
    spelling = single("mean", axis=axes, keepdim=bool(keepdim))
    return deliver(call(spelling, x if dtype is None else cast(x, dtype)), out)


@along_axes
def prod(
    x: T,
    axis: Integers | None = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    out: T | None = None,
    name: str | None = None,
) -> T:
    """The product over some axes or all, rounded once. The gradient is right at zeros.

    >>> prod(to_tensor([[1, 2], [3, 4]]), axis=0).tolist()
    [3, 8]
    """
    attrs = ("axis", read_axes(axis, "prod")), ("keepdim", bool(keepdim))
    return deliver(
        call(Spelling(_accumulate, ("prod", attrs, read_optional_dtype(dtype)), called="prod"), x),
        out,
    )


@along_axes
def cumsum(
    x: T,
    axis: Integer | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    *,
    out: T | None = None,
) -> T:
    """The cumulative sum along `axis`, or of the flattened tensor. Integers give int64.

    >>> cumsum(to_tensor([1, 2, 3])).tolist()
    [1, 3, 6]
    """
    attrs = (("axis", None if axis is None else read_integer(axis, "cumsum: axis")),)
    return deliver(
        call(
            Spelling(_accumulate, ("cumsum", attrs, read_optional_dtype(dtype)), called="cumsum"), x
        ),
        out,
    )


def _accumulate(op: str, attrs: Attrs, dtype: DType | None, x: Term) -> Term:
    result = x.cast(dtype or x.dtype).op(op, **dict(attrs))
    return result.cast(dtype or result.dtype)


@along_axes
def max(
    x: T,
    axis: Integers | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    out: T | None = None,
) -> T:
    """The greatest element over some axes or all; NaN if any is. Ties share the gradient.

    >>> max(to_tensor([[1, 5], [4, 3]]), axis=1).tolist()
    [5, 4]
    """
    return deliver(call(single("max", axis=read_axes(axis, "max"), keepdim=bool(keepdim)), x), out)


@along_axes
def argmax(
    x: T,
    axis: Integer | None = None,
    keepdim: bool = False,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> T:
    """The position of the first greatest element along `axis`, or in the flattened tensor.

    >>> argmax(to_tensor([[1, 5], [4, 3]]), axis=1).tolist()
    [1, 0]
    """
    return _position("argmax", x, axis, keepdim, dtype)


@along_axes
def min(
    x: T,
    axis: Integers | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    out: T | None = None,
) -> T:
    """The least element over some axes or all; NaN if any is. Ties share the gradient.

    >>> min(to_tensor([[1, 5], [4, 3]]), axis=1).tolist()
    [1, 3]
    """
    return deliver(call(single("min", axis=read_axes(axis, "min"), keepdim=bool(keepdim)), x), out)


@along_axes
def argmin(
    x: T,
    axis: Integer | None = None,
    keepdim: bool = False,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> T:
    """The position of the first least element along `axis`, or in the flattened tensor.

    >>> argmin(to_tensor([[1, 5], [4, 3]]), axis=1).tolist()
    [0, 1]
    """
    return _position("argmin", x, axis, keepdim, dtype)


def _position(op: str, x: T, axis: Integer | None, keepdim: bool, dtype: DTypeLike) -> T:
    if (wanted := read_dtype(dtype)) not in (dtypes.int32, dtypes.int64):
        raise InvalidDTypeError(f"{op}: dtype is {wanted}; expected int32 or int64")
    along = None if axis is None else read_integer(axis, f"{op}: axis")
    found = call(single(op, axis=along, keepdim=bool(keepdim)), x)
    return found if wanted is dtypes.int64 else cast(found, dtype)


@along_axes
def var(
    x: T,
    axis: Integers | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    name: str | None = None,
) -> T:
    """The variance over some axes or all. If `unbiased`, it divides by one less than the count.

    >>> var(to_tensor([1.0, 3.0])).item()
    2.0
    """
    return call(Spelling(_var, (read_axes(axis, "var"), bool(unbiased), bool(keepdim), False)), x)


@along_axes
def std(
    x: T,
    axis: Integers | None = None,
    unbiased: bool = True,
    keepdim: bool = False,
    name: str | None = None,
) -> T:
    """The square root of `var`.

    >>> std(to_tensor([1.0, 5.0]), unbiased=False).item()
    2.0
    """
    return call(Spelling(_var, (read_axes(axis, "std"), bool(unbiased), bool(keepdim), True)), x)


def _var(axes: Axes | None, unbiased: bool, keepdim: bool, root: bool, x: Term) -> Term:
    wide = x.double()
    offsets = wide - wide.op("mean", axis=axes, keepdim=True)
    squares = (offsets * offsets.op("conj")).cast(dtypes.float64)
    count = product(x.shape[axis] for axis in axes) if axes and x.shape else product(x.shape)
    variance = squares.op("sum", axis=axes, keepdim=keepdim) / builtins.max(count - unbiased, 0)
    return (variance.op("sqrt") if root else variance).cast(dtypes.real_part(x.inexact_dtype))
