"""What a plan is cached under, and the memory that it takes there."""

import sys
from collections.abc import Sequence

from opwire_core.program import Step
from opwire_core.tracing import Signature
from opwire_kernels.planning.planner import Plan
from opwire_kernels.tasks import Region

CACHE_BYTES = 128 << 20

Key = tuple[object, ...]


def key_of(device: str, signature: Signature, steps: Sequence[Step], wanted: Sequence[str]) -> Key:
    # An integer's value decides whether it fits a dtype. A float's never changes a plan.
    inputs = tuple(
        (name, type(given).__name__, None if isinstance(given, float | complex) else given)
        for name, given in signature.items()
    )
    return device, inputs, steps, wanted


def weigh(key: Key, plan: Plan) -> int:
    """An upper estimate of the bytes that a program and its plan take, with their kernels."""
    tasks = {launch.task for launch in plan.launches}  # equal ones share a kernel
    compiled = sum(
        len(task.operands) + len(task.instructions) if isinstance(task, Region) else 1
        for task in tasks
    )
    slots = len(plan.launches) + len(plan.outputs) + len(plan.tensors) + len(plan.scalars)
    return _size(key) + 2560 * (1 + compiled) + 1024 * slots + 256 * plan.operations


def _size(value: object) -> int:
    """Measured, as callers choose how long a name, a list or an integer is."""
    return sys.getsizeof(value) + (sum(map(_size, value)) if isinstance(value, tuple) else 0)
