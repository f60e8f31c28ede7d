"""A loop whose tensors stay on the server: its memory over time, and what the wire adds to it."""

import multiprocessing
import statistics
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import opwire
from benchmarks.measure import MiB, Row, ms, resident, seconds
from tests.descent import Descent
from tests.servers import Server

EARLY, LATE = 500, 5_000
WINDOW = 100
"""Steps that memory is read over. It holds a checkpoint, so both readings see a whole cycle."""
STEPS, TURNS = 500, 5


def rows() -> Iterator[Row]:
    with Server() as server:
        # A fresh process, where a leak can't hide in memory that earlier work has freed.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            readings = pool.submit(_memory, server.url, server.process.pid).result()
        for side, (early, late) in zip(("Client", "Server"), readings, strict=True):
            name = f"{side} memory at step {LATE:,} of a descent, against step {EARLY}"
            note = f"{late / MiB:.0f} MiB against {early / MiB:.0f} MiB"
            yield Row(name, late / early, note, at_most=1.1)
        yield _time(server.url)


def _memory(url: str, server: int) -> list[tuple[float, float]]:
    """The client's early and late readings, and then the server's."""
    opwire.connect(url)
    descent = Descent(4 * MiB)

    def reading(step: int) -> list[float]:
        descent.run(step - WINDOW - len(descent.losses))
        samples = []
        for _ in range(WINDOW):
            descent.run(1)
            samples.append((resident(), resident(server)))
        return [statistics.mean(side) for side in zip(*samples, strict=True)]

    return list(zip(reading(EARLY), reading(LATE), strict=True))


def _time(url: str) -> Row:
    times = {url: 0.0, "": 0.0}
    descents = {where: Descent(64 * MiB) for where in times}
    for where in times:
        with opwire.connect(where):
            Descent(MiB).run(3)  # loads the kernels
    for turn in range(1, TURNS + 1):  # in turns, so that a noisy machine treats both alike
        for where, descent in descents.items():
            with opwire.connect(where):
                times[where] += seconds(partial(_advance, descent, is_last=turn == TURNS))
    remote, embedded = times.values()
    name = f"{STEPS} steps of a descent on 64 MiB, against their embedded time"
    return Row(name, remote / embedded, f"{ms(remote)} against {ms(embedded)}", at_most=1.3)


def _advance(descent: Descent, is_last: bool) -> None:
    """Leave nothing pending, or the other connection's next read would compute it."""
    descent.run(STEPS // TURNS)
    (descent.w if is_last else descent.w.sum()).numpy()
