import numpy as np
import pytest

from opwire.testing._samples import scattered
from tests.programs import assert_same_bits

ROLLS = [
    ((5003,), [1234]),
    ((4096,), [48]),
    ((700, 3), [5, 1]),
    ((37, 130), [0, 129]),
    ((37, 130), [36, 0]),
    ((3, 5, 7, 24), [1, 0, 6, 10]),
]


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32", "float64", "complex128"])
def test_every_width_is_rolled_across_packs_and_blocks(target, rng, dtype):
    def roll(x, shifts):
        return lambda each: each.run("roll", x, shifts=shifts, axis=list(range(x.ndim)))

    trials = [(scattered(rng, dtype, shape), shifts) for shape, shifts in ROLLS]
    target.prebuild(roll(*trial) for trial in trials)
    for x, shifts in trials:
        assert_same_bits(roll(x, shifts)(target), np.roll(x, shifts, range(x.ndim)))
