"""The rows of the `models` benchmark."""

from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.measure import Row, is_selected, ms
from benchmarks.models import layers, loops, vision
from benchmarks.models.llama import Size
from benchmarks.models.loops import COMPILED, EAGER, EMBEDDED, Loop, Timing, in_own_process, timed
from tests.servers import Server

TRAINED = Size(4, 256, 4, 1024)
PROCESSES = 5
"""A short run is at the mercy of the machine. So the sides take turns, and medians count."""


class Model(NamedTuple):
    name: str
    loop: Loop
    steps: int
    embedded: float
    remote: float
    """The least speeds that will do, against eager PyTorch."""
    without_chance: Loop | None = None
    """For a loop that draws random numbers, one that doesn't, whose answers can be compared."""
    processes: int = PROCESSES


MODELS = [
    Model("distilgpt2, decoding", loops.gpt2, 64, 0.8, 0.7),
    Model("Llama, decoding", partial(loops.llama, size=Size(6, 512, 8, 32000)), 64, 0.8, 0.7),
    Model("MiniLM, new lengths", loops.minilm, 64, 0.6, 0.55),
    Model(
        "Llama, training",
        partial(loops.training, size=TRAINED, dropout=0.1),
        *(200, 0.85, 0.8),
        partial(loops.training, size=TRAINED, dropout=0),
        processes=1,
    ),
    Model("distilgpt2 in bfloat16, decoding", partial(loops.gpt2, bfloat16=True), 64, 1.2, 1.1),
]


def rows() -> Iterator[Row]:
    for model in MODELS:
        yield from _rows_of(model)
    if is_selected(name := "A token's overhead, 60 layers against 6"):
        # So narrow a model does next to no arithmetic.
        both = [partial(loops.llama, size=Size(layers, 32, 2, 64)) for layers in (6, 60)]
        turns = [[_run(loop, EMBEDDED, 64)[1].mean for loop in both] for _ in range(PROCESSES)]
        shallow, deep = map(median, zip(*turns, strict=True))
        yield Row(name, deep / shallow, f"{ms(deep)} against {ms(shallow)}", at_most=10)
    yield from layers.rows()
    yield from vision.rows()


def _rows_of(model: Model) -> Iterator[Row]:
    """The targets are for a process's first run. Its second has new lengths, but old plans."""
    sides = {"embedded": model.embedded, "remote": model.remote, "torch.compile": None}
    sides = {side: least for side, least in sides.items() if is_selected(f"{model.name}, {side}")}
    if not sides:
        return
    timings: dict[str, list[list[Timing]]] = {side: [] for side in (EAGER, *sides)}
    for turn in range(model.processes):
        for side, own in timings.items():
            if side != "torch.compile" or not turn:  # which takes minutes
                own.append(_run_on(side, model.loop, model.steps))
    eager, steady = timings[EAGER], model.without_chance
    expected = _run(steady, EAGER, 3) if steady else eager[0]
    for side, least in sides.items():
        name = f"{model.name}, {side}"
        for checked in [_run_on(side, steady, 3)] if steady else timings[side]:
            for mine, theirs in zip(checked, expected, strict=True):
                np.testing.assert_allclose(mine.answers, theirs.answers, 1e-5, 1e-4, err_msg=name)
        for run, suffix in enumerate(("", ": second run")):
            ours, torch = (median(x[run].mean for x in each) for each in (timings[side], eager))
            note = f"{ms(ours)} against {ms(torch)}"
            yield Row(name + suffix, torch / ours, note, at_least=None if run else least)
        ours, torch = (median(x[0].first for x in each) for each in (timings[side], eager))
        yield Row(f"{name}: first result", ours * 1e3, f"PyTorch {ms(torch)}", unit="ms")


def _run_on(side: str, loop: Loop, steps: int) -> list[Timing]:
    if side != "remote":
        return _run(loop, {"embedded": EMBEDDED, "torch.compile": COMPILED}.get(side, side), steps)
    with Server() as server:
        return _run(loop, server.url, steps)


def _run(loop: Loop, side: str, steps: int) -> list[Timing]:
    return in_own_process(timed, loop, side, steps, 2)
