"""What small work costs: a new process's first gradients, and an embedded call on four elements."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import opwire
from benchmarks.measure import Row, interleaved, is_selected, ms

FIRST_GRADIENTS = """
import numpy as np, opwire
client, x = opwire.Client("", device="cpu"), np.float32([3, 0, 5, 2])
assert client.backward("cumprod", x)["x"].tolist() == [1, 48, 0, 0]
assert np.allclose(client.backward("pow", x, x + 1)["x"], [108, 1, 18750, 12])
"""
CALLS = 200
RELEASED_CALL = 10.9
"""Version 0.1.0 in the row of the call: the median of seven runs. The target is half of it."""


def rows() -> Iterator[Row]:
    measures = {
        "A new process to its first gradients, against importing NumPy": _start,
        "An embedded call on four elements, against PyTorch's": _call,
    }
    return (measure(name) for name, measure in measures.items() if is_selected(name))


def _start(name: str) -> Row:
    def run(code: str) -> None:
        with tempfile.TemporaryDirectory() as empty:  # so that no cache is found
            env = os.environ | {"HOME": empty, "XDG_CACHE_HOME": empty}
            subprocess.run([sys.executable, "-c", code], check=True, env=env)

    ours, bare = interleaved(partial(run, FIRST_GRADIENTS), partial(run, "import numpy"))
    return Row(name, ours / bare, f"{ms(ours)} against {ms(bare)}", at_most=8)


def _call(name: str) -> Row:
    """Both sides go from NumPy arrays to a NumPy array."""
    import torch

    client, x, y = opwire.Client("", device="cpu"), np.float32([1, 2, 3, 4]), np.float32([2] * 4)
    calls = (
        lambda: client.divide(x, y),
        lambda: torch.div(torch.from_numpy(x), torch.from_numpy(y)).numpy(),
    )

    def repeat(call: Callable[[], object]) -> None:
        for _ in range(CALLS):
            call()

    np.testing.assert_array_equal(*(call() for call in calls))
    works = (partial(repeat, call) for call in calls)
    ours, theirs = interleaved(*works, rounds=100, clock=time.process_time)
    note = f"{ours / CALLS * 1e6:.1f} µs against {theirs / CALLS * 1e6:.2f} µs"
    return Row(name, ours / theirs, note, at_most=RELEASED_CALL / 2)
