"""Scans and sums at sizes that cross warps, blocks and every pass."""

import math

import numpy as np
import pytest

from opwire.testing._case import Case
from opwire.testing._formats import FORMATS
from opwire.testing._samples import ordinary
from opwire.testing._verdict import verify
from opwire_core import dtypes
from opwire_kernels.cuda.tiling import tile
from opwire_kernels.tasks import Layout
from tests.programs import assert_same_bits, step

pytestmark = pytest.mark.usefixtures("small_machine")

# Each is scanned along its middle axis.
LAYOUTS = {
    "many rows of three": (300, 3, 1),
    "rows within a warp": (21, 100, 1),
    "rows of several warps": (5, 700, 1),
    "rows that a block loops over": (2, 4500, 1),
    "one row, cut": (1, 11_000, 1),
    "few columns, short": (50, 5, 3),
    "few columns, cut": (1, 2100, 3),
    "a leading axis, short": (2, 5, 70),
    "a leading axis, a thread for each column": (1, 19, 520),
    "a leading axis, with summaries of summaries": (1, 2200, 17),
}
SWEEPS = [{"exclusive": e, "reverse": r} for e in (False, True) for r in (False, True)]
TURNS = [SWEEPS[0], SWEEPS[3]]


def exact_factors(rng, dtype, shape):
    """Powers of two whose running products stay small, so that every order gives the same bits."""
    heights = rng.integers(-2, 3, shape)
    units = [1, -1, 1j, -1j] if "complex" in dtype else [1, -1]
    factors = 2.0 ** np.diff(heights, axis=1, prepend=0) * rng.choice(units, shape)
    return factors.astype(FORMATS[dtype].numpy)


def small_integers(rng, dtype, shape):
    return rng.integers(-3, 4, shape).astype(FORMATS[dtype].numpy)


def both_ways(target, x, g, **sweep):
    return target.backward("cumprod", x, grad_out=g, dim=1, return_out=True, **sweep)


def assert_equal(got, expected):
    """As numbers: the sign of a zero depends on the order of a sum."""
    assert got.keys() == expected.keys()
    for name, array in expected.items():
        assert got[name].dtype == array.dtype
        np.testing.assert_array_equal(got[name].astype(complex), array.astype(complex))


def test_the_layouts_reach_every_path():
    def tiling(name, looping=True):
        return tile(Layout(*LAYOUTS[name]), 4, looping=looping)

    assert tiling("many rows of three").items == 2
    assert tiling("rows within a warp").along == 16
    assert tiling("rows of several warps").along == 128
    looped = tiling("rows that a block loops over")
    assert (looped.tiles, looped.is_cut) == (3, False)
    cut = tiling("one row, cut")
    assert (cut.tiles, cut.chunks.length) == (2, 3)
    assert tiling("a leading axis, a thread for each column").along == 1
    deep = tiling("a leading axis, with summaries of summaries", looping=False)
    assert tile(deep.chunks, 40, looping=False).is_cut


