"""Activations that squash their input, or multiply it by a squashed value."""

from opwire._graph.composites import primitive
from opwire._graph.tracing import Composite, Tracer, where
from opwire._ops.join_split import chunk
from opwire._ops.signatures import Name, aliases
from opwire._tensor.dispatch import call, checked
from opwire._tensor.tensor import Tensor
from opwire_core.attributes import normalize_axis
from opwire_core.errors import InvalidShapeError


@aliases(input="x")
def swish(x: Tensor, name: Name = None) -> Tensor:
    """`silu`."""
    return call(primitive("silu"), x)


@aliases(input="x")
def mish(x: Tensor, name: Name = None) -> Tensor:
    """`x * tanh(softplus(x))`.

    >>> mish(opwire.to_tensor([0.0, 100.0])).tolist()
    [0.0, 100.0]
    """
    return call(Composite(_mish), x)


def _mish(x: Tracer) -> Tracer:
    """With `e = exp(x)`, it is `silu(x) * (1 + e / (e * (e + 2) + 2))`. Past 25 it is `x`."""
    wide = x.double()
    near = where(wide > 25, 25, wide)
    e, silu = near.op("exp"), near.op("silu")
    return where(wide > 25, wide, silu + silu * (e / (e * (e + 2) + 2))).cast(x.inexact_dtype)


@aliases(input="x")
def hardsigmoid(
    x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: Name = None
) -> Tensor:
    """`slope * x + offset`, kept from 0 to 1.

    >>> hardsigmoid(opwire.to_tensor([-4.0, 0.0, 4.0])).tolist()
    [0.0, 0.5, 1.0]
    """
    return call(Composite(_hardsigmoid), checked(x, "x"), slope, offset)


def _hardsigmoid(x: Tracer, slope: Tracer, offset: Tracer) -> Tracer:
    line = x.widen().op("multiply_add", slope, offset)
    is_full = line.trace.step("less_equal", 1, line)
    return where(line <= 0, False, where(is_full, 1, line)).cast(x.inexact_dtype)


@aliases(input="x")
def hardswish(x: Tensor, name: Name = None) -> Tensor:
    """`x * relu6(x + 3) / 6`."""
    return call(Composite(_hardswish), x)


def _hardswish(x: Tracer) -> Tracer:
    wide = x.widen()
    is_below, is_above = wide <= -3, wide.trace.step("less_equal", 3, wide)
    near = where(is_below | is_above, False, wide)
    return where(is_above, wide, near * (near + 3) / 6).cast(x.inexact_dtype)


@aliases(input="x")
def softsign(x: Tensor, name: Name = None) -> Tensor:
    """`x / (1 + abs(x))`."""
    return call(Composite(_softsign), x)


def _softsign(x: Tracer) -> Tracer:
    """Far from 0 it is `1 - 1 / (1 + abs(x))`, whose slope is no difference of near numbers."""
    wide = x.widen()
    is_far = wide.op("abs") > 1
    near = where(is_far, False, wide)
    far = wide.op("sign") * (1 - 1 / (wide.op("abs") + 1))
    return where(is_far, far, near / (near.op("abs") + 1)).cast(x.inexact_dtype)


@aliases(input="x")
def tanhshrink(x: Tensor, name: Name = None) -> Tensor:
    """`x - tanh(x)`, exact also near 0, where the two cancel."""
    return call(Composite(_tanhshrink), x)


def _tanhshrink(x: Tracer) -> Tracer:
    """Lambert's continued fraction: `tanh(x) = x / (1 + t)`, with `t = x² / (3 + x² / (5 + …))`."""
    wide = x.double()
    is_near = wide.op("abs") < 1
    near = where(is_near, wide, False)
    square = near * near
    tail = square / 21
    for odd in range(19, 1, -2):
        tail = square / (tail + odd)
    return where(is_near, near * tail / (tail + 1), wide - wide.op("tanh")).cast(x.inexact_dtype)


@aliases(input="x", dim="axis")
def glu(x: Tensor, axis: int = -1, name: Name = None) -> Tensor:
    """The first half of `x` along `axis`, times the sigmoid of the second."""
    values, gates = chunk(x, 2, axis)
    return call(Composite(_gated, ("sigmoid",), label="glu"), gates, values)


def swiglu(x: Tensor, y: Tensor | None = None, name: Name = None) -> Tensor:
    """`silu(x) * y`. With no `y`, the two are the halves of `x` along its last axis."""
    operands = chunk(x, 2, -1) if y is None else [x, y]
    return call(Composite(_gated, ("silu",), label="swiglu"), *operands)


def _gated(op: str, gates: Tracer, values: Tracer) -> Tracer:
    """Far below 0 the sigmoid is an exponential, which may underflow though the product fits.

    So there it is taken of half the gate, and multiplied in twice.
    """
    wide = gates.widen()
    is_far = (wide < -80) & (wide > -2000)
    gate = where(is_far, wide * 0.5, wide).op(op)
    rest = gate if op == "sigmoid" else gate * 4 / where(is_far, wide, 1)
    return (gate * values * where(is_far, rest, 1)).cast(gates.inexact_dtype)


def maxout(x: Tensor, groups: int, axis: int = 1, name: Name = None) -> Tensor:
    """The greatest of each `groups` neighbours along `axis`."""
    shape = checked(x, "x").shape
    axis = normalize_axis(axis, len(shape), "maxout: axis")
    if groups < 1 or shape[axis] % groups:
        raise InvalidShapeError(f"maxout: {shape[axis]} channels don't make groups of {groups}")
    shape[axis : axis + 1] = shape[axis] // groups, groups
    return x.reshape(shape).max(axis + 1)
