"""The real functions against mpmath, where their ways of working change and their tails end."""

import math

import mpmath
import numpy as np
import pytest

from opwire_kernels.arithmetic import gaussians
from tests.programs import assert_same_bits

HALF_OCTAVES = [math.log(2) * (k + 0.5) for k in (-2, -1, 0, 1)]
UNDERFLOWS = [-17, -87.4, -103.5, -108, -708.4, -745, -751]
FUNCTIONS = {
    "log1p": (mpmath.log1p, [-0.999, math.sqrt(0.5) - 1, math.sqrt(2) - 1, 2**24, 2**53, 2**100]),
    "log2": (lambda x: mpmath.log(x, 2), [math.sqrt(0.5), 1, math.sqrt(2), 2**-126]),
    "expm1": (mpmath.expm1, [*HALF_OCTAVES, 2**-60, -17, -40, 88.6, 709]),
    "tanh": (mpmath.tanh, [*(x / 2 for x in HALF_OCTAVES), 8.3, 18.4, 20]),
    "sigmoid": (mpmath.sigmoid, [*HALF_OCTAVES, *UNDERFLOWS, 17]),
    "silu": (lambda x: x * mpmath.sigmoid(x), [*HALF_OCTAVES, *UNDERFLOWS, 17]),
    "asin": (mpmath.asin, [-0.999, -0.5, 0.5, 0.999]),
    "acos": (mpmath.acos, [-0.999, -0.5, 0.5, 0.999]),
    "erf": (mpmath.erf, [-1, 1, 3.9, 6]),
    "gelu": (lambda x: x * mpmath.ncdf(x), [-1, -3, -4, -13.2, -14.3, -37.6, -38.5, 5]),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", FUNCTIONS)
def test_a_function_is_within_4_ulp_around_its_seams_and_among_subnormals(cpu, op, dtype):
    (exact, seams), info = FUNCTIONS[op], np.finfo(dtype)
    nearby = 1 + np.random.default_rng(0).uniform(-1e-3, 1e-3, 24)
    tiny = float(info.smallest_subnormal) * 3.0 ** np.arange(info.nmant)
    x = np.concatenate([np.outer(seams, nearby).ravel(), tiny]).astype(dtype)
    with mpmath.workprec(100):
        for given, got in zip(x.tolist(), cpu.run(op, x).tolist(), strict=True):
            right = exact(mpmath.mpf(given))
            if abs(right) > float(info.max):
                assert got == math.inf
            else:
                exponent = max(mpmath.frexp(right)[1] - 1, info.minexp)
                assert abs(got - right) <= mpmath.ldexp(4, exponent - info.nmant), given


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_result_that_underflows_keeps_its_sign(cpu, dtype):
    tiny = np.finfo(dtype).tiny
    factors = np.array([-tiny, 0.5, tiny, -1, -1], dtype)
    assert_same_bits(cpu.run("cumprod", factors), np.cumprod(factors))
    far = np.array([-800], dtype)
    for op, zero in {"exp": 0.0, "sigmoid": 0.0, "silu": -0.0, "gelu": -0.0}.items():
        assert_same_bits(cpu.run(op, far), np.array([zero], dtype))


@pytest.mark.parametrize(("far", "degree", "bound"), [(15, 10, 2**-25), (39, 23, 2**-54)])
def test_the_polynomial_of_the_normal_tail_is_within_half_an_ulp(far, degree, bound):
    coefficients = gaussians._tail_coefficients(far, degree)
    with mpmath.workprec(100):
        for a in (far * share**2 for share in mpmath.linspace(0, 1, 200)):
            flattened = 2 * (1 + a) * mpmath.exp(a * a / 2) * mpmath.ncdf(-a)
            terms = (c * ((a - 4) / (a + 4)) ** k for k, c in enumerate(coefficients))
            assert abs(1 + sum(terms) - flattened) < bound
