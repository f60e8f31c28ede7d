"""Arrays that are not row-major are read as they lie, wherever that changes no result."""

from itertools import permutations

import numpy as np
import pytest

from opwire_core import requests
from opwire_core.program import StoredId
from opwire_kernels.cpu import CpuBackend
from opwire_kernels.tasks import Matmul
from tests.programs import assert_same_bits, random_program, step, with_gaps
from tests.sweep import sampled
from tests.targets import EngineTarget

cpu = EngineTarget(CpuBackend(threads=3))


def in_order(x, order):
    return x.transpose(order).copy().transpose(np.argsort(order))


def strides_read(*program):
    """The step from one element to the next, in each tensor that each task reads."""
    launches = cpu.prepare(*program).executable.plan.launches
    return [[own.axes[-1].stride for own in each.task.accesses if own] for each in launches]


def test_elementwise_results_keep_the_order_that_all_operands_have_in_memory(rng):
    x, y = rng.random((2, 3, 4, 5)).transpose(0, 2, 3, 1)
    got = cpu.backward("divide", x, y, grad_out=y, return_out=True)
    assert {each.strides for each in got.values()} == {x.strides}
    assert_same_bits(got, cpu.backward("divide", x.copy(), y, grad_out=y, return_out=True))
    assert_same_bits(cpu.execute([], {"x": x}, ["x"])["x"], x)
    assert_same_bits(cpu.run("cumsum", x, axis=1), cpu.run("cumsum", x.copy(), axis=1))


@pytest.mark.parametrize("shape", [(5,), (4, 1), (3, 1, 5), (1, 1, 1), ()], ids=str)
def test_an_operand_that_is_broadcast_does_not_change_the_order(rng, shape):
    x, y = in_order(rng.random((3, 4, 5)), (2, 0, 1)), rng.random(shape) + 1
    got = cpu.backward("divide", x, y, grad_out=x, return_out=True)
    assert got["out"].strides == got["x"].strides == x.strides
    assert_same_bits(got, cpu.backward("divide", x.copy(), y, grad_out=x.copy(), return_out=True))


def test_a_chain_of_ops_is_one_pass_through_memory_as_it_lies(rng):
    inputs = {"x": rng.random((30, 20)).T, "column": rng.random((20, 1))}
    steps = [step("divide", "x", "column", out="y"), step("exp", "y", out="z")]
    assert strides_read(steps, inputs, ["z"]) == [[1, 1]]


@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2, 0), (0, 2, 1)], ids=str)
def test_slices_joins_and_rolls_keep_the_order_in_memory(rng, order):
    x, y = (in_order(rng.random((4, 5, 6)), order) for _ in range(2))
    cuts = {"axes": [0, 2], "starts": [1, -1], "stops": [4, 0], "steps": [1, -2]}
    one = {"axes": [0, 1, 2], "starts": [1, 2, 3], "stops": [2, 3, 4]}
    for op, operands, attrs in [
        ("roll", [x], {"shifts": [1, 2], "axis": [0, 2]}),
        ("slice", [x], cuts),
        ("slice", [x], one),
        ("concat", [x, y], {"axis": 2}),
        *(("put_slice", [x, new], cuts) for new in (7, rng.random(3), rng.random((3, 5, 3)))),
        ("put_slice", [x, np.ones(())], one),
    ]:
        got, row_major = cpu.run(op, *operands, **attrs), [np.copy(each, "C") for each in operands]
        assert got.transpose(order).flags.c_contiguous
        assert_same_bits(got, cpu.run(op, *row_major, **attrs))


def test_other_results_are_row_major(rng):
    x = rng.random((6, 4)).T
    for result in (
        cpu.run("add", x, x.copy()),
        cpu.run("add", x, np.ones((2, 1, 1))),
        cpu.run("reshape", x, shape=[2, 2, 6]),
        cpu.run("concat", x, x.copy()),
        cpu.run("max", in_order(rng.random((3, 4, 5)), (2, 1, 0)), axis=1),
    ):
        assert result.flags.c_contiguous


