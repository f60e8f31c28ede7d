"""Scans: the state that each carries along a line, and the steps that change it.

They are written in `*` and `+`, and so run on integers, on doubles and on `Scaled` doubles alike.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from opwire_core.ops import along_axes, scans

State = Any
Elements = tuple[Any, ...]
"""An element of each operand."""


class ScanRule(NamedTuple):
    first: int
    """The state before any element."""
    apply: Callable[..., State]
    """Takes a state and the elements of a step, and gives the state after the step."""
    then: Callable[[Elements, Elements], Elements]
    """Composes an earlier and a later step into one."""
    roles: tuple[str, ...]
    """For each operand, whether it is a "factor" of the state or a "term" that is added to it."""


def _join_affine(earlier: Elements, later: Elements) -> Elements:
    return later[0] * earlier[0], later[0] * earlier[1] + later[1]


PRODUCT = ScanRule(1, operator.mul, lambda a, b: (a[0] * b[0],), ("factor",))
SUM = ScanRule(0, operator.add, lambda a, b: (a[0] + b[0],), ("term",))
RECURRENCE = ScanRule(0, lambda state, a, b: a * state + b, _join_affine, ("factor", "term"))

SCAN_RULES = {
    scans.cumprod.name: PRODUCT,
    scans.recurrence.name: RECURRENCE,
    along_axes.cumsum.name: SUM,
}
"""The gradient of `cumprod` is made of a product and a recurrence."""
