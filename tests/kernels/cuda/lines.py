"""Shapes and values for work along the middle axis of a tensor."""

import numpy as np

from opwire_checker.formats import FORMATS
from opwire_core import dtypes
from opwire_kernels.tasks import AxisLayout, Scan

LAYOUTS = {
    "a small tensor": (1, 101, 2),
    "many rows of three": (300, 3, 1),
    "rows within a warp": (21, 200, 1),
    "rows of several warps": (5, 1100, 1),
    "rows that a block loops over": (2, 8300, 1),
    "one row, cut": (1, 20_000, 1),
    "few columns, short": (50, 5, 3),
    "few columns, cut": (1, 2100, 3),
    "a leading axis, short": (2, 5, 70),
    "a leading axis, a thread for each column": (1, 19, 520),
    "a leading axis, with summaries of summaries": (1, 1100, 17),
}
"""On the `small_machine`."""


def exact_factors(rng, dtype, shape):
    """Powers of two whose running products stay small, so that every order gives the same bits."""
    heights = rng.integers(-2, 3, shape)
    units = [1, -1, 1j, -1j] if "complex" in dtype else [1, -1]
    factors = 2.0 ** np.diff(heights, axis=1, prepend=0) * rng.choice(units, shape)
    return factors.astype(FORMATS[dtype].numpy)


def small_integers(rng, dtype, shape):
    return rng.integers(-3, 4, shape).astype(FORMATS[dtype].numpy)


def scan(target, op, *operands, exclusive=False, reverse=False):
    """Runs one task, which may be one that no op asks for in this dtype."""
    shape, dtype = operands[0].shape, dtypes.parse(operands[0].dtype.name)
    kernel = target.backend.compile(
        Scan(op, AxisLayout(*shape), dtype, exclusive, reverse), lambda: None
    )
    with target.backend.start(lambda: None) as run:
        inputs = [run.upload(each.reshape(-1)) for each in operands]
        return run.finish(run.launch(kernel, inputs))[0].reshape(shape)
