"""Vector norms, with no overflow or underflow on the way."""

import math
from typing import Any

from opwire._graph.scripts import Spelling, Term, where
from opwire._paddle.arithmetic import cast
from opwire._paddle.dispatch import Integers, aliases, call, deliver, read_axes, read_number
from opwire._paddle.dtype import DTypeLike
from opwire._paddle.missing import left_out
from opwire._paddle.positions import Axes
from opwire._paddle.state import T
from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.errors import InvalidArgumentError, show


@aliases(input="x", A="x", ord="p", dim="axis")
def norm(
    x: T,
    p: float | str | None = None,
    axis: Integers | None = None,
    keepdim: bool = False,
    out: T | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> T:
    """The `p`-norm along one axis or of the flattened tensor, or the Frobenius norm over two axes.

    `p` is any number, `inf`, `-inf` or `"fro"`, and by default 2. The gradient at 0 is 0.

    >>> norm(to_tensor([[3.0, 4.0], [0.0, 1e30]]), axis=1).tolist()[0]
    5.0
    """
    axes, is_frobenius = read_axes(axis, "norm"), p is None or p == "fro"
    if not is_frobenius and (isinstance(p, str) or (axes and len(axes) == 2)):
        raise InvalidArgumentError(
            f"norm: p is {show(p)}, but {left_out('matrix norms')} other than 'fro'; "
            "linalg.vector_norm takes several axes as one vector"
        )
    order: Any = 2 if is_frobenius else p
    return vector_norm(x, order, axes, keepdim, dtype=dtype, out=out)


@aliases(input="x", ord="p", dim="axis")
def vector_norm(
    x: T,
    p: float = 2.0,
    axis: Integers | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
    out: T | None = None,
) -> T:
    """`sum(abs(x) ** p) ** (1 / p)`, over some axes or all.

    >>> vector_norm(opwire.to_tensor([[3.0], [-4.0]]), 1, [0, 1]).item()
    7.0
    """
    spelling = Spelling(_norm, (_read_order(p), read_axes(axis, "norm"), bool(keepdim)))
    return deliver(call(spelling, x if dtype is None else cast(x, dtype)), out)


@aliases(input="x", dim="axis", eps="epsilon")
def normalize(
    x: T,
    p: float = 2,
    axis: int = 1,
    epsilon: float = 1e-12,
    out: T | None = None,
    name: str | None = None,
) -> T:
    """`x / max(norm(x), epsilon)` along `axis`.

    >>> normalize(opwire.to_tensor([[0.0, -1e30]])).tolist()
    [[0.0, -1.0]]
    """
    spelling = Spelling(_normalize, (_read_order(p), read_axes(axis, "normalize")))
    return deliver(call(spelling, x, epsilon), out)


def _read_order(p: object) -> float:
    order = read_number(p, "norm: p")
    if isinstance(order, complex) or math.isnan(order):
        raise InvalidArgumentError(f"norm: p is {order}; expected a real number")
    return float(order)


def _norm(p: float, axes: Axes | None, keepdim: bool, x: Term) -> Term:
    length, unit = _length(p, axes, x.double(), x.dtype)
    if unit:
        length *= unit
    kept = length if keepdim else length.op("sum", axis=axes)
    return kept.cast(dtypes.real_part(x.inexact_dtype))


def _normalize(p: float, axes: Axes | None, x: Term, epsilon: Term) -> Term:
    wide = x.double()
    length, unit = _length(p, axes, wide, x.dtype)
    if unit:
        wide, epsilon = wide / unit, epsilon / unit
    return (wide / length.op("maximum", epsilon)).cast(x.inexact_dtype)


def _length(p: float, axes: Axes | None, x: Term, source: DType) -> tuple[Term, Term | None]:
    """The norm of `x`, with its axes kept, and any unit that it is counted in.

    Args:
        x: In float64 or complex128, which hold the square of anything narrower.
        source: The dtype that it had.
    """

    def over_axes(op: str, terms: Term) -> Term:
        return terms.op("sum" if 0 in x.shape else op, axis=axes, keepdim=True)

    sizes, unit = x.op("abs"), None
    if p == 0:
        return over_axes("sum", (~~sizes).cast(sizes.dtype)), None
    if p == 1 or math.isinf(p):
        return over_axes("sum" if p == 1 else "max" if p > 0 else "min", sizes), None
    if p != 2 or dtypes.real_part(source) is dtypes.float64:
        unit = over_axes("max" if p > 0 else "min", sizes).detach()
        unit = where((unit > 0) & (unit < math.inf), unit, 1)
        x /= unit
    # Squares go round `abs`, whose kink at 0 would spoil their second derivative.
    powers = (x * x.op("conj")).cast(sizes.dtype) if p == 2 else x.op("abs").op("pow", p)
    total = over_axes("sum", powers)
    # The root has no derivative at 0, so it is never taken there.
    safe = where(~total, 1, total)
    root = safe.op("sqrt") if p == 2 else safe.op("pow", 1 / p)
    return where(~total, 0 if p > 0 else math.inf, root), unit
