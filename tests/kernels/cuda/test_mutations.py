"""The tests bite: each mutant is one edit of what NVRTC is given, and a test that it must fail."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest

from opwire_core import dtypes
from opwire_core.errors import OpwireError
from opwire_kernels.cuda import disk_cache
from tests.kernels.cuda import test_backend, test_regions, test_rolls, test_scan_range, test_scans
from tests.kernels.cuda.emulation.stand_in import Nvrtc
from tests.kernels.cuda.targets import FULL_SWEEP, EmulatedTarget


class Mutant(NamedTuple):
    old: str
    """Replaced wherever it stands, in a header or in a kernel's own source."""
    new: str
    test: Callable


def in_layout(layout):
    test = test_scans.test_products_and_their_gradients_are_exact_in_every_layout
    return partial(test, layout=layout)


ROWS, CUT = in_layout("rows of several warps"), in_layout("few columns, cut")
LOOPED = in_layout("rows that a block loops over")
NEAR_TWO = partial(test_scans.test_mantissas_near_two_do_not_pile_up, dtype="float32")
RANGE = partial(
    test_scan_range.test_products_and_their_gradients_come_back_into_range,
    dtype="float32",
    length=120,
)
INFINITIES = test_scans.test_infinities_and_nans_spread_as_they_do_one_element_at_a_time
TIES = partial(
    test_regions.test_every_16_bit_value_is_read_and_every_tie_rounded_once, half=dtypes.float16
)
DIVISION = test_backend.test_of_many_divisions_by_zero_the_first_step_is_reported
BROADCASTS = partial(test_regions.test_operands_broadcast_across_packs_and_blocks, dtype="float32")
ROLLS = partial(test_rolls.test_every_width_is_rolled_across_packs_and_blocks, dtype="float32")

MUTANTS = {
    "a thread's summary is not tidied": Mutant("own = own.tidy();", "", NEAR_TWO),
    "the carry is not tidied": Mutant("carry.then(all).tidy()", "carry.then(all)", NEAR_TWO),
    "the stage is too short": Mutant("ITEMS - 1) + 1]", "ITEMS - 1)]", LOOPED),
    "carries are read out of bounds": Mutant("carries && exists", "carries", CUT),
    "a shuffle has half a mask": Mutant("_sync(0xffffffff", "_sync(0x0000ffff", ROWS),
    "a fault is noted by a plain store": Mutant(
        "atomicMin(fault, number)", "*fault = number", DIVISION),
    "float16 is rounded toward zero": Mutant("cvt.rn.f16", "cvt.rz.f16", TIES),
}  # fmt: skip
"""These always run."""

MORE_MUTANTS = {
    "a run is too long": Mutant("run >= lanes", "run >= lanes - 1", ROLLS),
    "a pack passes the end": Mutant("first + N <= size", "first < size", BROADCASTS),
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


@pytest.mark.parametrize("name", MUTANTS | MORE_MUTANTS if FULL_SWEEP else MUTANTS)
def test_a_mutant_fails_a_test(monkeypatch, request, small_machine, name):
    old, new, test = (MUTANTS | MORE_MUTANTS)[name]
    wanted = {"cpu", "rng"} & set(inspect.signature(test).parameters)
    fixtures = {each: request.getfixturevalue(each) for each in wanted}
    test(EmulatedTarget(), **fixtures)

    monkeypatch.setattr(disk_cache, "read", lambda key: None)
    edited = plant(monkeypatch, old, new)
    with pytest.raises((AssertionError, OpwireError)):
        test(EmulatedTarget(), **fixtures)
    assert edited