def test_a_result_is_stored_row_major_though_it_is_fetched_in_another_order(rng):
    x, steps = rng.random((6, 4)).T, [step("sqrt", "x", out="y")]
    body = {"inputs": {"x": x}, "steps": steps, "fetch": ["y"], "keep": {"y": "root"}}
    assert_same_bits(cpu.engine.prepare(requests.read_program(body).program).run()["y"], np.sqrt(x))
    body = {"inputs": {"y": StoredId("root")}, "fetch": ["y"]}
    assert_same_bits(cpu.engine.prepare(requests.read_program(body).program).run()["y"], np.sqrt(x))


def test_transposed_16_bit_weights_get_no_float32_copy(rng):
    inputs = {"x": np.ones((2, 30), np.float32), "w": np.ones((20, 30), np.float16).T}
    job = cpu.prepare([step("matmul", "x", "w", out="y")], inputs, ["y"])
    assert [type(launch.task) for launch in job.executable.plan.launches] == [Matmul]


@pytest.mark.parametrize(
    ("op", "dtype"),
    [("max", "float32"), ("argmin", "float64"), ("sum", "int32"), ("prod", "int64")],
)
def test_a_reduction_that_never_rounds_reads_memory_as_it_lies(rng, op, dtype):
    x = rng.integers(-2, 3, (3, 4, 1, 5)).astype(dtype)
    for order in permutations(range(4)):
        for axis in [0, 1, 3, None] if op == "argmin" else [0, 2, (0, 3), (1, 3), None]:
            got = cpu.run(op, in_order(x, order), axis=list(axis) if type(axis) is tuple else axis)
            assert_same_bits(got, np.asarray(getattr(np, op)(x, axis)))
    assert strides_read([step(op, "x", out="y", axis=0)], {"x": x[:, :, 0, 0].copy().T}, "y") == [
        [1]
    ]


@pytest.mark.parametrize("seed", sampled(range(200), 16))
def test_a_program_has_the_same_bits_whatever_the_orders_of_its_inputs(seed):
    rng, (steps, inputs, fetch) = np.random.default_rng(seed), random_program(seed)
    shared = rng.permutation(3)
    turned = {
        name: in_order(x, shared if x.ndim == 3 and rng.random() < 0.8 else rng.permutation(x.ndim))
        for name, x in inputs.items()
        if np.ndim(x) > 1
    }
    assert_same_bits(cpu.execute(steps, inputs | turned, fetch), cpu.execute(steps, inputs, fetch))


@pytest.mark.parametrize("seed", sampled(range(100), 8))
def test_a_program_has_the_same_bits_whatever_the_gaps_in_its_inputs(seed):
    rng, (steps, inputs, fetch) = np.random.default_rng(seed), random_program(seed)
    sliced = {name: with_gaps(rng, x) for name, x in inputs.items() if np.ndim(x)}
    assert_same_bits(cpu.execute(steps, inputs | sliced, fetch), cpu.execute(steps, inputs, fetch))


def test_a_slice_of_an_array_is_multiplied_where_it_lies(rng):
    x, whole = np.ones(30, np.float32), rng.integers(9, size=(40, 50)).astype(np.float32)
    program = [step("matmul", "x", "w", out="y")], {"x": x, "w": whole[5:35, 10:30]}, ["y"]
    job = cpu.prepare(*program)
    (launch,) = job.executable.plan.launches
    assert [axis.stride for axis in launch.task.y.axes] == [50, 1]
    assert_same_bits(job.run()["y"], x @ whole[5:35, 10:30])


def test_a_result_has_no_gaps_but_keeps_the_order_of_an_operand_that_has(rng):
    x = rng.random((12, 20)).T[::2, 3:]
    for result in cpu.run("abs", x), cpu.execute([], {"x": x}, ["x"])["x"]:
        assert result.flags.f_contiguous
        assert not np.shares_memory(result, x)
        assert_same_bits(result, x)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_a_product_that_strays_far_has_the_same_bits_in_either_order(rng, dtype):
    """A complex factor's imaginary part is tiny. Each order cuts the columns into other tiles."""
    x = rng.uniform(1, 1.1, (64, 1100)) * np.tile([2.0**-120] * 4 + [2.0**120] * 4, 8)[:, None]
    x = (x * (1 + 1e-200j) if "complex" in dtype else x).astype(dtype)
    product = cpu.run("prod", x, axis=0)
    assert_same_bits(cpu.run("prod", np.asfortranarray(x), axis=0), product)
    if dtype == "complex128":
        np.testing.assert_allclose(product.imag, 64e-200 * product.real, rtol=1e-13)
