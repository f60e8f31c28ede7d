"""What the `Tensor` API itself costs: recording an op, a long graph, assignments, the import."""

import multiprocessing
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import opwire
from benchmarks.measure import (
    MiB,
    Row,
    interleaved,
    ms,
    peak_resident,
    reset_peak,
    resident,
    seconds,
)

DATA = [1.0, 2.0, 3.0, 4.0]
CALLS = 2_000
WRITES = 10_000
SHORT, LONG = 10_000, 100_000


def rows() -> Iterator[Row]:
    yield _recording()
    yield from _long_graph()
    yield from _assignments()
    yield _importing()


def _recording() -> Row:
    import torch

    def dividing(x: Any, y: Any) -> Callable[[], None]:
        def work() -> None:
            for _ in range(CALLS):
                x / y

        return work

    ours, theirs = interleaved(
        dividing(opwire.to_tensor(DATA, stop_gradient=False), opwire.to_tensor(DATA)),
        dividing(torch.tensor(DATA, requires_grad=True), torch.tensor(DATA)),
        rounds=25,
    )
    note = f"{ours / CALLS * 1e6:.2f} µs against {theirs / CALLS * 1e6:.2f} µs"
    return Row("Recording x / y, against PyTorch's eager time", ours / theirs, note, at_most=3)


def _long_graph() -> Iterator[Row]:
    # A fresh process for each, so that neither finds memory or plans that the other has left.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        (short_time, short_memory), (long_time, long_memory) = pool.map(_cost, (SHORT, LONG))
    name = f"From {SHORT:,} to {LONG:,} ops, recorded, differentiated and read"
    note = f"{ms(short_time)} and {ms(long_time)}"
    yield Row(f"{name}: time", long_time / short_time, note, at_most=20)
    note = f"{short_memory / MiB:.0f} MiB and {long_memory / MiB:.0f} MiB"
    yield Row(f"{name}: added memory", long_memory / short_memory, note, at_most=13)


def _cost(ops: int) -> tuple[float, int]:
    with opwire.connect(""):
        _chain(10)
        before = resident()
        reset_peak()
        return seconds(partial(_chain, ops)), peak_resident() - before


def _chain(ops: int) -> None:
    x = y = opwire.to_tensor(DATA, stop_gradient=False)
    for _ in range(ops // 2):
        y = y**1.00001 / 1.00001
    opwire.fetch(y, *opwire.grad(y, x))


def _assignments() -> Iterator[Row]:
    def of_numbers(side: int) -> None:
        x = opwire.zeros([side, side])
        for n in range(WRITES):
            x[n % 100, n // 100] = n
        x.sum().item()

    def with_a_gradient() -> None:
        w, x = opwire.ones([WRITES], requires_grad=True), opwire.zeros([WRITES])
        for n in range(WRITES):
            x[n] = w[n] * 2
        opwire.fetch(x, *opwire.grad(x, w))

    with opwire.connect(""):
        small, large = interleaved(partial(of_numbers, 100), partial(of_numbers, 2000), rounds=3)
        name = f"{WRITES:,} assignments of one element"
        note = f"{ms(large)} against {ms(small)}"
        yield Row(f"{name}: into 2000 x 2000, against 100 x 100", large / small, note, at_most=3)
        yield Row(f"{name}, each from a read, f+b", seconds(with_a_gradient), at_most=60, unit="s")


def _importing() -> Row:
    def importing(modules: str) -> Callable[[], object]:
        return partial(subprocess.run, [sys.executable, "-c", f"import {modules}"], check=True)

    bare, ours, theirs = interleaved(*map(importing, ("sys", "opwire", "numpy, httpx, ml_dtypes")))
    ours, theirs = ours - bare, theirs - bare
    name = "import opwire, against NumPy, httpx and ml_dtypes"
    return Row(name, ours / theirs, f"{ms(ours)} against {ms(theirs)}", at_most=1.5)
