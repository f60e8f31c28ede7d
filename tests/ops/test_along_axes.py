from math import inf, nan

import numpy as np
import pytest

from opwire_checker.formats import FORMATS
from tests.ops.expectations import FLOATS, HALVES, INEXACT, array, assert_is


@pytest.mark.parametrize("dtype", INEXACT)
def test_the_gradient_of_a_product_is_right_at_zeros(cpu, dtype):
    x = array([[2, 0, 3], [0, 0, 3], [2, 5, 3]], dtype)
    assert_is(cpu.backward("prod", x, axis=1)["x"], [[0, 6, 0], [0, 0, 0], [15, 6, 10]], dtype)


@pytest.mark.parametrize("dtype", INEXACT)
def test_a_product_comes_back_from_far_out_of_range(cpu, dtype):
    big = 2.0 ** FORMATS[dtype].max_exponent
    assert_is(cpu.run("prod", array([big] * 12 + [3] + [1 / big] * 12, dtype)), 3, dtype)


def test_the_product_of_nothing_is_one_and_it_has_no_maximum(cpu):
    assert cpu.run("prod", np.ones((2, 0)), axis=1).tolist() == [1, 1]
    with pytest.raises(ValueError, match="no max along an empty axis"):
        cpu.run("max", np.ones((2, 0)), axis=1)


@pytest.mark.parametrize("dtype", FLOATS)
def test_ties_share_the_gradient_of_a_maximum_and_nan_spreads(cpu, dtype):
    outs = cpu.backward("max", array([[1, 3, 3], [1, nan, 3]], dtype), axis=1, return_out=True)
    assert_is(outs["out"], [3, nan], dtype)
    assert_is(outs["x"], [[0, 0.5, 0.5], [nan] * 3], dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("op", "sign"), [("max", 1), ("min", -1)])
def test_an_extremum_orders_zeros_and_infinities_and_finds_a_nan_of_either_sign(
    cpu, dtype, op, sign
):
    pairs = [[-0.0, 0.0], [-1, -0.0], [-inf, -inf], [-inf, -2], [inf, -nan], [nan, inf]]
    signed = [[sign * x for x in pair] for pair in pairs]
    expected = [sign * x for x in (0.0, -0.0, -inf, -2, nan, nan)]
    assert_is(got := cpu.run(op, array(signed, dtype), axis=1), expected, dtype)
    assert np.signbit(got[:2]).tolist() == np.signbit(expected[:2]).tolist()


@pytest.mark.parametrize(("op", "winner"), [("argmax", 1), ("argmin", -1)])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_first_winner_or_the_first_nan_is_found_in_a_long_line(cpu, op, winner, axis):
    x = np.zeros((2, 300_000), np.float32)
    x[:, [70_001, 70_002, 299_999]] = winner
    x[1, [200_003, 250_000]] = nan
    assert cpu.run(op, x if axis else x.T, axis=axis).tolist() == [70_001, 200_003]


@pytest.mark.parametrize("dtype", [*HALVES, "float32"])
def test_a_running_sum_is_carried_in_a_double_and_rounded_once(cpu, dtype):
    big = 2 ** FORMATS[dtype].digits
    assert_is(cpu.run("cumsum", array([big, 1, 1, -big], dtype))[2:], [big + 2, 2], dtype)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_16_bit_matrix_product_adds_in_float32(cpu, dtype):
    ones = array([1] * 4096, dtype)
    assert_is(cpu.run("matmul", ones, ones), 4096, dtype)


def test_an_integer_matrix_product_keeps_every_digit(cpu):
    assert cpu.run("matmul", np.array([[2**60, 1]]), np.array([3, 1])).tolist() == [3 * 2**60 + 1]
