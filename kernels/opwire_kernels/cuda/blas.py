"""cuBLAS, which is loaded only when a program first needs it."""

import threading
from typing import Any, NamedTuple

import numpy as np

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.errors import DeviceUnavailableError, OpwireError, OutOfMemoryError

_PEDANTIC_MATH = 2
"""The mode that rules out TF32 and every other shortcut. CuPy has no name for it."""
_NO_MEMORY = 3
_ROUTINES = {
    dtypes.float32: "sgemmStridedBatched",
    dtypes.float64: "dgemmStridedBatched",
    dtypes.complex64: "cgemmStridedBatched",
    dtypes.complex128: "zgemmStridedBatched",
}


class Matrices(NamedTuple):
    """A batch of them in device memory. Strides count elements."""

    address: int
    line_stride: int
    batch_stride: int
    is_transposed: bool = False
    """Whether its lines are columns, and not rows."""


class Gemm(NamedTuple):
    """`out = x @ y`, for each of `batch` matrices."""

    dtype: DType
    batch: int
    rows: int
    depth: int
    columns: int
    x: Matrices
    y: Matrices
    out: Matrices


class Blas:
    def __init__(self, cuda: Any, stream: Any) -> None:
        self._cuda, self._stream = cuda, stream
        self._handle: int | None = None
        self._lock = threading.Lock()

    def multiply(self, gemm: Gemm) -> None:
        try:
            cublas = self._cuda.cublas
        except ImportError:
            raise DeviceUnavailableError(
                "matmul on a GPU needs cuBLAS, which does not load; install opwire with the extra "
                "cuda12 or cuda13, whichever matches the driver"
            ) from None
        try:
            # Each of CuPy's calls moves the handle to the thread's current stream.
            with self._lock, self._stream:
                self._queue(cublas, gemm)
        except cublas.CUBLASError as error:
            self._stream.synchronize()  # which tells if the context is broken
            if error.status == _NO_MEMORY:
                raise OutOfMemoryError(f"the GPU has no room just now: {error}") from None
            raise OpwireError(f"cuBLAS failed: {error}") from error

    def _queue(self, cublas: Any, gemm: Gemm) -> None:
        """cuBLAS takes our rows for columns, so it is asked for `out.T = y.T @ x.T`."""
        if self._handle is None:
            handle = cublas.create()
            cublas.setMathMode(handle, _PEDANTIC_MATH)
            self._handle = handle
        dtype, batch, rows, depth, columns, x, y, out = gemm
        turns = (
            cublas.CUBLAS_OP_T if each.is_transposed else cublas.CUBLAS_OP_N for each in (y, x)
        )
        one, zero = np.ones(1, dtype.numpy), np.zeros(1, dtype.numpy)
        getattr(cublas, _ROUTINES[dtype])(
            *(self._handle, *turns, columns, rows, depth),
            *(one.ctypes.data, *y[:3], *x[:3], zero.ctypes.data, *out[:3], batch),
        )
