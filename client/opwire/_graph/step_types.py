"""The type of one step's result, by the server's own tracer.

The tracer knows nothing of unknown lengths. Where there are any, it still checks the step and finds
the dtype, with 1 in their place, and a rule here finds the shape.
"""

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

from opwire._graph.value_types import UNKNOWN, fits
from opwire_core import dtypes
from opwire_core.dtypes import Number
from opwire_core.errors import InvalidShapeError
from opwire_core.graph import Shape, TensorType
from opwire_core.limits import MAX_RANK
from opwire_core.ops import OPS
from opwire_core.ops.elementwise import Elementwise
from opwire_core.program import Step
from opwire_core.tracing import trace

Attrs = tuple[tuple[str, Any], ...]


def step_type(op: str, args: Sequence[TensorType | Number], attrs: Attrs, label: str) -> TensorType:
    """Raises what the server would, with `label` before the message."""
    shapes = [arg.shape if isinstance(arg, TensorType) else () for arg in args]

    def traced(length_for: Callable[[int], int], **changes: object) -> TensorType:
        inputs = {
            str(index): arg._replace(shape=tuple(map(length_for, arg.shape)))
            if isinstance(arg, TensorType)
            else arg
            for index, arg in enumerate(args)
        }
        step = Step(op, tuple(inputs), tuple({**dict(attrs), **changes}.items()), "out", label)
        return trace(inputs, [step], ["out"])[0].type

    if op == "arange" and attrs == (("length", UNKNOWN),):
        return TensorType(dtypes.int64, (UNKNOWN,))
    target = [dict(attrs)["shape"]] if op == "expand" else []
    if not any(UNKNOWN in shape for shape in shapes + target):
        return traced(int)
    if rule := _broadcast if isinstance(OPS[op], Elementwise) else _RULES.get(op):
        dtype = traced(lambda _: 1, **_ATTRS_FOR_ONES.get(op, {})).dtype
        try:
            return TensorType(dtype, rule(*shapes, **dict(attrs)))
        except InvalidShapeError as error:
            raise error.at(label) from None
    # The other ops have one operand, and each length of their result is a product of its lengths.
    # So a length is known if it stays the same when the unknown ones double.
    dtype, shape = traced(abs)
    doubled = traced(lambda length: 2 if length == UNKNOWN else length).shape
    pairs = zip(shape, doubled, strict=True)
    return TensorType(dtype, tuple(a if a == b else UNKNOWN for a, b in pairs))


def _broadcast(*shapes: Shape, **_: object) -> Shape:
    result = []
    for lengths in zip_longest(*map(reversed, shapes), fillvalue=1):
        if len(known := set(lengths) - {1, UNKNOWN}) > 1:
            raise _mismatch(shapes, "do not broadcast")
        result.append(max(known) if known else min(lengths))
    return tuple(reversed(result))


def _reshape(x: Shape, shape: Shape) -> Shape:
    """Any number of the new lengths may be unknown."""
    factor = math.prod(length for length in x if length != UNKNOWN)
    if UNKNOWN not in shape and factor and math.prod(shape) % factor:
        raise _mismatch([x, shape], "differ in size")
    return shape


def _expand(x: Shape, shape: Shape) -> Shape:
    if not fits(result := _broadcast(x, shape), shape):
        raise _mismatch([x, shape], "do not broadcast")
    return result


def _slice(x: Shape, axes: Shape, starts: Shape, stops: Shape, steps: Shape) -> Shape:
    cuts = dict(zip(axes, map(slice, starts, stops, steps), strict=True))
    return tuple(
        len(range(length)[cuts[axis]]) if axis in cuts and length != UNKNOWN else length
        for axis, length in enumerate(x)
    )


def _concat(*parts: Shape, axis: int) -> Shape:
    result = []
    for each, lengths in enumerate(zip(*parts, strict=True)):
        if each == axis:
            result.append(UNKNOWN if UNKNOWN in lengths else sum(lengths))
        elif len(set(lengths) - {UNKNOWN}) > 1:
            raise _mismatch(parts, f"differ off axis {axis}")
        else:
            result.append(max(lengths))
    return tuple(result)


def _gather(x: Shape, index: Shape, axis: int) -> Shape:
    return (*x[:axis], index[axis], *x[axis + 1 :])


def _matmul(x: Shape, y: Shape) -> Shape:
    if not fits(x[-1:], y[-2:][:1]):
        raise _mismatch([x, y], "can't be multiplied")
    return (*_broadcast(x[:-2], y[:-2]), *x[-2:-1], *y[1:][-1:])


def _first(x: Shape, *others: Shape, **attrs: object) -> Shape:
    return x


def _mismatch(shapes: Sequence[Shape], fault: str) -> InvalidShapeError:
    listed = " and ".join(str(list(shape)) for shape in shapes)
    return InvalidShapeError(f"shapes {listed} {fault}, whatever the feed")


_RULES: dict[str, Callable[..., Shape]] = {
    "reshape": _reshape,
    "expand": _expand,
    "slice": _slice,
    "concat": _concat,
    "gather": _gather,
    "matmul": _matmul,
    "put_slice": _first,
    "scatter": _first,
}
"""They take axes counted from 0, as the spellings give them."""
_ATTRS_FOR_ONES: dict[str, dict[str, object]] = {
    "reshape": {"shape": ()},
    "expand": {"shape": (1,) * MAX_RANK},
}
"""Attributes that hold lengths, as they suit operands whose lengths are all 1."""
