"""A GPU's memory, kept for reuse."""

from typing import Any

from opwire_kernels.cuda.kernel import Memory

SMALLEST = 512
"""CuPy rounds every size up to a multiple of this."""


class Pool:
    """One of CuPy's pools for each class of sizes, which are within a quarter of each other.

    A single one would cut a small tensor out of any free block, and could not give that block back
    while the tensor is stored. Its default pool also serves code that works on other streams.
    """

    def __init__(self, cuda: Any) -> None:
        self._memory = cuda.memory
        self._classes: dict[int, Any] = {}
        # Each reads CUPY_GPU_MEMORY_LIMIT, which is meant for them all together.
        self._limit: int = cuda.memory.SingleDeviceMemoryPool().get_limit()

    def malloc(self, size: int) -> Memory:
        try:
            return self._take(size)
        except self._memory.OutOfMemoryError:
            self.free_all_blocks()
            return self._take(size)

    def used_bytes(self) -> int:
        return sum(pool.used_bytes() for pool in list(self._classes.values()))

    def total_bytes(self) -> int:
        """Those in use, and those kept."""
        return sum(pool.total_bytes() for pool in list(self._classes.values()))

    def free_all_blocks(self) -> None:
        for pool in list(self._classes.values()):
            pool.free_all_blocks()

    def _take(self, size: int) -> Memory:
        last = max(size, SMALLEST) - 1
        size_class = last | (1 << last.bit_length() - 3) - 1  # all but its first three bits are set
        if size_class not in self._classes:
            self._classes.setdefault(size_class, self._memory.SingleDeviceMemoryPool())
        pool = self._classes[size_class]
        if self._limit:
            others = self.total_bytes() - pool.total_bytes()
            pool.set_limit(max(self._limit - others, 1))  # 0 would mean no limit
        return pool.malloc(size)
