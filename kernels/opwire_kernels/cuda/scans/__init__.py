"""Scans, in passes, so that no block ever waits for another. Their source is in `source/scan/`.

Where a line is one chunk, `sweep` does it all. Otherwise `summarize` reduces each chunk, a scan of
those summaries gives what is carried into each chunk, and `sweep` starts from that.
"""

from dataclasses import replace
from typing import NamedTuple

from opwire_core.dtypes import Kind
from opwire_kernels.cuda.kernel import Memory, Queue
from opwire_kernels.cuda.scans.tiling import Tiling, tile
from opwire_kernels.cuda.sources import files_by_name
from opwire_kernels.tasks import Layout, Scan

_RUNNING = "running.cu"


class _Definition(NamedTuple):
    template: str
    summary: str
    """A type of `summaries.cuh`."""
    summary_bytes: int
    """At most, for real elements. That of complex ones may take twice as many."""
    turns: tuple[bool, ...] = (False,)
    """For each carry that the sweep takes, whether it runs against the sweep."""


SCANS = {
    "cumsum": _Definition(_RUNNING, "Total", 16),
    "cumprod": _Definition(_RUNNING, "Product", 16),
    "cumprod_gradient": _Definition("cumprod_gradient.cu", "Affine", 40, turns=(False, True)),
    "recurrence": _Definition("recurrence.cu", "Affine", 40),
}


class _Passes:
    """The passes of one scan, of elements of the C++ type `element`."""

    def __init__(
        self, scan: _Definition, element: str, tiling: Tiling, reverse: bool, exclusive: bool
    ) -> None:
        summary = f"{scan.summary}<{element}>"
        constants = tiling.constants(reverse).items()
        self._source = "\n".join(
            [
                '#include "scan/summaries.cuh"',
                f"using Element = {element};",
                f"using Summary = {summary};",
                f"static_assert(sizeof(Summary) <= {scan.summary_bytes});",
                *(f"constexpr int {name} = {value};" for name, value in constants),
                files_by_name()[f"scan/{scan.template}"],
            ]
        )
        self._launch = tiling.threads, tiling.argument(reverse, exclusive)
        self._turns = scan.turns
        self._summary_bytes = tiling.chunks.size * scan.summary_bytes
        self._middle = [
            _carries(tiling.chunks, summary, scan.summary_bytes, turn)
            for turn in scan.turns
            if tiling.is_cut
        ]

        self.sources: list[str] = [self._source]
        self.sources += (source for each in self._middle for source in each.sources)
        self.workspace = 0
        if self._middle:
            self.workspace = (1 + len(scan.turns)) * self._summary_bytes + self._middle[0].workspace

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
        scan = SCANS[task.op]
        if task.dtype.kind is Kind.COMPLEX:
            scan = scan._replace(summary_bytes=2 * scan.summary_bytes)
        self.tiling = tile(task.layout, task.dtype.itemsize, looping=scan.template == _RUNNING)
        exclusive = task.exclusive and task.op != "recurrence"
        super().__init__(scan, task.dtype.name, self.tiling, task.reverse, exclusive)
        self.outputs = [(task.dtype.numpy, task.layout.size)]


def _carries(chunks: Layout, summary: str, summary_bytes: int, reverse: bool) -> _Passes:
    """From each chunk's summary, that of all the chunks before it."""
    # It is little work, so one kernel serves both directions.
    tiling = replace(tile(chunks, summary_bytes, looping=False), in_rows=False)
    scan = _Definition(_RUNNING, "Nested", summary_bytes)
    return _Passes(scan, summary, tiling, reverse, exclusive=True)
