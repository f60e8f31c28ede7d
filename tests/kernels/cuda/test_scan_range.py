"""No scan overflows or underflows on the way: a result that fits is given, and others are ±inf."""

from itertools import accumulate
from typing import Any, NamedTuple

import ml_dtypes
import mpmath
import numpy as np
import pytest

from opwire_core import dtypes
from tests.kernels.cuda.lines import scan
from tests.sweep import sampled

pytestmark = pytest.mark.usefixtures("small_machine")

INEXACT = ["float32", "float16", "bfloat16", "float64", "complex64", "complex128"]
mp = mpmath.MPContext()
mp.prec = 120


class Exact(NamedTuple):
    """A number of any size, and what each of its parts would be if no terms cancelled."""

    value: Any
    sizes: tuple

    @classmethod
    def of(cls, number):
        value = mp.mpc(complex(number))
        return cls(value, (abs(value.real), abs(value.imag)))

    def __add__(self, other):
        (a, b), (c, d) = self.sizes, other.sizes
        return Exact(self.value + other.value, (a + c, b + d))

    def __mul__(self, other):
        (a, b), (c, d) = self.sizes, other.sizes
        return Exact(self.value * other.value, (a * c + b * d, a * d + b * c))


def cumsum(x):
    return list(accumulate(x))


def cumprod(x):
    return list(accumulate(x, Exact.__mul__))


def recurrence(a, b):
    steps = zip(a[:-1], b[:-1], strict=True)
    return list(accumulate(steps, lambda c, step: step[1] + step[0] * c, initial=Exact.of(0)))


def cumprod_gradient(x, g):
    steps = zip(x[:0:-1], g[-2::-1], strict=True)
    suffixes = list(accumulate(steps, lambda s, step: step[1] + step[0] * s, initial=g[-1]))
    prefixes = [Exact.of(1), *cumprod(x)[:-1]]
    return [p * s for p, s in zip(prefixes, reversed(suffixes), strict=True)]


def assert_within_bound(target, definition, *lines):
    """Each part is a rounding of a number within 2**-52 of its size for each element."""
    got = scan(target, definition.__name__, *(line.reshape(1, -1, 1) for line in lines)).ravel()
    expected = definition(*([Exact.of(each) for each in line] for line in lines))
    info, fitting = ml_dtypes.finfo(got.dtype), 0
    largest, eps, least = (mp.mpf(float(x)) for x in (info.max, info.eps, info.smallest_subnormal))
    for at, (result, (value, sizes)) in enumerate(zip(map(complex, got), expected, strict=True)):
        for part, exact, size in zip(
            (result.real, result.imag), (value.real, value.imag), sizes, strict=True
        ):
            slack = size * len(got) * 2**-52 + (abs(exact) * eps + least) / 2
            if np.isinf(part):
                assert exact * int(np.sign(part)) + slack > largest, (at, part, exact)
            else:
                assert abs(part - exact) <= slack, (at, part, exact)
                fitting += abs(exact) > 10 * slack
    return fitting


def wandering(rng, dtype, length):
    """Factors whose running product goes far out of range on both sides, and keeps coming back."""
    info = ml_dtypes.finfo(dtype)
    low, high = np.log2(float(info.smallest_subnormal)), np.log2(float(info.max)) - 0.01
    factors, height = [], 0
    while len(factors) < length:
        for goal in rng.choice([-1, 1]) * rng.choice([1, 3, 12, 40]) * high, 0:
            for _ in range(int(abs(goal - height) / high) + rng.integers(2, 6)):
                power = np.clip(goal - height + rng.normal(0, 2), low, high)
                factors.append(np.array(2.0**power * rng.choice([-1, 1])).astype(info.dtype))
                height += np.log2(abs(float(factors[-1])))
    real = np.array(factors[:length])
    if real.dtype == dtype:
        return real
    # Mostly along an axis, or the sizes of the parts would soon be far above their values.
    slopes = 2.0 ** rng.uniform(2 * low, -6, length) * rng.choice([0, 1, -1], length)
    return ((real + 1j * real * slopes) * rng.choice([1, 1j], length)).astype(dtype)


