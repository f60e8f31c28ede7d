"""The table of public ops. Routes, schemas and the command line all derive from it.

The other ops in this package are primitives that gradients need. They never cross the wire.
"""

from opwire_core.errors import UnknownOpError, show, suggest
from opwire_core.graph import Op
from opwire_core.ops import (
    along_axes,
    arithmetic,
    choices,
    comparisons,
    elementwise,
    functions,
    indexing,
    matrices,
    movement,
    parts,
    powers,
    rounding,
    scans,
    signs,
    sums,
    windows,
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
    choices.where,
    choices.maximum,
    choices.minimum,
    choices.bitwise_and,
    choices.bitwise_or,
    choices.bitwise_xor,
    rounding.floor,
    rounding.ceil,
    rounding.round_,
    rounding.trunc,
    rounding.remainder,
    functions.log1p,
    functions.log2,
    functions.expm1,
    functions.sin,
    functions.cos,
    functions.asin,
    functions.acos,
    functions.atan2,
    functions.tanh,
    functions.sigmoid,
    functions.silu,
    functions.erf,
    functions.gelu,
    parts.imag,
    parts.complex_,
    along_axes.prod,
    along_axes.max_,
    along_axes.min_,
    along_axes.argmax,
    along_axes.argmin,
    along_axes.cumsum,
    windows.arange,
    windows.expand,
    windows.transpose,
    windows.slice_,
    windows.put_slice,
    windows.concat,
    indexing.gather,
    indexing.scatter,
    indexing.scatter_add,
    matrices.matmul,
)
OPS = {op.name: op for op in FIVE + COMPANIONS}


def lookup(name: object) -> Op:
    op = OPS.get(name) if isinstance(name, str) else None
    if op is None:
        raise UnknownOpError(f"unknown op {show(name)}; {suggest(name, OPS)}")
    return op
