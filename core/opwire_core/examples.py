"""The dtypes that an op is commonly used with, worked out from its example.

They tell an operand of numbers from one of indices or truth values, with no list to keep.
"""

from functools import cache

import numpy as np

from opwire_core import dtypes, requests
from opwire_core.dtypes import DType, Number
from opwire_core.graph import Op, TensorType
from opwire_core.program import type_of
from opwire_core.tracing import trace
from opwire_core.wire.documents import map_tensors
from opwire_core.wire.json_tensors import read_value


@cache
def usual_dtypes(op: Op) -> dict[str, DType]:
    """The dtype of each operand of the example, and that of its result under `"out"`.

    Floats, complex numbers and bare numbers all count as float32, if the op takes that.
    """
    document = map_tensors(dict(op.example), read_value, op=op)
    program = requests.read_forward(op.name, document).program
    usual: dict[str, DType] = {}
    signature: dict[str, TensorType | Number] = {}
    for name in program.inputs:
        value = document[name]
        if isinstance(value, np.ndarray):
            dtype, shape = type_of(value)
            usual[name] = _float32_or(dtype, op) if dtype.inexact else dtype
            signature[name] = TensorType(usual[name], shape)
        else:
            dtype = dtypes.of_number(value)
            usual[name] = dtype if dtype is dtypes.bool_ else _float32_or(dtype, op)
            signature[name] = value
    (out,) = trace(signature, program.steps, program.fetch)
    return {**usual, "out": out.dtype}


def _float32_or(dtype: DType, op: Op) -> DType:
    return dtypes.float32 if dtypes.float32 in op.accepts else dtype
