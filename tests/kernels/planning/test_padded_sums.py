"""The gradient through slices that don't overlap is one copy, with the bits of the sum."""

import numpy as np
import pytest

from opwire_kernels.cpu import CpuBackend
from opwire_kernels.planning.padded_sums import PaddedSums
from opwire_kernels.tasks import Copy
from tests.programs import assert_same_bits, step
from tests.targets import EngineTarget


def gradient_through(cuts, x, weights):
    """A cut is a start, a stop and a step along the last axis. None uses all of `x`."""
    steps, inputs = [], {"x": x}
    for n, cut in enumerate(cuts):
        if cut:
            box = dict(zip(("starts", "stops", "steps"), cut, strict=True))
            steps.append(step("slice", "x", out=f"part{n}", axes=-1, **box))
        inputs[f"w{n}"] = weights(x[..., slice(*cut or [None])].shape).astype(x.dtype)
        steps.append(step("multiply", f"part{n}" if cut else "x", f"w{n}", out=f"term{n}"))
    steps.append(step("concat", *(f"term{n}" for n in range(len(cuts))), out="y", axis=-1))
    return [*steps, step("grad", "y", "x", out="dx")], inputs, ["dx"]


def test_the_parts_of_a_split_are_joined_with_no_zeros_between():
    program = gradient_through([(0, 4, 1), (4, 8, 1), (8, 12, 1)], np.ones((5, 12)), np.ones)
    launches = EngineTarget(CpuBackend(1)).prepare(*program).executable.plan.launches
    (copy,) = (each.task for each in launches if isinstance(each.task, Copy))
    assert [move.source.size for move in copy.moves] == [20, 20, 20]


@pytest.mark.parametrize("seed", range(40))
def test_any_slices_give_the_bits_of_the_plain_sum(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    starts = rng.integers(0, 12, rng.integers(2, 7) if seed else 70).tolist()
    cuts = [(n, n + int(rng.integers(0, 4)), int(rng.choice([1, 1, 2]))) for n in starts]
    cuts = [(b, a, -c) if rng.random() < 0.2 else (a, b, c) for a, b, c in cuts]
    cuts = [None if rng.random() < 0.15 else cut for cut in cuts]
    x = np.ones((3, 12), ["float32", "float16", "complex64"][seed % 3])
    program = gradient_through(cuts, x, lambda shape: rng.choice([-0.0, 0.1, -0.1, 3e3], shape))
    joined = EngineTarget(CpuBackend(1)).execute(*program)
    monkeypatch.setattr(PaddedSums, "rewrite", lambda self, node: None)
    assert_same_bits(joined, EngineTarget(CpuBackend(1)).execute(*program))
