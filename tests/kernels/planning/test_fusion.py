"""However a program is fused, split or shared among threads, it gives the same bits."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwire_checker.samples import edges, ordinary, scattered
from opwire_core import dtypes
from opwire_core.graph import Node, Op, TensorType, input_
from opwire_core.ops.powers import SHORT_EXPONENTS
from opwire_kernels.cpu import CpuBackend
from opwire_kernels.planning import fusion, simplify
from opwire_kernels.planning.planner import Specialization, plan
from opwire_kernels.tasks import Region
from tests.ops.expectations import INEXACT
from tests.programs import assert_same_bits, random_program, step, step_by_step
from tests.targets import EngineTarget

SEEDS = st.integers(0, 2**32)
SMALL = st.lists(st.sampled_from([0, 1, 1, 2, 2, 3, 3, 9]), max_size=4).map(tuple)
# Several tiles, and enough work to wake the pool.
LARGE = st.sampled_from([(270_001,), (3, 90_001), (30_001, 9), (7, 201, 199)])

one = EngineTarget(CpuBackend(threads=1))
several = EngineTarget(CpuBackend(threads=3))


def unfused(program):
    """Each operation in a task of its own, and none that is elementwise rewritten away."""
    rewrite = simplify._rewrite_elementwise

    def only_bools(node):  # which have no kernels for abs, sign and conj
        return rewrite(node) if node.attrs is dtypes.bool_ else node

    with (
        mock.patch.object(fusion, "MAX_GROUP_NODES", 1),
        mock.patch.object(simplify, "_rewrite_elementwise", only_bools),
    ):
        return EngineTarget(one.engine.backends[0]).execute(*program)


def tasks(steps, inputs, fetch):
    return [launch.task for launch in one.prepare(steps, inputs, fetch).executable.plan.launches]


@given(SEEDS, SMALL)
def test_one_request_equals_a_request_for_each_step(seed, shape):
    program = random_program(seed, shape, grads=0)
    assert_same_bits(one.execute(*program), step_by_step(one, program))


@given(SEEDS, SMALL)
def test_fused_equals_unfused_gradients_included(seed, shape):
    program = random_program(seed, shape, grads=3)
    assert_same_bits(one.execute(*program), unfused(program))


@settings(max_examples=5)
@given(SEEDS)
def test_a_program_too_long_for_one_region_equals_its_unfused_self(seed):
    program = random_program(seed, (5,), length=200, dtypes=["float32", "float64"])
    assert_same_bits(one.execute(*program), unfused(program))


@settings(max_examples=12)
@given(SEEDS, LARGE)
def test_one_thread_equals_several_and_tiles_change_nothing(seed, shape):
    program = random_program(seed, shape, length=8)
    expected = one.execute(*program)
    assert_same_bits(several.execute(*program), expected)
    assert_same_bits(unfused(program), expected)


@given(SEEDS)
@settings(max_examples=20)
def test_results_belong_to_the_caller_and_inputs_are_never_changed(seed):
    steps, inputs, _ = random_program(seed)
    arrays = {name: x for name, x in inputs.items() if isinstance(x, np.ndarray)}
    before = {name: x.copy() for name, x in arrays.items()}
    outs = list(one.execute(steps, inputs, [*arrays, *(each["out"] for each in steps)]).values())
    assert_same_bits(arrays, before)
    for index, out in enumerate(outs):
        assert out.flags.writeable
        assert not any(np.shares_memory(out, x) for x in [*arrays.values(), *outs[:index]])


def test_a_chain_and_its_gradient_run_as_one_region():
    steps = [
        step("divide", "x", "y", out="a"),
        step("pow", "a", "y", out="b"),
        step("grad", "b", "x", out="dx"),
    ]
    (task,) = tasks(steps, {"x": np.ones(5), "y": np.ones(5)}, ["b", "dx"])
    assert isinstance(task, Region)
    assert len(task.outputs) == 2


def test_equal_steps_run_once_and_dead_steps_not_at_all():
    steps = [step("cumprod", "x", out=name) for name in "ab"]
    steps.append(step("divide", "x", "zero", out="dead", rounding_mode="floor"))
    program = steps, {"x": np.array([2, 3]), "zero": 0}, ["a", "b"]
    assert len(tasks(*program)) == 1
    assert one.execute(*program)["b"].tolist() == [2, 6]


def test_a_dead_step_is_still_checked():
    with pytest.raises(TypeError, match=r"steps\[0\] \(sgn\)"):
        one.execute([step("sgn", "x", out="dead")], {"x": np.array([2])}, ["x"])


def test_a_cached_plan_takes_the_numbers_of_each_request():
    x = np.ones(1)
    quotients = [one.run("divide", x, y)[0] for y in (2.0, 4.0, 0.0, -0.0)]
    assert quotients == [0.5, 0.25, np.inf, -np.inf]
    assert [one.run("add", x > 0, y).dtype for y in (True, 1, 1.0)] == [bool, "int64", "float32"]


@pytest.fixture
def always_fused():
    """A context in which regions of any size get kernels of their own, with constants built in."""
    return mock.patch("opwire_kernels.tasks.FUSED_SIZE", 1)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("exponent", [*SHORT_EXPONENTS, 1.7])
def test_an_exponent_that_is_built_in_changes_no_bit(always_fused, rng, dtype, exponent):
    x = np.concatenate([edges(dtype), scattered(rng, dtype, (200,)), ordinary(rng, dtype, (50,))])
    call = {"grad_out": rng.permutation(x), "return_out": True}
    with always_fused:
        fused = EngineTarget(CpuBackend(1)).backward("pow", x, exponent, **call)
    assert_same_bits(fused, one.backward("pow", x, exponent, **call))


@pytest.mark.parametrize("seed", range(20))
def test_a_fused_kernel_equals_shared_ones_on_values_from_all_over_the_range(always_fused, seed):
    steps, inputs, fetch = random_program(seed, (3, 40), dtypes=INEXACT[seed % 4 :][:3])
    rng = np.random.default_rng(seed)
    for name in "x0", "x1":
        dtype = inputs[name].dtype.name
        inputs[name][0] = scattered(rng, dtype, (40,))
        inputs[name][1] = rng.choice(edges(dtype), 40)
    with always_fused:
        fused = EngineTarget(CpuBackend(1)).execute(steps, inputs, fetch)
    assert_same_bits(fused, one.execute(steps, inputs, fetch))


def test_an_op_that_no_task_runs_is_not_taken_for_another():
    class Unheard(Op):
        name = "unheard"

    x = input_("x", TensorType(dtypes.float32, (3,)))
    with pytest.raises(NotImplementedError, match="no kind of task runs unheard"):
        plan([Node(Unheard(), (x,), (0, False, False), *x.type)], Specialization({}, {}, {}), bool)
