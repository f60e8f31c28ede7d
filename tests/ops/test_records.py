import subprocess
import sys

import numpy as np
import pytest

from opwire_checker.formats import FORMATS
from opwire_checker.records import RECORDS, cases
from opwire_checker.verdict import verify
from opwire_core import dtypes, ops
from tests.sweep import swept

FIVE = [op.name for op in ops.FIVE]


def test_every_record_is_that_of_a_public_op():
    assert RECORDS.keys() <= ops.OPS.keys()


@pytest.mark.parametrize("op", RECORDS)
def test_a_quick_run_in_one_dtype_is_within_its_bounds(cpu, op):
    accepted = ops.OPS[op].accepts if ops.OPS[op].operands else [dtypes.int64]
    dtype = dtypes.float32 if dtypes.float32 in accepted else accepted[-1]
    verdicts = [verify(cpu, case) for case in cases(op, dtype=dtype.name, quick=True)]
    assert [each for each in verdicts if not each.passed] == []
    assert any(each.compared for each in verdicts)


@pytest.mark.parametrize("op", [*FIVE, *swept(op for op in RECORDS if op not in FIVE)])
def test_every_case_is_within_its_bound(cpu, op):
    verdicts = [verify(cpu, case) for case in cases(op)]
    assert [each for each in verdicts if not each.passed] == []

    answered = [each for each in verdicts if each.compared]
    # A condition is always a bool, and an op with no operand accepts no dtype.
    firsts = (x for each in answered for x in each.case.operands[op == "where" :][:1])
    accepted = {dtype.name for dtype in ops.OPS[op].accepts if ops.OPS[op].operands}
    assert answered
    assert {np.result_type(x).name for x in firsts} >= accepted
    assert any(each.case.is_backward for each in answered) == ops.OPS[op].differentiable
    tried = {name for each in answered for name in each.case.attrs}
    assert tried == {attribute.name for attribute in ops.OPS[op].attributes}


def test_the_cases_are_the_same_every_time():
    first, second = (list(cases("sgn", dtype="complex64")) for _ in range(2))
    assert [each.operands[0].tobytes() for each in first[:8]] == [
        each.operands[0].tobytes() for each in second[:8]
    ]


@pytest.mark.parametrize("op", ["sgn", "cumprod", "less"])
def test_a_quick_run_still_meets_every_dtype(op):
    firsts = {np.result_type(case.operands[0]).name for case in cases(op, quick=True)}
    assert firsts == FORMATS.keys()


@pytest.mark.parametrize("op", RECORDS)
def test_a_quick_run_has_a_row_for_each_direction_if_only_a_refusal(op):
    for is_backward in (False, True):
        assert any(case.is_backward == is_backward for case in cases(op, quick=True))


def test_the_reference_loads_none_of_the_code_that_it_checks():
    code = "import sys, opwire_checker.records; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    ours = {name.partition(".")[0] for name in loaded if name.startswith("opwire")}
    assert ours == {"opwire_checker"}
    assert {"fastapi", "llvmlite", "pydantic"}.isdisjoint(loaded)
