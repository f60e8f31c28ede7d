"""Matrix products of every shape, layout and dtype. Small whole numbers make the answers exact."""

import itertools

import numpy as np
import pytest

from opwire_checker.formats import FORMATS
from opwire_core.errors import DeadlineExceededError
from opwire_kernels.cpu import CpuBackend, gemm, gemv, matrices, small_gemm
from opwire_kernels.cpu.product_cuts import MAX_HEIGHT, SMALL_HEIGHT, STREAMED_PART, STREAMED_WIDTH
from opwire_kernels.cpu.product_units import Product
from opwire_kernels.tasks import FUSED_SIZE, Matmul
from tests.kernels.viewed_products import assert_products_of_views_are_exact
from tests.programs import assert_same_bits, step
from tests.sweep import sampled
from tests.targets import EngineTarget

one, several = (EngineTarget(CpuBackend(threads)) for threads in (1, 3))
PRODUCT = [step("matmul", "x", "y", out="z")]
SHAPES = [
    *itertools.product([1, 2, 3, 4, 5, 7, 10, 50], [2, 9, 33], [1, 2, 15, 16, 70]),
    (200, gemm.DEPTH + 1, 300),
    (5, 3 * gemm.DEPTH, 513),
    (MAX_HEIGHT + 9, 12, 700),
    (1, gemv.DEPTH + 21, 9),
    (3, 2 * gemv.DEPTH + 21, 5),
    (2, gemm.DEPTH + 3, 16),
    (4, 100, 203),
    (8, 2 * gemm.DEPTH + 1, 29),
    (2, 19, gemv.SUMS_BYTES // 4 + 5),
    (300, gemv.DEPTH + 1, 1),
    (7, 9001, 70),  # these three are cut into parts of unequal depth
    (3, 2051, 530),
    (1, 70001, 17),
    (13, 21, 64),
    (7, 9, 384),
    (9, gemm.DEPTH + 5, 32),
    *itertools.product([13], [21, gemm.DEPTH + 1], [17, 33, 48, 49, 80, 96, 100, 112]),  # by strips
    *itertools.product([4, 5, 7, 10], [gemm.DEPTH + 1], [2, 15, 16, 70]),  # too deep to be small
    (2 * SMALL_HEIGHT + 1, 5, 37),
    (9, gemm.DEPTH, small_gemm.MAX_BYTES // (4 * gemm.DEPTH)),
    (3, gemv.SHORT_DEPTH, 27),
    (3, gemv.SHORT_DEPTH + 1, 27),
    *itertools.product([1], [gemv.SHORT_DEPTH // 2, gemv.SHORT_DEPTH // 2 + 1], [27]),
    (20, 2 * gemm.DEPTH + 5, 100),
    *itertools.product([5, 8, 17], [gemv.SHORT_DEPTH + 3], [3, 5, 7, 8]),  # dots, in passes
    (7, gemv.DEPTH + 21, 9),
    *itertools.product([5, 9, 11, 24], [100, 131], [5, 15, 21]),  # a row may be repeated
    *itertools.product([5, 7, 8, 12, 13, 24], [96, 101, 110], [17, 20, 21, 32]),  # grouped from 7
    (7, matrices.GROUPED_BYTES // (7 * 4), 29),
    *itertools.product([29, matrices.GROUPED_ROWS], [195], [19]),
    *itertools.product([5, 6, 11, 12], [48, 131, gemv.SHORT_DEPTH + 1], [4, 13]),  # high passes
    *itertools.product([9, 10, 11, 12], [48, gemm.DEPTH + 1], [5, 6]),  # transposed, or only nearly
    *itertools.product([47, 48], [95, 96], [11, 12, 13]),  # done transposed, or only nearly
    *itertools.product([19, matrices.STREAMED_ROWS], [gemm.DEPTH + 9], [65, 128]),  # not packed
    *itertools.product([13, 2 * SMALL_HEIGHT + 1], [3, matrices.FEW_TERMS + 1], [129, 300]),
    *itertools.product([32, 33], [32], [301]),  # streamed, or only nearly
    *itertools.product([1, 3], [1100, 1104], [257, 1024, 1025]),  # neighbouring rows, or streams
    (7, 30, 193),  # three threads leave the last unit a column
    *itertools.product([5, 32], [2 * STREAMED_PART + 1], [9, 17, 33, 64]),  # streamed in parts
]
THIN_SHAPES = [
    *itertools.product([FUSED_SIZE // 2 + 1], [2, 3, 8], [1, 3, 4, 5]),
    *itertools.product([1, 3], [2, gemv.THIN_DEPTH], [FUSED_SIZE // 2 + 1]),
    *itertools.product([1, 5], [FUSED_SIZE // 2 + 1], [3, 4, 8]),
    *itertools.product([2, 4], [FUSED_SIZE // 2 + 1], [2, 4]),
    *itertools.product([1, 4, 50], [3, 5, 8], [FUSED_SIZE // 2 + 3]),  # short columns
    *itertools.product([2, 3, 5, 11, 17, 37], [70], [1001]),  # tiles of each height
    *itertools.product([1], [FUSED_SIZE // 16 + 1], [16, 33, 100]),  # a streamed vector
    (19, 3, 2 * STREAMED_WIDTH + 1),
    *itertools.product([FUSED_SIZE // 4 + 1], [4, 5, 6, 7], [1]),  # short rows, end to end or not
    (127, 13, 701),
    *itertools.product([4, 9], [1400], [48, 65, 80, 81, 96, 97, 177]),  # strips of each width
    *itertools.product([1, 2, 3], [700], [97, 112, 113, 128, 129, 250]),  # and the widest
    *itertools.product(
        [1, 2, 5], [FUSED_SIZE // 8 + 1, FUSED_SIZE // 8 + 2], [9, 16]
    ),  # split sums
    *itertools.product(
        [7, 10, 12, 13, 35], [FUSED_SIZE // 6], [5, 7, 16, 31]
    ),  # high, narrow tiles
    *itertools.product([301], [150], [9, 18]),  # transposed if `x` is column-major
]
"""These are large enough to get kernels of their own."""


def whole_numbers(rng, shape, dtype):
    real, imag = rng.integers(-2, 3, (2, *shape))
    return (real + 1j * imag if "complex" in dtype else real).astype(FORMATS[dtype].numpy)


def exact(x, y, dtype):
    wide = np.complex128 if "complex" in dtype else np.int64
    return (x.astype(wide) @ y.astype(wide)).astype(FORMATS[dtype].numpy)


@pytest.mark.parametrize("orders", sampled(["CC", "CF", "FC", "FF"], 3))
@pytest.mark.parametrize(
    "dtype",
    [
        "float32",
        *sampled(["bfloat16", "complex64", "float64", "int8", "int64", "complex128"], 4),
    ],
)
def test_every_edge_of_a_tile_and_a_block_is_right(rng, dtype, orders):
    for rows, depth, columns in SHAPES + THIN_SHAPES:
        shapes = zip([(rows, depth), (depth, columns)], orders, strict=True)
        x, y = (whole_numbers(rng, shape, dtype).copy(order) for shape, order in shapes)
        np.testing.assert_array_equal(several.run("matmul", x, y), exact(x, y, dtype), strict=True)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ("float32", "float32"),
        *sampled([("float32", "bfloat16"), ("float16", "float32"), ("complex64", "complex64")], 3),
    ],
)
def test_a_product_of_any_views_is_exact(rng, x, y):
    assert_products_of_views_are_exact(several, rng, (x, y), [1, 1, 3, 8, 21, 70], 150)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize(
    ("rows", "columns", "order"), [(5, 21, "F"), (21, 5, "C"), (7, 29, "F"), (29, 7, "C")]
)
def test_the_deepest_dots_have_every_term(rng, dtype, rows, columns, order):
    depth = matrices.GROUPED_BYTES // (min(rows, columns) * np.dtype(dtype).itemsize)
    shapes = (rows, depth), (depth, columns)
    x, y = (whole_numbers(rng, shape, dtype).copy(order) for shape in shapes)
    np.testing.assert_array_equal(one.run("matmul", x, y), exact(x, y, dtype), strict=True)


@pytest.mark.parametrize("rows", [1, 3, 12])
@pytest.mark.parametrize("depth", [gemv.SHORT_DEPTH + 1, 1024, 1025])
def test_long_columns_with_gaps_between_them_are_exact(rng, rows, depth):
    x, wide = (whole_numbers(rng, shape, "float32") for shape in ((rows, depth), (203, depth + 9)))
    y = wide[:, :depth].T
    np.testing.assert_array_equal(several.run("matmul", x, y), exact(x, y, "float32"))


@pytest.mark.parametrize("length", [100, gemv.SHORT_DEPTH + 100])
def test_two_columns_of_a_matrix_have_the_right_dot_product(length):
    x = np.arange(2 * length, dtype=np.float32).reshape(length, 2) % 7
    steps = [
        *(step("slice", "w", out=f"w{k}", axes=[1], starts=[k], stops=[k + 1]) for k in (0, 1)),
        step("transpose", "w0", out="row", perm=[1, 0]),
        step("matmul", "row", "w1", out="z"),
    ]
    assert one.execute(steps, {"w": x}, ["z"])["z"].item() == x[:, 0] @ x[:, 1]


@pytest.mark.parametrize(
    "shapes",
    [
        ((701, 300), (300, 903)),
        ((300, 2, 301), (300, 301, 11)),
        ((30, 10, 501), (30, 501, 5)),
        ((2001, 301), (301, 33)),
        ((5, 1, 150, 200), (7, 200, 151)),
        ((2, 3001, 500), (500,)),
        ((900,), (900, 2001)),
        ((2, 130, 5003), (5003, 140)),
        ((3, 2, 1001), (3, 1001, 300)),
        ((7, 13, 21, 30), (7, 13, 30, 37)),
        ((5003, 60), (60, 70)),
        ((20011, 50), (50,)),
        ((2, 3001), (3001, 33)),
        ((2, 9001), (9001, 33)),
        ((3, 70001), (70001,)),
        ((5, 7, 700), (5, 700, 50)),
        ((40, 3, 300), (40, 300, 200)),
        ((3, 501, 300), (3, 300, 7)),
        ((21, 9001), (9001, 11)),
        ((3, 5), (5, 70001)),
        ((17, 300), (300, 777)),
        ((70001, 3), (3,)),
        ((2001, 7), (7, 301)),
        ((3003,), (3003, 700)),
        ((5, 201, 7), (5, 7, 601)),
    ],
)
def test_the_bits_are_the_same_on_any_threads(rng, shapes):
    x, y = (rng.random(shape, np.float32) for shape in shapes)
    product = one.run("matmul", x, y)
    np.testing.assert_allclose(product, x @ y, rtol=1e-5)
    assert_same_bits(several.run("matmul", x, y), product)


@pytest.mark.parametrize("rows", [5, 7, 12, 21])
@pytest.mark.parametrize("depth", [301, gemv.SHORT_DEPTH + 45])
def test_the_bits_of_rows_by_transposed_weights_are_the_same_on_any_threads(rng, rows, depth):
    x, y = rng.random((rows, depth), np.float32), rng.random((1003, depth), np.float32).T
    x[1, -1] = y[-1, 2] = np.inf  # beside the zeros that pad a vector
    x[2, 0] = y[0, 3] = np.inf  # A vector that overran the line before would meet these.
    product = one.run("matmul", x, y)
    np.testing.assert_allclose(product, np.einsum("ik,kj", x, y, dtype=np.float64), rtol=1e-5)
    assert_same_bits(several.run("matmul", x, y), product)


@pytest.mark.parametrize("orders", sampled(["CC", "CF", "FC"], 2))
@pytest.mark.parametrize(
    "shape", [(1, 300, 500), (3, 200, 70), (4, 300, 70), (8, 170, 300), (50, 30, 10), (50, 30, 70)]
)
def test_a_product_has_the_same_bits_in_a_plan_that_outgrows_the_cache(rng, shape, orders):
    height, depth, width = shape
    if orders[1] == "F" and height <= 8:  # Short columns are prefetched in any plan.
        depth += gemv.SHORT_DEPTH
    x = rng.random((height, depth), np.float32).copy(orders[0])
    y = rng.random((depth, width), np.float32).copy(orders[1])
    steps = [*PRODUCT, step("matmul", "w", "v", out="other")]
    cpu, results, prefetching = EngineTarget(CpuBackend(1)), [], []
    for rows in 600, 700, matrices.CACHED_BYTES // 4096 + 1, 800:
        weights = np.zeros((rows, 1024), np.float32)
        job = cpu.prepare(steps, {"x": x, "y": y, "w": weights, "v": weights[0]}, ["z", "other"])
        results.append(job.run()["z"])
        specs = [each.kernel.loops[0].body for each in job.executable.compiled(None).kernels]
        prefetching.append(
            {arg.prefetches for arg in itertools.chain(*specs) if isinstance(arg, Product)}
        )
    assert prefetching == [{False}, {False}, {True}, {False}]
    np.testing.assert_allclose(results[0], x @ y, rtol=1e-5)
    for each in results[1:]:
        assert_same_bits(each, results[0])


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_weights_are_read_as_they_lie(rng, dtype, rows):
    x, w = whole_numbers(rng, (rows, 1000), "float32"), whole_numbers(rng, (2000, 1000), dtype)
    steps = [step("transpose", "w", out="y", perm=[1, 0]), *PRODUCT]
    job = one.prepare(steps, {"x": x, "w": w}, ["z"])
    assert [type(launch.task) for launch in job.executable.plan.launches] == [Matmul]
    assert job.executable.peak_bytes < w.nbytes / 4
    assert_same_bits(job.run()["z"], x @ w.T.astype(np.float32))


@pytest.mark.parametrize(("rows", "depth"), [(2, 1 << 20), (5, 1 << 20), (128, 1 << 16)])
def test_long_16_bit_rows_are_not_converted_as_a_whole(rows, depth):
    x, y = np.zeros((rows, depth), np.float16), np.zeros((depth, 9), np.float16)
    job = several.prepare(PRODUCT, {"x": x, "y": y}, ["z"])
    assert job.executable.peak_bytes < x.nbytes / 4


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_large_product_stops_midway(dtype):
    x = np.ones((3000, 3000), dtype)
    job = one.prepare(PRODUCT, {"x": x, "y": x}, ["z"])
    job.executable.compiled(lambda: None)
    checks = iter(range(3))

    def check_stop():
        if next(checks, None) is None:
            raise DeadlineExceededError("late")

    with pytest.raises(DeadlineExceededError):
        job.run(check_stop)


def test_an_overflow_gives_infinity_and_no_warning(recwarn):
    x = np.full((4, 4), 1e30, np.float32)
    assert np.isposinf(one.run("matmul", x, x)).all()
    assert not recwarn
