from math import inf, nan

import numpy as np
import pytest

from opwire_checker.formats import FORMATS
from tests.ops.expectations import COMPLEX, FLOATS, HALVES, INEXACT, array, assert_is

BIG = 2.0**600


@pytest.fixture(params=[1, 9], ids=["one line", "lines side by side"])
def columns(request):
    """Repeats a line, since lines that lie side by side have kernels of their own."""
    return lambda values: [[value] * request.param for value in values]


def test_with_no_dim_the_tensor_is_flattened(cpu):
    assert cpu.run("cumprod", np.array([[1, 2], [3, 4]])).tolist() == [1, 2, 6, 24]


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("dim", [0, -1])
def test_a_0d_input_stays_0d(cpu, dtype, dim):
    x, g = array(-4, dtype), array(3, dtype)
    assert_is(cpu.run("cumprod", x, dim=dim), -4, dtype)
    assert_is(cpu.run("cumprod", x, dim=dim, exclusive=True), 1, dtype)
    assert_is(cpu.backward("cumprod", x, dim=dim, grad_out=g)["x"], 3, dtype)


@pytest.mark.parametrize(
    ("exclusive", "reverse", "expected"),
    [(0, 0, [2, 6, 30]), (1, 0, [1, 2, 6]), (0, 1, [30, 15, 5]), (1, 1, [15, 5, 1])],
)
def test_exclusive_starts_from_one_and_reverse_from_the_end(cpu, exclusive, reverse, expected):
    out = cpu.run("cumprod", np.array([2, 3, 5]), exclusive=bool(exclusive), reverse=bool(reverse))
    assert out.tolist() == expected


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int16"])
def test_small_integers_give_int64(cpu, dtype):
    factor = 1 if dtype == "bool" else 100
    assert_is(cpu.run("cumprod", array([factor] * 5, dtype))[-1:], [factor**5], "int64")


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_wide_integers_keep_their_dtype_and_wrap(cpu, columns, dtype):
    out = cpu.run("cumprod", array(columns([-1001] * 9), dtype), dim=0)
    assert_is(out, columns([(-1001) ** n for n in range(1, 10)]), dtype)


def test_dtype_casts_first(cpu):
    assert_is(cpu.run("cumprod", np.array([2.9, 2.9]), dtype="int32"), [2, 4], "int32")


@pytest.mark.parametrize("dtype", [*HALVES, "float32"])
def test_products_are_rounded_once(cpu, columns, dtype):
    out = cpu.run("cumprod", array(columns([1.25] * 22), dtype), dim=0)
    assert_is(out, columns([1.25**n for n in range(1, 23)]), dtype)


@pytest.mark.parametrize("dtype", INEXACT)
def test_a_zero_factor_keeps_its_own_gradient(cpu, columns, dtype):
    grads = cpu.backward("cumprod", array(columns([3, 0, 5, 2]), dtype), dim=0)
    assert_is(grads["x"], columns([1, 48, 0, 0]), dtype)
    x = array(columns([2, 3, 0, 5]), dtype)
    grads = cpu.backward("cumprod", x, dim=0, exclusive=True, reverse=True)
    assert_is(grads["x"], columns([0, 0, 20, 1]), dtype)


@pytest.mark.parametrize("dtype", INEXACT)
def test_the_gradient_survives_a_product_that_underflows(cpu, columns, dtype):
    big = 2.0 ** FORMATS[dtype].max_exponent / 2
    grads = cpu.backward("cumprod", array(columns([1 / big, 1 / big, big]), dtype), dim=0)
    assert_is(grads["x"], columns([2, 1, 0]), dtype)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_product_comes_back_from_any_distance_at_any_position(cpu, sign):
    exponents = np.zeros((24, 20, 70), np.int64)
    for distance, start in np.ndindex(exponents.shape[:2]):
        there_and_back = [125 * sign] * distance + [-125 * sign] * distance
        exponents[distance, start, start : start + 2 * distance] = there_and_back
    with np.errstate(over="ignore"):
        expected = np.ldexp(np.float32(1), exponents.cumsum(-1))
    x = np.ldexp(np.float32(1), exponents)
    for line in np.ndindex(exponents.shape[:2]):  # alone, so that no other lane forces a rerun
        assert_is(cpu.run("cumprod", x[line]), expected[line], "float32")


@pytest.mark.parametrize("dtype", INEXACT)
def test_a_zero_cancels_a_partial_product_that_has_only_overflowed(cpu, columns, dtype):
    run = [FORMATS[dtype].largest / 4] * 90
    x = array(columns([0, 0, *run]), dtype)
    assert_is(cpu.run("cumprod", x, dim=0), columns([0] * 92), dtype)
    assert_is(cpu.backward("cumprod", x, dim=0)["x"], columns([1] + [0] * 91), dtype)
    x = array(columns([*run, 0, 0]), dtype)
    assert_is(cpu.run("cumprod", x, dim=0)[-2:], columns([0, 0]), dtype)
    assert_is(cpu.backward("cumprod", x, dim=0)["x"][-1:], columns([0]), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bad", [inf, nan])
def test_zero_times_an_inf_or_nan_of_the_input_is_nan(cpu, columns, dtype, bad):
    x = array(columns([2, 0, bad, 3]), dtype)
    assert_is(cpu.run("cumprod", x, dim=0), columns([2, 0, nan, nan]), dtype)
    assert_is(cpu.backward("cumprod", x, dim=0)["x"], columns([nan, bad, 0, nan]), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_an_exclusive_product_never_reads_its_last_factor(cpu, columns, dtype):
    x = array(columns([2, 3, nan]), dtype)
    outs = cpu.backward("cumprod", x, dim=0, exclusive=True, return_out=True)
    assert_is(outs["out"], columns([1, 2, 6]), dtype)
    assert_is(outs["x"], columns([4, 2, 0]), dtype)


def test_a_leading_zero_keeps_a_long_line_of_huge_factors_zero(cpu):
    assert not cpu.run("cumprod", np.array([0] + [BIG] * 20_000)).any()


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_gradients_are_conjugated(cpu, columns, dtype):
    grads = cpu.backward("cumprod", array(columns([1 + 2j, 3 - 1j, 2j]), dtype), dim=0)
    assert_is(grads["x"], columns([6 - 5j, -3 - 4j, 5 - 5j]), dtype)
