"""Sums at sizes that cross warps, blocks and every pass."""

import numpy as np
import pytest

from opwire_core import dtypes
from tests.kernels.cuda.lines import LAYOUTS, small_integers
from tests.programs import assert_same_bits

pytestmark = pytest.mark.usefixtures("small_machine")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sums_are_exact_in_every_layout(target, rng, layout):
    for dtype in ["float32", "int8"] + ["bfloat16", "complex128"] * target.is_thorough:
        x = small_integers(rng, dtype, LAYOUTS[layout])
        exact = x.astype(dtypes.widest(dtypes.parse(dtype)).numpy).sum(1)
        expected = exact if dtype == "int8" else exact.astype(x.dtype)
        assert_same_bits(target.run("sum", x, axis=1), expected)


def test_a_sum_is_carried_wide_from_one_pass_to_the_next(target):
    x = np.ones(11_000, np.float32)
    x[0], x[-1] = 2.0**40, -(2.0**40)
    assert target.run("sum", x) == 10_998
