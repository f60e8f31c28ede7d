"""float32 products of random shapes and layouts, against NumPy's BLAS with the same threads.

`BENCH_SEED` draws other shapes, so that kernels can be judged on ones that they weren't tuned on.
"""

import math
import os
import random
from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchmarks.contests import MODES, Contest, mean_row, race
from benchmarks.measure import Row
from benchmarks.products import TARGET, left_half, product, swapped, turned, whole

COUNT = 60
"""The shapes of each family."""
ELEMENTS, MAX_MULTIPLICATIONS = range(200_000, 8_000_000), 10**9
"""A product has so many elements in its operands and its result."""
LENGTHS = [2**k for k in range(1, 13)] + [3, 5, 10, 12, 20, 24, 48, 100, 200, 384, 768, 1000]
LENGTHS += [50_000, 200_000]
BATCHES = 1, 1, 1, 8, 32, 100, 1000
VIEWS = {"row-major": whole, "transposed": turned, "sliced": left_half}


class Case(NamedTuple):
    batch: int
    rows: int
    depth: int
    columns: int
    left: str
    right: str
    """The keys of the operands' `VIEWS`."""

    @property
    def is_in_range(self) -> bool:
        batch, rows, depth, columns, *_ = self
        elements = batch * (rows * depth + depth * columns + rows * columns)
        return elements in ELEMENTS and math.prod(self[:4]) <= MAX_MULTIPLICATIONS

    def contest(self, family: str) -> Contest:
        batch, rows, depth, columns, left, right = self
        name = f"{family}: {batch} of {rows} x {depth} {left} by {depth} x {columns} {right}"
        shapes = _viewed((batch, rows, depth), left), _viewed((batch, depth, columns), right)
        return product(name, *shapes, VIEWS[left], VIEWS[right])._replace(at_least=TARGET)


def _viewed(shape: tuple[int, ...], view: str) -> tuple[int, ...]:
    """The shape of an array whose view has this one."""
    others = {"transposed": swapped(shape), "sliced": (*shape[:-1], 2 * shape[-1])}
    return others.get(view, shape)


def by_a_vector(draw: random.Random) -> Case:
    (length, depth), view = draw.choices(LENGTHS, k=2), draw.choice(list(VIEWS))
    vector_first = Case(1, 1, depth, length, "row-major", view)
    return draw.choice([vector_first, Case(1, length, depth, 1, view, "row-major")])


def attention(draw: random.Random) -> Case:
    """Queries by keys, weights by values, or the gradient in the keys or the values."""
    heads, width = draw.choice([8, 12, 32, 96, 256]), draw.choice([32, 64, 128])
    keys = 2 ** draw.randint(4, 10)
    queries = min(2 ** draw.randint(0, 7), keys)
    return draw.choice(
        [
            Case(heads, queries, width, keys, "row-major", "transposed"),
            Case(heads, queries, keys, width, "row-major", "row-major"),
            Case(heads, keys, queries, width, "transposed", "row-major"),
        ]
    )


def any_layouts(draw: random.Random) -> Case:
    return Case(draw.choice(BATCHES), *draw.choices(LENGTHS, k=3), *draw.choices(list(VIEWS), k=2))


FAMILIES: dict[str, Callable[[random.Random], Case]] = {
    "by a vector": by_a_vector,
    "attention": attention,
    "any layouts": any_layouts,
}


def contests() -> Iterator[Contest]:
    for family, case_of in FAMILIES.items():
        draw, cases = random.Random(os.environ.get("BENCH_SEED", "0")), dict[Case, None]()
        while len(cases) < COUNT:
            if (case := case_of(draw)).is_in_range:
                cases[case] = None
        yield from (case.contest(family) for case in cases)


def rows() -> Iterator[Row]:
    for mode in MODES:
        results = list(race(__name__, mode, ["NumPy"]))
        yield from (result.row() for result in results)
        for family in FAMILIES:
            own = [result for result in results if result.contest.name.startswith(family)]
            yield from mean_row(family, own, TARGET)
