"""A stand-in for `cupy.cuda.cublas`, after NVIDIA's manual. NumPy multiplies, not cuBLAS."""

import ctypes
from functools import partial

import numpy as np

PEDANTIC_MATH = 2
ALLOC_FAILED, INVALID_VALUE, EXECUTION_FAILED = 3, 7, 13


class CUBLASError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"cuBLAS error {status}")
        self.status = status


def _gemm(dtype):
    def gemm(
        self, handle, transa, transb, m, n, k, alpha, A, lda, strideA, B, ldb, strideB,
        beta, C, ldc, strideC, batchCount,
    ):  # fmt: skip
        def matrices(address, rows, columns, ld, stride, trans=0):
            """They are column-major. NumPy refuses a view that leaves its buffer."""
            rows, columns = (columns, rows) if trans else (rows, columns)
            if ld < rows or stride < 0 or max(rows, columns, ld, batchCount) >= 2**31:
                raise CUBLASError(INVALID_VALUE)
            start, data = next(each for each in blocks if 0 <= address - each[0] < each[1].size)
            strides = np.array([stride, 1, ld]) * np.dtype(dtype).itemsize
            view = np.ndarray((batchCount, rows, columns), dtype, data, address - start, strides)
            return view.swapaxes(1, 2) if trans else view

        machine = self._machine
        if machine.failure:
            raise CUBLASError(EXECUTION_FAILED)
        with machine.lock:
            blocks = list(machine.blocks.items())
        device, mode = self._handles[handle]
        machine.check(device)
        assert mode == PEDANTIC_MATH, "any other mode may be made to round its operands"
        size = np.dtype(dtype).itemsize
        factors = [np.frombuffer(ctypes.string_at(each, size), dtype)[0] for each in (alpha, beta)]
        assert factors == [1, 0]
        a, b = matrices(A, m, k, lda, strideA, transa), matrices(B, k, n, ldb, strideB, transb)
        # CuPy uses the thread's current stream, and no other is in order with our kernels.
        machine.current.stream.queue(partial(_multiply, a, b, matrices(C, m, n, ldc, strideC)))
        machine.products.append(batchCount * m * n * k)

    return gemm


@np.errstate(all="ignore")
def _multiply(a, b, c):
    c[...] = a @ b


class Cublas:
    CUBLASError = CUBLASError
    CUBLAS_OP_N, CUBLAS_OP_T = 0, 1

    def __init__(self, machine):
        self._machine, self._handles = machine, {}

    def create(self):
        self._handles[handle := len(self._handles) + 1] = [self._machine.device, 0]
        return handle

    def setMathMode(self, handle, mode):
        self._handles[handle][1] = mode

    sgemmStridedBatched = _gemm(np.float32)
    dgemmStridedBatched = _gemm(np.float64)
    cgemmStridedBatched = _gemm(np.complex64)
    zgemmStridedBatched = _gemm(np.complex128)
