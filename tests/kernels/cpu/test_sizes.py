"""Sizes that cross the CPU's tiles and chunks."""

import numpy as np
import pytest

from opwire_checker.case import Case
from opwire_checker.samples import scattered
from opwire_kernels.cpu import CpuBackend, regions
from opwire_kernels.cpu.reductions.orders import BAND, CHUNK
from opwire_kernels.tasks import FUSED_SIZE
from tests.ops.expectations import assert_within_bound
from tests.programs import assert_same_bits, step
from tests.targets import EngineTarget

cpu = EngineTarget(CpuBackend(threads=3))
rng = np.random.default_rng


@pytest.mark.parametrize(
    ("a", "b"),
    [
        *(((size,), (size,)) for size in (regions.TILE + 1, FUSED_SIZE - 1, FUSED_SIZE + 1)),
        ((3, 1), (FUSED_SIZE + 7,)),
        ((130, regions.LONG_ROW + 1), (regions.LONG_ROW + 1,)),
        ((33, regions.TILE + 1), (33, 1)),
        ((50_001, 1), (3,)),
        ((7, 1, 13, 1), (41, 1, 101)),
        ((600_001,), ()),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_broadcasts_and_their_sums_are_right_across_tiles(a, b, dtype):
    x, y = rng(0).integers(-9, 10, a), rng(1).integers(-1, 2, b)
    outs = cpu.backward("multiply", x.astype(dtype), y.astype(dtype), return_out=True)
    assert (outs["out"] == x * y).all()
    for name, own, other in (("x", x, y), ("y", y, x)):
        sources = np.arange(own.size).reshape(own.shape)
        total = np.bincount(*(each.ravel() for each in np.broadcast_arrays(sources, other)))
        assert (outs[name].ravel() == total.astype(dtype)).all()


@pytest.mark.parametrize("rows", [slice(1, 140, 1), slice(299, 0, -2)], ids=str)
def test_long_rows_of_a_slice_are_read_where_they_lie(rows):
    x = rng(0).integers(-9, 10, (300, 700)).astype(np.float32)
    bounds = {"starts": [rows.start, 5], "stops": [rows.stop, 690], "steps": [rows.step, 1]}
    steps = [
        step("slice", "x", out="part", axes=[0, 1], **bounds),
        step("multiply", "part", "part", out="squares"),
        step("sum", "squares", out="sums", axis=1),
    ]
    got = cpu.execute(steps, {"x": x}, ["squares", "sums"])
    assert_same_bits(got["squares"], x[rows, 5:690] ** 2)
    assert_same_bits(got["sums"], (x[rows, 5:690] ** 2).sum(1))


@pytest.mark.parametrize(
    "layout",
    [
        *((3, length, 1) for length in (15, 16, 17, CHUNK - 1, CHUNK, CHUNK + 1, 3 * CHUNK)),
        *((2, length, 40) for length in (BAND - 1, BAND, BAND + 1, 5 * BAND + 3)),
        (2, 3 * BAND + 3, 70),
        *((1, rows * BAND + 1, 171) for rows in (3, 8, 32)),
        *((2, length, 2085) for length in (7, 8, 13, 15, 17)),
        (1, CHUNK**2 + 1, 1),
        (2, 600, 1100),
        (70_001, 5, 1),
        (9001, 3, 5),
        (1, 300_001, 3),
        (1, 2, 300_003),
        (3, 130, regions.TILE + 1),
    ],
    ids=str,
)
def test_sums_take_every_term_once(layout):
    x = rng(0).integers(-99, 100, layout, np.int8)
    assert_same_bits(cpu.run("sum", x, axis=1), x.sum(1, np.int64))
    assert_same_bits(cpu.run("sum", x.astype(np.float32), axis=1), x.sum(1).astype(np.float32))
    steps = [step("multiply", "x", "x", out="squares"), step("mean", "squares", out="m", axis=1)]
    mean = cpu.execute(steps, {"x": x.astype(np.float64)}, ["m"])["m"]
    assert_same_bits(mean, np.square(x, dtype=np.int64).sum(1) / layout[1])


@pytest.mark.parametrize("length", [2, 3, 8, 15])
@pytest.mark.parametrize("op", ["sum", "argmax"])
def test_short_rows_are_reduced_side_by_side(op, length):
    x = np.random.default_rng(length).integers(-3, 4, (2051, length)).astype(np.float32)
    assert_same_bits(cpu.run(op, x, axis=1), getattr(np, op)(x, 1))


@pytest.mark.parametrize("op", ["sum", "prod", "min", "argmax"])
def test_rows_that_are_folded_together_keep_apart(op):
    """Lengths on both sides of a vector and of a run, and counts on both sides of a batch."""
    for length in 16, 17, 47, 48, 63, 64, 65, 127, CHUNK + 5:
        x = rng(length).choice(np.float32([-2, -0.5, 0.5, 2, 1]), (67, length))
        x[:, -1] *= np.arange(1, 68)
        expected = getattr(np, op)(x.astype(np.float64), 1)
        for rows in 1, 2, 3, 7, 9, 32, 33, 67:
            got = cpu.run(op, x[:rows], axis=1)
            assert_same_bits(got, expected[:rows].astype(got.dtype))


@pytest.mark.parametrize("layout", [(2, 7, 1025), (1, BAND + 13, 2085), (3, 9, 9001)], ids=str)
@pytest.mark.parametrize("op", ["prod", "argmax"])
def test_wide_columns_are_reduced_in_panels(op, layout):
    x = rng(0).choice(np.float32([-2, -0.5, 0.5, 2, 1]), layout)
    assert_same_bits(cpu.run(op, x, axis=1), getattr(np, op)(x, 1))


@pytest.mark.parametrize("layout", [(2, 2703, 401), (1, 1027, 2085)], ids=str)
def test_columns_that_are_streamed_from_memory_give_the_bits_of_a_few(layout):
    x = rng(0).normal(size=layout)
    few = [cpu.run("sum", part, axis=1) for part in np.array_split(x, 3, axis=2)]
    assert_same_bits(cpu.run("sum", x, axis=1), np.concatenate(few, axis=1))


@pytest.mark.parametrize("op", ["sum", "mean"])
@pytest.mark.parametrize("axis", [0, 1])
def test_singles_that_are_widened_and_summed_in_one_program_give_the_same_bits(op, axis):
    x = (rng(0).normal(size=(BAND + 5, CHUNK + 70)) ** 15).astype(np.float32)
    x[0, :2] = np.inf, 3e38
    steps = [step("cast", "x", out="wide", dtype="float64"), step(op, "wide", out="y", axis=axis)]
    apart = cpu.run(op, x.astype(np.float64), axis=axis)
    assert_same_bits(cpu.execute(steps, {"x": x}, ["y"])["y"], apart)


@pytest.mark.parametrize(
    "layout", [(1, 3 * CHUNK, 1), (1, 5 * BAND, 50), (1, 5 * BAND, 171)], ids=str
)
def test_chunks_whose_sums_overflow_still_cancel(layout):
    x = np.zeros(layout)
    x[:, :3], x[:, -2:] = 1.5e308, -1.5e308
    assert (cpu.run("sum", x, axis=1) == 1.5e308).all()


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(
    ("shape", "shifts"),
    [
        ((600_001,), [-77]),
        ((3, 200_003), [1, 5]),
        ((200_003, 3), [0, 1]),
        ((81, 83, 85), [7, 0, 9]),
    ],
)
def test_a_roll_that_threads_share_moves_every_element(shape, shifts, dtype):
    x, axes = scattered(rng(0), dtype, shape), list(range(len(shape)))
    assert_same_bits(cpu.run("roll", x, shifts=shifts, axis=axes), np.roll(x, shifts, axes))


def test_a_long_run_is_copied_whatever_its_offset_in_a_page():
    """Each row lands a byte further on, so some are just past their sources in a page."""
    x, edge = scattered(rng(0), "uint8", (4100, 4096)), np.zeros((4100, 1), np.uint8)
    assert_same_bits(cpu.run("concat", x, edge, axis=1), np.hstack([x, edge]))


def test_the_highest_rank_works_forward_and_backward():
    x = np.arange(1.0, 5).reshape((2,) + (1,) * 30 + (2,))
    attrs = {"roll": {"shifts": 1, "axis": 0}, "cumprod": {"dim": 0}, "sum": {"axis": [0, 31]}}
    for case in (Case("pow", (x, x[:1])), *(Case(op, (x,), attrs[op]) for op in attrs)):
        assert_within_bound(cpu, case)
        assert_within_bound(cpu, case.backward())


@pytest.mark.parametrize("layout", [(3, 600, 1), (2, 126, 21)], ids=str)
def test_a_product_of_the_least_and_greatest_singles_comes_back(layout):
    least, greatest = np.float32(2.0**-149), np.float32(2.0**127)
    count = layout[1] // 3
    line = np.array([least] * count + [greatest] * count + [2.0**22] * count, np.float32)
    for factors in line, line[::-1]:
        x = np.broadcast_to(factors[:, None], layout).copy()
        x[:, 0] *= -1
        assert (cpu.run("prod", x, axis=1) == -1).all()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("length", [30, 48, 63, 129])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_fold_of_the_least_and_greatest_singles_keeps_its_range(axis, length, order):
    """Among so many shuffled lines, some have their extremes together at each round of a fold."""
    lines = np.tile(np.float32([2.0**-149, 2.0**127, 2.0**22]), (30000, length // 3))
    x = np.moveaxis(rng(0).permuted(lines, axis=1), 1, axis).copy(order)
    assert (cpu.run("prod", x, axis=axis) == 1).all()


@pytest.mark.parametrize("layout", [(40, 300, 1), (2, 150, 21)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_a_product_keeps_its_range_beside_lines_that_are_zero_or_not_finite(layout, dtype):
    """Each line's powers of two cancel, but sorted they first stray as far as they can."""
    info, (outer, length, inner) = np.finfo(dtype), layout
    lines = rng(0).integers(0, info.maxexp, (outer, inner, length // 3))
    lines[..., ::2] = rng(1).choice([126, 127, min(129, info.maxexp - 1)], lines[..., ::2].shape)
    deeper = rng(2).integers(0, info.nmant - 1, lines.shape)  # down to the subnormals
    exponents = np.concatenate([lines, -lines - deeper, deeper], -1)
    for ordered in exponents, np.sort(exponents), rng(3).permuted(exponents, axis=-1):
        x, expected = np.ldexp(1.0, ordered).astype(dtype), np.ones((outer, inner), dtype)
        for line, special in enumerate([0, np.nan] if "complex" in dtype else [0, np.nan, -np.inf]):
            x.reshape(-1, length)[2 * line, 7 * line] = expected.flat[2 * line] = special
        np.testing.assert_array_equal(
            cpu.run("prod", x.transpose(0, 2, 1).copy(), axis=1), expected
        )
