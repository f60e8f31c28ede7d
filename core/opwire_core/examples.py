"""The dtypes that an op is commonly used with, worked out from its example.

They tell an operand of numbers from one of indices or truth values, with no list to keep.
"""

from functools import cache

import numpy as np

from opwire_core import dtypes, requests
from opwire_core.dtypes import DType
from opwire_core.graph import Op, TensorType
from opwire_core.program import type_of
from opwire_core.tracing import trace
from opwire_core.wire.documents import map_tensors
from opwire_core.wire.json_tensors import read_value


@cache
def usual_dtypes(op: Op) -> dict[str, DType]:
    """The dtype of each operand of the example, and that of its result under `"out"`.

    Floats, complex numbers and bare numbers count as float32 tensors, if the op takes those.
    If not, a bare number has the dtype of the first operand.
    """
    document = map_tensors(dict(op.example), read_value, op=op)
    program = requests.read_forward(op.name, document).program
    usual: dict[str, DType] = {}
    for name in program.inputs:
        value = document[name]
        is_bare = not isinstance(value, np.ndarray | bool)
        dtype = type_of(np.asarray(value)).dtype
        if (is_bare or dtype.inexact) and dtypes.float32 in op.accepts:
            dtype = dtypes.float32
        elif is_bare:
            dtype = next(iter(usual.values()), dtype)
        usual[name] = dtype
    signature = {name: TensorType(dtype, np.shape(document[name])) for name, dtype in usual.items()}
    (out,) = trace(signature, program.steps, program.fetch)
    return {**usual, "out": out.dtype}
