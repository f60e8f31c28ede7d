"""Ops along axes."""

import builtins
import math

from opwire._graph.composites import primitive
from opwire._graph.step_types import Attrs
from opwire._graph.tracing import Composite, Tracer, where
from opwire._graph.value_types import Axes, product
from opwire._ops.arithmetic import cast
from opwire._ops.factories import family, reduction
from opwire._ops.nn import activations
from opwire._ops.signatures import Dims, Name, Out, axis_method, method
from opwire._ops.stable import (
    in_two_doubles,
    is_finite,
    log_of_sum,
    log_sum_exp_near_zero,
    power_of_two_near,
)
from opwire._tensor.arguments import Integer, read_axes, read_integer
from opwire._tensor.data_types import DTypeLike, read_dtype, read_optional_dtype
from opwire._tensor.dispatch import call, type_of, write_out
from opwire._tensor.tensor import Tensor
from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError


@axis_method
def sum(
    x: Tensor,
    axis: Dims = None,
    dtype: DTypeLike | bool | None = None,
    keepdim: bool = False,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """The sum over some axes or all, rounded once. Integers and bools give int64.

    >>> sum(to_tensor([[1, 2], [3, 4]]), axis=0).tolist()
    [4, 6]
    """
    if isinstance(dtype, bool):  # Paddle takes the two in either order.
        dtype, keepdim = keepdim or None, dtype  # type: ignore[assignment]
    axes = read_axes(axis, "sum")
    composite = primitive("sum", axis=axes, keepdim=keepdim, dtype=read_optional_dtype(dtype))
    return write_out(call(composite, x), out)


@axis_method
def mean(
    x: Tensor,
    axis: Dims = None,
    keepdim: bool = False,
    name: Name = None,
    *,
    dtype: DTypeLike | None = None,
    out: Out = None,
) -> Tensor:
    """The mean over some axes or all, divided before it is rounded. Integers give float32.

    >>> mean(to_tensor([1, 2])).item()
    1.5
    """
    axes = read_axes(axis, "mean")
    composite = primitive("mean", axis=axes, keepdim=bool(keepdim))
    return write_out(call(composite, x if dtype is None else cast(x, dtype)), out)


@axis_method
def prod(
    x: Tensor,
    axis: Dims = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
    out: Out = None,
    name: Name = None,
) -> Tensor:
    """The product over some axes or all, rounded once. The gradient is right at zeros.

    >>> prod(to_tensor([[1, 2], [3, 4]]), axis=0).tolist()
    [3, 8]
    """
    attrs = ("axis", read_axes(axis, "prod")), ("keepdim", bool(keepdim))
    composite = Composite(_accumulate, ("prod", attrs, read_optional_dtype(dtype)), label="prod")
    return write_out(call(composite, x), out)


@axis_method
def cumsum(
    x: Tensor,
    axis: Integer | None = None,
    dtype: DTypeLike | None = None,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """The cumulative sum along `axis`, or of the flattened tensor. Integers give int64.

    >>> cumsum(to_tensor([1, 2, 3])).tolist()
    [1, 3, 6]
    """
    attrs = (("axis", None if axis is None else read_integer(axis, "cumsum: axis")),)
    parameters = "cumsum", attrs, read_optional_dtype(dtype)
    return write_out(call(Composite(_accumulate, parameters, label="cumsum"), x), out)


def _accumulate(op: str, attrs: Attrs, dtype: DType | None, x: Tracer) -> Tracer:
    result = x.cast(dtype or x.dtype).op(op, **dict(attrs))
    return result.cast(dtype or result.dtype)


def _position(
    op: str,
    x: Tensor,
    axis: Integer | None = None,
    keepdim: bool = False,
    dtype: DTypeLike = "int64",
    name: Name = None,
) -> Tensor:
    if (wanted := read_dtype(dtype)) not in (dtypes.int32, dtypes.int64):
        raise InvalidDTypeError(f"{op}: dtype is {wanted}; expected int32 or int64")
    along = None if axis is None else read_integer(axis, f"{op}: axis")
    found = call(primitive(op, axis=along, keepdim=bool(keepdim)), x)
    return found if wanted is dtypes.int64 else cast(found, dtype)


_search = family(_position, axis_method)
_FIRST = "The position of the first {} element along `axis`, or in the flattened tensor."
argmax = _search("argmax", _FIRST.format("greatest"), "(to_tensor([4, 5, 3])).item()", 1)
argmin = _search("argmin", _FIRST.format("least"), "(to_tensor([4, 5, 3])).item()", 2)


@axis_method
def var(
    x: Tensor,
    axis: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    name: Name = None,
    *,
    correction: float = 1,
    out: Out = None,
) -> Tensor:
    """The variance over some axes or all. It divides by the count less `correction`.

    `unbiased` is the older way to give a `correction` of 1 or 0.

    >>> var(to_tensor([1.0, 3.0])).item()
    2.0
    """
    return write_out(_spread("var", x, axis, unbiased, keepdim, correction), out)


@axis_method
def std(
    x: Tensor, axis: Dims = None, unbiased: bool = True, keepdim: bool = False, name: Name = None
) -> Tensor:
    """The square root of `var`. Where it is 0, so is its gradient.

    >>> std(to_tensor([1.0, 5.0]), unbiased=False).item()
    2.0
    """
    return _spread("std", x, axis, unbiased, keepdim, 1)


def _spread(
    op: str, x: Tensor, axis: Dims, unbiased: bool | None, keepdim: bool, correction: float
) -> Tensor:
    if unbiased is not None and correction != 1:
        raise InvalidArgumentError(f"{op}: give unbiased or correction, not both")
    lost = float(correction if unbiased is None else bool(unbiased))
    return call(
        Composite(_var, (read_axes(axis, op), lost, bool(keepdim), op == "std"), label=op), x
    )


def _var(axes: Axes | None, correction: float, keepdim: bool, root: bool, x: Tracer) -> Tracer:
    def centered(z: Tracer) -> Tracer:
        return z - z.op("mean", axis=axes, keepdim=True)

    wide, rest = in_two_doubles(x)
    scale = None
    if dtypes.real_part(x.dtype) is dtypes.float64 and 0 not in x.shape:
        # A variance is as large as its squares, so it needs room only for their sum.
        top = wide.op("abs").op("max", axis=axes, keepdim=True)
        scale = power_of_two_near(top, 900) if root else power_of_two_near(top + 1, 32)
        wide /= scale
    offsets = centered(wide)
    if scale or rest:  # The mean was rounded too coarsely, and its error is the offsets' mean.
        offsets = centered(offsets + rest if rest else offsets)
    squares = (offsets * offsets.op("conj")).cast(dtypes.float64)
    count = product(x.shape[axis] for axis in axes) if axes and x.shape else product(x.shape)
    result = squares.op("sum", axis=axes, keepdim=True) / builtins.max(count - correction, 0)
    if root:  # The root has no derivative at 0, so it is never taken there.
        result = where(~result, 0, where(~result, 1, result).op("sqrt"))
    if scale:
        result = result * scale if root else result * scale * scale
    kept = result if keepdim else result.op("sum", axis=axes)
    return kept.cast(dtypes.real_part(x.inexact_dtype))


def _logsumexp(axes: Axes | None, keepdim: bool, x: Tracer) -> Tracer:
    if 0 in x.shape:
        return x.op("exp").op("sum", axis=axes, keepdim=keepdim).op("log")
    wide = x.double()  # The last sum cancels when the result is near 0, as for log-probabilities.
    top = wide.op("max", axis=axes, keepdim=True)
    # A top that is not finite is the result. It is kept out of the formula, whose gradient it
    # would make NaN, and where all are -inf no element has a bearing.
    is_usual = is_finite(top)
    shift = where(is_usual, top.detach(), 0)
    usual = shift + log_of_sum(where(is_usual, wide, 0), shift, axes)
    if x.dtype is dtypes.float64:  # There is no wider dtype. `usual` still gives the gradient.
        exact = usual - usual.detach() + log_sum_exp_near_zero(x, axes).detach()
        usual = where((shift < 0) & (shift > -500), exact, usual)
    total = where(is_usual, usual, where(top.op("equal", -math.inf), -math.inf, top))
    return (total if keepdim else total.op("sum", axis=axes)).cast(x.inexact_dtype)


logsumexp = reduction(
    "logsumexp",
    "`log(sum(exp(x)))` over some axes or all. It neither overflows nor loses small terms.",
    ([1000.0, -math.inf], 1000.0),
    _logsumexp,
)
max = amax = reduction(
    "max",
    "The greatest element over some axes or all, or NaN if any is. Ties share the gradient.",
    ([1, 5, 3], 5),
    lambda axes, keepdim, x: x.op("max", axis=axes, keepdim=keepdim),
)
min = amin = reduction(
    "min",
    "The least element over some axes or all, or NaN if any is. Ties share the gradient.",
    ([4, 1, 3], 1),
    lambda axes, keepdim, x: x.op("min", axis=axes, keepdim=keepdim),
)


@method()
def softmax(
    input: Tensor, dim: int | None = None, dtype: DTypeLike | None = None, *, out: Out = None
) -> Tensor:
    """`nn.functional.softmax`. As in Paddle, `dim` defaults to 0 for 0, 1 or 3 axes, and else to 1.

    >>> softmax(to_tensor([1000.0, 1000.0])).tolist()
    [0.5, 0.5]
    """
    guess = 0 if len(type_of(input, "input").shape) in (0, 1, 3) else 1
    return activations.softmax(input, guess if dim is None else dim, dtype, out=out)
