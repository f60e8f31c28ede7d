"""Operands that are transposed, rolled or broadcast are read in place, and rightly."""

from itertools import permutations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwire_checker.samples import ordinary, scattered
from opwire_kernels.tasks import FUSED_SIZE
from tests.programs import assert_same_bits, random_program, step
from tests.sweep import sampled

LENGTHS = st.sampled_from([1, 2, 3, 7, 8, 16, 17, 40])


def in_order(x, order):
    """The same array, with its axes in this order in memory."""
    return x.transpose(order).copy().transpose(np.argsort(order))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "complex128"])
def test_a_transposed_array_gives_a_row_major_copy(cpu, rng, dtype):
    small = [(4, 4), (5, 7), (9, 33), (16, 16), (17, 35), (300, 301)]
    narrow = [(2, 40_001), (3, 40_000), (7, 10_001), (40_000, 3), (7001, 13)]
    for shape in *small, *narrow, (9001, 37), (70_001, 9), (140_000, 5):
        x = scattered(rng, dtype, shape)
        assert_same_bits(cpu.run("reshape", x.T, shape=-1), x.T.ravel())


@pytest.mark.parametrize("dtype", sampled(["float32", "uint8", "float64", "complex128"], 2))
@pytest.mark.parametrize("channels", sampled([4, 2, 3, 5, 6, 7], 2))
def test_a_few_channels_move_to_the_last_axis(cpu, rng, dtype, channels):
    for pixels in 7, 16, 17, 63, 65, 1001:
        x = scattered(rng, dtype, (40_000 // pixels, channels, pixels))
        assert_same_bits(cpu.run("reshape", x.mT, shape=-1), x.mT.ravel())


@pytest.mark.parametrize("dtype", sampled(["float32", "uint8", "float64", "float16"], 2))
@pytest.mark.parametrize(
    "shape", [(37, 45, 41), (3, 19, 260, 5), (9000, 2, 4), (2, 3, 12_001), (4, 33_000, 4)]
)
def test_a_large_array_is_read_in_any_order_of_its_axes(cpu, rng, dtype, shape):
    x = scattered(rng, dtype, shape)
    for order in permutations(range(x.ndim)):
        axes = [0, x.ndim - 1] if sum(order[:2]) % 2 else [1, x.ndim - 2]
        steps = [
            step("transpose", "x", out="turned", perm=list(order)),
            step("roll", "turned", out="rolled", shifts=[3, 7], axis=axes),
            step("reshape", "turned", out="flat", shape=-1),
            step("reshape", "rolled", out="flat_rolled", shape=-1),
        ]
        turned = x.transpose(order)
        expected = {"flat": turned.ravel(), "flat_rolled": np.roll(turned, [3, 7], axes).ravel()}
        assert_same_bits(cpu.execute(steps, {"x": x}, list(expected)), expected)


@pytest.mark.parametrize(
    "shape", [(2, 3, 40_001), (3, 5001, 7), (9, 6, 2001), (1, 9001, 37)], ids=str
)
def test_a_transposed_operand_is_read_beside_a_row_major_one(cpu, rng, shape):
    x = rng.integers(-99, 99, shape, np.int32).mT
    y = rng.integers(-99, 99, x.shape, np.int32)
    steps = [step("add", "x", "y", out="sum"), step("roll", "x", out="rolled", shifts=1, axis=2)]
    steps += [step("multiply", "rolled", "y", out="product")]
    steps += [step("sum", "product", out="total", axis=2)]
    got = cpu.execute(steps, {"x": x, "y": y}, ["sum", "total"])
    assert_same_bits(got, {"sum": x + y, "total": (np.roll(x, 1, 2) * y).sum(2)})


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "complex128"])
@pytest.mark.parametrize("stride", [2, 3, 4, 5])
def test_every_few_elements_of_a_row_are_picked(cpu, rng, dtype, stride):
    for rows, picks in (3, 8), (2, 16), (1, 17), (5, 64), (2, 129), (3, 5000):
        x = scattered(rng, dtype, (rows, 2 + (picks - 1) * stride))
        out = cpu.run("slice", x, axes=1, starts=1, stops=x.shape[1], steps=stride)
        assert_same_bits(out, x[:, 1::stride])


