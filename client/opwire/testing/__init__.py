"""Checking kernels against exact arithmetic: yours with `check`, and opwire's own.

- `_records.cases` gives the same seeded cases every time, from `_trials/`. A `Case` is one request.
- `_reference/` says what each must give, and how far a result may be from that.
- `_verdict.verify` sends a case to a target, such as a `Client`, and measures the reply.
- `_report` does that for whole ops, as `opwire check` does.
- `_search/` tries those cases and `_patterns` on a user's kernel.
"""

from opwire.testing._search.check import assert_correct, check
from opwire.testing._search.report import Finding, Report

__all__ = ["Finding", "Report", "assert_correct", "check"]
