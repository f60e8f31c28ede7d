"""The kernel language: Python functions on typed values, which record code when they are called.

    def hypotenuse(x: Value, y: Value) -> Value:
        return sqrt(fma(x, x, y * y))

Every operation is one that IEEE 754 defines exactly, or integer arithmetic that wraps. So what is
recorded gives the same bits whether `cpu/` renders it as LLVM IR or `cuda/` as CUDA C++.
"""

from opwire_kernels.language.control import (
    Variable,
    break_if,
    call,
    loop,
    rarely,
    repeat,
    when,
)
from opwire_kernels.language.recording import Function, recording
from opwire_kernels.language.values import (
    Value,
    add_by_fma,
    any_lane,
    constant,
    floor,
    fma,
    lookup,
    maximum,
    minimum,
    multiply_by_fma,
    parameter,
    rint,
    sqrt,
    tree_leaves,
    tree_map,
    trunc,
    where,
)
