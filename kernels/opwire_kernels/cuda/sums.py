"""Sums: each chunk of a line is summed, and then the line of those sums, in a fixed order."""

from opwire_core import dtypes
from opwire_kernels.cuda.kernel import Memory, Queue
from opwire_kernels.cuda.sources import instantiate
from opwire_kernels.cuda.tiling import tile
from opwire_kernels.tasks import Sum


class SumKernel:
    def __init__(self, task: Sum) -> None:
        wide = dtypes.widest(task.source)
        tiling = tile(task.layout, task.source.itemsize, looping=True)
        source = instantiate(
            "sum.cu",
            Element=task.source,
            Wide=wide if wide.inexact else "uint64",
            Result=wide if tiling.is_cut else task.dtype,
            ITEMS=tiling.items,
        )
        self._launch = source, "sum", tiling.threads, tiling.argument()
        self._partial_bytes = tiling.chunks.size * wide.itemsize
        self._rest = SumKernel(Sum(tiling.chunks, wide, task.dtype)) if tiling.is_cut else None

        self.sources: list[str] = [source, *(self._rest.sources if self._rest else ())]
        self.workspace: int = self._partial_bytes + self._rest.workspace if self._rest else 0
        self.outputs = [(task.dtype.numpy, task.layout.outer * task.layout.inner)]

    def __call__(self, queue: Queue, *inputs_then_outputs: Memory) -> None:
        x, out = inputs_then_outputs
        if self._rest is None:
            queue.call(*self._launch, x, out)
        else:
            partial = queue.allocate(self._partial_bytes)
            queue.call(*self._launch, x, partial)
            self._rest(queue, partial, out)
