"""Programs of several ops, f+b, against the better of torch.compile and jax.jit.

Each sums its terms into a loss, and gives that and its gradients in the float32 `x` and `y`.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import opwire
from benchmarks.contests import MODES, SHAPE, Contest, Work, mean_row, race, uniform
from benchmarks.measure import Row


def program(name: str, low: float, text: str, terms: Callable[..., Any]) -> Contest:
    """`text` has our steps, each as `out op operand... attribute=value...`. `x` starts at `low`."""
    steps, numbers = [], {}
    for line in [*text.split(";"), "loss sum terms", "dx grad loss x g", "dy grad loss y g"]:
        out, op, *words = line.split()
        args = [word for word in words if "=" not in word]
        pairs = (word.split("=") for word in words if "=" in word)
        attrs = {key: json.loads(value) for key, value in pairs}
        steps.append({"op": op, "args": args, "attrs": attrs, "out": out})
        numbers |= {arg: json.loads(arg) for arg in args if not arg.isidentifier()}

    def ours(operands: Sequence[Any], seed: np.ndarray | None) -> Work:
        client = opwire.Client("", device="cpu")
        inputs = dict(zip("xyg", [*operands, seed], strict=True)) | numbers
        return lambda: list(client.execute(steps, inputs, ["loss", "dx", "dy"]).values())

    def operands() -> list[np.ndarray]:
        return [uniform("float32", SHAPE, low, 2), uniform("float32", SHAPE, 0.5, 2, draw=1)]

    contest = Contest(name, operands, ours, lambda xp, x, y: terms(xp, x, y).sum(), at_least=0.8)
    return contest.with_backward()


def contests() -> Iterator[Contest]:
    yield program(
        "a signed power law",
        -1,
        "s sgn x; a abs x; p pow a 1.7; n multiply s p; d add 1 y; terms divide n d",
        lambda xp, x, y: xp.sign(x) * abs(x) ** 1.7 / (1 + y),
    )
    yield program(
        "a Hill curve",
        0.5,
        "p pow x y; d add 1 p; terms divide p d",
        lambda xp, x, y: x**y / (1 + x**y),
    )
    yield program(
        "a Gaussian likelihood",
        -1,
        "z divide x y; q pow z 2; h multiply q 0.5; l log y; terms add h l",
        lambda xp, x, y: (x / y) ** 2 * 0.5 + xp.log(y),
    )
    yield program(
        "total variation, with rolls",
        -1,
        "r roll x shifts=1 axis=1; b roll x shifts=1 axis=0; u subtract r x; v subtract b x;"
        "uu pow u 2; vv pow v 2; q add uu vv; e add q y; terms sqrt e",
        lambda xp, x, y: xp.sqrt((xp.roll(x, 1, 1) - x) ** 2 + (xp.roll(x, 1, 0) - x) ** 2 + y),
    )
    yield program(
        "ratios on a ring, with a roll",
        0.5,
        "r roll x shifts=-3 axis=1; q divide r x; p pow q 1.5; terms multiply p y",
        lambda xp, x, y: (xp.roll(x, -3, 1) / x) ** 1.5 * y,
    )
    yield program(
        "survival, with a cumprod",
        0.5,
        "h multiply x -0.002; k exp h; s cumprod k dim=1; terms divide s y",
        lambda xp, x, y: xp.cumprod(xp.exp(x * -0.002), 1) / y,
    )


def rows() -> Iterator[Row]:
    for mode in MODES:
        results = []
        for result in race(__name__, mode, ("torch.compile", "jax.jit")):
            results.append(result)
            yield result.row()
        yield from mean_row("The programs", results, at_least=2)
