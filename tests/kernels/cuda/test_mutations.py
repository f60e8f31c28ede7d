"""The tests bite: each mutant is one edit of what NVRTC is given, and a test that it must fail."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest

from opwire_core import dtypes
from opwire_core.errors import OpwireError
from opwire_kernels import disk_cache
from tests.kernels.cuda import (
    test_backend,
    test_copies,
    test_indexing,
    test_large_tensors,
    test_reductions,
    test_regions,
    test_scan_range,
    test_scans,
)
from tests.kernels.cuda.emulation.interpreter import LaunchError
from tests.kernels.cuda.emulation.stand_in import Nvrtc
from tests.kernels.cuda.targets import EmulatedTarget
from tests.sweep import sampled, swept


class Mutant(NamedTuple):
    old: str
    """Replaced wherever it stands, in a header or in a kernel's own source."""
    new: str
    test: Callable


def in_layout(layout):
    test = test_scans.test_products_and_their_gradients_are_exact_in_every_layout
    return partial(test, layout=layout)


ROWS, CUT = in_layout("rows of several warps"), in_layout("few columns, cut")
SMALL, LOOPED = in_layout("a small tensor"), in_layout("rows that a block loops over")
NEAR_TWO = partial(test_scans.test_mantissas_near_two_do_not_pile_up, dtype="float32")
RANGE = partial(
    test_scan_range.test_products_and_their_gradients_come_back_into_range,
    dtype="float32",
    length=4500,
)
DOUBLE_RANGE = partial(RANGE, dtype="float64", length=120)
SUM_RANGE = partial(
    test_scan_range.test_a_running_sum_comes_back_into_range, dtype="float64", length=120
)
FAR_EXPONENT = test_scan_range.test_an_exponent_may_grow_without_limit_and_come_back
MANY_TILES = test_scans.test_mantissas_do_not_pile_up_over_hundreds_of_tiles
MANY_LINES = test_large_tensors.test_a_scan_reaches_the_last_of_billions_of_lines
INFINITE_RECURRENCE = test_scans.test_a_recurrence_takes_infinities_one_element_at_a_time
SCANNED_TIES = partial(test_scans.test_a_16_bit_result_is_rounded_once, half=dtypes.float16)
INFINITIES = test_scans.test_infinities_and_nans_spread_as_they_do_one_element_at_a_time
TIES = partial(
    test_regions.test_every_16_bit_value_is_read_and_every_tie_rounded_once, half=dtypes.float16
)
DIVISION = test_backend.test_of_many_divisions_by_zero_the_first_step_is_reported
ONE_ELEMENT = test_regions.test_subnormals_are_kept
ROLLS = partial(test_copies.test_every_width_is_rolled_across_packs_and_blocks, dtype="float32")
FAULTS = test_indexing.test_the_first_fault_of_a_program_is_reported_with_its_own_index
SUMS = partial(test_reductions.test_sums_are_exact_in_every_layout, layout="rows, cut")

MUTANTS = {
    "a thread's summary is not normalized": Mutant("own = own.normalize();", "", NEAR_TWO),
    "the carry is not normalized": Mutant("(all).normalize()", "(all)", NEAR_TWO),
    "the stage is too short": Mutant("ITEMS - 1) + 1]", "ITEMS - 1)]", LOOPED),
    "carries are read out of bounds": Mutant("carries && exists", "carries", CUT),
    "a shuffle has half a mask": Mutant("_sync(0xffffffff", "_sync(0x0000ffff", ROWS),
    "a fault is noted by a plain store": Mutant(
        "atomicMin(&fault->number, number);", "fault->number = number;", DIVISION),
    "float16 is rounded toward zero": Mutant("cvt.rn.f16", "cvt.rz.f16", TIES),
}  # fmt: skip
"""These always run."""

