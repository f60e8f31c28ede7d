"""Sums along an axis, in blocks that depend on the shape alone."""

from collections.abc import Iterator, Sequence

import numpy as np

from opwire_core import dtypes
from opwire_core.conversion import convert
from opwire_core.dtypes import Array
from opwire_kernels.cpu.threads import Workers
from opwire_kernels.tasks import Sum

BLOCK = 1 << 18
"""About how many elements are summed at a time."""


class SumKernel:
    def __init__(self, task: Sum) -> None:
        self._task = task
        self._wide = dtypes.widest(task.source).numpy
        outer, length, inner = task.layout
        self._terms = min(length, max(256, BLOCK // inner))
        self._columns = min(inner, BLOCK // self._terms)
        self._rows = max(1, BLOCK // (self._terms * self._columns))
        spans = (outer, self._rows), (length, self._terms), (inner, self._columns)
        self._grid = tuple(-(-total // span) for total, span in spans)

    def workspace(self, threads: int) -> int:
        outer, _, inner = self._task.layout
        # The partial sums, their total, and the temporaries of rounding it.
        return (self._grid[1] + 3) * outer * inner * self._wide.itemsize

    def compile(self) -> None:
        """NumPy's own reduction does the work."""

    def __call__(self, workers: Workers, *inputs: Array) -> Sequence[Array]:
        layout = self._task.layout
        x = inputs[0].reshape(layout)
        row_blocks, term_blocks, column_blocks = self._grid
        partial = np.empty((term_blocks, layout.outer, layout.inner), self._wide)

        def worker(pieces: Iterator[slice]) -> None:
            for piece in pieces:
                rest, k = divmod(piece.start, column_blocks)
                i, j = divmod(rest, term_blocks)
                rows, columns = _span(i, self._rows), _span(k, self._columns)
                block = x[rows, _span(j, self._terms), columns]
                np.add.reduce(block, 1, self._wide, out=partial[j, rows, columns])

        workers.share(row_blocks * term_blocks * column_blocks, 1, layout.size, worker)
        with np.errstate(all="ignore"):
            total = np.add.reduce(partial, 0) if term_blocks > 1 else partial
        return [convert(total.reshape(-1), self._task.dtype)]


def _span(index: int, length: int) -> slice:
    return slice(index * length, (index + 1) * length)