@settings(max_examples=60)
@given(st.lists(LENGTHS, min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_rolls_and_reshapes_of_any_order_in_memory_agree_with_numpy(cpu, shape, random):
    x = expected = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    x, steps = in_order(x, random.sample(range(x.ndim), x.ndim)), []
    for n in range(random.randint(1, 4)):
        if random.random() < 0.4:
            attrs = {"shape": random.choice([[-1], shape[::-1], [shape[0], -1], shape])}
            steps.append(step("reshape", f"v{n}", out=f"v{n + 1}", **attrs))
            expected = expected.reshape(attrs["shape"])
        else:
            shift, axis = random.randint(-50, 50), random.choice([None, *range(expected.ndim)])
            steps.append(step("roll", f"v{n}", out=f"v{n + 1}", shifts=shift, axis=axis))
            expected = np.roll(expected, shift, axis)
    last, y = steps[-1]["out"], np.int32([1, -1]).reshape(2, *[1] * expected.ndim)
    steps += [step("multiply", last, "y", out="broadcast"), step("sum", last, out="sum", axis=0)]
    outs = cpu.execute(steps, {"v0": x, "y": y}, [last, "broadcast", "sum"])
    wanted = {last: expected, "broadcast": expected * y, "sum": np.asarray(expected.sum(0, int))}
    assert_same_bits(outs, wanted)


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([(3, 4, 5), (33, 18), (260, 270)]))
def test_the_order_of_inputs_in_memory_changes_no_bit(cpu, seed, shape):
    steps, inputs, fetch = random_program(seed, shape, length=6, dtypes=["float32", "float64"])
    turned = {name: np.array(x, order="F") if np.ndim(x) else x for name, x in inputs.items()}
    assert_same_bits(cpu.execute(steps, turned, fetch), cpu.execute(steps, inputs, fetch))


def test_a_sum_over_axes_that_lie_apart_is_one_sum(cpu, rng):
    x = ordinary(rng, "int32", (5, 6, 7, 8))
    for axes in [0, 2], [1, 3], [0, 1, 3]:
        assert_same_bits(cpu.run("sum", x, axis=axes), x.sum(tuple(axes), int))
    apart = np.array([[[1e308, 1e308]], [[-1e308, -0.5e308]]]).repeat(2, 1)
    assert cpu.run("sum", apart, axis=[0, 2]).tolist() == pytest.approx([0.5e308] * 2)


@pytest.mark.parametrize("dtype", sampled(["float32", "int8", "float16", "complex64", "bool"], 2))
def test_a_large_reduction_over_axes_that_lie_apart_loses_nothing_between_them(cpu, rng, dtype):
    x = rng.integers(-100, 100, (9, 7, 1, 30, 41)).astype(dtype)
    if x.dtype.kind in "fc":  # The sum of either part has more digits or range than the dtype.
        x[0] = 2**24 - 1 if x.itemsize > 2 else 60_000
        x[1] = -x[0]
        x[0, :, :, 0, 0] -= 32
    wide = x.astype(np.result_type(x, np.float64 if x.dtype.kind in "fc" else np.int64))
    for axes in (0, 3, 4), (0, 2, 4), (0, 3):
        got = cpu.run("sum", x, axis=list(axes))
        np.testing.assert_array_equal(got, wide.sum(axes).astype(got.dtype))
        if x.dtype.kind != "c":
            assert_same_bits(cpu.run("max", x, axis=list(axes)), x.max(axes))


@pytest.mark.parametrize("op", ["sum", "mean"])
def test_a_reduction_over_axes_that_lie_apart_has_the_same_bits_fused_or_not(cpu, rng, op):
    x = (rng.normal(size=(9, 7, 30, 41)) ** 15).astype(np.float32)
    for first in {"op": "cast", "attrs": {"dtype": "float64"}}, {"op": "abs"}:
        steps = [first | {"args": ["x"], "out": "y"}, step(op, "y", out="z", axis=[0, 2, 3])]
        y = cpu.execute(steps[:1], {"x": x}, ["y"])["y"]
        fused = cpu.execute(steps, {"x": x}, ["z"])["z"]
        assert_same_bits(fused, cpu.run(op, y, axis=[0, 2, 3]))
        np.testing.assert_allclose(fused, getattr(y.astype(float), op)((0, 2, 3)), rtol=1e-7)


def test_a_mean_over_axes_that_lie_apart_is_divided_once(cpu):
    x = np.zeros((3, 20, 30, 41), np.float32)
    x[:, :, 0, 0] = [[1], [4], [-5]]
    assert not cpu.run("mean", x, axis=[0, 2, 3]).any()


def test_operands_that_are_broadcast_along_any_axes_of_a_large_array(cpu, rng):
    shape = 3, 7, 50, 67
    x = rng.uniform(1, 2, (3, 8, 51, 67)).astype(np.float32)
    for kept in product([False, True], repeat=4):
        y = rng.uniform(1, 2, np.where(kept, shape, 1)).astype(np.float32)
        steps = [
            step("slice", "x", out="part", axes=[1, 2], starts=[1, 1], stops=[8, 51]),
            step("divide", "part", "y", out="quotient"),
            step("add", "quotient", "z", out="out"),
        ]
        z = y[:, :1] + np.zeros((1, 1, 50, 1), np.float32)
        out = cpu.execute(steps, {"x": x, "y": y, "z": z}, ["out"])["out"]
        assert_same_bits(out, x[:, 1:, 1:] / y + z)


REDUCTIONS = [
    *product(["sum", "prod", "argmin"], ["float32", "bool", "int8", "float16", "float64"]),
    *[("mean", "complex64"), ("prod", "complex128"), ("max", "bfloat16")],
]


@pytest.mark.parametrize(("op", "dtype"), sampled(REDUCTIONS, 4))
@pytest.mark.parametrize(("length", "width"), sampled([(70, 3), (9, 2), (3000, 7), (5, 15)], 1))
def test_narrow_columns_reduce_to_the_same_bits_in_a_large_array(
    cpu, rng, op, dtype, length, width
):
    planes = FUSED_SIZE // (length * width) + 1
    x = scattered(rng, dtype, (planes, length, width))
    halves = [cpu.run(op, half, axis=1) for half in np.array_split(x, 2)]
    assert_same_bits(cpu.run(op, x, axis=1), np.concatenate(halves))


@pytest.mark.parametrize("dtype", sampled(["float32", "float16", "float64", "complex64"], 4))
@pytest.mark.parametrize("width", sampled([3, 2, 7], 3))
def test_narrow_columns_scan_to_the_same_bits_in_a_large_array(cpu, rng, dtype, width):
    steps = [
        step("cumprod", "x", out="product", dim=1),
        step("cumsum", "product", out="sum", axis=1),
        step("grad", "sum", "x", out="dx"),
    ]
    x = ordinary(rng, dtype, (FUSED_SIZE // (70 * width) + 1, 70, width), spread=1.2)
    x[::5, 30, 1] = 0
    whole, *halves = (
        cpu.execute(steps, {"x": each}, ["sum", "dx"]) for each in (x, *np.array_split(x, 2))
    )
    assert_same_bits(whole, {k: np.concatenate([half[k] for half in halves]) for k in whole})
