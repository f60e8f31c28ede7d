"""Choosing the loop for a scan, and sharing its lines among threads."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
import numpy as np

from opwire_core import dtypes
from opwire_core.dtypes import Array
from opwire_core.graph import Shape
from opwire_kernels.cpu import scan_loops, scan_rescue
from opwire_kernels.cpu.jit import INT, compiled, reads, writes
from opwire_kernels.cpu.storage import stored_as
from opwire_kernels.cpu.threads import Workers
from opwire_kernels.tasks import Scan

LINE_BLOCK = 4096
PANEL_BLOCK = 16
PANEL_WIDTHS = range(8, 1025)
"""Fewer lines than this, side by side, do not fill the vector lanes."""

_Loop = Callable[..., None]

# For single lines, for panels, and for lines that overflowed.
_LOOPS: dict[str, tuple[_Loop, _Loop | None, _Loop | None]] = {
    "cumprod": (scan_loops.product_lines, scan_loops.product_panels, scan_rescue.product),
    "cumprod_gradient": (
        scan_loops.gradient_lines,
        scan_loops.gradient_panels,
        scan_rescue.gradient,
    ),
    "recurrence": (scan_loops.recurrence_lines, None, None),
}


class ScanKernel:
    def __init__(self, task: Scan) -> None:
        outer, length, inner = task.layout
        self._lines = outer * inner
        self._geometry = length, inner, int(task.exclusive), int(task.reverse)
        self._arity = 1 if task.op == "cumprod" else 2
        self._view, self._wide = stored_as(task.dtype), dtypes.widest(task.dtype).numpy
        if not task.dtype.inexact:  # unsigned, so that overflow wraps
            self._view, self._wide = np.dtype(f"u{task.dtype.itemsize}"), np.dtype(np.uint64)

        self._loop, panels, self._rescue = _LOOPS[task.op]
        self._line_scratch = (1, min(length, LINE_BLOCK)), (1, length // LINE_BLOCK + 1)
        self._scratch: tuple[Shape, Shape] = self._line_scratch
        self._grain = 1
        if panels and inner >= PANEL_WIDTHS.start:
            self._loop, width = panels, min(inner, PANEL_WIDTHS[-1])
            self._scratch = (PANEL_BLOCK + 1, width), (length // PANEL_BLOCK + 1, width)
            if self._arity == 1:
                self._scratch = (1, width), (1, 1)
        if inner > 1:
            self._grain = min(inner, 64)  # threads keep off each other's cache lines

    def workspace(self, threads: int) -> int:
        elements = sum(map(math.prod, self._scratch + 2 * self._line_scratch))
        pieces = -(-self._lines // self._grain)
        return self._lines + min(threads, pieces) * elements * self._wide.itemsize

    def compile(self) -> None:
        self._machine_code = self._compiled(self._loop)

    def __call__(self, workers: Workers, *inputs: Array) -> Sequence[Array]:
        out = workers.memory.empty(inputs[0].size, inputs[0].dtype)
        overflowed = np.zeros(self._lines, np.bool_)
        arguments = (
            *(each.view(self._view) for each in (*inputs, out)),
            overflowed,
            self._geometry,
        )

        def worker(pieces: Iterator[slice]) -> None:
            scratch = [np.empty(shape, self._wide) for shape in self._scratch]
            for lines in pieces:
                self._machine_code(*arguments, lines.start, lines.stop, *scratch)
                if self._rescue and overflowed[lines].any():
                    mantissas = [np.empty(shape, self._wide) for shape in self._line_scratch]
                    exponents = [np.empty(each.size, np.int64) for each in mantissas]
                    rescue = self._compiled(self._rescue, *[writes(exponents[0].dtype)] * 2)
                    rescue(*arguments, lines.start, lines.stop, *mantissas, *exponents)

        work = 2 * out.size
        piece = workers.piece(self._lines, work)
        if self._grain > 1:  # long rows of a panel keep the prefetcher going
            piece = max(piece, min(self._scratch[0][1], -(-self._lines // workers.pool.threads)))
        workers.share(self._lines, -(-piece // self._grain) * self._grain, work, worker)
        return [out]

    def _compiled(self, loop: _Loop, *more: Any) -> _Loop:
        return compiled(
            loop,
            *[reads(self._view)] * self._arity,
            writes(self._view),
            writes(np.dtype(np.bool_)),
            numba.types.UniTuple(INT, 4),
            INT,
            INT,
            *[writes(self._wide, rank=2)] * 2,
            *more,
        )
