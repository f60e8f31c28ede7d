"""A matrix product goes to BLAS in pieces, on our threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

from opwire_core.errors import DeadlineExceededError
from opwire_kernels.cpu import CpuBackend
from tests.programs import assert_same_bits, step
from tests.targets import EngineTarget

one, several = (EngineTarget(CpuBackend(threads)) for threads in (1, 3))
PRODUCT = [step("matmul", "x", "y", out="z")]
IN_PIECES = [
    ((701, 300), (300, 903)),
    ((5, 1, 150, 200), (7, 200, 151)),
    ((2, 3001, 2500), (2500,)),
]


def blas_threads():
    return {each["num_threads"] for each in ThreadpoolController().select(user_api="blas").info()}


@pytest.mark.parametrize("shapes", IN_PIECES)
def test_pieces_cover_the_result_with_the_same_bits_on_any_threads(shapes):
    rng = np.random.default_rng(0)
    x, y = (rng.random(shape, np.float32) for shape in shapes)
    with mock.patch.object(np, "matmul", wraps=np.matmul) as blas:
        product = one.run("matmul", x, y)
    assert blas.call_count > 1
    np.testing.assert_allclose(product, x @ y, rtol=1e-5)
    assert_same_bits(several.run("matmul", x, y), product)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_a_large_product_stops_between_two_pieces(dtype):
    x = np.ones((3000, 3000), dtype)
    job = one.prepare(PRODUCT, {"x": x, "y": x}, ["z"])
    with mock.patch.object(np, "matmul") as blas:

        def check_stop():
            if blas.called:
                raise DeadlineExceededError("late")

        with pytest.raises(DeadlineExceededError):
            job.run(check_stop)
    assert blas.call_count == 1
    assert blas.call_args.kwargs["out"].size < x.size / 50


def test_blas_has_one_thread_until_the_last_product_ends_and_then_its_own_number():
    x, before, seen = np.ones((20, 20)), blas_threads(), set()
    together = threading.Barrier(4)

    def watch(*_, out):
        together.wait(30)
        seen.update(blas_threads())

    with mock.patch.object(np, "matmul", watch), ThreadPoolExecutor(4) as callers:
        list(callers.map(lambda _: several.run("matmul", x, x), range(12)))
    assert (seen, blas_threads()) == ({1}, before)


def test_an_overflow_gives_infinity_and_no_warning(recwarn):
    x = np.full((4, 4), 1e30, np.float32)
    assert np.isposinf(one.run("matmul", x, x)).all()
    assert not recwarn
