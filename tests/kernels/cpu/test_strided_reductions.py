"""A large transposed or sliced operand is reduced as it lies, with the bits of a row-major one."""

from functools import reduce
from itertools import permutations, product

import ml_dtypes
import numpy as np
import pytest

from opwire_core.dtypes import float32, int64
from opwire_kernels.cpu import CpuBackend, _sized_kernel
from opwire_kernels.cpu.kernel import Loop
from opwire_kernels.cpu.reductions import any_order, stages
from opwire_kernels.cpu.reductions.side_by_side import short_side_by_side
from opwire_kernels.cpu.reductions.strided import StridedLines
from opwire_kernels.cpu.regions import region_kernel
from opwire_kernels.cpu.vectors import WORD, load, store
from opwire_kernels.language import constant, parameter, when
from opwire_kernels.tasks import Rows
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
    (1024, 127),
    (1100, 128),
    (129, 1100),
    (100, 700),
    (3, 263, 300),
    (2, 4100, 16),
    (2, 16, 4100),
    (700, 10, 15),
    (1026, 64),
    (2100, 37),
    (70, 19, 50),
    (9, 255, 33),
    (9, 256, 33),
    (40, 601, 3),
]


def transposed_in_memory(x):
    return x.swapaxes(-1, -2).copy().swapaxes(-1, -2)


def in_order(x, order):
    """The same array, with its axes in that order in memory."""
    return x.transpose(order).copy().transpose(np.argsort(order))


def with_gaps_after_rows(x):
    return np.concatenate([x, np.full((*x.shape[:-1], 3), 99, x.dtype)], -1)[..., :-3]


def other_layouts(x):
    turned_with_gaps = with_gaps_after_rows(x.swapaxes(-1, -2).copy()).swapaxes(-1, -2)
    return transposed_in_memory(x), with_gaps_after_rows(x), turned_with_gaps


def tasks_of(*program):
    return [launch.task for launch in cpu.prepare(*program).executable.plan.launches]


def assert_same_in_any_layout(op, x):
    for axis in -1, -2, [-2, -1]:
        expected = cpu.run(op, x, axis=axis)
        for each in other_layouts(x):
            assert_same_bits(cpu.run(op, each, axis=axis), expected)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_float64_sum_has_the_same_bits_in_any_layout(rng, shape):
    """float64 has no wider accumulator to hide a change in the order of additions."""
    x = rng.normal(size=shape)
    assert_same_in_any_layout("sum", x)
    for axis in -1, -2, (-2, -1):
        got = cpu.run("sum", transposed_in_memory(x), axis=np.ravel(axis).tolist())
        np.testing.assert_allclose(got, x.sum(axis), rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    "shape",
    [(70, 33, 41), (3, 150, 200), (7, 1100, 40), (1030, 7, 10), (20, 3, 2100), (5, 9, 13, 131)],
    ids=str,
)
def test_the_lines_of_any_axis_are_read_in_place_whatever_the_order_of_the_others(rng, shape):
    x = rng.uniform(0.5, 1.5, shape)
    for axis, order in product(range(x.ndim), list(permutations(range(x.ndim)))[1:]):
        turned = in_order(x, order)
        (task,) = tasks_of([step("sum", "x", out="y", axis=axis)], {"x": turned}, ["y"])
        assert StridedLines.of(task)
        for axes in axis, None:
            assert_same_bits(cpu.run("sum", turned, axis=axes), cpu.run("sum", x, axis=axes))
        gapped = with_gaps_after_rows(x.transpose(order)).transpose(np.argsort(order))
        assert_same_bits(cpu.run("prod", gapped, axis=axis), cpu.run("prod", x, axis=axis))


@pytest.mark.parametrize("dtype", sampled(["float32", "float64", "float16", "bfloat16"], 2))
@pytest.mark.parametrize("shape", sampled(map(list, SHAPES), 3), ids=str)
def test_means_and_products_over_the_whole_range_have_the_same_bits(rng, shape, dtype):
    greatest = ml_dtypes.finfo(dtype).maxexp - 1
    powers = rng.integers(-greatest, greatest, shape)
    powers[..., 1::2] = -powers[..., :-1:2]  # so that the products of rows are finite
    x = (2 ** (powers + rng.uniform(-0.05, 0.05, shape))).astype(dtype)
    x[..., 0, 0], x[..., 0, 1], x[..., 1, 2] = 0, np.inf, -0.0
    for op in "mean", "prod":
        assert_same_in_any_layout(op, x)
        assert_same_in_any_layout(op, x.swapaxes(-1, -2).copy())


