"""Matrix products against NumPy's BLAS with the same threads, and bfloat16 against float32."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from benchmarks.contests import MODES, SHAPE, SIZE, Contest, Work, one_op, race, uniform
from benchmarks.measure import Row

TARGET = 0.95
WEIGHTS = 4096, 8192
"""64 MiB of bfloat16."""
View = Callable[[np.ndarray], np.ndarray]
"""Each side takes its own views, since pickling an array for its process may lose its strides."""


def whole(x: np.ndarray) -> np.ndarray:
    return x


def turned(x: np.ndarray) -> np.ndarray:
    return x.mT


def left_half(x: np.ndarray) -> np.ndarray:
    return x[..., : x.shape[-1] // 2]


def every_other(x: np.ndarray) -> np.ndarray:
    return x[:, ::2]


def product(
    name: str,
    left: Sequence[int],
    right: Sequence[int],
    of_left: View = whole,
    of_right: View = whole,
    dtype: str = "float32",
) -> Contest:
    """The shapes are those of the arrays that the views are taken of. `dtype` is the second's."""

    def operands() -> list[np.ndarray]:
        return [uniform("float32", left, 0, 1), uniform(dtype, right, 0, 1, draw=1)]

    def ours(arrays: Sequence[np.ndarray], seed: np.ndarray | None) -> Work:
        return one_op("matmul")([of_left(arrays[0]), of_right(arrays[1])], seed)

    return Contest(name, operands, ours, lambda _, x, y: of_left(x) @ of_right(y))


def swapped(shape: Sequence[int]) -> tuple[int, ...]:
    return *shape[:-2], shape[-1], shape[-2]


def in_each_order(name: str, left: Sequence[int], right: Sequence[int]) -> Iterator[Contest]:
    yield product(name, left, right)
    yield product(f"{name}, the first transposed", swapped(left), right, of_left=turned)
    yield product(f"{name}, the second transposed", left, swapped(right), of_right=turned)


def contests() -> Iterator[Contest]:
    yield from in_each_order("square", SHAPE, SHAPE[::-1])
    for name, view in {"sliced": left_half, "in steps of 2": every_other}.items():
        yield product(f"square, the second {name}", SHAPE, (SHAPE[1], 2 * SHAPE[0]), of_right=view)
    yield product("a few rows by a matrix", (20, SHAPE[0]), (SHAPE[0], 4 * SHAPE[1]))
    yield product("a transposed matrix by 10 columns", (256, 784), (256, 10), of_left=turned)
    yield product("points by a vector", (SIZE // 4, 3), (3,))
    for side in 16, 32, 64:
        batch = SIZE // side**2, side, side
        yield from in_each_order(f"{side} by {side} in batches", batch, batch)
    cache = 96, 256, 64
    yield product("4 queries by keys, in batches", (96, 4, 64), cache, of_right=turned)
    yield product("4 queries' weights by values, in batches", (96, 4, 256), cache)
    yield product("a query's weights by values, in batches", (96, 1, 256), cache)
    yield product("8 queries by 8 keys, in batches", (1536, 8, 64), (1536, 8, 64), of_right=turned)
    yield product("4 rows by wide matrices, in batches", (96, 4, 64), (96, 64, 256))
    yield product("a vector by a vector", (4 * SIZE,), (4 * SIZE,))
    yield product("a vector by sliced weights", WEIGHTS[:1], WEIGHTS, of_right=left_half)
    for name, dtype in {"weights": "float32", "bfloat16": "bfloat16"}.items():
        for layout, shape, view in (
            ("row-major", WEIGHTS, whole),
            ("transposed", WEIGHTS[::-1], turned),
        ):
            yield product(f"a vector by {layout} {name}", WEIGHTS[:1], shape, whole, view, dtype)


def rows() -> Iterator[Row]:
    for mode in MODES:
        for result in race(__name__, mode, ["NumPy", "opwire in float32"]):
            is_halved = "bfloat16" in result.contest.name
            sides = "opwire", "opwire in float32" if is_halved else "NumPy"
            times = {side: result.times[side] for side in sides}
            yield result._replace(times=times).row(1.6 if is_halved else TARGET)
