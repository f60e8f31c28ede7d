"""Scans, in passes, so that no block ever waits for another.

Where a line is one chunk, `sweep` does it all. Otherwise `summarize` reduces each chunk, a scan of
those summaries gives what is carried into each chunk, and `sweep` starts from that.
"""

from collections.abc import Sequence
from typing import NamedTuple

from opwire_core import dtypes
from opwire_kernels.cuda.kernel import Memory, Queue
from opwire_kernels.cuda.sources import instantiate
from opwire_kernels.cuda.tiling import Tiling, tile
from opwire_kernels.tasks import Layout, Scan


class _Summary(NamedTuple):
    """A type of `summaries.cuh`."""

    name: str
    itemsize: int

    def define(self, template: str, **parameters: object) -> str:
        check = f"static_assert(sizeof(Summary) == {self.itemsize});\n"
        return instantiate(template, Summary=self.name, **parameters) + check


class _Passes:
    """The passes of one scan. `turns` says, for each carry that it takes, if that runs backward."""

    def __init__(
        self, source: str, tiling: Tiling, reverse: bool, summary: _Summary, turns: Sequence[bool]
    ) -> None:
        self._source, self._turns = source, turns
        self._launch = tiling.threads, tiling.argument(reverse)
        self._summary_bytes = tiling.chunks.size * summary.itemsize
        self._middle = [_carries(tiling.chunks, summary, turn) for turn in turns if tiling.is_cut]

        self.sources: list[str] = [source]
        self.workspace = 0
        if self._middle:
            self.sources += self._middle[0].sources
            self.workspace = (1 + len(turns)) * self._summary_bytes + self._middle[0].workspace

    def __call__(self, queue: Queue, *inputs_then_outputs: Memory) -> None:
        *inputs, out = inputs_then_outputs
        carries = [None] * len(self._turns)
        if self._middle:
            summaries = queue.allocate(self._summary_bytes)
            queue.call(self._source, "summarize", *self._launch, *inputs, summaries)
            carries = [queue.allocate(self._summary_bytes) for _ in self._middle]
            for scan, carry in zip(self._middle, carries, strict=True):
                scan(queue, summaries, carry)
        queue.call(self._source, "sweep", *self._launch, *inputs, *carries, out)


class ScanKernel(_Passes):
    def __init__(self, task: Scan) -> None:
        tiling = tile(task.layout, task.dtype.itemsize, looping=task.op == "cumprod")
        summary = _summary(task)
        source = summary.define(
            f"{task.op}.cu",
            Element=task.dtype,
            ITEMS=tiling.items,
            EXCLUSIVE=task.exclusive and task.op != "recurrence",
        )
        turns = (False, True) if task.op == "cumprod_gradient" else (False,)
        super().__init__(source, tiling, task.reverse, summary, turns)
        self.outputs = [(task.dtype.numpy, task.layout.size)]


def _summary(task: Scan) -> _Summary:
    wide = dtypes.widest(task.dtype)
    if not wide.inexact:
        return _Summary("Wrapping", 8)
    # Their other fields are padded to the alignment of a mantissa.
    if task.op == "cumprod":
        return _Summary(f"Scaled<{wide}>", 2 * wide.itemsize)
    return _Summary(f"Affine<{wide}>", 5 * wide.itemsize)


def _carries(chunks: Layout, summary: _Summary, reverse: bool) -> _Passes:
    tiling = tile(chunks, summary.itemsize, looping=False)
    source = summary.define("carries.cu", ITEMS=tiling.items)
    return _Passes(source, tiling, reverse, summary, turns=(False,))
