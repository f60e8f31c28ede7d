"""What a plan is cached under, and the memory that it takes there."""

import sys
from collections.abc import Sequence

import numpy as np

from opwire_core.dtypes import Array, Number
from opwire_core.graph import TensorType
from opwire_core.ops.powers import LONG_EXPONENT, SHORT_EXPONENTS, pow_
from opwire_core.program import ParsedProgram, Step
from opwire_core.tracing import Signature
from opwire_kernels.planning.planner import Particulars, Plan
from opwire_kernels.tasks import Copy, Region, Task

CACHE_BYTES = 128 << 20
_CODE_BYTES = 32 << 10
"""For an instruction whose machine code may be the plan's alone."""

Key = tuple[object, ...]


def particulars_of(program: ParsedProgram) -> Particulars:
    orders, short = {}, {}
    for name, given in program.inputs.items():
        if isinstance(given, np.ndarray):
            if not given.flags.c_contiguous:
                orders[name] = memory_order(given)
        elif type(given) in (int, float) and given in SHORT_EXPONENTS:
            short[name] = given
    if short:
        exponents = {step.args[1] for step in program.steps if step.op == pow_.name}
        short = {name: number for name, number in short.items() if name in exponents}
    return Particulars(orders, short)  # type: ignore[arg-type]


def memory_order(array: Array) -> tuple[int, ...]:
    return tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))


def key_of(
    device: str,
    signature: Signature,
    particulars: Particulars,
    steps: Sequence[Step],
    wanted: Sequence[str],
) -> Key:
    inputs = [
        (name, given if type(given) is TensorType else _class_of(given))  # type: ignore[arg-type]
        for name, given in signature.items()
    ]
    return (
        device,
        steps,
        wanted,
        *inputs,
        *particulars.orders.items(),
        *particulars.exponents.items(),
    )


def _class_of(number: Number) -> str:
    """Numbers of one class trace alike, but for whether an integer dtype holds them."""
    if type(number) is not int or abs(number) < LONG_EXPONENT:
        return type(number).__name__
    return "vast" if number.bit_length() > 1023 else "long" if float(number) == number else "longer"


def weigh(key: Key, plan: Plan) -> int:
    """An upper estimate of the bytes that a program and its plan take, with their kernels."""
    tasks = {launch.task for launch in plan.launches}  # equal ones share a kernel
    slots = len(plan.launches) + len(plan.outputs) + len(plan.tensors) + len(plan.scalars)
    return _size(key) + 2560 + sum(map(_weigh_task, tasks)) + 1024 * slots + 256 * plan.operations


def _weigh_task(task: Task) -> int:
    if not isinstance(task, Region):
        return 4096 * (len(task.windows) if isinstance(task, Copy) else 2)
    inputs, instructions, outputs = task.formula
    own = sum(task.is_fused or sum(each.parameters) > 1 for each in instructions)
    return 1536 * (1 + len(inputs) + len(instructions) + len(outputs)) + _CODE_BYTES * own


def _size(value: object) -> int:
    """Measured, as callers choose how long a name, a list or an integer is."""
    return sys.getsizeof(value) + (sum(map(_size, value)) if isinstance(value, tuple) else 0)
