"""The table of public ops. Routes, schemas and the command line all derive from it.

The other ops in this package are primitives that gradients need. They never cross the wire.
"""

from opwire_core.errors import UnknownOpError, show, suggest
from opwire_core.graph import Op
from opwire_core.ops import (
    arithmetic,
    comparisons,
    elementwise,
    movement,
    powers,
    scans,
    signs,
    sums,
)

FIVE: tuple[Op, ...] = (arithmetic.divide, powers.pow_, scans.cumprod, signs.sgn, movement.roll)
COMPANIONS: tuple[Op, ...] = (
    arithmetic.add,
    arithmetic.subtract,
    arithmetic.multiply,
    arithmetic.multiply_add,
    sums.sum_,
    sums.mean,
    powers.exp,
    powers.log,
    powers.sqrt,
    signs.abs_,
    signs.sign,
    arithmetic.conj,
    movement.reshape,
    elementwise.cast,
    movement.detach,
    comparisons.equal,
    comparisons.less,
    comparisons.less_equal,
)
OPS = {op.name: op for op in FIVE + COMPANIONS}


def lookup(name: object) -> Op:
    op = OPS.get(name) if isinstance(name, str) else None
    if op is None:
        raise UnknownOpError(f"unknown op {show(name)}; {suggest(name, OPS)}")
    return op
