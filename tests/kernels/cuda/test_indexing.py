"""Gathers and scatters, with indices of every shape, at sizes that cross blocks."""

import re

import numpy as np
import pytest

from opwire_checker.samples import ordinary, scattered
from opwire_core.errors import DivisionByZeroError, IndexOutOfRangeError
from opwire_kernels.cuda import addressing, indexing
from opwire_kernels.cuda.writers import commands_for
from tests.programs import assert_same_bits, step
from tests.sweep import swept

SHAPES = {
    "a long line": ((1, 40, 1), (1, 1501, 1)),
    "an index for each pick": ((3, 9, 5), (3, 37, 5)),
    "whole rows": ((1, 50, 24), (1, 130, 1)),
    "the same columns of each row": ((70, 11, 1), (1, 16, 1)),
    "shared across a middle axis": ((4, 6, 3, 4), (4, 17, 1, 4)),
    "shared across some of each side": ((2, 3, 6, 3, 2), (1, 3, 9, 3, 1)),
    "one pick in each line": ((300, 7, 1), (300, 1, 1)),
}
"""Of the tensor and of the index. The axis is the middle one, or the one before the middle."""


def picks(rng, name):
    shape, index_shape = SHAPES[name]
    axis = (len(shape) - 1) // 2
    index = rng.integers(-shape[axis], shape[axis], index_shape)
    return shape, index, axis, (*shape[:axis], index_shape[axis], *shape[axis + 1 :])


@pytest.fixture(params=["small", "large", *swept(["vast"])])
def any_size(request, monkeypatch):
    """Small tensors, with the kernels of larger ones."""
    if request.param != "small":
        monkeypatch.setattr(indexing, "FUSED_SIZE", 1)
    if request.param == "vast":
        monkeypatch.setattr(addressing, "SHORT_REACH", 0)
    commands_for.cache_clear()
    yield
    commands_for.cache_clear()


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("name", SHAPES)
def test_a_gather_picks_what_numpy_does_in_every_layout(target, rng, name):
    shape, index, axis, _ = picks(rng, name)
    for dtype in ["float32"] + ["uint8", "complex128"] * target.is_thorough:
        x = scattered(rng, dtype, shape)
        expected = np.take_along_axis(x, index, axis)
        assert_same_bits(target.run("gather", x, index, axis=axis), expected)


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("op", ["scatter", "scatter_add"])
def test_a_scatter_has_the_bits_of_the_cpu_in_every_layout(target, cpu, rng, op, name):
    shape, index, axis, picked = picks(rng, name)
    for dtype in ["float32"] + ["int8", "complex128"] * target.is_thorough:
        x = ordinary(rng, dtype, shape, 1e3)
        for y in ordinary(rng, dtype, picked, 1e3), 3:
            expected = cpu.run(op, x, index, y, axis=axis)
            assert_same_bits(target.run(op, x, index, y, axis=axis), expected)


@pytest.mark.usefixtures("any_size")
def test_a_scatter_follows_the_order_of_its_indices_in_few_passes(emulated, rng):
    index, y = rng.integers(0, 3, 4097), ordinary(rng, "float32", (4097,), 1e4)
    expected = np.zeros(4, np.float32)
    np.add.at(expected, index, y)
    steps = [step("scatter_add", "x", "index", "y", out="out", axis=0)]
    inputs = {"x": np.zeros(4, np.float32), "index": index, "y": y}
    job = emulated.prepare(steps, inputs, ["out", *inputs])
    assert_same_bits(job.run()["out"], expected)
    assert emulated.machine.launches == 3 + 13
    assert emulated.machine.peak == pytest.approx(job.peak_bytes, abs=16)  # the fault's place


@pytest.mark.parametrize("op", ["gather", "scatter", "scatter_add"])
def test_an_index_out_of_range_touches_nothing_and_is_reported_as_on_the_cpu(target, cpu, op):
    x, index = np.ones(7, np.float32), np.zeros(700, np.int64)
    for place, wrong in zip([0, 300, 699, 1], [7, -8, 2**32, -(2**63)], strict=True):
        index[place] = wrong
        operands = (x, index) if op == "gather" else (x, index, 1.0)
        with pytest.raises(IndexOutOfRangeError) as raised:
            cpu.run(op, *operands, axis=0)
        with pytest.raises(IndexOutOfRangeError, match=f"^{re.escape(str(raised.value))}$"):
            target.run(op, *operands, axis=0)
        index[place] = 0
    assert target.backend.healthy


def test_the_first_fault_of_a_program_is_reported_with_its_own_index(target):
    steps = [
        step("divide", "first", "divisor", out="index", rounding_mode="trunc"),
        step("gather", "x", "index", out="a", axis=0),
        step("gather", "a", "second", out="b", axis=0),
        step("divide", "x", "b", out="c", rounding_mode="trunc"),
    ]
    inputs = {"x": np.arange(3), "first": np.array([0, 5, 1]), "second": np.array([-9, 0, 0])}
    with pytest.raises(IndexOutOfRangeError, match=r"^steps\[1\].* index 5 is"):
        target.execute(steps, inputs | {"divisor": 1}, ["c"])
    with pytest.raises(DivisionByZeroError, match=r"^steps\[0\]"):
        target.execute(steps, inputs | {"divisor": 0}, ["c"])


def test_a_range_crosses_blocks(target):
    assert_same_bits(target.run("arange", length=1001), np.arange(1001))
