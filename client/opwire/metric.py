"""How often a classifier is right."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opwire._namespaces import export, publish
from opwire._ops.signatures import Name
from opwire._tensor.tensor import Tensor
from opwire_core.errors import InvalidShapeError


def accuracy(
    input: Tensor,
    label: Tensor,
    k: int = 1,
    correct: Tensor | None = None,
    total: Tensor | None = None,
    name: Name = None,
) -> Tensor:
    """The share of rows whose label is among their `k` highest scores.

    `correct` and `total` are tensors to write the two counts into.

    >>> accuracy(opwire.to_tensor([[0.1, 0.9], [0.2, 0.8]]), opwire.to_tensor([[1], [0]])).item()
    0.5
    """
    hits = _hits(input, label, k).sum(-1)
    for target, count in (correct, hits.sum()), (total, hits.size):
        if target is not None:
            target.fill_(count)
    return hits.mean()


class Accuracy:
    """`accuracy` over many batches, for each `k` in `topk`.

    >>> meter = Accuracy()
    >>> meter.update(meter.compute(opwire.to_tensor([[0.1, 0.9]]), opwire.to_tensor([1])))
    1.0
    """

    _totals: Any
    _count: int

    def __init__(self, topk: Sequence[int] = (1,), name: Name = None) -> None:
        self.topk, self._name = topk, name or "acc"
        self.reset()

    def compute(self, pred: Tensor, label: Tensor, *args: object) -> Tensor:
        """For each of a row's highest scores, 1 if it is the label's. A label may be one-hot."""
        is_one_hot = label.ndim == pred.ndim > 1 and label.shape[-1] > 1
        return _hits(pred, label.argmax(-1) if is_one_hot else label, max(self.topk))

    def update(self, correct: Any, *args: object) -> Any:
        """Read what `compute` gave, and count it in. It gives this batch's accuracy."""
        hits = np.asarray(correct, np.float64).reshape(-1, correct.shape[-1])
        totals = np.array([hits[:, :k].sum() for k in self.topk])
        self._totals, self._count = self._totals + totals, self._count + len(hits)
        return _shares(totals, len(hits))

    def accumulate(self) -> Any:
        """The accuracy since `reset`: a number, or a list for several `k`."""
        return _shares(self._totals, self._count)

    def reset(self) -> None:
        """Forget the batches so far."""
        self._totals, self._count = np.zeros(len(self.topk)), 0

    def name(self) -> list[str]:
        """A name for each result, such as `acc_top5`."""
        return [self._name if max(self.topk) == 1 else f"{self._name}_top{k}" for k in self.topk]


def _hits(scores: Tensor, label: Tensor, k: int) -> Tensor:
    rows = scores.shape[:-1]
    if label.shape not in (rows, [*rows, 1]):
        raise InvalidShapeError(f"accuracy: label has shape {label.shape}; expected {[*rows, 1]}")
    _, best = scores.topk(min(k, scores.shape[-1]))
    return (best == label.reshape([*rows, 1])).astype("float32")


def _shares(totals: Any, count: int) -> Any:
    return (totals / max(count, 1)).squeeze().tolist()


export(globals())
publish(globals())
