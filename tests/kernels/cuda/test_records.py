"""Every op and dtype, forward and backward, against exact arithmetic and against the CPU."""

import numpy as np
import pytest

from opwire_checker.records import RECORDS, cases
from opwire_checker.verdict import verify
from opwire_core.ops import FIVE
from tests.kernels.cuda.targets import tries_every_case
from tests.kernels.cuda.test_same_bits import ELEMENTWISE
from tests.programs import assert_same_bits
from tests.sweep import swept

QUICK = ["sgn", "roll", "mean", "gather", "matmul", "argsort", "argmax_pool2d"]
"""An op of each kind. `test_same_bits.py` runs the arithmetic of all the elementwise ones."""
SOME_DTYPES = ["bool", "int8", "bfloat16", "complex64"]
EVERY_DTYPE = ["reshape", "arange", "imag"]
"""These have little to compile, and few cases."""


def chosen_cases(op, thorough):
    """Compiling takes most of the time, so a short run leaves out some dtypes."""
    if thorough or op in EVERY_DTYPE:
        return list(cases(op, quick=not thorough))
    names = SOME_DTYPES + ["float32"] * any(op == each.name for each in FIVE)
    return [case for dtype in names for case in cases(op, dtype=dtype, quick=True)]


def is_elementwise(case):
    """The gradient of an operand that was broadcast is a sum, whose order the device chooses."""
    shapes = {each.shape for each in case.operands if isinstance(each, np.ndarray)}
    return case.op in ELEMENTWISE and not (case.is_backward and len(shapes) > 1)


@pytest.mark.parametrize("op", [*QUICK, *swept(op for op in RECORDS if op not in QUICK)])
def test_every_case_is_within_its_bound_and_if_elementwise_has_the_cpus_bits(target, cpu, op):
    chosen = chosen_cases(op, tries_every_case(target))
    target.prebuild(case.send for case in chosen)
    verdicts = [verify(target, case) for case in chosen]
    assert [verdict for verdict in verdicts if not verdict.passed] == []
    assert sum(verdict.compared for verdict in verdicts) > 100
    for case in chosen:
        if is_elementwise(case) and not case.error:
            assert_same_bits(case.send(target), case.send(cpu))
