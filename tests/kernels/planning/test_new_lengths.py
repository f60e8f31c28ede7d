"""A plan outlives a change of lengths, and gives the bits that a fresh plan would."""

import itertools
import math
from unittest.mock import patch

import numpy as np
import pytest

from opwire_core.errors import LimitExceededError
from opwire_core.ops.slices import Box
from opwire_core.program import StoredId
from opwire_core.requests import read_program, read_put
from opwire_core.symbolic import ShapeEnv
from opwire_kernels import plan_cache
from opwire_kernels.cpu import CpuBackend, compiler
from opwire_kernels.tasks import FUSED_SIZE
from tests.programs import assert_same_bits, random_program, step
from tests.sweep import sampled
from tests.targets import EngineTarget

BACKEND = CpuBackend(2)


@pytest.fixture
def plans(monkeypatch):
    """Has an entry for each time that the planner has run."""
    made, plan = [], plan_cache.plan
    monkeypatch.setattr(plan_cache, "plan", lambda *args: made.append(None) or plan(*args))
    return made


def decoding(rng, t):
    """One token's attention, over one cache that is joined and one that is filled."""
    steps = [
        step("concat", "keys", "x", out="joined", axis=1),
        step("put_slice", "values", "x", out="filled", axes=1, starts=t, stops=t + 1),
        step("slice", "filled", out="used", axes=1, starts=0, stops=t + 1),
        step("transpose", "joined", out="turned", perm=[0, 2, 1]),
        step("matmul", "x", "turned", out="scores"),
        step("arange", out="positions", length=t + 1),
        step("subtract", "scores", "positions", out="biased"),
        step("exp", "biased", out="e"),
        step("mean", "e", out="total", axis=-1, keepdim=True),
        step("divide", "e", "total", out="weights"),
        step("matmul", "weights", "used", out="y"),
        step("grad", "y", "x", out="dx"),
    ]
    shapes = {"x": (3, 1, 5), "keys": (3, t, 5), "values": (3, 100, 5)}
    inputs = {name: rng.random(shape, np.float32) for name, shape in shapes.items()}
    return steps, inputs, ["y", "dx", "joined", "filled"]


