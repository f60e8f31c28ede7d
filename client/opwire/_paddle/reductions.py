"""Ops along axes."""

from opwire._graph import spellings
from opwire._paddle.arithmetic import cast
from opwire._paddle.dispatch import Integers, T, aliases, call, deliver, read_integers
from opwire._paddle.dtype import DTypeLike, read_optional_dtype


@aliases(input="x", dim="axis")
def sum(
    x: T,
    axis: Integers | None = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    out: T | None = None,
) -> T:
    """The sum over some axes or all, rounded once. Integers and bools give int64.

    >>> import opwire
    >>> opwire.sum(opwire.to_tensor([[1, 2], [3, 4]]), axis=0).tolist()
    [4, 6]
    """
    axes = None if axis is None else read_integers(axis, "sum: axis")
    spelling = spellings.single("sum", axis=axes, keepdim=keepdim, dtype=read_optional_dtype(dtype))
    return deliver(call(spelling, x), out)


@aliases(input="x", dim="axis")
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

    >>> import opwire
    >>> opwire.mean(opwire.to_tensor([1, 2])).item()
    1.5
    """
    axes = None if axis is None else read_integers(axis, "mean: axis")
    spelling = spellings.single("mean", axis=axes, keepdim=bool(keepdim))
    return deliver(call(spelling, x if dtype is None else cast(x, dtype)), out)
