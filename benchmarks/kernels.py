"""The embedded client against PyTorch, over dtypes, exponents and layouts.

A row is of float32 unless it names a dtype, and "f+b" is forward and backward.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from benchmarks.contests import (
    MODES,
    SHAPE,
    SIZE,
    Contest,
    Result,
    mean_row,
    one_op,
    race,
    uniform,
)
from benchmarks.measure import Row

INEXACT = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
TRIPLES, EIGHTS = (SIZE // 3, 3), (SIZE // 8, 8)
FLOAT16_ROWS = SHAPE if SHAPE[1] <= 4096 else (SIZE // 4096, 4096)
"""The gradient of a much longer row's `cumprod` is too large for a float16."""
USUAL = 0.8
MEMORY_BOUND = 0.6
"""The target where PyTorch is within 1.5 times a copy's time."""
NO_GRADIENT = 0.5
"""The target where PyTorch writes no gradient, since it is all zeros."""
WITH_ZEROS = 4

Operands = Callable[[], Sequence[Any]]


def positive(dtype: str, *shapes: Sequence[int], number: float | None = None) -> Operands:
    extra = [] if number is None else [number]
    return lambda: [uniform(dtype, each, 0.5, 2, draw) for draw, each in enumerate(shapes)] + extra


def signed(dtype: str, shape: Sequence[int] = SHAPE) -> Operands:
    return lambda: [uniform(dtype, shape, -100, 100)]


def factors(dtype: str, shape: Sequence[int] = SHAPE, zeros: float = 0) -> Operands:
    """Near 1, so that even a flat product stays normal."""

    spread = 0.01 if "16" in dtype else 0.001  # more than a 16-bit float rounds away

    def make() -> list[np.ndarray]:
        x = uniform(dtype, shape, 1 - spread, 1 + spread)
        x[uniform("float32", shape, 0, 1, draw=1) < zeros] = 0
        return [x]

    return make


def divide(name: str, operands: Operands, mode: str | None = None) -> Contest:
    def theirs(torch: Any, x: Any, y: Any) -> Any:
        return torch.div(x, y, rounding_mode=mode)

    return Contest(f"divide, {name}", operands, one_op("divide", rounding_mode=mode), theirs, USUAL)


def power(name: str, operands: Operands) -> Contest:
    return Contest(f"pow, {name}", operands, one_op("pow"), lambda _, x, y: x**y, USUAL)


def cumprod(name: str, operands: Operands, dim: int | None = -1) -> Contest:
    def theirs(torch: Any, x: Any) -> Any:
        return torch.cumprod(x.flatten() if dim is None else x, dim or 0, dtype=x.dtype)

    return Contest(f"cumprod, {name}", operands, one_op("cumprod", dim=dim), theirs, USUAL)


def roll(name: str, operands: Operands, shifts: Any = (3, 5), axis: Any = (0, 1)) -> Contest:
    ours = one_op("roll", shifts=shifts, axis=axis)
    return Contest(f"roll, {name}", operands, ours, lambda _, x: x.roll(shifts, axis), USUAL)


def unary(op: str, name: str, operands: Operands) -> Contest:
    return Contest(f"{op}, {name}", operands, one_op(op), lambda _, x: getattr(x, op)(), USUAL)


def total(name: str, shape: Sequence[int], axis: int | None) -> Contest:
    ours = one_op("sum", axis=axis)
    return Contest(
        f"sum, {name}", positive("float32", shape), ours, lambda _, x: x.sum(axis), USUAL
    )


def transposed(contest: Contest) -> Contest:
    """With the first operand in column-major order."""

    def operands() -> list[Any]:
        first, *others = contest.operands()
        return [np.asfortranarray(first), *others]

    return contest._replace(operands=operands)


def contests() -> Iterator[Contest]:
    for family in _dtypes, _integers, _exponents, _layouts, _companions, _zeros:
        yield from family()


def _dtypes() -> Iterator[Contest]:
    for dtype in INEXACT:
        yield from divide(dtype, positive(dtype, SHAPE, SHAPE)).both_ways()
        yield from power(dtype, positive(dtype, SHAPE, SHAPE)).both_ways()
        shape = FLOAT16_ROWS if dtype == "float16" else SHAPE
        yield from cumprod(dtype, factors(dtype, shape)).both_ways()
        forward, both = unary("sgn", dtype, signed(dtype)).both_ways()
        yield forward
        yield both if "complex" in dtype else both._replace(at_least=NO_GRADIENT)
        yield from roll(dtype, signed(dtype)).both_ways()


