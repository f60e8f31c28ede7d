"""Reductions at sizes that cross warps, blocks and every pass, alone and within a region."""

import numpy as np
import pytest

from benchmarks.gpu import CHAIN
from opwire_checker.samples import ordinary
from opwire_core import dtypes
from opwire_kernels import tasks
from opwire_kernels.cuda.teams import Sharing
from opwire_kernels.cuda.writers import commands_for
from tests.kernels.cuda.lines import exact_factors, small_integers
from tests.programs import assert_same_bits, step
from tests.sweep import sampled, swept

LAYOUTS = {
    "rows of three": (300, 3, 1),
    "rows within a warp": (21, 40, 1),
    "rows that end within a run": (5, 1101, 1),
    "rows, cut": (2, 8300, 1),
    "one row, cut, that ends within a run": (1, 20_001, 1),
    "few columns, short": (50, 5, 3),
    "few columns, cut twice": (1, 4100, 3),
    "columns in packs": (2, 5, 72),
    "columns in packs, cut": (2, 203, 12),
    "a thread for each column": (1, 70, 521),
}
"""On the `small_machine`."""


@pytest.mark.usefixtures("small_machine", "either_way")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_sums_are_exact_in_every_layout(target, rng, layout):
    for dtype in ["float32"] + ["int8", "bfloat16", "complex128"] * target.is_thorough:
        x = small_integers(rng, dtype, LAYOUTS[layout])
        exact = x.astype(dtypes.widest(dtypes.parse(dtype)).numpy).sum(1)
        expected = exact if dtype == "int8" else exact.astype(x.dtype)
        assert_same_bits(target.run("sum", x, axis=1), expected)


@pytest.mark.usefixtures("small_machine")
def test_a_sum_stays_wide_from_one_pass_to_the_next(target):
    x = np.ones(11_000, np.float32)
    x[0], x[-1] = 2.0**40, -(2.0**40)
    assert target.run("sum", x) == 10_998
    x = np.zeros(11_000)
    x[[0, 1, -1]] = 1.2e308, 1.2e308, -1e308
    assert target.run("sum", x) == pytest.approx(1.4e308, rel=1e-15)
    assert target.run("mean", abs(x)) == pytest.approx(3.4e305 / 11, rel=1e-15)


@pytest.mark.usefixtures("small_machine")
@pytest.mark.parametrize("layout", sampled(LAYOUTS, 4))
def test_the_order_of_a_sum_depends_on_its_layout_alone(monkeypatch, target, rng, layout):
    shape = LAYOUTS[layout]
    inputs = {"x": ordinary(rng, "float64", shape, 1e3), "y": ordinary(rng, "float64", shape[1:])}
    steps = [
        step("divide", "x", "y", out="q"),
        step("sum", "q", out="sum", axis=1),
        step("mean", "q", out="mean", axis=1),
    ]
    q = inputs["x"] / inputs["y"]
    expected = {"q": q} | {op: target.run(op, q, axis=1) for op in ("sum", "mean")}
    np.testing.assert_allclose(expected["mean"], q.mean(1), atol=1e-11)
    monkeypatch.setattr(tasks, "FUSED_SIZE", 1)
    commands_for.cache_clear()
    assert_same_bits(target.execute(steps, inputs, list(expected)), expected)


@pytest.mark.parametrize("inner", [1, 3, 8192])
@pytest.mark.parametrize("outer", [1, 100])
def test_a_large_reduction_has_many_threads_and_few_partial_results(outer, inner):
    layout = tasks.AxisLayout(outer, 2**26 // (outer * inner), inner)
    ways, team = Sharing.of(layout)
    assert outer * ways * inner >= 2**19
    assert ways // team <= layout.length / 32


def test_a_chain_with_a_loss_and_gradients_takes_little_more_than_its_inputs_and_outputs(emulated):
    steps = [step(op, *args, out=out) for out, op, *args in map(str.split, CHAIN)]
    steps += [step("sum", "out", out="loss")]
    steps += [step("grad", "loss", name, out=f"d{name}") for name in "xy"]
    x = np.ones(tasks.FUSED_SIZE, np.float32)
    job = emulated.prepare(steps, {"x": x, "y": x.copy(), "e": 1.7, "one": 1}, ["loss", "dx", "dy"])
    assert job.run()["loss"] == x.size / 2
    assert emulated.machine.peak <= job.peak_bytes <= 1.1 * 4 * x.nbytes


@pytest.mark.usefixtures("small_machine", "either_way")
@pytest.mark.parametrize("op", ["prod", "max", "argmin", *swept(["min", "argmax"])])
def test_every_reducer_runs_through_every_pass(target, rng, op):
    for layout in ["one row, cut, that ends within a run", "columns in packs, cut"]:
        draw = exact_factors if op == "prod" else small_integers
        x = draw(rng, "float32", LAYOUTS[layout])
        if op != "prod":  # the winner comes late, and twice
            x[:, [-70, -3]] = -9 if "min" in op else 9
        assert_same_bits(target.run(op, x, axis=1), getattr(x, op)(1))
