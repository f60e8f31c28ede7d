"""What to send to a server of version 0.1, in place of the ops that it lacks.

Only what the `Tensor` of that version could do has a fallback. Like that version, a fallback may
overflow on the way to a result that fits.
"""

import math
from collections.abc import Callable

from opwire._graph.scripts import Term
from opwire_core import dtypes
from opwire_core.graph import TensorType


def _mean(result: TensorType, x: Term, **attrs: object) -> Term:
    total = x.op("sum", dtype=dtypes.promote(x.dtype, dtypes.float64), **attrs)
    count = math.prod(x.shape) // max(math.prod(result.shape), 1)
    return (total / count).cast(result.dtype)


def _multiply_add(result: TensorType, *operands: Term) -> Term:
    wide = dtypes.widest(result.dtype)
    x, y, z = (each if each.is_number else each.cast(wide) for each in operands)
    if x.is_number and wide is dtypes.int64:
        x = z * 0 + x  # Two bare numbers would be multiplied as floats.
    return (x * y + z).cast(result.dtype)


FALLBACKS: dict[str, Callable[..., Term]] = {"mean": _mean, "multiply_add": _multiply_add}