def _integers() -> Iterator[Contest]:
    def pair(dtype: str, high: int, other_high: int) -> Operands:
        return lambda: [uniform(dtype, SHAPE, -high, high), uniform(dtype, SHAPE, 1, other_high, 1)]

    yield divide("floor", pair("float32", 200, 3), "floor")
    for dtype in "int32", "int64":
        yield divide(dtype, pair(dtype, 10**6, 1000))
        for mode in "floor", "trunc":
            yield divide(f"{mode}, {dtype}", pair(dtype, 10**6, 1000), mode)
        yield power(dtype, pair(dtype, 10, 9))
        yield cumprod(dtype, lambda dtype=dtype: [uniform(dtype, SHAPE, -4, 4) | 1])
        yield unary("sign", dtype, signed(dtype))
        yield roll(dtype, signed(dtype))


def _exponents() -> Iterator[Contest]:
    for exponent in 2, 3, -1, 0.5, -0.5, 1.7:
        yield from power(f"** {exponent}", positive("float32", SHAPE, number=exponent)).both_ways()
        yield power(f"** {exponent}, float64", positive("float64", SHAPE, number=exponent))


def _layouts() -> Iterator[Contest]:
    broadcasts = {
        "by a row": (SHAPE, SHAPE[1:]),
        "by a column": (SHAPE, (SHAPE[0], 1)),
        "[N, 3] by [N, 1]": (TRIPLES, (TRIPLES[0], 1)),
        "[N, 3] by [3]": (TRIPLES, (3,)),
    }
    for name, shapes in broadcasts.items():
        yield from divide(name, positive("float32", *shapes)).both_ways()
        yield power(name, positive("float32", *shapes))

    yield from cumprod("first axis", factors("float32"), 0).both_ways()
    yield from cumprod("flat", factors("float32"), None).both_ways()
    yield from cumprod("rows of 8", factors("float32", EIGHTS)).both_ways()
    yield from cumprod("8 columns", factors("float32", EIGHTS), 0).both_ways()
    yield roll("rows of 3", signed("float32", TRIPLES), 1, 1)
    yield roll("3 columns", signed("float32", TRIPLES), 1, 0)

    yield from transposed(divide("transposed", positive("float32", SHAPE, SHAPE))).both_ways()
    yield transposed(power("transposed", positive("float32", SHAPE, SHAPE)))
    yield transposed(cumprod("transposed", factors("float32")))
    yield transposed(unary("sgn", "transposed", signed("float32")))
    yield transposed(roll("transposed", signed("float32")))


def _companions() -> Iterator[Contest]:
    for op in "exp", "log", "sqrt":
        yield from unary(op, "float32", positive("float32", SHAPE)).both_ways()
        yield unary(op, "float64", positive("float64", SHAPE))
    for name, axis in {"all": None, "last axis": 1, "first axis": 0}.items():
        yield total(name, SHAPE, axis)
        yield transposed(total(f"{name}, transposed", SHAPE, axis))
    yield total("rows of 3", TRIPLES, 1)


def _zeros() -> Iterator[Contest]:
    for layout, dim in {"last axis": -1, "first axis": 0, "flat": None}.items():
        contest = cumprod(f"with zeros, {layout}", factors("float32", zeros=1e-3), dim)
        yield contest.with_backward()._replace(at_least=WITH_ZEROS)


def _target(result: Result) -> float | None:
    near_a_copy = result.times["PyTorch"] <= 1.5 * result.times["a copy"]
    usual = result.contest.at_least == USUAL
    return MEMORY_BOUND if near_a_copy and usual else result.contest.at_least


def rows() -> Iterator[Row]:
    for mode in MODES:
        matrix = []
        for result in race(__name__, mode):
            yield result.row(_target(result))
            if result.contest.at_least != WITH_ZEROS:
                matrix.append(result)
        yield from mean_row("The matrix", matrix, at_least=2)
