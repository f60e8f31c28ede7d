"""Machine instructions that Numba has no spelling for. These can be called from kernels only."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic


def _instruction(result: Any, arity: int, emit: Callable[..., Any]) -> Any:
    """A function from the code that `emit` builds. With no `result`, it has its first operand's."""

    def define(*operands: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return emit(builder, context.get_value_type(signature.return_type), *args)

        return (result or operands[0])(*operands), generate

    # Numba reads the number of operands from the signature.
    return intrinsic(
        (lambda _, a: define(a)) if arity == 1 else (lambda _, a, b, c: define(a, b, c))
    )


def _reinterpret(result: Any) -> Any:
    return _instruction(result, 1, lambda builder, to, value: builder.bitcast(value, to))


def _multiply_add(name: str) -> Any:
    def emit(builder: Any, real: Any, *args: Any) -> Any:
        function = builder.module.declare_intrinsic(name, [real], ir.FunctionType(real, [real] * 3))
        return builder.call(function, args)

    return _instruction(None, 3, emit)


float32_bits = _reinterpret(types.uint32)
float32_from_bits = _reinterpret(types.float32)
float64_bits = _reinterpret(types.int64)
float64_from_bits = _reinterpret(types.float64)

fma = _multiply_add("llvm.fma")
"""`a * b + c` with one rounding, in software if need be."""
muladd = _multiply_add("llvm.fmuladd")
"""`a * b + c`, fused where the CPU can."""

half_to_float32 = _instruction(
    types.float32,
    1,
    lambda builder, to, bits: builder.fpext(builder.bitcast(bits, ir.HalfType()), to),
)
float32_to_half = _instruction(
    types.uint16,
    1,
    lambda builder, to, value: builder.bitcast(builder.fptrunc(value, ir.HalfType()), to),
)


def has_half_instructions() -> bool:
    """Whether the two conversions above exist on the CPU that Numba compiles for."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return "+f16c" in features or binding.get_process_triple().startswith(("aarch64", "arm64"))
