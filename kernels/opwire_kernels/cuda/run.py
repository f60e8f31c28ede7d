"""One program's use of a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwire_core.dtypes import Array
from opwire_core.errors import LimitExceededError, OutOfMemoryError
from opwire_kernels.backend import StopCheck
from opwire_kernels.cuda.blas import Gemm
from opwire_kernels.cuda.gpu import Gpu
from opwire_kernels.cuda.kernel import THREADS, CudaKernel, Fault, Memory, ceil_div
from opwire_kernels.cuda.transfers import Transfers

_NO_FAULT = 0xFFFFFFFF


@dataclass(frozen=True, eq=False, slots=True)
class DeviceBuffer:
    """It may outlive its program, and be used or dropped by any thread."""

    memory: Memory
    dtype: np.dtype[Any]
    size: int

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class CudaRun:
    """The engine's `Run`, and the kernels' `Queue`."""

    def __init__(self, gpu: Gpu, transfers: Transfers, check_stop: StopCheck) -> None:
        self._gpu, self._transfers, self._checkpoint = gpu, transfers, check_stop
        self._is_pending = False
        self._functions: set[Any] = set()
        """Those in the queue, whose modules must stay loaded whatever the cache evicts."""
        self._watched: list[Fault] = []
        self._fault: DeviceBuffer | None = None
        """The `Fault` of `intrinsics.cuh`."""
        self._backlog = 0.0

    def upload(self, array: Array) -> DeviceBuffer:
        buffer = self._buffer(array.dtype, array.size)
        self._transfers.upload(array, buffer.memory, self._checkpoint)
        return buffer

    def launch(
        self, kernel: CudaKernel, inputs: Sequence[DeviceBuffer | Array]
    ) -> Sequence[DeviceBuffer]:
        outputs = [self._buffer(dtype, size) for dtype, size in kernel.outputs]
        values = (*inputs, *outputs)
        kernel(self, *(each.memory if isinstance(each, DeviceBuffer) else each for each in values))
        return outputs

    def finish(self, fetch: Sequence[DeviceBuffer]) -> Sequence[Array]:
        fault = self._download(self._fault) if self._fault else None
        arrays = [self._download(buffer) for buffer in fetch]
        self.wait()
        if fault is not None and fault[0] != _NO_FAULT:
            raise self._watched[int(fault[0])](int(fault[1]))
        return arrays

    def wait(self) -> None:
        if self._is_pending:
            self._transfers.wait()
            self._functions.clear()
            self._is_pending = False

    def allocate(self, nbytes: int) -> Memory:
        if nbytes > self._gpu.capacity:
            raise LimitExceededError(
                f"a tensor of {nbytes} bytes can never fit the {self._gpu.capacity} of "
                f"{self._gpu.name}; send smaller tensors, or check what they broadcast to"
            )
        return self._gpu.pool.malloc(nbytes)

    def call(self, source: str, name: str, threads: int, *arguments: object) -> None:
        function = self._gpu.modules.function(source, name)
        self._functions.add(function)
        # A grid may have 2**31 - 1 blocks, which is more threads than any GPU has bytes.
        function((ceil_div(threads, THREADS),), (THREADS,), arguments, stream=self._gpu.stream)

    def multiply(self, gemm: Gemm) -> None:
        try:
            self._gpu.blas.multiply(gemm)
        except OutOfMemoryError:  # cuBLAS takes its memory outside the pool
            self._gpu.pool.free_all_blocks()
            self._gpu.blas.multiply(gemm)

    def pace(self, share: float) -> None:
        if self._backlog and self._backlog + share > 1:
            self.wait()
            self._checkpoint()
            self._backlog = 0
        self._backlog += share
        self._is_pending = True

    def watch(self, faults: Sequence[Fault]) -> tuple[Memory, np.uint32]:
        if self._fault is None:
            self._fault = self.upload(np.array([_NO_FAULT, 0], np.int64))
        first = len(self._watched)
        self._watched += faults
        return self._fault.memory, np.uint32(first)

    def _buffer(self, dtype: np.dtype[Any], size: int) -> DeviceBuffer:
        buffer = DeviceBuffer(self.allocate(size * dtype.itemsize), dtype, size)
        self._is_pending = True
        return buffer

    def _download(self, buffer: DeviceBuffer) -> Array:
        array = np.empty(buffer.size, buffer.dtype)
        self._is_pending = True
        self._transfers.download(buffer.memory, array, self._checkpoint)
        return array
