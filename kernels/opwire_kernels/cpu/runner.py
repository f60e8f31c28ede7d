"""The Python around one run of a compiled plan: allocating its blocks, and calling machine code.

A kernel that passes over a few megabytes pushes the interpreter out of the caches, and each call or
lookup here then costs several times as much. So a `Runner` is given everything ready-made.
"""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opwire_core.dtypes import Array
from opwire_kernels.backend import Claim, StopCheck, claim_nothing, no_room
from opwire_kernels.cpu.builtin_functions import Builtin
from opwire_kernels.cpu.compiler import Code
from opwire_kernels.cpu.dispatch import FAULTED, FAULTS_AT
from opwire_kernels.cpu.kernel import Kernel
from opwire_kernels.plans import Slot

NO_MEMORY = np.empty(0, np.uint8)
"""A block that is not allocated. Empty buffers lie in the arena, even in a plan that has none."""

_Donated = dict[Slot, tuple[int, np.dtype[Any]]]
"""The block of each donated input that is written over, and the dtype of what it holds then."""
Segment = tuple[list[tuple[int, Callable[[], Array]]], _Donated | None, int, list[int]]
"""The blocks to allocate, each with its allocator; any inputs to claim; the address just past the
last command; and the blocks to free. A plain tuple unpacks fastest.
"""


class Compiled(NamedTuple):
    """A kernel, with its loops in the form that machine code reads: see `dispatch`."""

    kernel: Kernel
    descriptors: "array[int]"
    code: list[Code]
    """The code whose addresses the descriptors hold."""


@dataclass(slots=True)
class Runner:
    blocks: list[Array]
    state: "array[int]"
    """These are what each run's blocks and state start as."""
    inputs: list[tuple[int, int]]
    """For each input: its key in what `run` is given, and the number of its block."""
    results: list[tuple[Any, int]]
    """For each result: its key in what `run` returns, and the number of its block."""
    segments: list[Segment]
    run_commands: Builtin
    team: Callable[[], int] | None
    """Gives the workers, if the plan has loops to share."""
    peak_bytes: int
    kernels: Sequence[Compiled]
    tables: Sequence["array[int]"]
    """These are only kept alive, since the state has their addresses."""

    def run(
        self, given: Any, check_stop: StopCheck, claim: Claim = claim_nothing
    ) -> dict[Any, Array]:
        """The results by key. The inputs are `given` in a sequence, or in a mapping by slot."""
        blocks, state = self.blocks[:], self.state[:]
        address, _ = state.buffer_info()
        for place, block in self.inputs:
            blocks[block] = given[place]
        for allocates, overwrites, end, frees in self.segments:
            try:
                for block, allocate in allocates:
                    blocks[block] = allocate()
            except MemoryError:
                raise no_room(self.peak_bytes) from None
            if overwrites:
                check_stop()
                claim(overwrites)
                for slot, (block, dtype) in overwrites.items():
                    blocks[block] = given[slot].view(dtype)
            check_stop()
            while self.run_commands(address, id(blocks), end, self.team() if self.team else 0):
                if state[FAULTED]:
                    raise self._error(state)
                check_stop()
            for block in frees:
                blocks[block] = NO_MEMORY
        results = {}
        for key, block in self.results:
            results[key] = blocks[block]
        return results

    def _error(self, state: "array[int]") -> Exception:
        errors, words = self.kernels[state[FAULTED] - 1].kernel.errors, state[state[FAULTS_AT] :]
        return next(error(word) for error, word in zip(errors, words, strict=False) if word)
