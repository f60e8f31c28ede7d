"""Pieces of real models, f+b, through the Tensor API, against PyTorch.

Each is written once, in the names that both libraries have. Our time
includes recording the graph, and reading the result and the gradients.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import opwire
from benchmarks.contests import MODES, SHAPE, SIZE, Contest, Work, as_list, mean_row, race, uniform
from benchmarks.measure import Row

SAMPLES, HEADS, HEAD = 64, 16, 64
"""The points along a ray, the number of attention heads, and the width of each."""


def softmax(library: Any, x: Any) -> Any:
    return library.nn.functional.softmax(x, -1)


def log_softmax(library: Any, x: Any) -> Any:
    return library.nn.functional.log_softmax(x, -1)


def rms_norm(library: Any, x: Any, weight: Any) -> Any:
    return x * library.rsqrt((x * x).mean(-1, True) + 1e-6) * weight


def layer_norm(library: Any, x: Any, weight: Any, bias: Any) -> Any:
    centred = x - x.mean(-1, True)
    return centred * library.rsqrt((centred * centred).mean(-1, True) + 1e-5) * weight + bias


def cross_entropy(library: Any, logits: Any, labels: Any) -> Any:
    return library.nn.functional.cross_entropy(logits, labels)


def attention(library: Any, query: Any, key: Any, value: Any) -> Any:
    return softmax(library, query @ key.mT * HEAD**-0.5) @ value


def adam_update(library: Any, weight: Any, grad: Any, mean: Any, square: Any) -> Any:
    mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad * grad
    return weight - 0.001 * (mean / 0.65) / (library.sqrt(square / 0.01) + 1e-8), mean, square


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


def layer(
    name: str, function: Callable[..., Any], *draws: Any, constants: int = 0, at_least: float = 1
) -> Contest:
    """Each draw is a shape and a range, which may follow a dtype other than float32.

    The last few may be constants, with no gradient. If all are, there is no backward pass.
    """

    def operands() -> list[np.ndarray]:
        typed = (each if len(each) == 4 else ("float32", *each) for each in draws)
        return [uniform(*each, draw=index) for index, each in enumerate(typed)]

    def ours(arrays: Sequence[Any], seed: np.ndarray | None) -> Work:
        opwire.connect("", device="cpu")
        tensors = list(map(opwire.to_tensor, arrays))
        if seed is None:
            return lambda: opwire.fetch(*as_list(function(opwire, *tensors)))
        leaves, g = tensors[: len(tensors) - constants], opwire.to_tensor(seed)
        for leaf in leaves:
            leaf.stop_gradient = False

        def both() -> Sequence[np.ndarray]:
            out = function(opwire, *tensors)
            return opwire.fetch(out, *opwire.grad(out, leaves, g))

        return both

    contest = Contest(name, operands, ours, function, at_least, constants=constants)
    return contest if constants == len(draws) else contest.with_backward()


def contests() -> Iterator[Contest]:
    x, weight = (SHAPE, -4, 4), (SHAPE[1:], 0.5, 2)
    yield layer("softmax", softmax, x)
    yield layer("log-softmax", log_softmax, x)
    yield layer("RMSNorm", rms_norm, x, weight)
    yield layer("layer norm", layer_norm, x, weight, weight)
    yield layer("cross-entropy", cross_entropy, x, ("int64", SHAPE[:1], 0, SHAPE[1]), constants=1)
    tokens = ((HEADS, SHAPE[0] // 4, HEAD), -1, 1)
    yield layer("attention", attention, tokens, tokens, tokens, at_least=0.8)
    yield layer("an Adam update", adam_update, x, x, x, (SHAPE, 0.5, 2), constants=4)
    heads, table = (max(SHAPE[1] // HEAD, 1), SHAPE[0], HEAD), ((SHAPE[0], HEAD), -1, 1)
    yield layer("rotary embedding", rotary_embedding, (heads, -4, 4), table, table, constants=2)
    yield layer("focal loss", focal_loss, x, (SHAPE, 0, 1), constants=1)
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
