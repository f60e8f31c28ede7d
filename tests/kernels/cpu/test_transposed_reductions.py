"""A large transposed operand is reduced as it lies, with the bits of a row-major one."""

import ml_dtypes
import numpy as np
import pytest

from opwire_kernels.cpu import CpuBackend
from opwire_kernels.cpu.transposed_reductions import TransposedLines
from tests.programs import assert_same_bits, step
from tests.sweep import sampled
from tests.targets import EngineTarget

cpu = EngineTarget(CpuBackend(threads=3))
SHAPES = [
    (256, 1024),
    (301, 2111),
    (545, 257),
    (17, 5003),
    (5003, 17),
    (3, 30001),
    (30001, 3),
    (3, 263, 300),
    (2, 4100, 16),
    (2, 16, 4100),
    (700, 10, 15),
]


def transposed_in_memory(x):
    return x.swapaxes(-1, -2).copy().swapaxes(-1, -2)


def assert_same_in_either_order(op, x):
    for axis in -1, -2, [-2, -1]:
        got = cpu.run(op, transposed_in_memory(x), axis=axis)
        assert_same_bits(got, cpu.run(op, x, axis=axis))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_float64_sum_has_the_same_bits_in_either_order(rng, shape):
    """float64 has no wider accumulator to hide a change in the order of additions."""
    x = rng.normal(size=shape)
    assert_same_in_either_order("sum", x)
    for axis in -1, -2, (-2, -1):
        got = cpu.run("sum", transposed_in_memory(x), axis=np.ravel(axis).tolist())
        np.testing.assert_allclose(got, x.sum(axis), rtol=0, atol=1e-10)


@pytest.mark.parametrize("dtype", sampled(["float32", "float64", "float16", "bfloat16"], 2))
@pytest.mark.parametrize("shape", sampled(map(list, SHAPES), 3), ids=str)
def test_means_and_products_over_the_whole_range_have_the_same_bits(rng, shape, dtype):
    greatest = ml_dtypes.finfo(dtype).maxexp - 1
    powers = rng.integers(-greatest, greatest, shape)
    powers[..., 1::2] = -powers[..., :-1:2]  # so that the products of rows are finite
    x = (2 ** (powers + rng.uniform(-0.05, 0.05, shape))).astype(dtype)
    x[..., 0, 0], x[..., 0, 1], x[..., 1, 2] = 0, np.inf, -0.0
    for op in "mean", "prod":
        assert_same_in_either_order(op, x)
        assert_same_in_either_order(op, x.swapaxes(-1, -2).copy())


def test_a_transposed_sum_overflows_only_if_its_answer_does():
    x = np.zeros((300, 300))
    x[0, :2], x[0, -1], x[1, 0], x[-1, 0] = 1.2e308, -1e308, 1.2e308, -1.5e308
    for axis, expected in (1, 1.4e308), (0, 0.9e308), (None, 1.1e308):
        assert cpu.run("sum", np.asfortranarray(x), axis=axis).flat[0] == pytest.approx(expected)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_it_needs_no_transposed_tiles(axis):
    x = np.ones((300, 400), np.float32, "F")
    job = cpu.prepare([step("sum", "x", out="y", axis=axis)], {"x": x}, ["y"])
    (launch,) = job.executable.plan.launches
    assert TransposedLines.of(launch.task)


def test_a_sum_of_long_rows_has_the_same_bits_fused_or_not(rng):
    x = rng.normal(size=(5, 230, 301))
    steps = [
        step("multiply", "x", "x", out="squares"),
        step("mean", "squares", out="mean", axis=[1, 2], keepdim=True),
        step("max", "squares", out="max", axis=[1, 2]),
        step("divide", "x", "mean", out="y"),
    ]
    got, mean = cpu.execute(steps, {"x": x}, ["y", "max"]), cpu.run("mean", x * x, axis=[1, 2])
    assert_same_bits(got, {"y": x / mean[:, None, None], "max": (x * x).max((1, 2))})
