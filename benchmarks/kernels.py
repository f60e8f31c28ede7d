"""The embedded client against PyTorch, on as many threads.

PyTorch's times swing between processes, so each row is the median over several fresh ones. Both
sides allocate their results. A turn is a few calls in a row, since each side's threads spin or
sleep after a call in a way that would slow the other's next one.
"""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import opwire
from benchmarks.measure import Row, interleaved, ms

PROCESSES = 5
THREADS = int(os.environ.get("OPWIRE_THREADS") or len(os.sched_getaffinity(0)))
SHAPE = tuple(map(int, os.environ.get("BENCH_SHAPE", "2048,2048").split(",")))
CHAIN = "chain f+b"


class Contest(NamedTuple):
    name: str
    ours: Callable[[], Sequence[Any]]
    theirs: Callable[..., Any]
    operands: tuple[np.ndarray, ...]
    seed: np.ndarray | None = None
    """The gradient in the result, if the backward pass is timed too."""


def contests() -> Iterator[Contest]:
    import torch

    client = opwire.Client("", device="cpu")
    random = np.random.default_rng(0)
    x, y, g = (random.uniform(0.5, 2, SHAPE).astype(np.float32) for _ in range(3))
    # Factors near 1, so that even the flat product stays normal.
    factors = np.exp(random.uniform(-1e-3, 1e-3, SHAPE)).astype(np.float32)
    with_zeros = np.where(random.random(SHAPE) < 1e-3, np.float32(0), factors)

    def forward(name: str, op: str, theirs: Any, *operands: np.ndarray, **attrs: Any) -> Contest:
        return Contest(name, lambda: [client.run(op, *operands, **attrs)], theirs, operands)

    def both(name: str, op: str, theirs: Any, *operands: np.ndarray, **attrs: Any) -> Contest:
        seed = g.reshape(-1) if attrs == {"dim": None} else g

        def ours() -> list[np.ndarray]:
            results = client.backward(op, *operands, grad_out=seed, return_out=True, **attrs)
            return [results.pop("out"), *results.values()]

        return Contest(name, ours, theirs, operands, seed)

    def floor(a: Any, b: Any) -> Any:
        return torch.div(a, b, rounding_mode="floor")

    def cumprod(dim: int | None) -> Callable[[Any], Any]:
        return lambda a: torch.cumprod(a.flatten() if dim is None else a, dim or 0)

    yield forward("divide", "divide", torch.div, x, y)
    yield forward("divide, floor", "divide", floor, 100 * x, y, rounding_mode="floor")
    yield both("divide f+b", "divide", torch.div, x, y)
    yield forward("divide, float16", "divide", torch.div, x.astype("f2"), y.astype("f2"))
    yield forward("pow", "pow", torch.pow, x, y)
    yield both("pow f+b", "pow", torch.pow, x, y)
    yield forward("sgn, complex64", "sgn", torch.sgn, (x - 1 + 1j * (y - 1)).astype("c8"))
    shifts = {"shifts": (3, 5), "axis": (0, 1)}
    yield forward("roll, two axes", "roll", lambda a: a.roll((3, 5), (0, 1)), x, **shifts)
    layouts = {"last axis": -1, "first axis": 0, "flat": None}
    for layout, dim in layouts.items():
        yield forward(f"cumprod, {layout}", "cumprod", cumprod(dim), factors, dim=dim)
    for kind, data in ("f+b", factors), ("f+b with zeros", with_zeros):
        for layout, dim in layouts.items():
            yield both(f"cumprod {kind}, {layout}", "cumprod", cumprod(dim), data, dim=dim)

    lines = ["s sgn x", "a abs x", "p pow a e", "n multiply s p", "d add one y", "q divide n d"]
    lines += ["loss sum q", "dx grad loss x", "dy grad loss y"]
    steps = [{"op": op, "args": args, "out": out} for out, op, *args in map(str.split, lines)]
    inputs = {"x": x - np.float32(1.25), "y": y, "e": 1.7, "one": 1}
    yield Contest(
        CHAIN,
        lambda: list(client.execute(steps, inputs, ["loss", "dx", "dy"]).values()),
        lambda a, b: (a.sgn() * a.abs() ** 1.7 / (1 + b)).sum(),
        (inputs["x"], y),
        np.ones((), np.float32),
    )


def in_pytorch(contest: Contest, wide: bool = False) -> Callable[[], list[Any]]:
    import torch

    def tensor(array: np.ndarray) -> Any:
        return torch.from_numpy(array.astype(np.result_type(array, "f8")) if wide else array)

    operands = [tensor(each).requires_grad_(contest.seed is not None) for each in contest.operands]
    seed = None if contest.seed is None else tensor(contest.seed)

    def run() -> list[Any]:
        out = contest.theirs(*operands)
        return [out] if seed is None else [out, *torch.autograd.grad(out, operands, seed)]

    return run


def time_one_process() -> dict[str, list[float]]:
    """For each contest: our time, PyTorch's, and that of copying the first operand once."""
    import torch

    torch.set_num_threads(THREADS)
    times = {}
    for contest in contests():
        for ours, exact in zip(contest.ours(), in_pytorch(contest, wide=True)(), strict=True):
            tolerance = 16 * np.finfo(ours.dtype).eps if ours.itemsize > 2 else 1e-3
            np.testing.assert_allclose(ours, exact.detach().numpy(), rtol=tolerance, atol=1e-30)
        source = contest.operands[0]
        target = np.empty_like(source)
        times[contest.name] = interleaved(
            contest.ours,
            in_pytorch(contest),
            lambda source=source, target=target: np.copyto(target, source),
            rounds=3,
            burst=5,
        )
    return times


def rows() -> Iterator[Row]:
    command = [sys.executable, "-m", "benchmarks.kernels"]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(PROCESSES)]
    ratios = {}
    for name in runs[0]:
        ours, theirs, copy = (statistics.median(run[name][i] for run in runs) for i in range(3))
        ratio = statistics.median(run[name][1] / run[name][0] for run in runs)
        target = 1.5 if name == CHAIN else 4 if "zeros" in name else 0.8
        note = f"opwire {ms(ours)}, PyTorch {ms(theirs)}, a copy {ms(copy)}"
        yield Row(name, ratio, note, at_least=target)
        if name != CHAIN:
            ratios[name] = ratio
    note = f"{len(ratios)} rows, without the chain; shape {SHAPE}, {THREADS} threads"
    yield Row("geometric mean", statistics.geometric_mean(ratios.values()), note, at_least=2.5)


if __name__ == "__main__":
    print(json.dumps(time_one_process()))
