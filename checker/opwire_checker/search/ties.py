"""Contexts in which unstable sorts put ties in a random order, as another sort might.

NumPy and Paddle have no hook for their ops, so a few of their functions are replaced meanwhile.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

import numpy as np

from opwire_checker.formats import Array
from opwire_checker.search.expectation import Noise

_DROP_SUBCLASSES = "array", "asarray", "ascontiguousarray", "empty", "full", "ones", "zeros"


def shuffled_in_numpy(noise: Noise) -> AbstractContextManager[Any]:
    """A method of `ndarray` can't be replaced, so new arrays are made of a subclass."""

    def keeping(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **options: _shuffling(function(*args, **options), noise)

    def taking(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda a, *args, **options: function(np.asarray(a), *args, **options)

    replaced: dict[str, Any] = {name: keeping(getattr(np, name)) for name in _DROP_SUBCLASSES}
    replaced |= {name: taking(getattr(np, name)) for name in ("argsort", "argpartition")}
    context: AbstractContextManager[Any] = patch.multiple(np, **replaced)
    return context


def shuffled_in_paddle(paddle: Any, noise: Noise) -> AbstractContextManager[Any]:
    """Every spelling of a sort or a top-k calls one of two functions of `_C_ops`."""
    argsort, topk = paddle._C_ops.argsort, paddle._C_ops.topk

    def in_any_order(x: Any, axis: int, function: Callable[[Any], Any]) -> Any:
        if not x.ndim:
            return function(x)
        order = paddle.to_tensor(noise(x.shape).argsort(axis), place=x.place)
        values, indices = function(x.take_along_axis(order, axis))
        return values, order.take_along_axis(indices, axis)

    def any_argsort(x: Any, axis: int, descending: bool, stable: bool) -> Any:
        if stable:
            return argsort(x, axis, descending, stable)
        return in_any_order(x, axis, lambda y: argsort(y, axis, descending, stable))

    def any_topk(x: Any, k: Any, axis: int, *args: Any, **options: Any) -> Any:
        return in_any_order(x, axis, lambda y: topk(y, k, axis, *args, **options))

    return patch.multiple(paddle._C_ops, argsort=any_argsort, topk=any_topk)


class _Shuffling(np.ndarray[Any, Any]):
    """Arrays that are computed from one are of this class too, and share its `noise`."""

    noise: Noise

    def __array_finalize__(self, source: Any) -> None:
        self.noise = getattr(source, "noise", None) or Noise(0)

    def __array_function__(self, *call: Any) -> Any:
        result = super().__array_function__(*call)  # `np.where` and its like drop a subclass.
        return _shuffling(result, self.noise) if type(result) is np.ndarray else result

    def argsort(self, axis: Any = -1, kind: Any = None, order: Any = None, **more: Any) -> Any:
        if kind in ("stable", "mergesort") or more.get("stable"):
            return super().argsort(axis, kind, order, **more)
        return self._in_any_order(np.ndarray.argsort, axis, **more)

    def argpartition(self, kth: Any, axis: Any = -1, *_: Any, **__: Any) -> Any:
        return self._in_any_order(np.ndarray.argpartition, axis, kth=kth)

    def _in_any_order(self, method: Any, axis: int | None, **options: Any) -> Array:
        x, axis = (self.ravel(), 0) if axis is None else (self, axis)
        order = self.noise(x.shape).argsort(axis)
        found = method(np.take_along_axis(x, order, axis), axis=axis, **options)
        return _shuffling(np.take_along_axis(order, found, axis), self.noise)


def _shuffling(x: Array, noise: Noise) -> Array:
    view = x.view(_Shuffling)
    view.noise = noise
    return view