def encoding(rng, batch, length):
    steps = [
        step("matmul", "x", "w", out="h"),
        step("reshape", "h", out="heads", shape=[batch, length, 4, 8]),
        step("transpose", "heads", out="apart", perm=[0, 2, 1, 3]),
        step("roll", "apart", out="rolled", shifts=length // 2, axis=2),
        step("reshape", "rolled", out="rows", shape=[-1, 32]),
        step("max", "rows", out="top", axis=-1, keepdim=True),
        step("subtract", "rows", "top", out="shifted"),
        step("cumsum", "shifted", out="y", axis=0),
        step("grad", "y", "w", out="dw"),
    ]
    inputs = {"x": rng.random((batch, length, 7), np.float32), "w": rng.random((7, 32), np.float32)}
    return steps, inputs, ["y", "dw"]


def assert_as_if_fresh(target, program):
    job, fresh = target.prepare(*program), EngineTarget(BACKEND).prepare(*program)
    assert job.fetched_types == fresh.fetched_types
    assert_same_bits(job.run(), fresh.run())


def test_a_growing_cache_is_planned_twice_and_compiled_once(rng, plans, monkeypatch):
    target = EngineTarget(BACKEND)
    for t in 20, 21:
        target.execute(*decoding(rng, t))
    monkeypatch.setattr(compiler._compiler, "_build", None)
    for t in range(22, 99):
        target.execute(*decoding(rng, t))
    assert len(plans) == 2


@pytest.mark.parametrize(("start", "expected"), [(20, 1), (4, 1), (5, 1), (39, 2)])
def test_a_cache_that_is_appended_to_is_guessed_to_grow(rng, plans, start, expected):
    """Its width of 5 is told from its length. The 40 of `other` is taken for what follows 39."""
    engine, rows = EngineTarget(BACKEND).engine, rng.random((50, 5), np.float32)
    engine.prepare(read_put(f"t{start}", {"tensor": rows[:start]}).program).run()
    plans.clear()
    for t in range(start, start + 9):
        steps = [
            step("slice", "rows", out="row", axes=0, starts=t, stops=t + 1),
            step("concat", "old", "row", out="new", axis=0),
        ]
        inputs = {"rows": rows, "other": rows[:40], "old": StoredId(f"t{t}")}
        fields = {"keep": {"new": f"t{t + 1}"}, "donate": ["old"], "fetch": ["new"]}
        program = read_program({"steps": steps, "inputs": inputs, **fields}).program
        np.testing.assert_array_equal(engine.prepare(program).run()["new"], rows[: t + 1])
    assert len(plans) == expected


def is_ready(target, program):
    with patch.object(ShapeEnv, "replay", lambda *_: None):
        return target.prepare(*program, if_planned=True) is not None


@pytest.mark.parametrize(
    ("lengths", "following"),
    [((22, 24, 26), [28]), ((22, 23, 24, 25), [26]), ((22, 24, 27), []), ((26, 24, 22), [])],
)
def test_lengths_that_grow_evenly_are_planned_ahead(rng, monkeypatch, lengths, following):
    monkeypatch.setattr(plan_cache, "QUICK_SECONDS", math.inf)
    target = EngineTarget(BACKEND)
    *_, job = (target.prepare(*decoding(rng, t)) for t in (18, 20, *lengths))
    assert bool(job.executable.successor) == bool(following)
    job.executable.plan_ahead()
    assert [
        t for t in range(max(lengths) + 1, 32) if is_ready(target, decoding(rng, t))
    ] == following
    for t in following:
        assert_as_if_fresh(target, decoding(rng, t))


def test_a_replay_that_may_take_long_is_not_made_ahead(rng, monkeypatch):
    monkeypatch.setattr(plan_cache, "QUICK_LAUNCHES", 2)
    target = EngineTarget(BACKEND)
    *_, job = (target.prepare(*decoding(rng, t)) for t in range(20, 25))
    job.executable.plan_ahead()
    monkeypatch.undo()
    assert not is_ready(target, decoding(rng, 25))


def test_new_strides_of_a_sliced_input_need_no_plan(rng, plans):
    target, steps = EngineTarget(BACKEND), [step("cumsum", "x", out="y", axis=1)]
    for length, width in (5, 9), (7, 12), (11, 10), (4, 30), (6, 7):
        x = rng.integers(99, size=(3, length, width))[..., 1:5]
        assert_same_bits(target.execute(steps, {"x": x}, ["y"])["y"], x.cumsum(1))
    assert len(plans) == 2


def test_a_new_batch_size_and_a_new_sequence_length_need_no_plan(rng, plans):
    target = EngineTarget(BACKEND)
    for batch, length in (3, 17), (5, 19), *itertools.product([2, 7, 6], [40, 11, 23]):
        target.execute(*encoding(rng, batch, length))
    assert len(plans) == 2


def test_a_cache_gives_a_fresh_plans_bits_from_empty_to_full(rng):
    target = EngineTarget(BACKEND)
    for t in (*range(20), 99, 50, 0, 1, 98, 4, 2):
        assert_as_if_fresh(target, decoding(rng, t))


def test_so_does_a_batch_through_0_and_1_and_the_threshold_of_fusion(rng):
    target, many = EngineTarget(BACKEND), FUSED_SIZE // 64
    for shape in (
        (3, 9),
        (2, 11),
        (2, many - 1),
        (2, many),
        (1, 1),
        (4, 8),
        (0, 5),
        (2, 9 * many),
        (2, 3),
    ):
        assert_as_if_fresh(target, encoding(rng, *shape))


@pytest.mark.parametrize("seed", sampled(range(60), 6))
def test_so_do_random_programs(seed):
    target, rng = EngineTarget(BACKEND), np.random.default_rng(seed)
    steps, inputs, fetch = random_program(seed, (13, 4, 17), dtypes=["float32", "int32"])
    for _ in range(12):
        new = dict(
            zip((13, 17), rng.choice([0, 1, 2, 4, 5, 13, 17, 18, 40], 2).tolist(), strict=True)
        )

        def changed(value, new=new):
            return [new.get(each, each) for each in value] if isinstance(value, list) else value

        program = (
            [
                {**each, "attrs": {k: changed(v) for k, v in each["attrs"].items()}}
                for each in steps
            ],
            {
                name: np.resize(x, changed(list(x.shape))) if isinstance(x, np.ndarray) else x
                for name, x in inputs.items()
            },
            fetch,
        )
        try:
            expected = EngineTarget(BACKEND).execute(*program)
        except (ValueError, IndexError) as error:
            with pytest.raises(type(error)):
                target.execute(*program)
        else:
            assert_same_bits(target.execute(*program), expected)


def test_new_lengths_are_still_checked_and_their_memory_is_known():
    target, steps = EngineTarget(BACKEND), [step("add", "x", "y", out="z")]

    def prepare(*shapes):
        inputs = {name: np.ones(shape, np.int8) for name, shape in zip("xy", shapes, strict=True)}
        return target.prepare(steps, inputs, ["z"])

    for n in 2, 3, 5:
        prepare((n, 1), (1, n + 5))
    assert 900 * 1000 <= prepare((900, 1), (1, 1000)).peak_bytes < 1_000_000
    with pytest.raises(LimitExceededError, match="max_memory"):
        prepare((10**7, 1), (1, 10**7))
    with pytest.raises(ValueError, match=r"\[3, 2\] and \[1, 7\] do not broadcast"):
        prepare((3, 2), (1, 7))


def test_a_shape_env_replays_arithmetic_while_its_guards_hold():
    env = ShapeEnv([5, 7])
    a, b = env.inputs
    place = env.capture({"shape": (a * b - 1, 3) if a < b else (), "all": len(range(b))})
    assert env.replay([2, 7])[place] == {"shape": (13, 3), "all": 7}
    assert [env.replay(each) for each in ([7, 7], [5, 8])] == [None, None]


def test_a_box_is_what_pythons_slice_selects():
    ends = [None, *range(-6, 7), 2**62]
    for length, start, stop, stride in itertools.product([0, 1, 4], ends, ends, [None, 2, -1, -3]):
        (first,), (by,), (count,) = Box.of((length,), {0: slice(start, stop, stride)})
        assert [first + by * n for n in range(count)] == list(range(length)[start:stop:stride])
