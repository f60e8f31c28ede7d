"""Cases of the ops that move elements."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opwire_checker.case import Case
from opwire_checker.formats import FORMATS, Array
from opwire_checker.samples import Shape, edges
from opwire_checker.trials import Trials

_END = 2**70
_BOXES: list[tuple[Shape, dict[str, Any]]] = [
    ((3, 5), {"axes": [-1, 0], "starts": [-1, 1], "stops": [-_END, _END], "steps": [-2, 1]}),
    ((2, 3), {"axes": [1], "starts": [2], "stops": [1]}),
    ((), {"axes": [], "starts": [], "stops": []}),
    ((2, 4, 3), {"axes": [1], "starts": [1], "stops": [-1]}),
    ((19,), {"axes": [0], "starts": [_END], "stops": [-_END], "steps": [-1]}),
    ((4, 3), {"axes": [0, 1], "starts": [-9, 2], "stops": [9, 0], "steps": [3, -_END]}),
    ((0, 3), {"axes": [1], "starts": [0], "stops": [2]}),
]
_BAD_BOXES: list[dict[str, Any]] = [
    {"axes": [0], "starts": [0], "stops": [1], "steps": [0]},
    {"axes": [0, -2], "starts": [0, 0], "stops": [1, 1]},
    {"axes": [2], "starts": [0], "stops": [1]},
    {"axes": [0], "starts": [0, 1], "stops": [1]},
]
# The shapes of `x` and `index`, and the axis.
_PICKS: list[tuple[Shape, Shape, int]] = [
    ((3,), (20,), 0),
    ((2, 3, 2), (1, 4, 1), -2),
    ((3, 2), (0, 2), 0),
    ((3, 4), (3, 5), 1),
    ((4, 9), (6, 1), 0),
    ((2, 3, 2), (2, 1, 3), 2),
    ((0, 2), (0, 1), 0),
    ((0, 2), (0, 3), 1),
]


def roll(t: Trials) -> Iterator[Case]:
    yield t.case(edges(t.dtype), shifts=2)
    for shape, shifts, axis in [
        ((), 3, None),
        ((2, 0), 3, 1),
        ((3, 4), -5, None),
        ((3, 4), 1, 0),
        ((3, 4), 2**70 + 1, -1),
        ((5,), [1, 2], [0, -1]),
        ((2, 3, 4), [-1, 6], [2, 0]),
        ((2, 3, 2, 3, 4), [1, -1, 3, 2, -7], [0, 1, 2, 3, 4]),
        ((2, 3, 1, 3, 2), [2, 1], [1, -2]),
        ((3, 4), [3, -8], [0, 1]),
        ((0,), [1], None),
    ]:
        yield t.case(t.scattered(shape), shifts=shifts, axis=axis)
    x = t.ordinary((2, 3))
    for shifts, axis in t.some([([1, 2], 0), (1, 2), (1, [0, 1]), ([1, 2], None)], 2):
        yield t.case(x, shifts=shifts, axis=axis, error="invalid_argument")


def reshape(t: Trials) -> Iterator[Case]:
    for before, after in [((2, 3), [3, -1]), ((), [1, 1]), ((1,), []), ((2, 0), [0, 5])]:
        yield t.case(t.scattered(before), shape=after)
    for after in ([4], [-1, -1], [0, 3]):
        yield t.case(t.ordinary((2, 3)), shape=after, error="invalid_shape")


def arange(t: Trials) -> Iterator[Case]:
    if t.dtype == "int64":
        yield from (t.case(length=length) for length in (0, 1, 131))
        yield t.case(length=-1, error="invalid_shape")
        yield t.case(length=2, error="invalid_argument").backward(wrt=("length",))


def expand(t: Trials) -> Iterator[Case]:
    yield t.case(edges(t.dtype), shape=[2, -1])
    shapes = [((2, 1, 3), [2, 2, 4, -1]), ((1,), [0]), ((), [3]), ((), []), ((2, 1), [2, 1])]
    for before, after in t.some(shapes, 2):
        yield t.case(t.ordinary(before), shape=after)
    for after in [[3], [3, 3], [-1, 2, 3], [2, -2]] * t.tries_refusals:
        yield t.case(t.ordinary((2, 3)), shape=after, error="invalid_shape")


def transpose(t: Trials) -> Iterator[Case]:
    layouts = [((2, 3, 4), [-1, 0, 1]), ((), []), ((2, 0), [1, 0]), ((17, 9), [1, 0])]
    for shape, perm in t.some([*layouts, ((2, 1, 3, 2, 2), [3, 2, 0, 1, 4]), ((2, 3), [0, 1])], 3):
        yield t.case(t.scattered(shape), perm=perm)
    for perm in [[0], [0, -2], [0, 2]] * t.tries_refusals:
        yield t.case(t.ordinary((2, 3)), perm=perm, error="invalid_argument")


def slice_(t: Trials) -> Iterator[Case]:
    for shape, box in t.some(_BOXES, 4):
        yield t.case(t.scattered(shape), **box)
    for box in _BAD_BOXES * t.tries_refusals:
        yield t.case(t.ordinary((2, 3)), error="invalid_argument", **box)


def put_slice(t: Trials) -> Iterator[Case]:
    for shape, box in t.some(_BOXES, 3):
        yield t.case(t.scattered(shape), t.ordinary(()), **box)
    shape, box = _BOXES[0]
    values = [t.scattered((2, 3)), 1, t.ordinary((2, 1)), t.ordinary((3,), "float64"), -0.0, 2.7]
    for y in t.some(values, 2):
        yield t.case(t.scattered(shape), y, **box)
    if t.tries_refusals:
        yield t.case(t.ordinary(shape), t.ordinary((5,)), error="invalid_shape", **box)
        yield t.case(t.ordinary(shape, "uint8"), 256, error="overflow", **box)


def concat(t: Trials) -> Iterator[Case]:
    joins: list[tuple[list[Shape], int]] = [
        ([(2, 3), (2, 0), (2, 1), (2, 9)], -1),
        ([(3,)], 0),
        ([(1, 2, 2), (3, 2, 2)], 0),
        ([(2, 1, 3)] * 11, 1),
        ([(0, 2), (0, 3)], 1),
    ]
    for shapes, axis in t.some(joins, 2):
        yield t.case(*map(t.scattered, shapes), axis=axis)
    for other in ["float16"] if t.quick else FORMATS:
        yield t.case(t.ordinary((2,)), t.ordinary((3,), other))
    if t.tries_refusals:
        yield t.case(t.ordinary((2, 3)), t.ordinary((3, 3)), axis=1, error="invalid_shape")
        yield t.case(t.ordinary((2, 3)), t.ordinary((3,)), error="invalid_shape")
        yield t.case(t.ordinary(()), t.ordinary(()), error="invalid_argument")


def _picks(t: Trials) -> Iterator[tuple[Shape, Array, int]]:
    """The shape of `x`, indices of either sign and with repeats, and the axis."""
    for count, (shape, picks, axis) in enumerate(t.some(_PICKS, 3)):
        length = max(shape[axis], 1)
        index = t.rng.integers(-length, length, picks)
        yield shape, index.astype(("int64", "int32", "int8")[count % 3]), axis


def _bad_picks(t: Trials, *y: int) -> Iterator[Case]:
    x = t.ordinary((2, 3))
    for wrong in t.some((3, -4, 2**32, -(2**63), 2**63 - 1), 5 if t.tries_refusals else 1):
        yield t.case(x, np.array([[0, wrong]]), *y, axis=1, error="index_out_of_range")
    if t.tries_refusals:
        yield t.case(x[:0], np.array([[0]]), *y, error="index_out_of_range")
        yield t.case(x, np.array([0]), *y, error="invalid_shape")
        yield t.case(x, np.array([[0, 1]]), *y, error="invalid_shape")
        yield t.case(x, np.array([[0]]), *y, axis=2, error="invalid_argument")
        for index in np.array([[0.0]]), np.array([[True]]):
            yield t.case(x, index, *y, error="invalid_dtype")


def gather(t: Trials) -> Iterator[Case]:
    for shape, index, axis in _picks(t):
        yield t.case(t.scattered(shape), index, axis=axis)
    yield from _bad_picks(t)


def scatter(t: Trials) -> Iterator[Case]:
    if t.op == "scatter_add" and t.dtype == "bool":
        yield t.case(t.ordinary((2,)), np.array([0]), True, error="invalid_dtype")
        return
    draw = t.ordinary if t.op == "scatter_add" else t.scattered
    for shape, index, axis in _picks(t):
        picked = list(shape)
        picked[axis] = index.shape[axis]
        yield t.case(draw(shape), index, draw(tuple(picked)), axis=axis)
    for y in t.some([1, t.ordinary((2,)), t.ordinary((3, 1), "int16")], 1):
        yield t.case(t.ordinary((2, 2)), np.array([[1], [0], [-1]]), y)
    yield from _bad_picks(t, 1)
    if t.tries_refusals:
        yield t.case(t.ordinary((2,)), np.array([0]), t.ordinary((2,)), error="invalid_shape")
