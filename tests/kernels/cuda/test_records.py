"""Every op and dtype, forward and backward, against exact arithmetic."""

import pytest

from opwire_service.check import RECORDS, cases, verify


@pytest.mark.parametrize("op", RECORDS)
def test_every_case_is_within_its_bound(target, op):
    chosen = list(cases(op, quick=not target.is_thorough))
    target.prebuild(case.send for case in chosen)
    verdicts = [verify(target, case) for case in chosen]
    assert [verdict for verdict in verdicts if not verdict.passed] == []
    assert sum(verdict.compared for verdict in verdicts) > 100