MORE_MUTANTS = {
    "no barrier after staging": Mutant("__syncwarp();  // the items are", "//", SMALL),
    "no barrier before the next staging": Mutant("__syncwarp();  // the stage is", "//", SMALL),
    "no barrier before combining": Mutant("__syncthreads();  // the summaries are w", "//", SMALL),
    "no barrier after combining": Mutant("__syncthreads();  // the summaries are c", "//", SMALL),
    "a lane is left out": Mutant("RUNS >= distance", "RUNS > distance", SMALL),
    "runs join out of order": Mutant("all = earlier.then(all)", "all = all.then(earlier)", SMALL),
    "an item past the end is moved": Mutant("pitch < count", "pitch <= count", SMALL),
    "an exclusive gradient lacks its zero": Mutant("out[team.index_of(team.length)] =", "", SMALL),
    "every thread publishes": Mutant("exists && rank == 0", "exists", LOOPED),
    "a group is not normalized": Mutant("i + GROUP).normalize()", "i + GROUP)", RANGE),
    "groups are too long": Mutant("GROUP = 4;", "GROUP = 8;", RANGE),
    "a running product is not normalized": Mutant("running = running.normalize();", ";", RANGE),
    "P is not normalized": Mutant("p[i] = p[i].normalize();", ";", RANGE),
    "T is not normalized": Mutant("t = t.normalize();", ";", RANGE),
    "a chunk's summary is not normalized": Mutant("own.normalize().then(", "own.then(", MANY_TILES),
    "a zero leads a sum": Mutant("((mantissa != 0) & (gap > 0))", "(gap > 0)", RANGE),
    "a far smaller term counts": Mutant("1022ull)", "60ull)", RANGE),
    "a result is scaled too little": Mutant("-2044ll), 2044ll)", "-1022ll), 1022ll)", DOUBLE_RANGE),
    "an exponent has 32 bits": Mutant("exponent + other.exponent", "int(exponent + other.exponent)",
                                      FAR_EXPONENT),
    "large terms are not added apart": Mutant("< 0x1p900", "< 0x1p1023", SUM_RANGE),
    "an infinite weight is lost": Mutant(".mantissa + excess,", ".mantissa,", INFINITIES),
    "a later one is lost": Mutant("!isfinite(later.inner.term.mantissa)", "false", INFINITIES),
    "a recurrence uses its first factor": Mutant("FORWARD && position == 0", "FORWARD && false",
                                                 INFINITE_RECURRENCE),
    "a team's number has 32 bits": Mutant("Index(blockIdx.x) * (THREADS / ALONG)",
                                          "int(blockIdx.x * (THREADS / ALONG))", MANY_LINES),
    "an index has 32 bits": Mutant("origin + position * step", "int(origin + position * step)",
                                   MANY_LINES),
    "a half is rounded twice": Mutant("__float_as_uint(truncated) | (truncated != x)",
                                      "__float_as_uint(float(x))", SCANNED_TIES),
    "a team sums with half a mask": Mutant("xor_sync(0xffffffff", "xor_sync(0x0000ffff", SUMS),
    "a quotient lacks a term": Mutant("umulhi(n, multiplier) + n", "umulhi(n, multiplier)", ROLLS),
    "any kernel notes its index": Mutant("number) >= number)", "number) >= 0)", FAULTS),
    "the last element is left out": Mutant(" <= ", " < ", ONE_ELEMENT),
    "warps read too soon": Mutant("__syncthreads();  // every warp has w", "//", SUMS),
    "a team sums from below": Mutant("__shfl_xor_sync", "__shfl_up_sync", SUMS),
}  # fmt: skip


def plant(monkeypatch, old, new):
    """Gives a list that grows with each text that was edited."""
    create, edited = Nvrtc.createProgram, []

    def create_mutant(self, src, name, headers, include_names):
        edited.extend(text for text in (src, *map(bytes.decode, headers)) if old in text)
        headers = [header.replace(old.encode(), new.encode()) for header in headers]
        return create(self, src.replace(old, new), name, headers, include_names)

    monkeypatch.setattr(Nvrtc, "createProgram", create_mutant)
    return edited


@pytest.mark.parametrize("name", [*sampled(MUTANTS, 3), *swept(MORE_MUTANTS)])
def test_a_mutant_fails_a_test(monkeypatch, request, small_machine, fused, name):
    old, new, test = (MUTANTS | MORE_MUTANTS)[name]
    wanted = {"cpu", "monkeypatch", "rng"} & set(inspect.signature(test).parameters)
    fixtures = {each: request.getfixturevalue(each) for each in wanted}
    test(EmulatedTarget(), **fixtures)

    monkeypatch.setattr(disk_cache, "read", lambda key: None)
    edited = plant(monkeypatch, old, new)
    with pytest.raises((AssertionError, LaunchError, OpwireError)):
        test(EmulatedTarget(), **fixtures)
    assert edited
