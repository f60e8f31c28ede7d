from fractions import Fraction
from math import floor, inf, nan, trunc

import numpy as np
import pytest

from opwire_checker.case import Case
from opwire_checker.formats import FORMATS
from tests.ops.expectations import (
    COMPLEX,
    FLOATS,
    HALVES,
    INEXACT,
    INTEGERS,
    SIGNED,
    array,
    assert_is,
    assert_within_bound,
)

MODES = ["trunc", "floor"]


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS])
def test_true_division_of_integers_gives_float32_even_by_zero(cpu, dtype):
    x, y = array([1, 1, 0], dtype), array([1, 0, 0], dtype)
    assert_is(cpu.run("divide", x, y), [1, inf, nan], "float32")


def test_true_division_of_integers_keeps_the_digits_that_float32_would_drop(cpu):
    x, y = array([2**24 + 1], "int32"), array([2**24 + 3], "int32")
    assert_is(cpu.run("divide", x, y), [(2**24 + 1) / (2**24 + 3)], "float32")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mode", [None, *MODES])
def test_float_division_by_zero_gives_inf_or_nan(cpu, dtype, mode):
    x, y = array([1, -1, 1, 0], dtype), array([0, 0, -0.0, 0], dtype)
    assert_is(cpu.run("divide", x, y, rounding_mode=mode), [inf, -inf, -inf, nan], dtype)


@pytest.mark.parametrize("dtype", SIGNED + FLOATS)
def test_floor_rounds_down_and_trunc_toward_zero(cpu, dtype):
    x, y = array([-7, 7, -8, -1, 7], dtype), array([2, -2, 4, 9, 2], dtype)
    assert_is(cpu.run("divide", x, y, rounding_mode="floor"), [-4, -4, -2, -1, 3], dtype)
    assert_is(cpu.run("divide", x, y, rounding_mode="trunc"), [-3, -3, -2, 0, 3], dtype)


@pytest.mark.parametrize("dtype", SIGNED + FLOATS)
def test_one_over_a_tenth_is_ten_under_trunc_and_nine_under_floor(cpu, dtype):
    one, result = array([1], dtype), dtype if dtype in FLOATS else "float32"
    assert_is(cpu.run("divide", one, 0.1, rounding_mode="trunc"), [10], result)
    assert_is(cpu.run("divide", one, 0.1, rounding_mode="floor"), [9], result)


@pytest.mark.parametrize("dtype", FLOATS)
def test_floor_treats_infinities_as_python_does(cpu, dtype):
    x, y = array([-1, 1, 1, inf, inf], dtype), array([inf, inf, -inf, 2, inf], dtype)
    assert_is(cpu.run("divide", x, y, rounding_mode="floor"), [-1, 0, -1, nan, nan], dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_floor_of_a_negative_quotient_that_underflows_is_minus_one(cpu, dtype):
    x, y = array([-FORMATS[dtype].ulp(0)], dtype), array([FORMATS[dtype].largest], dtype)
    assert_is(cpu.run("divide", x, y, rounding_mode="floor"), [-1], dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("mode", MODES)
def test_integer_division_by_zero_is_an_error_wherever_the_zero_is(cpu, dtype, mode):
    x = np.ones(300_000, dtype)
    last = np.append(x[1:], array([0], dtype))
    for y in (0, array(0, dtype), last):
        with pytest.raises(ZeroDivisionError, match="divide: integer division by zero"):
            cpu.run("divide", x, y, rounding_mode=mode)
    assert cpu.run("divide", x[:0], 0, rounding_mode=mode).shape == (0,)


@pytest.mark.parametrize("dtype", SIGNED)
@pytest.mark.parametrize("mode", MODES)
def test_the_smallest_integer_over_minus_one_wraps(cpu, dtype, mode):
    low = np.iinfo(dtype).min
    for y in (-1, array([-1], dtype)):
        assert_is(cpu.run("divide", array([low], dtype), y, rounding_mode=mode), [low], dtype)


@pytest.mark.parametrize("mode", MODES)
def test_int64_is_exact_on_both_sides_of_where_floats_serve(cpu, mode):
    sizes = [1, 3, 2**25 + 1, *(2**bits + nudge for bits in range(49, 54) for nudge in (-1, 0, 1))]
    numbers = [sign * size for size in sizes for sign in (1, -1)]
    rounded = {"floor": floor, "trunc": trunc}[mode]
    out = cpu.run(
        "divide", array(numbers, "int64")[:, None], array(numbers, "int64"), rounding_mode=mode
    )
    assert out.tolist() == [[rounded(Fraction(x, y)) for y in numbers] for x in numbers]


@pytest.mark.parametrize("mode", MODES)
def test_int64_never_passes_through_a_float(cpu, mode):
    x = array([2**53 + 1, 2**63 - 1, 3 * (2**60 + 1)], "int64")
    out = cpu.run("divide", x, array([1, 1, 3], "int64"), rounding_mode=mode)
    assert out.tolist() == [2**53 + 1, 2**63 - 1, 2**60 + 1]
    assert cpu.run("divide", x, 2**53 + 2, rounding_mode=mode)[0] == 0


@pytest.mark.parametrize("dtype", ["bool", *COMPLEX])
@pytest.mark.parametrize("mode", MODES)
def test_a_complex_or_bool_quotient_cannot_be_rounded(cpu, dtype, mode):
    with pytest.raises(TypeError, match="rounding_mode"):
        cpu.run("divide", array([1], dtype), array([1], dtype), rounding_mode=mode)


def test_an_unknown_mode_is_a_value_error(cpu):
    with pytest.raises(ValueError, match="'trunc' or 'floor'"):
        cpu.run("divide", np.ones(1), 2, rounding_mode="round")


@pytest.mark.parametrize("mode", MODES)
def test_the_gradient_under_rounding_is_zero_whatever_the_seed(cpu, mode):
    x, y, g = np.array([1.0, 2]), np.array([0.0, 3]), np.array([inf, nan])
    grads = cpu.backward("divide", x, y, grad_out=g, rounding_mode=mode)
    assert grads["x"].tolist() == grads["y"].tolist() == [0, 0]


@pytest.mark.parametrize("dtype", INEXACT)
def test_the_gradient_in_the_divisor_fits_though_its_square_does_not(cpu, dtype):
    big = 2.0 ** (FORMATS[dtype].max_exponent * 3 // 4)
    x = array([big, 1 / big], dtype)
    assert_is(cpu.backward("divide", x, x, wrt=["y"])["y"], [-1 / big, -big], dtype)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_division_neither_overflows_nor_underflows_on_the_way(cpu, dtype):
    format = FORMATS[dtype]
    scales = [format.ulp(0), format.smallest_normal, 1, 2.0 ** (format.max_exponent - 2)]
    x, y = (array([z * scale for scale in scales], dtype) for z in (3 + 4j, 5 + 7j))
    assert_within_bound(cpu, Case("divide", (x[:, None], y)), at_least=16)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_number_is_not_squeezed_into_16_bits_first(cpu, dtype):
    x = array(range(60000, 65000, 64), dtype)
    expected = (x.astype(np.float32) / np.float32(100_200)).tolist()
    for number in (100_200, 100_200.0, np.array(100_200.0)):
        assert_is(cpu.run("divide", x, number), expected, dtype)
