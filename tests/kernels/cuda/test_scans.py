"""Scans at sizes that cross warps, blocks and every pass."""

import math

import ml_dtypes
import numpy as np
import pytest

from opwire_checker.case import Case
from opwire_checker.samples import ordinary
from opwire_checker.verdict import verify
from opwire_core import dtypes
from opwire_kernels.cuda.scans import tiling
from opwire_kernels.cuda.scans.tiling import tile
from opwire_kernels.tasks import AxisLayout
from tests.kernels.cuda.lines import LAYOUTS, exact_factors, scan, small_integers
from tests.programs import assert_same_bits, step
from tests.sweep import sampled

pytestmark = pytest.mark.usefixtures("small_machine")

SWEEPS = [{"exclusive": e, "reverse": r} for e in (False, True) for r in (False, True)]
TURNS = [SWEEPS[0], SWEEPS[3]]


def both_ways(target, x, g, **sweep):
    return target.backward("cumprod", x, grad_out=g, dim=1, return_out=True, **sweep)


def assert_equal(got, expected):
    """As numbers: the sign of a zero depends on the order of a sum."""
    assert got.keys() == expected.keys()
    for name, array in expected.items():
        assert got[name].dtype == array.dtype
        np.testing.assert_array_equal(got[name].astype(complex), array.astype(complex))


def test_the_layouts_reach_every_path():
    def tiled(name, looping=True):
        return tile(AxisLayout(*LAYOUTS[name]), 4, looping=looping)

    assert not tiled("a small tensor").in_rows
    assert tiled("a small tensor").across == 1
    assert tiled("many rows of three").items == 2
    assert tiled("rows within a warp").along == 16
    assert tiled("rows of several warps").along == 128
    looped = tiled("rows that a block loops over")
    assert (looped.tiles, looped.is_cut) == (3, False)
    cut = tiled("one row, cut")
    assert (cut.tiles, cut.chunks.length) == (2, 3)
    assert tiled("a leading axis, a thread for each column").along == 1
    deep = tiled("a leading axis, with summaries of summaries", looping=False)
    assert tile(deep.chunks, 40, looping=False).is_cut


