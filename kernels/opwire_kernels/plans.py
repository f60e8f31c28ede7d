"""Plans: the tasks of a program in order, and the buffers between them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from opwire_core.dtypes import DType, Number
from opwire_core.graph import Derived, TensorType
from opwire_kernels.tasks import Task

Slot = int
"""The number of a buffer, or of a scalar."""

Order = tuple[int, ...]
"""How a tensor that is not row-major lies in memory: its axes, from the longest stride down."""

Supports = Callable[[Task], bool]
"""A back end's answer to whether it runs an optional task. See `Backend.supports`."""


class Launch(NamedTuple):
    task: Task
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    frees: tuple[Slot, ...]
    """The slots whose last use this is."""


@dataclass(frozen=True)
class Plan:
    tensors: dict[Slot, str]
    """The inputs that are used, by name."""
    scalars: dict[Slot, tuple[Number | str | Derived, DType]]
    """Each number is a literal, the name of an input, or derived from one of those."""
    launches: tuple[Launch, ...]
    """Equal tasks are one object."""
    outputs: tuple[tuple[Slot | None, TensorType], ...]
    """An empty tensor has no slot."""
    nbytes: dict[Slot, int]
    """The size of each buffer that a task makes, and of each donated input."""
    donated: tuple[Slot, ...]
    """The inputs that the caller has given up."""
    operations: int
    orders: tuple[tuple[int, Order], ...] = ()
    """The place and the order of each output that is not row-major."""
