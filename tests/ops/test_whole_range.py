"""If the exact answer fits, it is given, however large or small the values on the way to it.

The expected values are literals, which owe nothing to the reference.
"""

from math import cos, erfc, exp, inf, log, pi, sin, sqrt

import numpy as np
import pytest

from opwire_checker.formats import FORMATS
from tests.ops.expectations import COMPLEX, FLOATS, HALVES, INEXACT, array, assert_is
from tests.programs import step


def huge(dtype):
    """A power of two whose square is out of range."""
    return 2.0 ** (FORMATS[dtype].max_exponent * 3 // 4)


def assert_near(got, values, dtype, ulps=12):
    """Each part is within `ulps` of its own size, or is the same infinity."""
    format = FORMATS[dtype]
    assert got.dtype == format.numpy
    wide = np.complex128 if dtype in COMPLEX else np.float64
    got, expected = (np.ravel(each).astype(wide).view(np.float64) for each in (got, values))
    np.testing.assert_allclose(got, expected, ulps * format.ulp(1), equal_nan=False)


@pytest.mark.parametrize("dtype", INEXACT)
def test_a_seed_brings_the_gradient_in_a_divisor_back_into_range(cpu, dtype):
    big = huge(dtype)
    x, y = array([3, 1], dtype), array([1 / big, big], dtype)
    assert_is(cpu.backward("divide", x, y, grad_out=y)["y"], [-3 * big, -1 / big], dtype)


def test_the_float32_gradient_in_a_divisor_is_right_for_decimals(cpu):
    x, y, g = (array(each, "float32") for each in ([3, 1], [1e-22, 1e24], [1e-24, 1e30]))
    assert_near(cpu.backward("divide", x, y, grad_out=g)["y"], [-3e20, -1e-18], "float32")


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_seed_brings_the_gradients_of_a_power_back_into_range(cpu, dtype):
    big = huge(dtype)
    x, y = array([1 / big, big, 1 / big], dtype), array([-1, 3, 3], dtype)
    g = array([1 / big, 1 / big, big], dtype)
    assert_near(cpu.backward("pow", x, y, grad_out=g)["x"], [-big, 3 * big, 3 / big], dtype)
    assert_near(cpu.backward("pow", x[1:], 3, grad_out=g[1:])["x"], [3 * big, 3 / big], dtype)
    dy = cpu.backward("pow", x[1:], array([2, 2], dtype), grad_out=g[1:])["y"]
    assert_near(dy, [big * log(big), -log(big) / big], dtype)


def test_the_float32_gradient_in_a_base_is_right_for_decimals(cpu):
    x, y, g = (array(each, "float32") for each in ([1e-20, 1e20], [-1, 3], [1e-30] * 2))
    assert_near(cpu.backward("pow", x, y, grad_out=g)["x"], [-1e10, 3e10], "float32")


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize(("op", "y"), [("divide", None), ("pow", -2)])
def test_a_seed_of_zero_cancels_a_derivative_that_has_only_overflowed(cpu, dtype, op, y):
    x = array([1 / huge(dtype)], dtype)
    operands = (array([1], dtype), x) if y is None else (x, array([y], dtype))
    for gradient in cpu.backward(op, *operands, grad_out=array([0], dtype)).values():
        assert_is(gradient, [0], dtype)


@pytest.mark.parametrize(("dtype", "scale"), [("complex64", 1e38), ("complex128", 6e307)])
def test_sgn_has_a_gradient_where_the_modulus_overflows(cpu, dtype, scale):
    z, g = array([scale * (2.5 + 2.5j)], dtype), array([scale], dtype)
    assert_near(cpu.backward("sgn", z, grad_out=g)["x"], [0.02**0.5 * (1 - 1j)], dtype)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("direction", [1, -1], ids=["up", "down"])
def test_a_cumulative_product_comes_back_from_far_out_of_range(cpu, dtype, direction):
    far = huge(dtype) ** direction
    x = array([far] * 100 + [1 / far] * 100, dtype)
    out = cpu.run("cumprod", x)
    assert_is(out[[0, 99, 198, 199]], [far, inf if direction > 0 else 0, far, 1], dtype)
    last = array([0] * 199 + [1], dtype)
    assert_is(cpu.backward("cumprod", x, grad_out=last)["x"], [1 / far] * 100 + [far] * 100, dtype)


def test_a_cumulative_product_of_decimals_comes_back_to_one(cpu):
    out = cpu.run("cumprod", np.array([1e-200, 1e-200, 1e200, 1e200]))
    assert_near(out, [1e-200, 0, 1e-200, 1], "float64")


@pytest.mark.parametrize("dtype", INEXACT)
def test_sums_and_means_survive_a_partial_sum_that_overflows(cpu, dtype):
    top = 2.0 ** FORMATS[dtype].max_exponent
    x = array([[1.5 * top, 1.5 * top, -1.25 * top, 0], [-top] * 4], dtype)
    for given, axis in ((x, 1), (x.T, 0)):
        assert_is(cpu.run("sum", given, axis=axis), [1.75 * top, -inf], dtype)
        assert_is(cpu.run("mean", given, axis=axis), [1.75 / 4 * top, -top], dtype)
    long = np.repeat(array([top, -top], dtype), 2**17)[:-1]
    assert_is(cpu.run("sum", long), top, dtype)


def test_a_sum_of_decimals_near_the_largest_double_is_right(cpu):
    assert_near(cpu.run("sum", np.array([1.2e308, 1.2e308, -1e308])), 1.4e308, "float64", 2)


@pytest.mark.parametrize(("dtype", "root"), [("complex64", 1.37e19), ("complex128", 1e154)])
def test_a_complex_product_survives_products_of_parts_that_overflow(cpu, dtype, root):
    z = array([root * (1.4 + 0.6j)], dtype)
    assert_near(cpu.run("multiply", z, z), [root * root * (1.6 + 1.68j)], dtype)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_a_complex_part_that_does_not_fit_is_an_infinity_of_its_sign(cpu, dtype):
    big = huge(dtype)
    z, expected = array([big * (1 - 2j)], dtype), [complex(-inf, -inf)]
    assert_is(cpu.run("multiply", z, z), expected, dtype)
    assert_is(cpu.run("divide", z, array([(1 + 2j) / big], dtype)), expected, dtype)
    assert_is(cpu.run("cumprod", np.repeat(z, 2))[1:], expected, dtype)
    for two in (2, array([2], dtype)):
        assert_is(cpu.run("pow", z, two), expected, dtype)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_a_complex_exponential_takes_a_huge_angle(cpu, dtype):
    angle = huge(dtype)
    out = cpu.run("exp", array([complex(1, angle)], dtype))
    assert abs(out[0] - exp(1) * complex(cos(angle), sin(angle))) < 5 * FORMATS[dtype].ulp(2)


@pytest.mark.parametrize("dtype", INEXACT)
def test_the_product_in_a_multiply_add_cannot_overflow(cpu, dtype):
    large = 1.5 * 2.0 ** FORMATS[dtype].max_exponent
    h = array([large], dtype)
    assert_is(cpu.run("multiply_add", h, -2, h), [-large], dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("odd", [2**25 + 1, 2**54 + 1, -(2**70) - 1])
def test_an_integer_exponent_counts_exactly(cpu, dtype, odd):
    x = array([-1], dtype)
    assert_is(cpu.run("pow", x, odd), [-1], dtype)
    assert_is(cpu.run("pow", x, odd + 1), [1], dtype)
    assert np.sign(cpu.backward("pow", x, odd)["x"]) == np.sign(float(odd))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_number_is_compared_as_the_dtype_holds_it(cpu, dtype):
    x = array([0.1], dtype)
    found = [cpu.run(op, x, 0.1).item() for op in ("equal", "less_equal", "less")]
    assert found == [True, True, False]
    assert not cpu.run("less", 0.1, x).item()


@pytest.mark.parametrize("dtype", [*HALVES, "float32"])
@pytest.mark.parametrize("number", [1e39, 10**39])
def test_a_number_that_overflows_the_dtype_is_compared_by_value(cpu, dtype, number):
    x = array([FORMATS[dtype].largest, inf], dtype)
    assert cpu.run("equal", x, number).tolist() == [False, False]
    assert cpu.run("less_equal", x, number).tolist() == [True, False]
    assert cpu.run("less", number, x).tolist() == [False, True]
    assert cpu.run("less", -x, -number).tolist() == [False, True]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_power_that_the_dtype_holds_is_exact(cpu, dtype):
    for x, y, power in [(2, 11, 2048), (9, 0.5, 3), (30, 3, 27000), (16, -0.75, 0.125)]:
        for exponent in (y, array([y], dtype)):
            assert_is(cpu.run("pow", array([x], dtype), exponent), [power], dtype)
    whole = np.arange(1, 250).astype(dtype)
    assert_is(cpu.run("pow", whole, np.full_like(whole, 3)), whole * whole * whole, dtype)
    assert_is(cpu.run("pow", whole * whole, array(1.5, dtype)), whole * whole * whole, dtype)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("order", ["yxx", "xyx", "xxy", "yx", "yyx", "yxy"])
def test_mixed_derivatives_of_a_cube_vanish_at_zero(cpu, dtype, order):
    steps = [step("pow", "x", "y", out="d0")]
    steps += [step("grad", f"d{n}", name, out=f"d{n + 1}") for n, name in enumerate(order)]
    inputs, last = {"x": array([0], dtype), "y": array([3], dtype)}, f"d{len(order)}"
    assert_is(cpu.execute(steps, inputs, [last])[last], [0], dtype)


@pytest.mark.parametrize(
    ("op", "x", "g", "expected"),
    [
        ("exp", 100, 2.0**-100, exp(100) * 2.0**-100),
        ("exp", -150, 2.0**120, exp(-150) * 2.0**120),
        ("expm1", -150, 2.0**120, exp(-150) * 2.0**120),
        ("sigmoid", 150, 2.0**120, exp(-150) * 2.0**120),
        ("tanh", -75, 2.0**120, exp(-150) * 2.0**122),
        ("silu", -150, 2.0**120, -149 * exp(-150) * 2.0**120),
        ("erf", 12, 2.0**120, exp(-144) / sqrt(pi) * 2.0**121),
        (
            "gelu",
            -17,
            2.0**120,
            (erfc(17 / sqrt(2)) / 2 - 17 * exp(-144.5) / sqrt(2 * pi)) * 2.0**120,
        ),
    ],
)
def test_a_seed_brings_the_slope_of_a_function_back_into_range(cpu, op, x, g, expected):
    got = cpu.backward(op, array([x], "float32"), grad_out=array([g], "float32"))["x"]
    assert_near(got, [expected], "float32")


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64", *COMPLEX])
def test_the_terms_of_a_broadcast_gradient_may_overflow_if_their_sum_fits(cpu, dtype):
    big, top = huge(dtype), 2.0 ** FORMATS[dtype].max_exponent
    x, one = array([big, big], dtype), array([1], dtype)
    cancelling = array([big, -big], dtype)
    for op, y in ("multiply", one), ("divide", one / 4), ("pow", one * 2):
        assert_is(cpu.backward(op, x, y, grad_out=cancelling, wrt="y")["y"], [0], dtype)
    g = array([2, -1.5, -1.5], dtype)
    assert_is(
        cpu.backward("multiply", array([top] * 3, dtype), one, grad_out=g)["y"], [-top], dtype
    )
    g = array([big, -big], dtype)
    assert_is(cpu.backward("divide", one, 1 / x, grad_out=g, wrt="x")["x"], [0], dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_so_may_those_of_a_remainder_an_angle_and_a_shifted_exp(cpu, dtype):
    big = huge(dtype)
    g, tiny = array([big, -big], dtype), array([1 / big], dtype)
    for op, x in ("remainder", [big, big]), ("atan2", [1 / big] * 2), ("shifted_exp", [50, 50]):
        assert_is(cpu.backward(op, array(x, dtype), tiny, grad_out=g)["y"], [0], dtype)


def test_an_int64_angle_keeps_every_digit(cpu):
    angles = np.array([2**53 + 1, 2646693125139304345])
    even = float(2**53)
    assert_near(
        cpu.run("sin", angles), [sin(even) * cos(1) + cos(even) * sin(1), 1.188489e-20], "float32"
    )