@pytest.mark.parametrize("layout", sampled(LAYOUTS, 3))
def test_products_and_their_gradients_are_exact_in_every_layout(target, cpu, rng, layout):
    shape = LAYOUTS[layout]
    x, g = exact_factors(rng, "float32", shape), small_integers(rng, "float32", shape)
    x[0, shape[1] * 2 // 3, 0] = 0
    for sweep in SWEEPS if target.is_thorough or math.prod(shape) < 10_000 else TURNS:
        assert_equal(both_ways(target, x, g, **sweep), both_ways(cpu, x, g, **sweep))


@pytest.mark.parametrize(
    "dtype", sampled([each.name for each in dtypes.FLOATS + dtypes.COMPLEX], 6)
)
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


@pytest.mark.parametrize(
    "layout", sampled(["many rows of three", "one row, cut", "few columns, cut"], 3)
)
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


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_mantissas_near_two_do_not_pile_up(target, dtype):
    """Over a thread's items, over a block's threads, over a chunk's tiles, and over chunks."""
    for shape in (1, 2048, 1), (1, 4096, 1), (2, 21_000, 1), (1, 40_000, 1):
        x = np.full(shape, 0.999, dtype)
        expected = np.cumprod(x, 1, np.float64)
        np.testing.assert_allclose(scan(target, "cumprod", x), expected, 1e-7)


def test_mantissas_do_not_pile_up_over_hundreds_of_tiles(target, monkeypatch):
    monkeypatch.setattr(tiling, "WAVES", 1)
    x = np.full((1, 2_200_000, 1), 1 - 2.0**-20, np.float32)
    assert tile(AxisLayout(*x.shape), 4, looping=True).tiles > 256
    np.testing.assert_allclose(scan(target, "cumprod", x), np.cumprod(x, 1, np.float64), 1e-7)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_running_sums_are_exact_in_every_layout(target, rng, layout):
    x = small_integers(rng, "float32", LAYOUTS[layout])
    for sweep in SWEEPS if target.is_thorough else [SWEEPS[0], SWEEPS[2]]:
        turned = np.flip(x, 1) if sweep["reverse"] else x
        sums = np.cumsum(turned, 1) - turned * sweep["exclusive"]
        expected = np.flip(sums, 1) if sweep["reverse"] else sums
        np.testing.assert_array_equal(scan(target, "cumsum", x, **sweep), expected, strict=True)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_running_sums_wrap(target, rng, dtype):
    x = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (1, 4200, 1), dtype)
    assert_same_bits(scan(target, "cumsum", x), np.cumsum(x, 1, dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_running_sum_keeps_the_infinities_of_its_input(target, dtype):
    x = np.array([1, np.inf, 2, -np.inf, 3], dtype).reshape(1, -1, 1)
    expected = [1, np.inf, np.inf, np.nan, np.nan]
    np.testing.assert_array_equal(scan(target, "cumsum", x).ravel(), expected)


@pytest.mark.parametrize("half", [dtypes.float16, dtypes.bfloat16], ids=str)
def test_a_16_bit_result_is_rounded_once(target, half):
    """The third sum is just past a tie, and a float32 would be on it."""
    gap = 1024 * float(ml_dtypes.finfo(half.numpy).eps)
    x = np.array([1024, gap / 2, 2.0**-20], half.numpy).reshape(1, 3, 1)
    assert scan(target, "cumsum", x).astype(float).ravel().tolist() == [1024, 1024, 1024 + gap]


def test_a_complex_product_starts_with_its_first_factor_unchanged(target):
    x = np.complex64([complex(np.inf, -0.0), 2]).reshape(1, 2, 1)
    assert scan(target, "cumprod", x)[:, :1].tobytes() == x[:, :1].tobytes()


def test_a_recurrence_takes_infinities_one_element_at_a_time(target, rng):
    shape = 40, 50, 1
    a, b = exact_factors(rng, "float64", shape), small_integers(rng, "float64", shape)
    a[rng.random(shape) < 0.03], a[:20, 0] = -np.inf, np.nan
    expected = np.zeros(shape)
    expected[:, 1] = b[:, 0]
    with np.errstate(invalid="ignore"):
        for j in range(1, shape[1] - 1):
            expected[:, j + 1] = b[:, j] + a[:, j] * expected[:, j]
    np.testing.assert_array_equal(scan(target, "recurrence", a, b), expected)


def test_a_nan_factor_reaches_the_gradient_through_zero_weights(target):
    x, g = np.float32([2, 3, np.nan]), np.float32([1, 0, 0])
    gradient = target.backward("cumprod", x, grad_out=g)["x"]
    np.testing.assert_array_equal(gradient, [np.nan, np.nan, 0])


def test_an_infinite_factor_keeps_the_sign_of_those_before_it(target):
    gradient = target.backward("cumprod", np.float32([1, 1, -1, np.inf]))["x"]
    assert gradient.tolist() == [-np.inf, -np.inf, np.inf, -1]


def test_infinities_and_nans_spread_as_they_do_one_element_at_a_time(target, cpu, rng):
    for shape, share in ((150, 40, 1), 0.04), ((1, 150, 40), 0.01), ((3, 4300, 1), 0.0004):
        x, g = exact_factors(rng, "float32", shape), small_integers(rng, "float32", shape)
        for array, odd in (x, [np.inf, -np.inf] * 4 + [0, np.nan]), (g, [np.inf, -np.inf, 0, 0]):
            places = rng.random(shape) < share
            array[places] = rng.choice(odd, places.sum())
        expected = both_ways(cpu, x, g)
        assert np.isinf(expected["x"]).any()
        assert_equal(both_ways(target, x, g), expected)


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
