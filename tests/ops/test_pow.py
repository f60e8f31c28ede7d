from math import inf, nan

import numpy as np
import pytest

from opwire_checker.case import Case
from opwire_checker.formats import FORMATS
from tests.ops.expectations import (
    COMPLEX,
    FLOATS,
    INEXACT,
    INTEGERS,
    SIGNED,
    array,
    assert_is,
    assert_within_bound,
)
from tests.programs import assert_same_bits, step


@pytest.mark.parametrize("dtype", FLOATS)
def test_real_floats_follow_c(cpu, dtype):
    x = array([-inf, nan, 1, -1, -8, -0.0, -0.0, -inf, 0.5], dtype)
    y = array([0.5, 0, nan, inf, 0.5, -1, -2, 3, -inf], dtype)
    assert_is(cpu.run("pow", x, y), [inf, 1, 1, 1, nan, -inf, inf, -inf, inf], dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_reciprocal_root_is_exact_at_every_square_of_a_power_of_two(cpu, dtype):
    limits = np.finfo(dtype)
    halves = np.arange(-((limits.nmant - limits.minexp) // 2), limits.maxexp // 2)
    assert_is(cpu.run("pow", array(4.0**halves, dtype), -0.5), 2.0**-halves, dtype)


def test_a_reciprocal_root_is_all_but_rounded_to_nearest(cpu):
    x = np.arange(1, 0x7F800000, 9973, np.int32).view(np.float32)
    got = cpu.run("pow", x, -0.5)
    assert (abs(got - x.astype(np.float64) ** -0.5) / np.spacing(got)).max() < 0.501


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("exponent", [0.5, -0.5, -1, 0, 1, 2, 3, 4, -2])
def test_no_exponent_has_a_shortcut_that_changes_a_bit(cpu, rng, dtype, exponent):
    x = array([-inf, inf, nan, 0.0, -0.0, *rng.normal(size=60)], dtype)
    # The odd one out keeps a kernel from seeing that all exponents are equal.
    mixed = array([exponent] * 64 + [0.3], dtype)
    for y in (exponent, array([exponent] * 65, dtype)):
        assert_same_bits(cpu.run("pow", x, y)[:64], cpu.run("pow", x, mixed)[:64])
        assert_same_bits(
            cpu.backward("pow", x, y)["x"][:64], cpu.backward("pow", x, mixed)["x"][:64]
        )


@pytest.mark.parametrize("dtype", INTEGERS + INEXACT)
def test_zero_to_the_zero_is_one(cpu, dtype):
    zero = array([0], dtype)
    for x, y in [(zero, zero), (zero, 0), (0, zero)]:
        assert_is(cpu.run("pow", x, y), [1], dtype)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_zero_to_a_positive_real_part_is_zero(cpu, dtype):
    assert_is(cpu.run("pow", 0, array([2, 0.5 + 3j, 1e-9 - 1j], dtype)), [0, 0, 0], dtype)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_powers_keep_every_digit_and_wrap(cpu, dtype):
    x, y = [3, 7, 2, 127], [39, 22, 64, 127]
    expected = [a**b for a, b in zip(x, y, strict=True)]
    assert_is(cpu.run("pow", array(x, dtype), array(y, dtype)), expected, dtype)


@pytest.mark.parametrize("dtype", SIGNED)
def test_a_negative_integer_exponent_truncates(cpu, dtype):
    low = int(np.iinfo(dtype).min)
    x, y = array([1, -1, -1, -1, 2, -5], dtype), array([-4, -3, -2, low, -1, -1], dtype)
    assert_is(cpu.run("pow", x, y), [1, -1, 1, 1, 0, 0], dtype)
    with pytest.raises(ZeroDivisionError, match="0 to a negative power"):
        cpu.run("pow", array([1, 0], dtype), array([-1, -1], dtype))


def test_an_integer_to_a_float_power_is_a_float(cpu):
    assert_is(cpu.run("pow", array([4, 0], "int64"), -0.5), [0.5, inf], "float32")


def test_bool_to_a_bool_is_a_type_error(cpu):
    with pytest.raises(TypeError, match="bool is not supported"):
        cpu.run("pow", np.array([True]), True)


@pytest.mark.parametrize("dtype", INEXACT)
def test_the_gradient_in_the_base_is_right_at_zero(cpu, dtype):
    grads = cpu.backward("pow", array([0, 0, 0], dtype), array([0, 1, 2], dtype))
    assert_is(grads["x"], [0, 1, 0], dtype)
    assert_is(grads["y"], [0, 0, 0], dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_gradient_in_the_base_is_zero_wherever_the_exponent_is(cpu, dtype):
    x = array([0, inf, nan, FORMATS[dtype].ulp(0), -2], dtype)
    assert_is(cpu.backward("pow", x, 0)["x"], [0] * 5, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_exponent_minus_one_keeps_its_parity(cpu, dtype):
    even = 2.0 ** FORMATS[dtype].digits + 2  # the odd number below it is not of this dtype
    grads = cpu.backward("pow", array([-1, -inf], dtype), array([even, even], dtype))
    assert_is(grads["x"], [-even, -inf], dtype)


@pytest.mark.parametrize("dtype", INEXACT[1:])
def test_the_exponent_minus_one_keeps_its_digits(cpu, dtype):
    x, y = array([[1e-20], [1e20]], dtype), array([0.1, -0.7, 1e-9], dtype)
    x, y = (each.copy() for each in np.broadcast_arrays(x, y))
    assert_within_bound(cpu, Case("pow", (x, y)).backward(wrt=("x",)), at_least=5)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_gradient_in_the_exponent_at_and_below_zero(cpu, dtype):
    x, y = array([0, 0, 0, -0.0, -2], dtype), array([0, 0.5, -1, -1, 2], dtype)
    assert_is(cpu.backward("pow", x, y)["y"], [0, 0, -inf, -inf, nan], dtype)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("order", ["xy", "yx"])
def test_the_mixed_derivative_at_two_and_zero_is_a_half(cpu, dtype, order):
    steps = [
        step("pow", "x", "y", out="p"),
        step("grad", "p", order[0], out="first"),
        step("grad", "first", order[1], out="second"),
    ]
    inputs = {"x": array([2], dtype), "y": array([0], dtype)}
    assert_is(cpu.execute(steps, inputs, ["second"])["second"], [0.5], dtype)


@pytest.mark.parametrize("dtype", INEXACT)
def test_every_derivative_of_a_square_is_finite_at_zero(cpu, dtype):
    steps = [step("pow", "x", "two", out="d0")]
    steps += [step("grad", f"d{n}", "x", out=f"d{n + 1}") for n in range(4)]
    outs = cpu.execute(steps, {"x": array([0, -3], dtype), "two": 2}, ["d1", "d2", "d3", "d4"])
    for got, expected in zip(outs.values(), [[0, -6], [2, 2], [0, 0], [0, 0]], strict=True):
        assert_is(got, expected, dtype)