@pytest.mark.parametrize("dtype", sampled(["float32", "float16", "float64"], 3))
@pytest.mark.parametrize("op", ["max", "min", "argmax", "argmin"])
def test_the_extremes_of_a_part_of_a_transposed_matrix(rng, op, dtype):
    for shape, axis, cut in product([(3001, 41), (41, 2101), (9, 9001), (9001, 9)], [0, 1], [0, 1]):
        x = np.asfortranarray(rng.normal(size=shape).astype(dtype))
        steps = [
            step("slice", "x", out="part", axes=cut, starts=0, stops=-1),
            step(op, "part", out="y", axis=axis),
        ]
        assert tasks_of(steps, {"x": x}, ["y"])[0].accesses[0].axes[-1].stride == 1
        expected = getattr(np, op)(np.delete(x, -1, cut), axis)
        assert_same_bits(cpu.execute(steps, {"x": x}, ["y"])["y"], expected)


@pytest.mark.parametrize(("op", "dtype"), [("argmax", "f4"), ("sum", "i2"), ("sum", "c16")])
def test_any_reduction_skips_the_gaps_of_a_slice(rng, op, dtype):
    for shape, axis in product([(301, 2111), (545, 257), (3, 263, 300)], [-1, -2]):
        x = with_gaps_after_rows(rng.integers(-90, 90, shape).astype(dtype))
        (task,) = tasks_of([step(op, "x", out="y", axis=axis)], {"x": x}, ["y"])
        assert StridedLines.of(task).gap == 3
        assert_same_bits(cpu.run(op, x, axis=axis), getattr(np, op)(x, axis))


@pytest.mark.parametrize("op", ["max", "argmax"])
def test_the_extremes_of_transposed_matrices_that_are_stacked_as_one(rng, op):
    x = rng.normal(size=(3, 2100, 40)).astype(np.float32)
    steps = [
        step("transpose", "x", out="turned", perm=[0, 2, 1]),
        step("reshape", "turned", out="rows", shape=[120, 2100]),
        step(op, "rows", out="y", axis=1),
    ]
    assert_same_bits(cpu.execute(steps, {"x": x}, ["y"])["y"], getattr(np, op)(x, 1).ravel())


def test_a_transposed_sum_overflows_only_if_its_answer_does():
    x = np.zeros((300, 300))
    x[0, :2], x[0, -1], x[1, 0], x[-1, 0] = 1.2e308, -1e308, 1.2e308, -1.5e308
    for axis, expected in (1, 1.4e308), (0, 0.9e308), (None, 1.1e308):
        assert cpu.run("sum", np.asfortranarray(x), axis=axis).flat[0] == pytest.approx(expected)


def hard_sums(rng, dtype, size):
    """Terms whose rounded sum turns on the order of additions, or that no bound can settle."""

    def among_zeros(*terms):
        x = np.zeros(size)
        x[rng.choice(size, len(terms), replace=False)] = terms
        return x

    limits = ml_dtypes.finfo(dtype)
    big, tiny = 2.0 ** (limits.maxexp - 1), float(limits.smallest_subnormal)
    yield rng.normal(size=size)
    yield np.full(size, -0.0)
    for terms in [np.inf, 1], [np.inf, -np.inf], [big, big, -big], [tiny, -tiny], [tiny] * 3:
        yield among_zeros(*terms)
    for scale in 1, 2.0**-80, 2.0**60:  # In float32, the squares may underflow or overflow.
        if scale == 1 or dtype != "float16":
            tie = scale, scale * float(limits.eps) / 2
            yield from (among_zeros(*tie, *[scale * 2.0**-53] * n) for n in (2, 5, 20))
    small = rng.normal(size=38_000) * 2.0 ** rng.integers(-115, -80, 38_000)
    yield among_zeros(*small, *-small)  # All their squares underflow in float32.
    yield among_zeros(*[big, -big] * 9000, *[tiny] * 30_000)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_sum_of_all_of_a_permuted_array_has_the_bits_of_a_row_major_one(rng, dtype):
    for shape, order in ((301, 257), (1, 0)), ((41, 7, 33, 9), (3, 1, 0, 2)):
        for terms in hard_sums(rng, dtype, np.prod(shape)):
            x = terms.astype(dtype).reshape(shape).transpose(order)
            for op in "sum", "mean":
                assert_same_bits(cpu.run(op, x), cpu.run(op, x.copy()))


LINES_IN_MEMORY = [(0, 1, 3, 2), (3, 2, 0, 1), (0, 3, 2, 1), (3, 0, 1, 2), (1, 0, 3, 2)]
"""Orders for two axes that are kept and two that are summed: rows, columns, and mixtures."""


