"""Running the cases of whole ops, and summing up their verdicts."""

import math
import multiprocessing
import os
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from functools import partial
from typing import Any

from opwire_checker.case import Target
from opwire_checker.formats import FORMATS
from opwire_checker.records import cases
from opwire_checker.verdict import Verdict, verify, worst
from opwire_core.errors import OpwireError

MAX_JOBS = 4
"""More would only wait for the slowest op."""


@dataclass(frozen=True)
class Row:
    op: str
    dtype: str
    direction: str
    cases: int
    failed: int
    compared: int
    worst: Verdict

    def document(self) -> dict[str, Any]:
        """The row as strict JSON."""
        error = self.worst.error
        return vars(self) | {
            "worst": {
                "error": error if math.isfinite(error) else "Infinity",
                "bound": self.worst.bound,
                "case": str(self.worst.case),
                "detail": self.worst.detail,
            }
        }


def check_ops(
    target: Target, ops: Sequence[str], quick: bool, jobs: int | None = None
) -> Iterator[list[Row]]:
    """The rows of each op, as it finishes. For more than one job, the target must be picklable.

    Jobs are processes, because the reference holds the GIL.
    """
    check = partial(_check_op, target, quick)
    jobs = min(jobs or min(os.cpu_count() or 1, MAX_JOBS), len(ops))
    if jobs == 1:
        yield from map(check, ops)
        return
    # Spawned, since a CUDA context does not survive a fork. Ctrl-C ends a job with no traceback.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(jobs, context, signal.signal, (signal.SIGINT, signal.SIG_DFL))
    try:
        longest_first = sorted(ops, key=lambda op: op != "cumprod")
        for future in as_completed([pool.submit(check, op) for op in longest_first]):
            yield future.result()
    except BrokenProcessPool:
        raise OpwireError("a process died while checking; try one op at a time") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _check_op(target: Target, quick: bool, op: str) -> list[Row]:
    rows = []
    for dtype in FORMATS:
        verdicts = [verify(target, case) for case in cases(op, dtype=dtype, quick=quick)]
        for direction, is_backward in (("forward", False), ("backward", True)):
            if own := [each for each in verdicts if each.case.is_backward == is_backward]:
                failed = sum(not each.passed for each in own)
                compared = sum(each.compared for each in own)
                rows.append(Row(op, dtype, direction, len(own), failed, compared, worst(own)))
    return rows
