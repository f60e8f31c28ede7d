"""Matrix products against NumPy's BLAS with the same threads, and bfloat16 against float32."""

from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.contests import MODES, SHAPE, SIZE, Contest, Work, one_op, race, uniform
from benchmarks.measure import Row

WEIGHTS = 4096, 8192
"""64 MiB of bfloat16."""
LAYOUTS = {"row-major": "C", "transposed": "F"}
TURNS = {"": "CC", ", the first transposed": "FC", ", the second transposed": "CF"}


def product(
    name: str, left: Sequence[int], right: Sequence[int], orders: str = "CC", dtype: str = "float32"
) -> Contest:
    """`orders` has NumPy's letter for each matrix's order in memory. `dtype` is the second's."""

    def operands() -> list[np.ndarray]:
        x, y = uniform("float32", left, 0, 1), uniform(dtype, right, 0, 1, draw=1)
        return [
            each.mT.copy().mT if order == "F" else each
            for each, order in zip((x, y), orders, strict=True)
        ]

    def theirs(library: object, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return x @ y

    return Contest(name, operands, one_op("matmul"), theirs)


def sliced(contest: Contest, part: slice) -> Contest:
    """With a `part` of the second operand's columns. Each side slices its own copy of the whole."""

    def ours(operands: Sequence[np.ndarray], seed: np.ndarray | None) -> Work:
        return contest.ours([operands[0], operands[1][:, part]], seed)

    return contest._replace(ours=ours, theirs=lambda _, x, y: x @ y[:, part])


def contests() -> Iterator[Contest]:
    for turned, orders in TURNS.items():
        yield product(f"square{turned}", SHAPE, SHAPE[::-1], orders)
    wide = SHAPE[1], 2 * SHAPE[0]
    for name, part in {"sliced": slice(SHAPE[0]), "in steps of 2": slice(0, None, 2)}.items():
        yield sliced(product(f"square, the second {name}", SHAPE, wide), part)
    yield product("a few rows by a matrix", (20, SHAPE[0]), (SHAPE[0], 4 * SHAPE[1]))
    for side in 16, 32, 64:
        batch = SIZE // side**2, side, side
        for turned, orders in TURNS.items():
            yield product(f"{side} by {side} in batches{turned}", batch, batch, orders)
    yield product("4 queries by keys, in batches", (96, 4, 64), (96, 64, 256), "CF")
    yield product("4 queries' weights by values, in batches", (96, 4, 256), (96, 256, 64))
    yield product("a vector by a vector", (4 * SIZE,), (4 * SIZE,))
    yield sliced(product("a vector by sliced weights", WEIGHTS[:1], WEIGHTS), slice(WEIGHTS[0]))
    for layout, order in LAYOUTS.items():
        yield product(f"a vector by {layout} weights", WEIGHTS[:1], WEIGHTS, "C" + order)
        yield product(
            f"a vector by {layout} bfloat16", WEIGHTS[:1], WEIGHTS, "C" + order, "bfloat16"
        )


def rows() -> Iterator[Row]:
    for mode in MODES:
        for result in race(__name__, mode, ["NumPy", "opwire in float32"]):
            is_halved = "bfloat16" in result.contest.name
            sides = "opwire", "opwire in float32" if is_halved else "NumPy"
            times = {side: result.times[side] for side in sides}
            yield result._replace(times=times).row(1.6 if is_halved else 0.95)
