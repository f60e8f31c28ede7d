"""Seeded products of views, whose whole numbers make the answers exact in any order of addition."""

import numpy as np

from opwire_checker.formats import FORMATS
from tests.programs import step


def assert_products_of_views_are_exact(target, rng, dtypes, lengths, count):
    for _ in range(count):
        rows, depth, columns = map(int, rng.choice(lengths, 3))
        batch = [(), (), (3,), (2, 5), (5, 1)][rng.integers(5)]
        shapes = (*batch, rows, depth), (*batch[rng.integers(3) :], depth, columns)
        steps, inputs, views = [], {}, []
        for name, shape, dtype in zip("xy", shapes, dtypes, strict=True):
            own_steps, whole, view = _viewed(rng, name, shape)
            steps += own_steps
            inputs[f"whole_{name}"] = whole.astype(FORMATS[dtype].numpy)
            views.append(view)
        got = target.execute([*steps, step("matmul", "x", "y", out="z")], inputs, ["z"])["z"]
        expected = np.matmul(*views).astype(got.dtype)
        np.testing.assert_array_equal(got, expected, f"{shapes} by {steps}", strict=True)


def _viewed(rng, name, shape):
    """Steps that take `name` out of a larger array with its axes in another order; both arrays."""
    perm = rng.permutation(len(shape)).tolist()
    strides, margins = rng.choice([1, 1, 1, 2], len(shape)), rng.choice([0, 0, 3], len(shape))
    stops = (margins + strides * shape).tolist()
    whole = rng.integers(-2, 3, np.take(stops, np.argsort(perm)))
    box = {"starts": margins.tolist(), "stops": stops, "steps": strides.tolist()}
    steps = [
        step("transpose", f"whole_{name}", out=f"turned_{name}", perm=perm),
        step("slice", f"turned_{name}", out=name, axes=list(range(len(shape))), **box),
    ]
    return steps, whole, whole.transpose(perm)[tuple(map(slice, *box.values()))]
