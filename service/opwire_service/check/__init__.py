"""Checking ops against exact arithmetic, with none of the code that is being checked.

    for case in cases("divide", "pow"):      # with no names, every op
        verdict = verify(target, case)
        assert verdict.passed, verdict       # names the case, the element, its error and its bound

- A `Target` is anything with the `run` and `backward` of `opwire.Client`.
- `cases` gives the same seeded cases every time. Under `quick=True` it tries fewer layouts and
  mixes of dtypes; every op still meets every dtype.
- A `Case` is one request, forward or backward. Make your own to try other sizes or values:
  `Case("cumprod", (x,), {"dim": 0})`, and `.backward(grad_out)` of that. `ordinary` and `scattered`
  draw arrays for it. The reference takes some tens of microseconds an element.
- A `Verdict` holds the `error` of the element that comes nearest its `bound`, both in units in the
  last place. `worst` picks among verdicts in the same way.

Where the contract promises nothing, as when an intermediate value of a gradient leaves the range
of its dtype, the reference accepts any value. `Verdict.compared` counts the other elements.
"""

from opwire_service.check.case import Case, Target
from opwire_service.check.formats import FORMATS
from opwire_service.check.records import RECORDS, cases
from opwire_service.check.samples import ordinary, scattered
from opwire_service.check.verdict import Verdict, verify, worst

__all__ = [
    "FORMATS",
    "RECORDS",
    "Case",
    "Target",
    "Verdict",
    "cases",
    "ordinary",
    "scattered",
    "verify",
    "worst",
]
