"""Sizes that cross the CPU's tiles, blocks and panels."""

import itertools

import numpy as np
import pytest

from opwire.testing._case import Case
from opwire.testing._formats import FORMATS
from opwire.testing._samples import ordinary, scattered
from opwire_kernels.cpu import CpuBackend, regions, scans, sums
from tests.ops.expectations import assert_within_bound
from tests.programs import assert_same_bits
from tests.targets import EngineTarget

cpu = EngineTarget(CpuBackend(threads=3))
rng = np.random.default_rng

LINE, PANEL, WIDEST = scans.LINE_BLOCK, scans.PANEL_BLOCK, scans.PANEL_WIDTHS[-1]
LAYOUTS = [
    *((2, length, 1) for length in (LINE - 1, LINE, LINE + 1, 2 * LINE + 2)),
    (2, LINE + 2, 3),
    *((3, length, 9) for length in (1, 2, PANEL - 1, PANEL, PANEL + 1, PANEL + 2, 2 * PANEL + 1)),
    *((2, 3, width) for width in (7, 8, WIDEST, WIDEST + 1)),
    (3, 35, 2 * WIDEST + 500),
    (9001, 30, 1),
]


def by_division(x, g, exclusive, reverse):
    """The product along axis 1 and its gradient, by a formula that is exact for units."""
    if reverse:
        return [each[:, ::-1] for each in by_division(x[:, ::-1], g[:, ::-1], exclusive, False)]
    out = np.cumprod(x, 1) / (x if exclusive else 1)
    terms = g * out.conj()
    later = np.cumsum(terms[:, ::-1], 1)[:, ::-1] - (terms if exclusive else 0)
    return out, later / x.conj()


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "complex128"])
def test_scans_carry_across_blocks_and_panels(layout, dtype):
    units = [1, -1, 1j, -1j] if dtype == "complex128" else [1.0, -1.0]
    x, g = rng(0).choice(units, layout), rng(1).integers(-3, 4, layout)
    x_in, g_in = x.astype(FORMATS[dtype].numpy), g.astype(FORMATS[dtype].numpy)
    for exclusive, reverse in itertools.product((False, True), repeat=2):
        sweep = {"dim": 1, "exclusive": exclusive, "reverse": reverse}
        outs = cpu.backward("cumprod", x_in, grad_out=g_in, return_out=True, **sweep)
        for name, expected in zip(("out", "x"), by_division(x, g, exclusive, reverse), strict=True):
            assert (outs[name] == expected.astype(x_in.dtype)).all(), sweep


def test_a_long_line_that_overflows_is_rescued_across_blocks():
    x = ordinary(rng(0), "float64", (LINE + 300,), spread=1.01)
    x[LINE + 100 :] = [0] + [1e200] * 199
    case = Case("cumprod", (x[::-1].copy(),), {"reverse": True})
    assert_within_bound(cpu, case.backward(), at_least=x.size - 1)


def test_a_line_that_overflows_changes_no_bit_of_its_neighbours():
    x = ordinary(rng(0), "float64", (40, 20))
    before = cpu.backward("cumprod", x, dim=0, return_out=True)
    x[:, -1] = 1e200
    after = cpu.backward("cumprod", x, dim=0, return_out=True)
    for name in before:
        assert_same_bits(after[name][:, :-1], before[name][:, :-1])


@pytest.mark.parametrize(
    ("a", "b"),
    [
        *(((size,), (size,)) for size in (regions.TILE - 1, regions.TILE, regions.TILE + 1)),
        ((3, 1), (regions.TILE + 7,)),
        ((50_001, 1), (3,)),
        ((7, 1, 13, 1), (41, 1, 101)),
        ((600_001,), ()),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_broadcasts_and_their_sums_are_right_across_tiles(a, b, dtype):
    x, y = rng(0).integers(-9, 10, a), rng(1).integers(-1, 2, b)
    outs = cpu.backward("multiply", x.astype(dtype), y.astype(dtype), return_out=True)
    assert (outs["out"] == x * y).all()
    for name, own, other in (("x", x, y), ("y", y, x)):
        sources = np.arange(own.size).reshape(own.shape)
        total = np.bincount(*(each.ravel() for each in np.broadcast_arrays(sources, other)))
        assert (outs[name].ravel() == total.astype(dtype)).all()


@pytest.mark.parametrize(
    "layout", [(1, 2 * sums.BLOCK + 1, 1), (2, 600, 1100), (70_001, 5, 1), (1, 2, sums.BLOCK + 3)]
)
def test_sums_take_every_term_once(layout):
    x = rng(0).integers(-99, 100, layout, np.int8)
    assert_same_bits(cpu.run("sum", x, axis=1), x.sum(1, np.int64))
    assert_same_bits(cpu.run("sum", x.astype(np.float32), axis=1), x.sum(1).astype(np.float32))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(
    ("shape", "shifts"),
    [
        ((600_001,), [-77]),
        ((3, 200_003), [1, 5]),
        ((200_003, 3), [0, 1]),
        ((81, 83, 85), [7, 0, 9]),
    ],
)
def test_a_roll_that_threads_share_moves_every_element(shape, shifts, dtype):
    x, axes = scattered(rng(0), dtype, shape), list(range(len(shape)))
    assert_same_bits(cpu.run("roll", x, shifts=shifts, axis=axes), np.roll(x, shifts, axes))


def test_the_highest_rank_works_forward_and_backward():
    x = np.arange(1.0, 5).reshape((2,) + (1,) * 30 + (2,))
    attrs = {"roll": {"shifts": 1, "axis": 0}, "cumprod": {"dim": 0}, "sum": {"axis": [0, 31]}}
    for case in (Case("pow", (x, x[:1])), *(Case(op, (x,), attrs[op]) for op in attrs)):
        assert_within_bound(cpu, case)
        assert_within_bound(cpu, case.backward())
