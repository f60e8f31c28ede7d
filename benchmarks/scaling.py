"""How time grows with the size of a tensor and the length of a program, embedded."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import opwire
from benchmarks.measure import MiB, Row, interleaved, ms


def growth(name: str, small: Callable[[], object], large: Callable[[], object], most: int) -> Row:
    short, long = interleaved(small, large, rounds=7)
    return Row(name, long / short, f"{ms(short)} to {ms(long)}", at_most=most)


def factors(size: int) -> np.ndarray:
    """Pairs of 2 and 1/2, so that every product is known exactly."""
    return np.tile(np.float32([2, 0.5]), (size // 4 // 4096, 2048))


def rows() -> Iterator[Row]:
    client = opwire.Client("", device="cpu")
    tensors = factors(64 * MiB), factors(640 * MiB)

    divides = [partial(client.divide, x, 2) for x in tensors]
    assert (divides[1]() == np.tile([1, 0.25], 2048).astype(np.float32)).all()
    yield growth("divide, 64 to 640 MiB", *divides, most=13)

    cumprods = [partial(client.backward, "cumprod", x, dim=1, return_out=True) for x in tensors]
    row = tensors[0][0].astype(np.float64)
    expected = np.cumsum(np.cumprod(row)[::-1])[::-1] / row
    assert (cumprods[1]()["x"] == expected.astype(np.float32)).all()
    yield growth("cumprod f+b, 64 to 640 MiB", *cumprods, most=13)

    fresh = itertools.count()

    def program(length: int) -> None:
        start = f"x{next(fresh)}"  # a new name, so the plan is never in the cache
        names = [start, *(f"v{i}" for i in range(length))]
        steps = [
            {"op": ("multiply", "pow", "divide")[i % 3], "args": [a, "cpc"[i % 3]], "out": b}
            for i, (a, b) in enumerate(itertools.pairwise(names))
        ]
        steps.append({"op": "grad", "args": [names[-1], start], "out": "dx"})
        inputs = {start: np.float64([1, 2, 3, 4]), "c": 2.0, "p": 1.0}
        assert (client.execute(steps, inputs, ["dx"])["dx"] == 2).all()

    programs = partial(program, 100), partial(program, 1000)
    yield growth("100 to 1,000 steps with a grad, planned afresh", *programs, most=15)
