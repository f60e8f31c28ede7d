"""Pieces of real models, f+b, through the Tensor API, against PyTorch.

Each is written once for both libraries, apart from softmax, where each uses its own. Our time
includes recording the graph, and reading the result and the gradients.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import opwire
from benchmarks.contests import MODES, SHAPE, SIZE, Contest, Work, mean_row, race, uniform
from benchmarks.measure import Row

SAMPLES, HEAD = 64, 64
"""Points along a ray, and the width of an attention head."""


def softmax(library: Any, x: Any) -> Any:
    return library.nn.functional.softmax(x, -1)


def rms_norm(library: Any, x: Any, weight: Any) -> Any:
    return x * library.rsqrt((x * x).mean(-1, True) + 1e-6) * weight


def rotary_embedding(library: Any, x: Any, cos: Any, sin: Any) -> Any:
    turned = library.concat([-x[..., HEAD // 2 :], x[..., : HEAD // 2]], -1)
    return x * cos + turned * sin


def focal_loss(library: Any, logits: Any, labels: Any) -> Any:
    functional = library.nn.functional
    p = functional.sigmoid(logits)
    entropy = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    missed = p * (1 - labels) + (1 - p) * labels
    return ((0.75 - 0.5 * labels) * missed**2 * entropy).mean()


def volume_rendering(library: Any, density: Any, colour: Any, spacing: Any) -> Any:
    alpha = 1 - library.exp(-density * spacing)
    passing = library.concat([library.ones_like(alpha[:, :1]), 1 - alpha + 1e-10], -1)
    weights = alpha * library.cumprod(passing, -1)[:, :-1]
    return (weights[..., None] * colour).sum(1)


def layer(name: str, function: Callable[..., Any], *draws: Any, constants: int = 0) -> Contest:
    """Each draw is a shape and a range. The last few may be constants, with no gradient."""

    def operands() -> list[np.ndarray]:
        return [uniform("float32", *each, draw=index) for index, each in enumerate(draws)]

    def ours(arrays: Sequence[Any], seed: np.ndarray | None) -> Work:
        opwire.connect("", device="cpu")
        *tensors, g = map(opwire.to_tensor, [*arrays, seed])
        leaves = tensors[: len(tensors) - constants]
        for leaf in leaves:
            leaf.stop_gradient = False

        def both() -> Sequence[np.ndarray]:
            out = function(opwire, *tensors)
            return opwire.fetch(out, *opwire.grad(out, leaves, g))

        return both

    return Contest(name, operands, ours, function, constants=constants).with_backward()


def contests() -> Iterator[Contest]:
    yield layer("softmax", softmax, (SHAPE, -4, 4))
    yield layer("RMSNorm", rms_norm, (SHAPE, -4, 4), (SHAPE[1:], 0.5, 2))
    heads, table = (SIZE // (SHAPE[0] * HEAD), SHAPE[0], HEAD), ((SHAPE[0], HEAD), -1, 1)
    yield layer("rotary embedding", rotary_embedding, (heads, -4, 4), table, table, constants=2)
    yield layer("focal loss", focal_loss, (SHAPE, -4, 4), (SHAPE, 0, 1), constants=1)
    rays = (SIZE // SAMPLES, SAMPLES)
    draws = (rays, 0, 2), ((*rays, 3), 0, 1), (rays, 0.05, 0.1)
    yield layer("volume rendering", volume_rendering, *draws, constants=1)


def rows() -> Iterator[Row]:
    for mode in MODES:
        results = []
        for result in race(__name__, mode, ["PyTorch"]):
            results.append(result)
            yield result.row()
        yield from mean_row("The pieces", results, at_least=1.5)
