"""The CPU kernel of each elementwise op.

It is a NumPy ufunc where that is exact and at the limit of memory, and a Numba loop elsewhere.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from opwire_core import dtypes
from opwire_core.conversion import convert
from opwire_core.dtypes import Array, DType, Kind
from opwire_kernels.cpu import complex_math, real_math
from opwire_kernels.cpu.jit import compiled, device_function, reads, writes
from opwire_kernels.cpu.storage import load, store, stored_as
from opwire_kernels.tasks import Instruction

TileFunction = Callable[..., object]
"""Takes a tile of each operand, and then the tile to write."""

_HALVES = (dtypes.float16, dtypes.bfloat16)


@dataclass(frozen=True)
class TileKernel:
    takes: tuple[DType, ...]
    gives: DType
    build: Callable[[], TileFunction]
    """Compiles if it must, so it is called only when the program runs."""
    broadcasts: bool = False
    """Whether it takes a 0-d operand, and gives the same bits as for a full one."""
    cost: int = 1
    """Time for an element, roughly, in additions."""
    temporaries: int = 0
    """Bytes for an element that it allocates while it runs."""


@device_function
def _unless_zero(x: Any, y: Any) -> Any:
    return y if x != 0 else np.float32(0)


# The real kernels of most ops, and the complex ones that NumPy gets right.
_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "negative": np.negative,
    "conj": np.conjugate,
    "abs": np.absolute,
    "sign": np.sign,
    "equal": np.equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
}

# Functions of one element, which come before the ufuncs.
_REAL = {
    "floor_divide": real_math.floor_divide,
    "trunc_divide": real_math.trunc_divide,
    "sgn": real_math.sign,
    "sign": real_math.sign,
    "unless_zero": _unless_zero,
}
_COMPLEX = {
    "multiply": complex_math.multiply,
    "divide": complex_math.divide,
    "pow": complex_math.power,
    "pow_term": complex_math.pow_term,
    "times_log": complex_math.times_log,
    "abs": complex_math.modulus,
    "sgn": complex_math.sgn,
    "unless_zero": _unless_zero,
}
_FUNCTIONS: dict[DType, dict[str, Any]] = {
    dtypes.int64: {
        "floor_divide": real_math.floor_divide_int,
        "trunc_divide": real_math.trunc_divide_int,
        "pow": real_math.pow_int,
    },
    dtypes.float32: {
        **_REAL,
        "pow": real_math.pow32,
        "pow_term": real_math.pow_term32,
        "times_log": real_math.times_log32,
        "exp": real_math.exp32,
        "log": real_math.log32,
    },
    dtypes.float64: {
        **_REAL,
        "pow": real_math.pow64,
        "pow_term": real_math.pow_term64,
        "times_log": real_math.times_log64,
    },
    dtypes.complex64: {**_COMPLEX, "sgn": complex_math.sgn64},
    dtypes.complex128: _COMPLEX,
}

# On 16-bit floats these would spend most of their time in separate passes of conversion.
_ON_HALVES = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
_SLOW = {"pow", "pow_term", "times_log", "exp", "log"}


def tile_kernel(instruction: Instruction, operands: Sequence[DType]) -> TileKernel:
    """The kernel for an instruction. The caller converts its operands and its result."""
    op, work, count = instruction.op, instruction.work, len(operands)
    if op == "cast":
        return conversion(operands[0], instruction.dtype)
    half = instruction.dtype
    if op in _ON_HALVES and half in _HALVES and {half, work, *operands} == {half, dtypes.float32}:
        return _loop_kernel(_ON_HALVES[op], tuple(operands), half)

    cost = 8 if op in _SLOW else 1
    if (work.kind is Kind.INTEGER and op in _FUNCTIONS[dtypes.int64]) or (
        work is dtypes.complex64 and (op in _SLOW or op == "sqrt")
    ):
        work = dtypes.widest(work)  # the result is the same, and there is less to compile
    gives = dtypes.real_part(work) if op == "abs" else work
    if instruction.dtype is dtypes.bool_:
        gives = dtypes.bool_
    if function := _FUNCTIONS.get(work, {}).get(op):
        return _loop_kernel(function, (work,) * count, gives, cost)
    return TileKernel((work,) * count, gives, lambda: _UFUNCS[op], broadcasts=count == 2, cost=cost)


def zero_divisors(op: str, x: Array, y: Array) -> bool:
    """Whether an integer kernel would divide by zero."""
    return bool(((x == 0) & (y < 0)).any()) if op == "pow" else not y.all()


def conversion(source: DType, target: DType) -> TileKernel:
    if source is not target and {source, target} in ({half, dtypes.float32} for half in _HALVES):
        return _loop_kernel(operator.pos, (source,), target)
    # NumPy's own cast is ours too, except toward integers, reals and 16-bit floats.
    plain = source is target or (source.kind <= target.kind and not {source, target} & {*_HALVES})
    if plain:
        return TileKernel((source,), target, lambda: _copy, broadcasts=True)
    return TileKernel((source,), target, lambda: _convert, temporaries=48)


def _copy(x: Array, out: Array) -> None:
    np.copyto(out, x, casting="unsafe")


def _convert(x: Array, out: Array) -> None:
    np.copyto(out, convert(x, dtypes.from_numpy(out.dtype)))


def _loop_kernel(
    function: Any, takes: tuple[DType, ...], gives: DType, cost: int = 2
) -> TileKernel:
    return TileKernel(takes, gives, partial(_compile_loop, function, takes, gives), cost=cost)


@cache
def _compile_loop(function: Any, takes: tuple[DType, ...], gives: DType) -> TileFunction:
    views = [stored_as(dtype) for dtype in (*takes, gives)]
    loop = _SQUARING_LOOPS.get(function) or _loop(function, len(takes))
    machine_code = compiled(loop, *map(reads, views[:-1]), writes(views[-1]))
    if not {*takes, gives} & {*_HALVES}:
        return machine_code
    return lambda *tiles: machine_code(*map(np.ndarray.view, tiles, views))


def _loop(function: Any, arity: int) -> Callable[..., None]:
    def unary(a: Array, out: Array) -> None:
        for i in range(out.size):
            store(out, i, function(load(a, i)))

    def binary(a: Array, b: Array, out: Array) -> None:
        for i in range(out.size):
            store(out, i, function(load(a, i), load(b, i)))

    def quaternary(a: Array, b: Array, c: Array, d: Array, out: Array) -> None:
        for i in range(out.size):
            out[i] = function(a[i], b[i], c[i], d[i])

    loops: dict[int, Callable[..., None]] = {1: unary, 2: binary, 4: quaternary}
    loops[arity].__qualname__ = function.__name__
    return loops[arity]


@device_function
def _all_equal(tile: Array, value: float) -> bool:
    if tile[0] != value:
        return False
    equal = True
    for i in range(tile.size):
        equal &= tile[i] == np.float32(value)
    return equal


def _pow32_loop(x: Array, y: Array, out: Array) -> None:
    if _all_equal(y, 2):
        for i in range(out.size):
            out[i] = x[i] * x[i]
    else:
        for i in range(out.size):
            out[i] = real_math.pow32(x[i], y[i])


def _pow_term32_loop(c: Array, x: Array, y: Array, n: Array, out: Array) -> None:
    if _all_equal(y, n[0] + 1):
        for i in range(out.size):
            out[i] = _unless_zero(c[i], c[i] * x[i])
    else:
        for i in range(out.size):
            out[i] = real_math.pow_term32(c[i], x[i], y[i], n[i])


# Squares are the commonest powers. These loops give the same bits as the general ones, sooner.
_SQUARING_LOOPS: dict[Any, Callable[..., None]] = {
    real_math.pow32: _pow32_loop,
    real_math.pow_term32: _pow_term32_loop,
}