@pytest.fixture
def rng():
    """The same on every target, since how many results fit depends on the draw."""
    return np.random.default_rng(1)


def dtype_of(name):
    return dtypes.parse(name).numpy


def sizes(names):
    """A line for one warp, and one that is cut into chunks. A short run spares most the second."""
    cases = [(name, 120) for name in names] + sampled([(name, 4500) for name in names], len(names))
    return pytest.mark.parametrize(("dtype", "length"), cases)


@sizes(INEXACT)
@np.errstate(under="ignore")
def test_products_and_their_gradients_come_back_into_range(target, rng, dtype, length):
    x = wandering(rng, dtype_of(dtype), length)
    assert assert_within_bound(target, cumprod, x) > length / 20
    last_alone = np.where(np.arange(length) == length - 1, x, 0).astype(x.dtype)
    sparse = np.where(rng.random(length) < 0.5, rng.permutation(x), 0).astype(x.dtype)
    ends_in_range = np.flatnonzero(abs(np.cumsum(np.log2(abs(x.astype(complex))))) < 4)[-1]
    seed_there = (np.arange(length) == ends_in_range).astype(x.dtype)
    fitting = [assert_within_bound(target, cumprod_gradient, x, g) for g in (last_alone, sparse)]
    assert sum(fitting) + assert_within_bound(target, cumprod_gradient, x, seed_there) > length / 20


@sizes(["float64", "complex128"])
@np.errstate(under="ignore")
def test_a_recurrence_comes_back_into_range(target, rng, dtype, length):
    a = wandering(rng, dtype_of(dtype), length)
    first_alone = np.where(np.arange(length) == 0, a, 0)
    assert assert_within_bound(target, recurrence, a, first_alone) > length / 20
    a[rng.random(length) < 0.05] = 0
    assert assert_within_bound(target, recurrence, a, rng.permutation(a)) > length / 20


@sizes(INEXACT)
def test_a_running_sum_comes_back_into_range(target, rng, dtype, length):
    largest = float(ml_dtypes.finfo(dtype_of(dtype)).max)
    swings = np.resize(np.repeat([1, -1, -1, 1], 5), length) * rng.uniform(0.97, 1, length)
    for size in largest, largest / 4:
        x = swings * size * (1 - 0.5j if "complex" in dtype else 1)
        assert assert_within_bound(target, cumsum, x.astype(dtype_of(dtype))) > length / 50


@pytest.mark.parametrize(
    ("op", "x", "expected"),
    [
        ("cumprod", [2.0**-700] * 2 + [2.0**700] * 2, [2.0**-700, 0, 2.0**-700, 1]),
        ("cumprod", [-1e300, 1e300, 0], [-1e300, -np.inf, -0.0]),
        ("cumprod", [1e200 + 1e200j] * 2, [1e200 + 1e200j, complex(0, np.inf)]),
        ("cumprod", [1, 2.0**1000 + 2.0**-1000 * 1j, 2.0**1000],
         [1, 2.0**1000 + 2.0**-1000 * 1j, complex(np.inf, 1)]),
        ("cumsum", [1e308, 1e308, -1e308, -1e308, 5e-324], [1e308, np.inf, 1e308, 0, 5e-324]),
    ],
)  # fmt: skip
def test_known_answers(target, op, x, expected):
    assert scan(target, op, np.reshape(x, (1, -1, 1))).ravel().tolist() == expected


def test_an_exponent_may_grow_without_limit_and_come_back(target):
    steps = 2_200_000 if target.is_thorough else 5000  # the first takes it past 32 bits
    x = np.repeat([2.0**1000, 2.0**-1000], steps).reshape(1, -1, 1)
    products = scan(target, "cumprod", x).ravel()
    assert np.isinf(products[1:-2]).all()
    assert products[-2:].tolist() == [2.0**1000, 1]
