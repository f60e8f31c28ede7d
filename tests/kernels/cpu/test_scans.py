"""Scans that cross the CPU's blocks and panels, in each way of mapping lines to lanes."""

import itertools

import numpy as np
import pytest

from opwire_checker.case import Case
from opwire_checker.formats import FORMATS
from opwire_checker.samples import ordinary
from opwire_kernels.cpu import CpuBackend, _sized_kernel, scans, traversals
from opwire_kernels.tasks import FUSED_SIZE
from tests.ops.expectations import assert_within_bound
from tests.programs import assert_same_bits
from tests.sweep import sampled, swept
from tests.targets import EngineTarget

rng = np.random.default_rng

LINE, PANEL, WIDEST = scans.STEPS * traversals.LANES, scans.STEPS, scans.PANEL_WIDTH
LAYOUTS = [
    *((2, length, 1) for length in (LINE - 1, LINE, LINE + 1, 2 * LINE + 2, 16386)),
    *((11, length, 1) for length in (1, 2, 3, 4, 5, 7, 8, 9, PANEL, PANEL + 1)),
    (2, 4098, 3),
    *((3, length, 9) for length in (1, 2, PANEL - 1, PANEL, PANEL + 1, PANEL + 2, 2 * PANEL + 1)),
    *((2, 3, width) for width in (7, 8, WIDEST, WIDEST + 1)),
    (3, 35, 2 * WIDEST + 500),
    (9001, 30, 1),
    (FUSED_SIZE // 3 + 5, 3, 1),
    (FUSED_SIZE // 8 + 3, 8, 1),
]


@pytest.fixture(scope="module", params=[scans.LONG_ROW, 0], ids=["as shipped", "every row as long"])
def cpu(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scans, "LONG_ROW", request.param)
        _sized_kernel.cache_clear()
        yield EngineTarget(CpuBackend(threads=3))
    _sized_kernel.cache_clear()


def by_division(x, g, exclusive, reverse):
    """The product along axis 1 and its gradient, by a formula that is exact for units."""
    if reverse:
        return [each[:, ::-1] for each in by_division(x[:, ::-1], g[:, ::-1], exclusive, False)]
    out = np.cumprod(x, 1) / (x if exclusive else 1)
    terms = g * out.conj()
    later = np.cumsum(terms[:, ::-1], 1)[:, ::-1] - (terms if exclusive else 0)
    return out, later / x.conj()


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("dtype", ["float32", *swept(["bfloat16", "complex128"])])
def test_scans_carry_across_blocks_and_panels(cpu, layout, dtype):
    units = [1, -1, 1j, -1j] if dtype == "complex128" else [1.0, -1.0]
    x, g = rng(0).choice(units, layout), rng(1).integers(-3, 4, layout)
    x_in, g_in = x.astype(FORMATS[dtype].numpy), g.astype(FORMATS[dtype].numpy)
    for exclusive, reverse in itertools.product((False, True), repeat=2):
        sweep = {"dim": 1, "exclusive": exclusive, "reverse": reverse}
        outs = cpu.backward("cumprod", x_in, grad_out=g_in, return_out=True, **sweep)
        for name, expected in zip(("out", "x"), by_division(x, g, exclusive, reverse), strict=True):
            assert (outs[name] == expected.astype(x_in.dtype)).all(), sweep


@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_product_of_int64s_wraps(cpu, reverse):
    x, way = rng(0).integers(-99, 99, (3, LINE + 13)) | 1, -1 if reverse else 1
    expected = np.cumprod(x[:, ::way], 1)[:, ::way]
    assert_same_bits(cpu.run("cumprod", x, dim=1, reverse=reverse), expected)


@pytest.mark.parametrize("shape", [(1, 300, 1), (9, 35, 1), (1, 70, 9)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_prefixes_that_leave_every_range_come_back(cpu, shape, dtype):
    format, half = FORMATS[dtype], shape[1] // 2
    x = ordinary(rng(0), dtype, shape)
    for far in 2.0**format.max_exponent / 4, 2.0**30:
        for down in 1 / far, far:
            factors = np.array([down] * half + [1 / down] * (shape[1] - half))[:, None]
            case = Case("cumprod", ((x * factors).astype(x.dtype),), {"dim": 1})
            assert_within_bound(cpu, case, at_least=x.size)
            assert_within_bound(cpu, case.backward(ordinary(rng(1), dtype, shape)), at_least=x.size)


@pytest.mark.parametrize("at", [0, 5, 8, LINE - 1, LINE, 199])
def test_an_infinite_factor_meets_the_sum_of_what_follows_it(cpu, at):
    x, g = np.ones(200), rng(0).choice([-1.0, 2.0], 200)
    x[at] = np.inf
    assert_within_bound(cpu, Case("cumprod", (x,)).backward(g), at_least=x.size)


def test_a_long_line_that_overflows_is_rescued_across_blocks(cpu):
    x = ordinary(rng(0), "float64", (LINE + 300,), spread=1.01)
    x[LINE + 100 :] = [0] + [1e200] * 199
    case = Case("cumprod", (x[::-1].copy(),), {"reverse": True})
    assert_within_bound(cpu, case.backward(), at_least=x.size - 1)


def test_a_line_that_overflows_changes_no_bit_of_its_neighbours(cpu):
    x = ordinary(rng(0), "float64", (40, 20))
    before = cpu.backward("cumprod", x, dim=0, return_out=True)
    x[:, -1] = 1e200
    after = cpu.backward("cumprod", x, dim=0, return_out=True)
    for name in before:
        assert_same_bits(after[name][:, :-1], before[name][:, :-1])


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64", "complex128"])
def test_a_rows_bits_do_not_depend_on_the_rows_beside_it(cpu, dtype):
    x = ordinary(rng(0), dtype, (19, 70))
    whole = cpu.run("cumsum", x, axis=1)
    for rows in slice(0, 1), slice(3, 10), slice(10, 19):
        assert_same_bits(cpu.run("cumsum", x[rows], axis=1), whole[rows])


@pytest.mark.parametrize(
    "dtype", sampled(["float32", "float16", "complex128", "float64", "int64"], 3)
)
@pytest.mark.parametrize("length", sampled([3, 2, 4, 7, 8], 5))
def test_very_short_rows_scan_to_the_same_bits_in_a_large_array(cpu, length, dtype):
    x = ordinary(rng(0), dtype, (FUSED_SIZE // length + 3, length))

    def scans_of(x):
        found = [cpu.run("cumprod", x, dim=1), cpu.run("cumsum", x, axis=1, reverse=True)]
        return found if dtype == "int64" else [*found, cpu.backward("cumprod", x, dim=1)["x"]]

    for whole, *halves in zip(*map(scans_of, (x, *np.array_split(x, 2))), strict=True):
        assert_same_bits(whole, np.concatenate(halves))


@pytest.mark.parametrize("layout", [(9, 10, 1), (9, 70, 1), (3, 1001, 1), (1, 70, 9)], ids=str)
def test_a_running_sum_comes_back_from_overflow_and_keeps_subnormals(cpu, layout):
    """Lines of each size lie side by side. Each is whole numbers times one power of two."""
    outer, _, inner = layout
    whole = rng(0).integers(-7, 8, layout)
    whole[:, :6] = np.array([7, 7, 7, -7, -7, -7])[:, None]
    powers = np.resize([1021, -1074, 0], (outer, 1, inner))
    with np.errstate(over="ignore"):
        expected = np.ldexp(whole.cumsum(1), powers)
    assert_same_bits(cpu.run("cumsum", np.ldexp(whole, powers), axis=1), expected)