@pytest.mark.parametrize("dtype", sampled(["float32", "float16", "bfloat16"], 1))
@pytest.mark.parametrize("order", LINES_IN_MEMORY, ids=str)
def test_one_hard_line_of_a_permuted_array_has_the_bits_of_a_row_major_one(rng, order, dtype):
    easy = rng.uniform(1, 2, (2, 3, 301, 257)).astype(dtype)
    for terms in hard_sums(rng, dtype, 301 * 257):
        x = easy.copy()
        x[rng.integers(2), rng.integers(3)] = terms.reshape(301, 257)
        for op in "sum", "mean":
            got = cpu.run(op, in_order(x, order), axis=[2, 3])
            assert_same_bits(got, cpu.run(op, x, axis=[2, 3]))


@pytest.mark.parametrize("axes", [None, [2, 3]], ids=str)
@pytest.mark.parametrize("order", LINES_IN_MEMORY, ids=str)
def test_the_promised_order_is_followed_only_if_a_sum_is_in_doubt(rng, monkeypatch, order, axes):
    """Each loop of that order is replaced by one that would make the first result NaN."""
    x = rng.uniform(1, 2, (3, 7, 300, 101)).astype(np.float32)
    expected = cpu.run("sum", x, axis=axes)
    monkeypatch.setattr(any_order, "_unless", lambda flag, _: Loop((spoil_result,), [flag], 1, 1))
    monkeypatch.setattr("opwire_kernels.cpu._sized_kernel", _sized_kernel.__wrapped__)
    engine = EngineTarget(CpuBackend(1))
    assert_same_bits(engine.run("sum", in_order(x, order), axis=axes), expected)
    cancelling = x[-1, -1] if axes else x
    cancelling[..., 150:, :] = -cancelling[..., :150, :]
    assert np.isnan(engine.run("sum", in_order(x, order), axis=axes).flat[0])


def spoil_result(target):
    """Unless the buffer that its table names holds 1. The result is the second buffer."""
    table, frame, *_ = (parameter(int64) for _ in range(5))
    with when(load(int64, load(int64, frame + load(int64, table) * WORD)) == 0):
        store(load(int64, frame + WORD), constant(np.nan, float32))


@pytest.mark.parametrize("length", [16, 37, 64])
def test_short_transposed_rows_are_reduced_in_registers(length):
    x = np.ones((5000, length), np.float32, "F")
    (task,) = tasks_of([step("sum", "x", out="y", axis=1)], {"x": x}, ["y"])
    (loop,) = region_kernel(task).loops
    assert [spec[0] for spec in loop.code.values()] == [short_side_by_side]


SHORT_COLUMNS = [(2, 40001), (3, 32773), (15, 5003), (7, 13, 1030), (700, 5, 19), (300, 9, 100)]


@pytest.mark.parametrize("shape", SHORT_COLUMNS, ids=str)
def test_short_columns_are_reduced_in_registers_and_in_order(rng, shape):
    x = rng.normal(size=shape)
    (task,) = tasks_of([step("sum", "x", out="y", axis=-2)], {"x": x}, ["y"])
    (loop,) = region_kernel(task).loops
    assert [spec[0] for spec in loop.code.values()] == [short_side_by_side]
    for op, function in {"sum": np.add, "prod": np.multiply}.items():
        expected = reduce(function, np.moveaxis(x, -2, 0))
        for each in x, *other_layouts(x):
            assert_same_bits(cpu.run(op, each, axis=-2), expected)
        steps = [step("add", "half", "half", out="x"), step(op, "x", out="y", axis=-2)]
        assert_same_bits(cpu.execute(steps, {"half": x / 2}, ["y"])["y"], expected)


@pytest.mark.parametrize("dtype", sampled(["int8", "float16", "complex64", "bool", "int64"], 2))
@pytest.mark.parametrize("shape", SHORT_COLUMNS[1::3], ids=str)
def test_every_reduction_of_short_columns(rng, shape, dtype):
    x = rng.integers(-2, 3, shape).astype(dtype)
    orderings = [] if x.dtype.kind == "c" else ["max", "min", "argmax", "argmin"]
    for op in "sum", "prod", *orderings:
        np.testing.assert_array_equal(cpu.run(op, x, axis=-2), getattr(np, op)(x, -2))


@pytest.mark.parametrize("shape", [(17, 5003), (63, 2100), (5, 50, 300)], ids=str)
def test_columns_that_come_from_memory_have_the_same_bits(rng, monkeypatch, shape):
    x = rng.normal(size=shape)
    monkeypatch.setattr(stages, "_STREAMED", 0)
    monkeypatch.setattr("opwire_kernels.cpu._sized_kernel", _sized_kernel.__wrapped__)
    got = EngineTarget(CpuBackend(2)).run("sum", x, axis=-2)
    assert_same_bits(got, reduce(np.add, np.moveaxis(x, -2, 0)))


