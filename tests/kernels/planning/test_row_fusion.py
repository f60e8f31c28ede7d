"""Work on rows that are reduced and then used again is one task, with the bits of many."""

import numpy as np
import pytest

from opwire_kernels.cpu import CpuBackend
from opwire_kernels.tasks import Region, Rows
from tests.programs import assert_same_bits, step
from tests.sweep import sampled
from tests.targets import EngineTarget


class WithoutRows(CpuBackend):
    def supports(self, task):
        return False


fused, unfused = EngineTarget(CpuBackend(3)), EngineTarget(WithoutRows(1))
ALONG_ROWS = {"axis": -1, "keepdim": True}
SOFTMAX = [
    step("max", "x", out="top", **ALONG_ROWS),
    step("subtract", "x", "top", out="shifted"),
    step("exp", "shifted", out="e"),
    step("sum", "e", out="total", **ALONG_ROWS),
    step("divide", "e", "total", out="y"),
    step("grad", "y", "x", "g", out="dx"),
]
LOG_SOFTMAX = [  # Its gradient sums the seed, which nothing before it has read.
    *SOFTMAX[:4],
    step("log", "total", out="log_total"),
    step("subtract", "shifted", "log_total", out="y"),
    step("sum", "g", out="seeds", **ALONG_ROWS),
    step("divide", "seeds", "total", out="share"),
    step("multiply", "e", "share", out="spread"),
    step("subtract", "g", "spread", out="dx"),
]
LAYER_NORM = [
    step("mean", "x", out="mean", **ALONG_ROWS),
    step("subtract", "x", "mean", out="centred"),
    step("multiply", "centred", "centred", out="squares"),
    step("mean", "squares", out="variance", **ALONG_ROWS),
    step("sqrt", "variance", out="deviation"),
    step("divide", "centred", "deviation", out="normal"),
    step("multiply", "normal", "w", out="y"),
    step("grad", "y", "x", "g", out="dx"),
    step("grad", "y", "w", "g", out="dw"),
]


def inputs_for(rng, shape, dtype="float32"):
    shapes = {"x": shape, "g": shape, "w": shape[-1:]}
    return {name: rng.normal(size=own).astype(dtype) for name, own in shapes.items()}


def kinds_of_task(*program):
    return [type(launch.task) for launch in fused.prepare(*program).executable.plan.launches]


@pytest.mark.parametrize(
    "earlier",
    [[(3, 20), (5, 30)], [(50_000, 6), (60_000, 7)], [(5, 200_000), (6, 300_000)]],
    ids=str,
)
def test_large_rows_are_fused_though_the_program_has_run_unfused_at_other_lengths(rng, earlier):
    engine, counts = EngineTarget(CpuBackend(1)), []
    for shape in *earlier, (700, 500):
        plan = engine.prepare(SOFTMAX, inputs_for(rng, shape), ["y", "dx"]).executable.plan
        counts.append(sum(isinstance(launch.task, Rows) for launch in plan.launches))
    assert counts == [0, 0, 1]


@pytest.mark.parametrize("shape", [(512, 128), (601, 120), (768, 86), (1100, 100)], ids=str)
def test_narrow_rows_are_fused_with_the_sums_of_their_columns(rng, shape):
    program = LAYER_NORM, inputs_for(rng, shape), ["y", "dx", "dw"]
    job = EngineTarget(CpuBackend(3)).prepare(*program)
    assert [type(launch.task) for launch in job.executable.plan.launches] == [Rows]
    assert_same_bits(job.run(), unfused.execute(*program))


@pytest.mark.parametrize(
    ("steps", "fetch"), [(SOFTMAX, "y dx"), (LOG_SOFTMAX, "y dx"), (LAYER_NORM, "y dx dw")]
)
@pytest.mark.parametrize("shape", [(4, 1025, 17), (301, 300), (260, 2051)], ids=str)
def test_forward_and_backward_are_one_task_with_the_same_bits(rng, steps, fetch, shape):
    program = steps, inputs_for(rng, shape), fetch.split()
    assert kinds_of_task(*program) == [Rows]
    assert_same_bits(fused.execute(*program), unfused.execute(*program))


@pytest.mark.parametrize("shape", [(2, 200_000), (9, 40_001), (30_000, 3)], ids=str)
def test_rows_of_any_length_are_right(rng, shape):
    inputs = inputs_for(rng, shape)
    e = np.exp(inputs["x"].astype(np.float64))
    y = fused.execute(SOFTMAX, inputs, ["y"])["y"]
    np.testing.assert_allclose(y, e / e.sum(-1, keepdims=True), rtol=1e-5)


def test_the_mean_of_a_loss_waits_so_that_its_gradient_joins_the_task(rng):
    steps = [*SOFTMAX[:4], step("log", "total", out="losses"), step("mean", "losses", out="loss")]
    steps += step("multiply", "loss", "half", out="halved"), step("grad", "halved", "e", out="de")
    inputs = inputs_for(rng, (300, 300)) | {"half": 0.5}
    program = [*steps, step("multiply", "de", "e", out="dx")], inputs, ["halved", "dx"]
    tasks = [launch.task for launch in fused.prepare(*program).executable.plan.launches]
    assert [task.size for task in tasks[list(map(type, tasks)).index(Rows) + 1 :]] == [300, 1]
    assert_same_bits(fused.execute(*program), unfused.execute(*program))