@pytest.mark.parametrize("layout", LAYOUTS)
def test_products_and_their_gradients_are_exact_in_every_layout(target, cpu, rng, layout):
    shape = LAYOUTS[layout]
    x, g = exact_factors(rng, "float32", shape), small_integers(rng, "float32", shape)
    x[0, shape[1] * 2 // 3, 0] = 0
    for sweep in SWEEPS if target.is_thorough or math.prod(shape) < 10_000 else TURNS:
        assert_equal(both_ways(target, x, g, **sweep), both_ways(cpu, x, g, **sweep))


@pytest.mark.parametrize("dtype", [each.name for each in dtypes.FLOATS + dtypes.COMPLEX])
def test_every_dtype_goes_through_every_pass(target, cpu, rng, dtype):
    for shape in LAYOUTS.values() if target.is_thorough else [(1, 4200, 1)]:
        x, g = exact_factors(rng, dtype, shape), small_integers(rng, dtype, shape)
        wide = [each.astype(dtypes.widest(dtypes.parse(dtype)).numpy) for each in (x, g)]
        expected = {name: each.astype(x.dtype) for name, each in both_ways(cpu, *wide).items()}
        assert_equal(both_ways(target, x, g), expected)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("layout", ["one row, cut", "few columns, cut"])
def test_integer_products_wrap(target, rng, dtype, layout):
    x = rng.integers(-1000, 1000, LAYOUTS[layout]).astype(dtype) | 1
    assert_same_bits(target.run("cumprod", x, dim=1), np.cumprod(x, 1, dtype))


@pytest.mark.parametrize("layout", ["many rows of three", "one row, cut", "few columns, cut"])
@pytest.mark.parametrize("sweep", TURNS, ids=str)
def test_second_derivatives_are_exact(target, cpu, rng, layout, sweep):
    shape = LAYOUTS[layout]
    inputs = {name: small_integers(rng, "float64", shape) for name in "gk"}
    inputs["x"] = exact_factors(rng, "float64", shape)
    steps = [
        step("cumprod", "x", out="p", dim=1, **sweep),
        step("grad", "p", "x", "g", out="dx"),
        step("grad", "dx", "x", "k", out="ddx"),
        step("grad", "dx", "g", "k", out="ddg"),
    ]
    program = steps, inputs, ["ddx", "ddg"]
    assert_equal(target.execute(*program), cpu.execute(*program))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_rounding_over_several_blocks_is_within_the_bound(target, rng, dtype):
    x, g = (ordinary(rng, dtype, (2100,), spread=1.1) for _ in range(2))
    case = Case("cumprod", (x,))
    for each in case, case.backward(g):
        verdict = verify(target, each)
        assert verdict.passed, verdict
        assert verdict.compared == x.size


def test_partial_products_far_out_of_range_do_no_harm(target):
    x = np.full(5000, 2.0**600)
    x[0] = 0
    assert not target.run("cumprod", x).any()
    x[1] = 0
    assert target.backward("cumprod", x)["x"].tolist() == [1] + [0] * 4999

    swings = np.tile([2.0**-1000, 2.0**1000, 2.0**1000, 2.0**-1000], 1250)
    assert_same_bits(target.run("cumprod", swings), np.cumprod(swings))


def test_an_infinite_factor_keeps_the_sign_of_those_before_it(target):
    gradient = target.backward("cumprod", np.float32([1, 1, -1, np.inf]))["x"]
    assert gradient.tolist() == [-np.inf, -np.inf, np.inf, -1]


def test_infinities_and_nans_spread_as_they_do_one_element_at_a_time(target, cpu, rng):
    for shape, share in ((150, 40, 1), 0.04), ((1, 150, 40), 0.01), ((3, 2300, 1), 0.0007):
        x, g = exact_factors(rng, "float32", shape), small_integers(rng, "float32", shape)
        for array, odd in (x, [np.inf, -np.inf] * 4 + [0, np.nan]), (g, [np.inf, -np.inf, 0, 0]):
            places = rng.random(shape) < share
            array[places] = rng.choice(odd, places.sum())
        expected = both_ways(cpu, x, g)
        assert np.isinf(expected["x"]).any()
        assert_equal(both_ways(target, x, g), expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sums_are_exact_in_every_layout(target, rng, layout):
    for dtype in ["float32", "int8"] + ["bfloat16", "complex128"] * target.is_thorough:
        x = small_integers(rng, dtype, LAYOUTS[layout])
        exact = x.astype(dtypes.widest(dtypes.parse(dtype)).numpy).sum(1)
        expected = exact if dtype == "int8" else exact.astype(x.dtype)
        assert_same_bits(target.run("sum", x, axis=1), expected)


def test_a_sum_is_carried_wide_from_one_pass_to_the_next(target):
    x = np.ones(11_000, np.float32)
    x[0], x[-1] = 2.0**40, -(2.0**40)
    assert target.run("sum", x) == 10_998


def test_results_repeat_to_the_bit(target, rng):
    shape = (1 << 22,) if target.is_hardware else (7000,)
    inputs = {"x": ordinary(rng, "float64", shape, spread=1.001)}
    steps = [
        step("cumprod", "x", out="p"),
        step("sum", "p", out="loss"),
        step("grad", "loss", "x", out="dx"),
    ]
    first, *others = (target.execute(steps, inputs, ["p", "loss", "dx"]) for _ in range(4))
    for other in others:
        assert_same_bits(other, first)