def test_a_sum_of_a_part_of_a_permuted_array_has_only_its_own_terms(rng):
    x = rng.integers(0, 9, (4, 300, 301)).astype(np.float32)
    for axis in 0, 1, 2:
        steps = [
            step("slice", "x", out="part", axes=axis, starts=1, stops=-1),
            step("transpose", "part", out="turned", perm=[2, 0, 1]),
            step("sum", "turned", out="y"),
        ]
        assert cpu.execute(steps, {"x": x}, ["y"])["y"] == np.delete(x, [0, -1], axis).sum()


@pytest.mark.parametrize("shape", [(300, 400), (30000, 3), (3, 30000), (1100, 100), (600, 128)])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_it_needs_no_transposed_tiles(shape, axis):
    x = np.ones(shape, np.float32, "F")
    (task,) = tasks_of([step("sum", "x", out="y", axis=axis)], {"x": x}, ["y"])
    assert StridedLines.of(task)


def test_a_sum_of_long_rows_has_the_same_bits_fused_or_not(rng):
    x = rng.normal(size=(5, 230, 301))
    steps = [
        step("multiply", "x", "x", out="squares"),
        step("mean", "squares", out="mean", axis=[1, 2], keepdim=True),
        step("max", "squares", out="max", axis=[1, 2]),
        step("divide", "x", "mean", out="y"),
    ]
    assert any(isinstance(task, Rows) for task in tasks_of(steps, {"x": x}, ["y", "max"]))
    got, mean = cpu.execute(steps, {"x": x}, ["y", "max"]), cpu.run("mean", x * x, axis=[1, 2])
    assert_same_bits(got, {"y": x / mean[:, None, None], "max": (x * x).max((1, 2))})


@pytest.mark.parametrize(
    "shape",
    [
        *[(64, 1100), (65, 1100), (131, 700), (70, 3000), (67, 9000), (1001, 100), (1101, 140)],
        *[(255, 100), (256, 100), (601, 120)],  # about the least that is narrow
        *[(30001, 3), (1024, 64), (1091, 100), (4200, 17), (1345, 128)],  # narrow
        *[(270_001, 2), (180_001, 3), (5301, 99)],  # narrow and large
    ],
)
def test_a_sum_of_columns_has_the_same_bits_wherever_its_tiles_end(rng, shape):
    x = rng.normal(size=shape)
    centred = x - cpu.run("mean", x, axis=1, keepdim=True)
    expected = cpu.run("sum", centred, axis=0)
    np.testing.assert_allclose(expected, centred.sum(0), rtol=0, atol=1e-10)
    assert_same_bits(cpu.run("sum", np.asfortranarray(centred), axis=0), expected)
    steps = [
        step("mean", "x", out="mean", axis=1, keepdim=True),
        step("subtract", "x", "mean", out="centred"),
        step("sum", "centred", out="y", axis=0),
    ]
    assert_same_bits(cpu.execute(steps, {"x": x}, ["y"])["y"], expected)
    if shape in [(601, 120), (1091, 100), (1101, 140), (5301, 99)]:
        assert [type(task) for task in tasks_of(steps, {"x": x}, ["y"])] == [Rows]
    given = {"x": x, "mean": cpu.run("mean", x, axis=1, keepdim=True)}
    assert_same_bits(cpu.execute(steps[1:], given, ["y"])["y"], expected)


@pytest.mark.parametrize("shape", [(40001, 2), (4099, 33), (1100, 127)])
def test_a_sum_of_a_whole_narrow_matrix_has_the_same_bits_fused_or_not(rng, shape):
    x = rng.normal(size=shape)
    steps = [
        step("multiply", "x", "x", out="squares"),
        step("mean", "squares", out="mean"),
        step("max", "squares", out="max"),
        step("sum", "squares", out="columns", axis=0),
    ]
    got = cpu.execute(steps, {"x": x}, ["mean", "max", "columns"])
    alone = {"mean": cpu.run("mean", x * x), "columns": cpu.run("sum", x * x, axis=0)}
    assert_same_bits(got, alone | {"max": np.asarray((x * x).max())})
    np.testing.assert_allclose(got["mean"], (x * x).mean(), rtol=1e-14)


@pytest.mark.parametrize("dtype", sampled(["int8", "complex64", "float32", "bool", "int64"], 3))
@pytest.mark.parametrize("shape", [(1024, 2), (2, 1301, 65), (3, 8200, 3)])
def test_every_reduction_of_narrow_columns(rng, shape, dtype):
    """The numbers are small integers, so every order gives the same sums and products."""
    x = rng.choice([1, -1, 2], shape, p=[0.5, 0.498, 0.002]).astype(dtype)
    x = x * 1j if x.dtype.kind == "c" else x ^ (rng.random(shape) < 1e-3) if dtype == "bool" else x
    orderings = [] if x.dtype.kind == "c" else ["max", "min", "argmax", "argmin"]
    for op in "sum", "prod", *orderings:
        np.testing.assert_array_equal(cpu.run(op, x, axis=-2), getattr(np, op)(x, -2))
