"""Every op and dtype, forward and backward, against exact arithmetic."""

import pytest

from opwire.testing._records import RECORDS, cases
from opwire.testing._verdict import verify
from opwire_core.ops import FIVE

EVERY_DTYPE = [*(op.name for op in FIVE), "reshape"]  # reshape has no kernel to compile
SOME_DTYPES = ["bool", "int8", "bfloat16", "complex64"]


def chosen_cases(op, thorough):
    """Compiling takes most of the time, so a short run spares the companions some dtypes."""
    if thorough or op in EVERY_DTYPE:
        return list(cases(op, quick=not thorough))
    return [case for dtype in SOME_DTYPES for case in cases(op, dtype=dtype, quick=True)]


@pytest.mark.parametrize("op", RECORDS)
def test_every_case_is_within_its_bound(target, op):
    chosen = chosen_cases(op, target.is_thorough)
    target.prebuild(case.send for case in chosen)
    verdicts = [verify(target, case) for case in chosen]
    assert [verdict for verdict in verdicts if not verdict.passed] == []
    assert sum(verdict.compared for verdict in verdicts) > 100