def test_work_on_a_row_of_weights_goes_before_the_task(rng):
    steps = [*SOFTMAX[:5], step("exp", "w", out="scale"), step("multiply", "y", "scale", out="z")]
    assert kinds_of_task(steps, inputs_for(rng, (256, 1024)), ["z"]) == [Region, Rows]


def test_a_value_that_is_read_across_rows_ends_the_task(rng):
    steps = [*SOFTMAX[:4], step("roll", "total", out="other", shifts=1, axis=0)]
    program = [*steps, step("divide", "e", "other", out="y")], inputs_for(rng, (300, 300)), ["y"]
    assert kinds_of_task(*program) == [Rows, Region]
    assert_same_bits(fused.execute(*program), unfused.execute(*program))


def cut(x, start, stop, out, by=1):
    return step("slice", x, out=out, axes=[-1], starts=[start], stops=[stop], steps=[by])


@pytest.mark.parametrize(("shape", "at"), [((5, 300, 64), 32), ((1001, 77), 30)], ids=str)
def test_a_rotary_embedding_and_its_gradient_are_one_task(rng, shape, at):
    steps = [
        cut("x", at, shape[-1], "back"),
        step("multiply", "back", "minus", out="turned"),
        cut("x", 0, at, "front"),
        step("concat", "turned", "front", out="both", axis=-1),
        step("multiply", "both", "w", out="scaled"),
        step("add", "x", "scaled", out="y"),
        step("grad", "y", "x", "g", out="dx"),
    ]
    program = steps, inputs_for(rng, shape) | {"minus": -1}, ["y", "dx"]
    assert kinds_of_task(*program) == [Rows]
    assert_same_bits(fused.execute(*program), unfused.execute(*program))


@pytest.mark.parametrize("seed", sampled(range(40), 5))
def test_random_parts_of_rows_are_joined_with_the_same_bits(seed):
    rng = np.random.default_rng(seed)
    shape = [(270, 270), (7, 300, 33), (70, 1030)][seed % 3]
    steps, names, width = [step("exp", "x", out="v")], ["g", "v"], shape[-1]
    for n in range(8):
        x, y, at = names[-1], str(rng.choice(names)), int(rng.integers(1, width))
        moved = {
            "roll": [step("roll", x, out=f"a{n}", shifts=at, axis=int(rng.choice([-1, -1, 0])))],
            "flip": [cut(x, -1, -width - 1, f"a{n}", by=-1)],
            "sum": [step("sum", x, out=f"a{n}", **ALONG_ROWS)],
            "concat": [
                cut(x, at, width, f"b{n}"),
                step("sgn", f"b{n}", out=f"c{n}"),
                cut(y, 0, at, f"d{n}"),
                step("concat", *rng.permutation([f"c{n}", f"d{n}"]).tolist(), out=f"a{n}", axis=-1),
            ],
        }
        steps += *moved[rng.choice([*moved, "concat"])], step("add", f"a{n}", y, out=f"v{n}")
        names.append(f"v{n}")
    fetch = [each["out"] for each in steps[:-1] if rng.random() < 0.1] + names[-1:]
    program = steps, inputs_for(rng, shape, ["float32", "float64"][seed % 2]), fetch
    assert_same_bits(fused.execute(*program), unfused.execute(*program))


def test_a_division_by_zero_names_its_step():
    steps = [
        step("max", "x", out="top", **ALONG_ROWS),
        step("divide", "x", "top", out="share", rounding_mode="floor"),
        step("min", "x", out="least", **ALONG_ROWS),
        step("remainder", "share", "least", out="y"),
    ]
    x = np.ones((300, 300), np.int32)
    x[-1, -1] = 0
    with pytest.raises(ZeroDivisionError, match=r"steps\[3\]"):
        fused.execute(steps, {"x": x}, ["y"])


@pytest.mark.parametrize("seed", sampled(range(40), 5))
def test_a_random_mix_of_rows_columns_and_elements_keeps_its_bits(seed):
    rng = np.random.default_rng(seed)
    shape = [(270, 270), (2100, 33), (260, 1030)][seed % 3]
    inputs = inputs_for(rng, shape, ["float32", "float16"][seed % 2])
    steps, names = [step("cumsum", "x", out="v", axis=0)], ["g", "w", "v"]
    for n in range(14):
        x, y = rng.choice(names[-2:]), rng.choice(names)
        if rng.random() < 0.35:
            op, axis = rng.choice(["sum", "max"]), -1 if rng.random() < 0.8 else 0
            steps.append(step(str(op), str(y), out=f"v{n}", axis=axis, keepdim=True))
        else:
            op = rng.choice(["add", "subtract", "maximum"])
            steps.append(step(str(op), str(x), str(y), out=f"v{n}"))
        names.append(f"v{n}")
    program = steps, inputs, [name for name in names[3:-2] if rng.random() < 0.2] + names[-2:]
    assert_same_bits(fused.execute(*program), unfused.execute(*program))
