"""Random sweeps of the bounds, over every exponent and where each algorithm is weakest."""

import math

import numpy as np
import pytest

from opwire_checker.case import Case
from opwire_checker.formats import FORMATS
from opwire_checker.samples import finite, ordinary, scattered
from tests.ops.expectations import COMPLEX, FLOATS, HALVES, assert_within_bound
from tests.programs import assert_same_bits

WIDE = ["float32", "float64", *COMPLEX]
SHAPE = (200,)
DENSE = (400_000,)
FUNCTIONS = {
    **{
        op: getattr(np, op)
        for op in ["log1p", "log2", "expm1", "sin", "cos", "asin", "acos", "tanh"]
    },
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
}
"""Each in doubles, which is good enough to judge float32 by."""
SPANS = {"asin": (1,), "acos": (1,), "erf": (2, 28), "gelu": (2, 15, 39), "sin": (7, 1e7)}
SPANS["cos"] = SPANS["sin"]


def sweep(target, rng, op, *operands, **attrs):
    case = Case(op, operands, attrs)
    assert_within_bound(target, case, at_least=SHAPE[0] // 4)
    dtype = target.run(op, *operands, **attrs).dtype.name
    seed = np.concatenate([draw(rng, dtype, (SHAPE[0] // 2,)) for draw in (ordinary, finite)])
    assert_within_bound(target, case.backward(seed), at_least=SHAPE[0] // 5)


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("op", ["exp", "log", "sqrt", "abs", "sgn"])
def test_unary_ops_hold_their_bounds(cpu, rng, dtype, op):
    sweep(cpu, rng, op, scattered(rng, dtype, SHAPE))
    sweep(cpu, rng, op, ordinary(rng, dtype, SHAPE, 1.0001 if op == "log" else 700))


@pytest.mark.parametrize("dtype", WIDE[:2])
@pytest.mark.parametrize("op", FUNCTIONS)
def test_real_functions_hold_their_bounds(cpu, rng, dtype, op):
    sweep(cpu, rng, op, scattered(rng, dtype, SHAPE))
    for span in SPANS.get(op, (2, 40, 750 if dtype == "float64" else 110)):
        sweep(cpu, rng, op, rng.uniform(-span, span, SHAPE).astype(dtype))


@pytest.mark.parametrize("dtype", WIDE[:2])
@pytest.mark.parametrize("op", ["atan2", "remainder"])
def test_angles_and_remainders_hold_their_bounds(cpu, rng, dtype, op):
    sweep(cpu, rng, op, scattered(rng, dtype, SHAPE), scattered(rng, dtype, SHAPE))
    sweep(cpu, rng, op, ordinary(rng, dtype, SHAPE, 30), ordinary(rng, dtype, SHAPE))


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("op", ["divide", "multiply"])
def test_quotients_and_products_hold_their_bounds(cpu, rng, dtype, op):
    sweep(cpu, rng, op, scattered(rng, dtype, SHAPE), scattered(rng, dtype, SHAPE))
    sweep(cpu, rng, op, ordinary(rng, dtype, SHAPE), ordinary(rng, dtype, SHAPE))


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("where", ["any base", "tiny exponents", "near one", "whole exponents"])
def test_powers_hold_their_bounds(cpu, rng, dtype, where):
    x, y = scattered(rng, dtype, SHAPE), ordinary(rng, dtype, SHAPE)
    if where == "tiny exponents":
        y = ordinary(rng, dtype, SHAPE, 1e5) * 1e-5
    elif where == "near one":
        x, y = 1 + ordinary(rng, dtype, SHAPE) * 1e-5, y * 3e4
    elif where == "whole exponents":
        x, y = ordinary(rng, dtype, SHAPE, 30), rng.integers(-6, 7, SHAPE).astype(dtype)
    sweep(cpu, rng, "pow", x if dtype in COMPLEX or where == "whole exponents" else abs(x), y)


@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("exponent", [2, 3, -1, 0.5, -0.5])
def test_the_short_forms_of_powers_hold_their_bounds(cpu, rng, dtype, exponent):
    x = np.concatenate([scattered(rng, dtype, (120,)), ordinary(rng, dtype, (80,), 30)])
    sweep(cpu, rng, "pow", x, exponent)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mode", ["trunc", "floor"])
def test_rounded_quotients_are_right_on_either_side_of_an_integer(cpu, rng, dtype, mode):
    format = FORMATS[dtype]
    y = scattered(rng, dtype, (300,))
    whole = np.round(ordinary(rng, "float64", y.shape, 2.0 ** (format.digits + 2)))
    with np.errstate(all="ignore"):
        near = (y.astype(np.float64) * whole).astype(format.numpy)
    bits = near.view(f"i{near.itemsize}")
    x = np.stack([bits - 1, bits, bits + 1]).view(format.numpy)
    assert_within_bound(cpu, Case("divide", (x, y), {"rounding_mode": mode}), at_least=900)


def assert_near_double(got, expected, ulps):
    """A double's own error is far below a unit of these dtypes, so it can stand for the exact."""
    format = FORMATS[got.dtype.name]
    got = got.astype(np.float64)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))
    top = 2.0 ** (format.max_exponent + 1)
    got, expected = (np.nan_to_num(np.clip(each, -top, top)) for each in (got, expected))
    exponents = np.frexp(np.clip(abs(expected), format.smallest_normal, format.largest))[1]
    assert np.max(abs(got - expected) / np.ldexp(1.0, exponents - format.digits)) <= ulps


@pytest.mark.parametrize("op", ["exp", "log"])
@np.errstate(all="ignore")
def test_the_float32_series_hold_over_all_floats(cpu, rng, op):
    near = rng.uniform(*{"exp": (-105, 90), "log": (0.5, 2)}[op], DENSE).astype(np.float32)
    for x in (scattered(rng, "float32", DENSE), near):
        assert_near_double(cpu.run(op, x), getattr(np, op)(x.astype(np.float64)), 1)


def test_a_shifted_exp_does_not_round_its_difference(cpu, rng):
    x, y = (rng.uniform(low, high, DENSE).astype(np.float32) for low, high in ((-2, 2), (-90, 105)))
    assert_near_double(cpu.run("shifted_exp", x, y), np.exp(x.astype(np.float64) - y), 1)


@pytest.mark.parametrize("op", FUNCTIONS)
@np.errstate(all="ignore")
def test_the_float32_functions_hold_over_all_floats(cpu, rng, op):
    shape = (DENSE[0] // 8,)
    near = [rng.uniform(-span, span, shape) for span in SPANS.get(op, (2, 110))]
    x = np.concatenate([finite(rng, "float32", shape), *near], dtype=np.float32)
    assert_near_double(cpu.run(op, x), FUNCTIONS[op](x.astype(np.float64)), 4)


@pytest.mark.parametrize("spread", [1.00001, 1.5, 1e38])
@np.errstate(all="ignore")
def test_float32_powers_hold_for_results_of_every_size(cpu, rng, spread):
    x = abs(ordinary(rng, "float32", DENSE, spread))
    y = (rng.uniform(-152, 130, DENSE) / np.log2(x.astype(np.float64))).astype(np.float32)
    outs = cpu.backward("pow", x, y, return_out=True)
    x, y = x.astype(np.float64), y.astype(np.float64)
    power = x**y
    assert_near_double(outs["out"], power, 1)
    finite = np.isfinite(y)
    assert_near_double(outs["x"][finite], (y * power / x)[finite], 9)
    assert_near_double(outs["y"][finite], (power * np.log(x))[finite], 9)


@pytest.mark.parametrize("dtype", HALVES)
@np.errstate(all="ignore")
def test_every_16_bit_value_is_computed_wider_and_rounded_once(cpu, rng, dtype):
    x = np.arange(2**16, dtype=np.uint16).view(FORMATS[dtype].numpy)
    y = rng.permutation(x)
    unary = [(op, (x,)) for op in ("exp", "log", "sqrt", "sgn", "abs")]
    for op, operands in unary + [(op, (x, y)) for op in ("divide", "pow", "multiply", "subtract")]:
        wide = cpu.backward(op, *(each.astype(np.float32) for each in operands), return_out=True)
        expected = {name: each.astype(x.dtype) for name, each in wide.items()}
        assert_same_bits(cpu.backward(op, *operands, return_out=True), expected)
