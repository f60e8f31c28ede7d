"""What a task becomes, and the forms in which its kernels take their arguments."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from opwire_core.dtypes import Array
from opwire_core.errors import OpwireError
from opwire_kernels.cuda.blas import Gemm

THREADS = 256
"""In every block, as in `indexing.cuh`."""
WARP = 32
WIDEST_ACCESS = 16
"""The most bytes that a thread can load or store at once."""

Memory = Any
"""A CuPy `MemoryPointer`, which owns what it points to."""

Fault = Callable[[int], OpwireError]
"""Makes the error for what a kernel has noted, from the index at fault if there is one."""


class Queue(Protocol):
    """A program's way to the device. Work is done later, in order."""

    def allocate(self, nbytes: int) -> Memory:
        """Memory that may be dropped as soon as the last kernel to use it is queued."""

    def call(self, source: str, name: str, threads: int, *arguments: object) -> None:
        """Launch the kernel `name` of `source`, on at least this many threads."""

    def multiply(self, gemm: Gemm) -> None: ...

    def pace(self, share: float) -> None:
        """Long work is to follow. Past a total share of 1, it waits and checks for a stop."""

    def watch(self, faults: Sequence[Fault]) -> tuple[Memory, np.uint32]:
        """Where a kernel is to note one of these, and the number that the first goes by."""


class CudaKernel(Protocol):
    @property
    def sources(self) -> Iterable[str]:
        """All that it calls. They hold no sizes, so tasks of many shapes share them."""

    @property
    def workspace(self) -> int: ...

    @property
    def outputs(self) -> Sequence[tuple[np.dtype[Any], int]]:
        """The dtype and size of each."""

    def __call__(self, queue: Queue, *inputs_then_outputs: Memory) -> None: ...


def divisor(value: int, bits: int = 64) -> tuple[int, int, int]:
    """A `Divisor`.

    `n // value == ((n * multiplier >> bits) + n) >> shift`, if n has fewer bits.
    """
    shift = (value - 1).bit_length()
    return value, (((1 << shift) - value) << bits) // value + 1, shift


def struct(fields: Iterable[int]) -> Array:
    """A C struct of 64-bit integers. CuPy passes an array of one element by value."""
    words = np.array(list(fields), np.uint64)
    return words.view(f"V{words.nbytes}")


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
