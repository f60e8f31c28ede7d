"""A NumPy array whose unstable sorts put ties in a random order, as another sort might."""

from typing import Any

import numpy as np

from opwire_checker.formats import Array
from opwire_checker.search.expectation import Noise


class Shuffling(np.ndarray[Any, Any]):
    """Arrays that are computed from one are of this class too, and share its `noise`."""

    noise: Noise

    def __array_finalize__(self, source: Any) -> None:
        self.noise = getattr(source, "noise", None) or Noise(0)

    def __array_function__(self, *call: Any) -> Any:
        result = super().__array_function__(*call)  # `np.where` and its like drop a subclass.
        return shuffling(result, self.noise) if type(result) is np.ndarray else result

    def argsort(self, axis: Any = -1, kind: Any = None, order: Any = None, **more: Any) -> Any:
        if kind in ("stable", "mergesort") or more.get("stable"):
            return super().argsort(axis, kind, order, **more)
        return self._in_any_order(np.argsort, axis, **more)

    def argpartition(self, kth: Any, axis: Any = -1, *_: Any, **__: Any) -> Any:
        return self._in_any_order(np.argpartition, axis, kth=kth)

    def _in_any_order(self, function: Any, axis: int | None, **options: Any) -> Array:
        x, axis = (np.asarray(self).ravel(), 0) if axis is None else (np.asarray(self), axis)
        order = self.noise(x.shape).argsort(axis)
        found = function(np.take_along_axis(x, order, axis), axis=axis, **options)
        return shuffling(np.take_along_axis(order, found, axis), self.noise)


def shuffling(x: Array, noise: Noise) -> Array:
    view = x.view(Shuffling)
    view.noise = noise
    return view
