"""Gathers and scatters over many tiles, and on several threads."""

import itertools

import numpy as np
import pytest

import opwire
from opwire_kernels.cpu import CpuBackend
from tests.programs import assert_same_bits, step
from tests.targets import EngineTarget

several = EngineTarget(CpuBackend(threads=3))


@pytest.mark.parametrize(
    ("picked", "index_shape"),
    [
        ((1, 600_000, 1), (1, 600_000, 1)),
        ((60, 9000, 1), (60, 9000, 1)),
        ((2, 9000, 37), (1, 9000, 1)),
        ((40, 500, 21), (40, 500, 21)),
        ((9001, 3, 1), (9001, 3, 1)),
        ((2001, 23, 1), (1, 23, 1)),
        ((9003, 23, 1), (1, 23, 1)),
        ((11, 9000, 1), (1, 9000, 1)),
    ],
)
def test_terms_that_meet_are_added_in_the_order_of_their_indices(picked, index_shape):
    rng = np.random.default_rng(0)
    index = rng.integers(-5, 5, index_shape)
    terms = (rng.normal(size=picked) * 10 ** rng.uniform(-3, 3, picked)).astype(np.float32)
    totals = np.ones((picked[0], 5, picked[2]), np.float32)
    got = several.run("scatter_add", totals, index, terms, axis=1)
    outer, _, inner = np.indices(picked, sparse=True)
    np.add.at(totals, (outer, index, inner), terms)
    assert_same_bits(got, totals)


@pytest.mark.parametrize("picks", [1, 2, 3, 7, 23, 24])
def test_a_gather_from_many_short_rows(picks):
    rng = np.random.default_rng(picks)
    x, index = rng.random((20_001, 5), np.float32), rng.integers(-5, 5, (20_001, picks))
    assert_same_bits(several.run("gather", x, index, axis=1), np.take_along_axis(x, index, 1))


@pytest.mark.parametrize("dtype", ["float32", "uint8", "complex128", "bool"])
@pytest.mark.parametrize(("rows", "picks"), [(33_001, 2), (3003, 23), (14, 5001), (3, 30_000)])
def test_rows_that_share_their_indices_are_read_and_written(rng, dtype, rows, picks):
    x, values = (rng.integers(0, 3, (rows, width)).astype(dtype) for width in (37, picks))
    index = rng.integers(-37, 37, (1, picks))
    assert_same_bits(several.run("gather", x, index, axis=1), x[:, index[0]])
    for written in values, values[0, :1]:
        expected = x.copy()
        expected[:, index[0]] = written
        assert_same_bits(several.run("scatter", x, index, written, axis=1), expected)
    index[0, -1] = -38
    with pytest.raises(opwire.IndexOutOfRangeError, match="index -38 is out of range"):
        several.run("gather", x, index, axis=1)


@pytest.mark.parametrize("wrong", [7, -8, 2**61, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("width", [1, 40])
def test_the_error_names_the_step_and_the_index(wrong, width):
    index = np.zeros((20_001, 1), np.int64)
    index[-1] = wrong
    steps = [step("scatter_add", "x", "index", "x0", out="y")]
    inputs = {"x": np.ones((7, width), np.float16), "index": index, "x0": 1}
    message = (
        rf"^steps\[0\] \(scatter_add\): index {wrong} is out of range for an axis of length 7$"
    )
    with pytest.raises(opwire.IndexOutOfRangeError, match=message):
        several.execute(steps, inputs, ["y"])


def test_a_scatter_of_far_more_picks_than_memory_holds_can_stop():
    inputs = {"x": np.ones((1, 10**6)), "index": np.zeros((10**6, 1), np.int64), "one": 1}
    job = several.prepare([step("scatter_add", "x", "index", "one", out="y")], inputs, ["y"])
    job.executable.compiled(lambda: None)
    checks = itertools.count()

    def check_stop():
        if next(checks) == 5:
            raise opwire.DeadlineExceededError("late")

    with pytest.raises(opwire.DeadlineExceededError):
        job.run(check_stop)
