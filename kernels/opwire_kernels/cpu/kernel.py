"""A task as the CPU runs it: a list of loops, and the buffers that those work on.

A `Kernel` is plain data. It names its machine code by `KernelSpec`s, so its memory is known before
anything is compiled.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opwire_core.dtypes import DType
from opwire_kernels.cpu.compiler import KernelSpec

FAULTS, SCRATCH = -2, -1
"""The two places in a frame that come before the task's inputs."""


class Loop(NamedTuple):
    """Independent units of work. No result depends on which thread does which unit.

    `body(table, frame, scratch, first, stop)` is machine code that does a range of units. Its
    *frame* has the address of each buffer, and `scratch` is memory for the calling thread alone.
    """

    body: KernelSpec
    table: Sequence[int]
    """The numbers that the body reads, such as lengths and strides."""
    units: int
    work: int
    """The bytes moved and operations done, in all. A core does about 2**34 in a second."""
    scratch_bytes: int = 0
    code: Mapping[int, KernelSpec] = {}
    """The places in the table that are to hold the address of some machine code."""
    is_serial: bool = False
    """Whether the units are not independent after all, so one thread must do them in order."""


class InPlace(NamedTuple):
    """Permission to put an output in the memory of an input that has the same number of bytes."""

    output: int
    input: int
    skipped_loops: int = 0
    """How many of the first loops only copy the one to the other."""


@dataclass
class Kernel:
    """Buffers are named by their place in the frame: the inputs, and then those it allocates."""

    inputs: int
    buffers: list[tuple[DType, int]] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    """The buffers that are the task's results. The others are temporaries."""
    loops: list[Loop] = field(default_factory=list)
    errors: list[Callable[[int], Exception]] = field(default_factory=list)
    """For each word at `FAULTS`, the error to raise if a loop has left a non-zero value there."""
    in_place: list[InPlace] = field(default_factory=list)

    def allocate(self, dtype: DType, size: int, *, is_output: bool) -> int:
        self.buffers.append((dtype, size))
        place = self.inputs + len(self.buffers) - 1
        self.outputs += [place] * is_output
        return place
