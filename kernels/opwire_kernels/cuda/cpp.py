"""The kernel language as CUDA C++. Each value is one number, and each thread runs on its own."""

import math
from collections.abc import Iterator, Sequence

from opwire_core.dtypes import DType, bfloat16, float16, float32, float64, int32, int64
from opwire_kernels.language.recording import Function, Statement

_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*", "shift_left": "<<"}
"""Integers do these unsigned, since C++ leaves the overflow of signed ones undefined."""
_OPERATORS = _WRAPPING | {
    "divide": "/",
    "quotient": "/",
    "remainder": "%",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shift_right": ">>",
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
    "not_equal": "!=",
}
_FUNCTIONS = {name: name for name in ("fma", "sqrt", "floor", "trunc", "rint")} | {"abs": "fabs"}
_EXPRESSIONS = {
    "negate": "-{0}",
    "add_by_fma": "{0} + {1}",
    "multiply_by_fma": "{0} * {1}",
    "select": "{0} ? {1} : {2}",
    "get": "{0}",
    "any_lane": "{0}",
}
_CASTS = {
    ("view", int32, float32): "__int_as_float",
    ("view", float32, int32): "__float_as_int",
    ("view", int64, float64): "__longlong_as_double",
    ("view", float64, int64): "__double_as_longlong",
    ("convert", float16, float32): "half_to_float",
    ("convert", float32, float16): "float_to_half",
}
"""The conversions that C++ has no cast for."""
_BLOCKS = {
    "when": "if ({0}) {{",
    "rarely": "if (__builtin_expect({0}, 0)) {{",
    "repeat": '_Pragma("unroll 1") while (true) {{',
}
_COMMANDS = {"set": "{0} = {1};", "break": "if ({0}) break;"}


def render(kernel: Function) -> str:
    """A source with one kernel, and once each the functions and tables that it needs.

    Beside the language's own, a statement may be an `expression` or a `command`, whose `attr` is
    C++ with a field for each argument. A parameter may have a C++ type of its own there.
    """
    return _Renderer().source(kernel)


def type_of(dtype: DType) -> str:
    return "uint16" if dtype in (float16, bfloat16) else dtype.name


def _name(x: Statement) -> str:
    if x.op != "constant":
        return f"v{x.number}"
    if x.dtype in (float32, float64) and math.isfinite(x.attr):
        return f"({float(x.attr).hex()}{'f' * (x.dtype is float32)})"
    bits = int.from_bytes(x.attr.tobytes(), "little")
    if x.dtype in (float32, float64):
        return f"{_CASTS['view', int32 if x.dtype is float32 else int64, x.dtype]}({bits:#x}u)"
    return f"{type_of(x.dtype)}({bits:#x}u)"


def _parameters(function: Function) -> str:
    return ", ".join(f"{x.attr or type_of(x.dtype)} {_name(x)}" for x in function.parameters)


class _Renderer:
    def __init__(self) -> None:
        self._lines = ['#include "intrinsics.cuh"']
        self._defined: dict[object, str] = {}

    def source(self, kernel: Function) -> str:
        head = f'extern "C" __global__ void __launch_bounds__(THREADS) {kernel.name}'
        body = list(self._body(kernel.body))
        return "\n".join([*self._lines, f"{head}({_parameters(kernel)}) {{", *body, "}\n"])

    def _body(self, body: Sequence[Statement], indent: str = "  ") -> Iterator[str]:
        for x in body:
            args = list(map(_name, x.args))
            if x.op in _BLOCKS:
                yield indent + _BLOCKS[x.op].format(*args)
                yield from self._body(x.attr, indent + "  ")
                yield indent + "}"
            elif x.op in _COMMANDS or x.op == "command":
                yield indent + _COMMANDS.get(x.op, x.attr).format(*args)
            elif x.op == "variable":
                yield f"{indent}{type_of(x.dtype)} {_name(x)};"
            else:
                type = "auto" if x.op in ("call", "expression") else type_of(x.dtype)
                yield f"{indent}const {type} {_name(x)} = {self._expression(x, args)};"

    def _expression(self, x: Statement, args: Sequence[str]) -> str:
        if x.op in _WRAPPING and not x.dtype.inexact:
            args = [f"{'uint64' if x.dtype is int64 else 'uint32'}({arg})" for arg in args]
        if x.op in _OPERATORS:
            return f" {_OPERATORS[x.op]} ".join(args)
        if x.op in _FUNCTIONS:
            return f"{_FUNCTIONS[x.op]}{'f' * (x.dtype is float32)}({', '.join(args)})"
        if x.op in ("view", "convert"):
            return f"{_CASTS.get((x.op, x.args[0].dtype, x.dtype), type_of(x.dtype))}({args[0]})"
        if x.op == "lookup":
            return f"{self._table(x.attr)}[{args[0]}]"
        if x.op == "call":
            return f"{self._subroutine(x.attr)}({', '.join(args)})"
        if x.op == "result":
            return f"{args[0]}.r{x.attr}"
        template: str = x.attr if x.op == "expression" else _EXPRESSIONS[x.op]
        return template.format(*args)

    def _table(self, table: tuple[float, ...]) -> str:
        if table not in self._defined:
            name = self._defined[table] = f"table{len(self._defined)}"
            numbers = ", ".join(float(each).hex() for each in table)
            self._lines.append(f"__device__ const float64 {name}[] = {{{numbers}}};")
        return self._defined[table]

    def _subroutine(self, function: Function) -> str:
        if function not in self._defined:
            name = self._defined[function] = f"{function.name}_{len(self._defined)}"
            body = list(self._body(function.body))  # which first defines what it calls
            fields = (f"{type_of(x.dtype)} r{n};" for n, x in enumerate(function.results))
            self._lines += [
                f"struct {name}_results {{ {' '.join(fields)} }};",
                f"static __noinline__ {name}_results {name}({_parameters(function)}) {{",
                *body,
                f"  return {{{', '.join(map(_name, function.results))}}};",
                "}",
            ]
        return self._defined[function]
