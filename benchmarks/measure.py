"""Timing, memory readings, and the rows that benchmarks report."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

MiB = 1 << 20

Clock = Callable[[], float]


@dataclass(frozen=True)
class Row:
    """One figure, which is a ratio unless it has a `unit`, with the target that it must reach."""

    name: str
    value: float
    note: str = ""
    """The measurements behind the figure."""
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "x"

    @property
    def missed(self) -> bool:
        too_low = self.at_least is not None and not self.value >= self.at_least
        return too_low or (self.at_most is not None and not self.value <= self.at_most)


def is_selected(name: str) -> bool:
    """Whether a row's name has all the texts that `--rows` gave, which are kept in `BENCH_ROWS`."""
    return all(text in name for text in os.environ.get("BENCH_ROWS", "").splitlines())


def seconds(work: Callable[[], object], clock: Clock = time.perf_counter) -> float:
    """The time of one call, freeing its result included."""
    start = clock()
    work()
    return clock() - start


def interleaved(
    *works: Callable[[], object], rounds: int = 9, burst: int = 1, clock: Clock = time.perf_counter
) -> list[float]:
    """The median time of each, taken in turns so that a noisy machine treats all alike.

    Each is first called once, untimed. A turn is `burst` calls, each timed alone.
    """
    for work in works:
        work()
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        for samples, work in zip(times, works, strict=True):
            samples.extend(seconds(work, clock) for _ in range(burst))
    return [statistics.median(samples) for samples in times]


def ms(duration: float) -> str:
    return f"{duration * 1e3:.3g} ms" if duration < 1 else f"{duration:.3g} s"


def resident(process: int | str = "self") -> int:
    """A process's memory now, in bytes. Linux only, as are the next two."""
    return _status(process, "VmRSS")


def peak_resident(process: int | str = "self") -> int:
    return _status(process, "VmHWM")


def reset_peak(process: int | str = "self") -> None:
    Path(f"/proc/{process}/clear_refs").write_text("5")


def _status(process: int | str, field: str) -> int:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) * 1024
