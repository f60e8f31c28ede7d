"""Arithmetic, element by element."""

from collections.abc import Sequence
from numbers import Real

import numpy as np

from opwire._graph import composites
from opwire._graph.composites import primitive
from opwire._graph.tracing import Composite, Tracer, where
from opwire._graph.value_types import product
from opwire._ops.dtypes import finfo
from opwire._ops.factories import binary, family, unary
from opwire._ops.join_split import stack
from opwire._ops.signatures import Name, Operand, Out, binary_method, method, unary_method
from opwire._ops.stable import is_finite
from opwire._tensor.arguments import as_element
from opwire._tensor.data_types import DTypeLike, read_dtype
from opwire._tensor.dispatch import call, type_of, write_out
from opwire._tensor.tensor import Tensor
from opwire_core import dtypes
from opwire_core.dtypes import Kind
from opwire_core.errors import InvalidArgumentError, show

multiply = mul = binary("multiply", "`x * y`, broadcast.", ([1, 2], 3, [3, 6]))
remainder = mod = floor_mod = binary(
    "remainder", "`x % y`, which has the sign of `y`.", ([-7, 7], 3, [2, 1])
)
neg = unary("neg", "`-x`.", ([1.0, 0.0], [-1.0, -0.0]), Tracer.__neg__)
square = unary("square", "`x * x`.", ([-2, 3], [4, 9]), lambda x: x * x)
reciprocal = unary("reciprocal", "`1 / x`. Integers give float32.", ([4], [0.25]), lambda x: 1 / x)
abs = unary("abs", "The absolute value, which is real. Its gradient at 0 is 0.", ([3 + 4j], [5.0]))
sign = unary("sign", "-1, 0 or 1, for every dtype but complex.", ([-5, 0, 2], [-1, 0, 1]))
maximum = binary(
    "maximum", "The greater, or NaN if either is. A tie halves the gradient.", ([-1, 2], 0, [0, 2])
)
minimum = binary(
    "minimum", "The lesser, or NaN if either is. A tie halves the gradient.", ([-1, 2], 0, [-1, 0])
)


def _add_scaled(
    op: str, x: Operand, y: Operand, name: Name = None, *, alpha: complex = 1, out: Out = None
) -> Tensor:
    if not isinstance(alpha, Tensor) and alpha == 1:
        return write_out(call(composites.ADD if op == "add" else composites.SUBTRACT, x, y), out)
    result = call(composites.MULTIPLY_ADD, y, alpha, x)
    if op == "subtract" and result._type.dtype.inexact:
        result = call(composites.MULTIPLY_ADD, y, alpha * -1.0, x)
    elif op == "subtract":
        # A uint8 holds no -alpha. But integers are never rounded, so `result - x` is `alpha * y`.
        result = call(composites.SUBTRACT, x, call(composites.SUBTRACT, result, x))
    return write_out(result, out)


_combine, _EXAMPLE = family(_add_scaled, binary_method), "(to_tensor(1), 10, alpha=2).item()"
add = _combine("add", "`x + alpha * y`, broadcast and rounded once.", _EXAMPLE, 21)
subtract = sub = _combine("subtract", "`x - alpha * y`, broadcast and rounded once.", _EXAMPLE, -19)


@method()
def add_n(inputs: Tensor | Sequence[Tensor], name: Name = None) -> Tensor:
    """The sum of tensors of one shape, rounded once.

    >>> add_n([to_tensor([1, 2]), to_tensor([10, 20])]).tolist()
    [11, 22]
    """
    stacked = stack([inputs] if isinstance(inputs, Tensor) else inputs)
    return stacked.sum(0, dtype=stacked.dtype)


@method(input="x")
def nan_to_num(
    x: Tensor,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    name: Name = None,
) -> Tensor:
    """`x`, with numbers for NaN and the infinities: by default 0 and the dtype's extremes.

    >>> nan_to_num(to_tensor([nan, -inf], "float16")).tolist()
    [0.0, -65504.0]
    """
    if not type_of(x).dtype.inexact:
        return x.clone()
    top = finfo(x.dtype).max
    ends = top if posinf is None else posinf, -top if neginf is None else neginf
    return call(Composite(_nan_to_num), x, nan, *ends)


def _nan_to_num(x: Tracer, nan: Tracer, posinf: Tracer, neginf: Tracer) -> Tracer:
    return where(is_finite(x), x, where(x > 0, posinf, where(x < 0, neginf, nan.cast(x.dtype))))


