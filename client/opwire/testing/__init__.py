"""Checking ops against exact arithmetic, with none of the code that is being checked.

- `_records.cases` gives the same seeded cases every time, from `_trials/`. A `Case` is one request.
- `_reference/` says what each must give, and how far a result may be from that.
- `_verdict.verify` sends a case to a target, such as a `Client`, and measures the reply.
- `_report` does that for whole ops, as `opwire check` does.
"""

__all__: list[str] = []
