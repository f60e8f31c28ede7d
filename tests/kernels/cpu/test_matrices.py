"""Matrix products of every shape, layout and dtype. Small whole numbers make the answers exact."""

import itertools

import numpy as np
import pytest

from opwire_checker.formats import FORMATS
from opwire_core.errors import DeadlineExceededError
from opwire_kernels.cpu import CpuBackend, gemm, gemv
from opwire_kernels.cpu.matrices import MAX_HEIGHT
from opwire_kernels.tasks import Matmul
from tests.programs import assert_same_bits, step
from tests.sweep import sampled
from tests.targets import EngineTarget

one, several = (EngineTarget(CpuBackend(threads)) for threads in (1, 3))
PRODUCT = [step("matmul", "x", "y", out="z")]
SHAPES = [
    *itertools.product([1, 2, 3, 4, 5, 7, 10, 50], [2, 9, 33], [1, 2, 15, 16, 70]),
    (200, gemm.DEPTH + 1, 300),
    (5, 3 * gemm.DEPTH, 513),
    (MAX_HEIGHT + 9, 5, 700),
    (1, gemv.DEPTH + 21, 9),
    (2, 19, gemv.SUMS_BYTES // 4 + 5),
    (300, gemv.DEPTH + 1, 1),
    (7, 9001, 70),  # these three are cut into parts of unequal depth
    (3, 2051, 530),
    (1, 70001, 17),
    (13, 21, 64),  # in these three, `y` is whole strips that need no packing
    (7, 9, 384),
    (9, gemm.DEPTH + 5, 32),
    *((13, 21, columns) for columns in (17, 33, 48, 49, 80, 96, 100, 112)),  # a narrow last strip
    (20, 2 * gemm.DEPTH + 5, 100),
]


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
    for rows, depth, columns in SHAPES:
        shapes = zip([(rows, depth), (depth, columns)], orders, strict=True)
        x, y = (whole_numbers(rng, shape, dtype).copy(order) for shape, order in shapes)
        np.testing.assert_array_equal(several.run("matmul", x, y), exact(x, y, dtype), strict=True)


@pytest.mark.parametrize(
    "shapes",
    [
        ((701, 300), (300, 903)),
        ((5, 1, 150, 200), (7, 200, 151)),
        ((2, 3001, 500), (500,)),
        ((900,), (900, 2001)),
        ((2, 130, 5003), (5003, 140)),
        ((3, 2, 1001), (3, 1001, 300)),
    ],
)
def test_the_bits_are_the_same_on_any_threads(rng, shapes):
    x, y = (rng.random(shape, np.float32) for shape in shapes)
    product = one.run("matmul", x, y)
    np.testing.assert_allclose(product, x @ y, rtol=1e-5)
    assert_same_bits(several.run("matmul", x, y), product)


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_weights_are_read_as_they_lie(rng, dtype, rows):
    x, w = whole_numbers(rng, (rows, 1000), "float32"), whole_numbers(rng, (2000, 1000), dtype)
    steps = [step("transpose", "w", out="y", perm=[1, 0]), *PRODUCT]
    job = one.prepare(steps, {"x": x, "w": w}, ["z"])
    assert [type(launch.task) for launch in job.executable.plan.launches] == [Matmul]
    assert job.executable.peak_bytes < w.nbytes / 4
    assert_same_bits(job.run()["z"], x @ w.T.astype(np.float32))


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