@unary_method
def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Convert to `dtype`. Float to integer truncates and saturates, and NaN gives 0.

    >>> cast(to_tensor([-1.5, 1e9]), "int8").tolist()
    [-1, 127]
    """
    return call(primitive("cast", dtype=read_dtype(dtype)), x)


@method(input="x", end="y")
def lerp(x: Tensor, y: Operand, weight: Operand, name: Name = None) -> Tensor:
    """`x + weight * (y - x)`, broadcast. It is `x` at a weight of 0, and `y` at 1, to the bit.

    >>> lerp(to_tensor([0.0, 4.0]), 8.0, 0.25).tolist()
    [2.0, 5.0]
    """
    return call(Composite(_lerp), x, y, weight)


def _lerp(x: Tracer, y: Tracer, weight: Tracer) -> Tracer:
    dtype = (y - x).inexact_dtype
    work = dtypes.computed_as(dtype)
    x, y, weight = (each.cast(work) for each in (x, y, weight))
    near_x, fits = weight < 0.5, is_finite(y - x)
    offset = where(near_x, weight, weight - 1)
    usual = offset.op("multiply_add", where(fits, y - x, 0), where(near_x, x, y))
    # Where the difference overflows, the two terms of the weighted mean have one sign.
    x, y = (where(~share & ~is_finite(z), 0, z) for z, share in ((x, 1 - weight), (y, weight)))
    return where(fits, usual, weight.op("multiply_add", y, (1 - weight) * x)).cast(dtype)


@unary_method
def scale(
    x: Tensor,
    scale: Tensor | float = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: None = None,
    name: Name = None,
) -> Tensor:
    """`scale * x + bias`, or `scale * (x + bias)`. Both numbers take the dtype of `x` first.

    >>> scale(to_tensor([1, 2]), 10, 1).tolist()
    [11, 21]
    """
    if act is not None:
        raise InvalidArgumentError(f"scale: act is {show(act)}; apply that function to the result")
    dtype = dtypes.computed_as(type_of(x).dtype)
    factor, shift = (
        each if isinstance(each, Tensor) else as_element(each, dtype) for each in (scale, bias)
    )
    return call(Composite(_scale, (bool(bias_after_scale),)), x, factor, shift)


def _scale(bias_after_scale: bool, x: Tracer, factor: Tracer, bias: Tracer) -> Tracer:
    wide = x.cast(dtypes.computed_as(x.dtype))
    factor, bias = (z if z.is_number else _as_scalar(z).cast(wide.dtype) for z in (factor, bias))
    if bias_after_scale:
        return wide.op("multiply_add", factor, bias).cast(x.dtype)
    if not wide.dtype.inexact:
        return (wide + bias) * factor
    half = where(is_finite(wide + bias), 1, 0.5).cast(wide.dtype)  # if the sum would overflow
    return (wide.op("multiply_add", half, half * bias) * factor / half).cast(x.dtype)


@unary_method
def clip(
    x: Tensor,
    min: Operand | None = None,
    max: Operand | None = None,
    name: Name = None,
    *,
    out: Out = None,
) -> Tensor:
    """`x`, kept between two bounds, either of which may be None. At a bound the gradient passes.

    A bound of NaN gives NaN.

    >>> clip(to_tensor([-2, 1, 5]), 0, 3).tolist()
    [0, 1, 3]
    """
    dtype = type_of(x).dtype
    given = {side: bound for side, bound in (("min", min), ("max", max)) if bound is not None}
    if isinstance(min, int | float) and isinstance(max, int | float) and min > max:
        raise InvalidArgumentError(f"clip: min is {min}, which is above max, {max}")
    if dtype.kind is Kind.INTEGER:  # A bound that the dtype can't reach is no overflow.
        reach = dtypes.integer_range(dtype)
        if type(min) is int and min < reach[0]:
            del given["min"]
        if type(max) is int and max > reach[-1]:
            del given["max"]
    # Only a tensor is looked at for NaN, so that the usual bounds cost one comparison each.
    bounds = [
        np.array(z, np.float32) if isinstance(z, Real) and z != z else z for z in given.values()
    ]
    return write_out(call(Composite(_clip, (tuple(given),)), x, *bounds), out)


clamp = clip


def _clip(sides: tuple[str, ...], x: Tracer, *bounds: Tracer) -> Tracer:
    for side, bound in zip(sides, map(_as_scalar, bounds), strict=True):
        if not bound.is_number and not bound.shape and bound.dtype.kind <= x.dtype.kind:
            if x.dtype.kind is Kind.INTEGER:  # A cast alone would wrap.
                reach = dtypes.integer_range(x.dtype)
                bound = bound.cast(dtypes.int64).op("maximum", reach[0]).op("minimum", reach[-1])
            bound = bound.cast(x.dtype)
        is_outside = x < bound if side == "min" else bound < x
        if bound.dtype.inexact and not bound.is_number:
            is_outside |= ~bound.op("equal", bound)
        x = where(is_outside, bound, x)
    return x


def _as_scalar(x: Tracer) -> Tracer:
    """A tensor of one element stands for a number, as in Paddle, so its shape does not count."""
    return x.reshape(()) if product(x.shape) == 1 else x
