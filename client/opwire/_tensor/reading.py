"""Reading a tensor's data: as an array, as Python numbers, or as text."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from opwire._captures import check_not_traced
from opwire._dlpack import to_dlpack
from opwire._graph.tape import Handle, record
from opwire._graph.tracing import Composite, Tracer
from opwire._graph.value_types import product
from opwire._tensor.indexing import slicing
from opwire._tensor.reads import read, read_for_caller
from opwire._tensor.state import TensorState
from opwire_core.dtypes import Array
from opwire_core.errors import InvalidDTypeError, InvalidShapeError
from opwire_core.ops.partial_shapes import UNKNOWN

_CALL_METHODS = {
    *("all", "any", "amax", "amin", "max", "min", "argmax", "argmin", "prod", "cumsum", "var"),
    *("std", "clip", "round", "around", "real", "imag", "squeeze", "transpose", "moveaxis"),
    *("rollaxis", "flip", "swapaxes", "repeat", "argsort", "nonzero"),
}
"""NumPy's functions that would call a method of ours, and expect it to follow NumPy's rules."""


class Reading(TensorState):
    """Each of these methods computes the tensor, and waits for it."""

    __slots__ = ()

    def numpy(self, _: bool = False, /) -> Array:
        """The data, in an array that belongs to the caller. Paddle's old flag is ignored."""
        return read_for_caller([self._contents.value])[0]

    def item(self, *index: int) -> Any:
        """The only element, or the one at a flat or a full index, as a Python number."""
        if not index and product(self._type.shape) not in (1, UNKNOWN):
            raise InvalidShapeError(
                f"a tensor of shape {list(self._type.shape)} is not one number; "
                "use .numpy(), or reduce it"
            )
        return self._data().item(*index)

    def tolist(self) -> Any:
        """The data as nested lists of Python numbers."""
        return self._data().tolist()

    def _data(self) -> Array:
        return read([self._contents.value])[0]

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self._type.dtype.inexact or product(self._type.shape) != 1:
            raise InvalidDTypeError(
                f"{self._type.dtype} {list(self._type.shape)} is not one integer"
            )
        return operator.index(self.item())

    def __array__(self, dtype: np.dtype[Any] | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a Tensor shares its memory with no array; allow a copy")
        return self.numpy() if dtype is None else np.array(self._data(), dtype, order="C")

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Any, keywords: Any
    ) -> object:
        if function.__name__ in _CALL_METHODS:
            args = tuple(x.numpy() if isinstance(x, Reading) else x for x in args)
            keywords = {
                key: x.numpy() if isinstance(x, Reading) and key != "out" else x
                for key, x in keywords.items()
            }
        return np.empty(0).__array_function__(function, (np.ndarray,), args, keywords)

    def __jax_array__(self) -> Any:
        check_not_traced(self._type.is_variable)
        return sys.modules["jax"].numpy.asarray(self.numpy())  # Only JAX calls this.

    def __dlpack__(self, **options: Any) -> Any:
        return to_dlpack(self.numpy(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()


def elements_as_text(x: TensorState, prefix: str) -> str:
    """The elements as NumPy prints them. Only those that are shown are fetched."""
    value, options = x._contents.value, np.get_printoptions()
    is_summary = math.prod(value.type.shape) > options["threshold"]
    if is_summary and value.array is None:
        composite = Composite(_edges, (options["edgeitems"],))
        (edges,) = read([record(composite, [Handle(value)], False).value])
        return np.array2string(edges, separator=", ", prefix=prefix, threshold=0)
    return np.array2string(read([value])[0], separator=", ", prefix=prefix)


def _edges(count: int, x: Tracer) -> Tracer:
    """Both ends of each long axis, and one slice between them for NumPy to leave out."""
    for axis, length in enumerate(x.shape):
        if length > 2 * count + 1:
            cuts = (0, count + 1, 1), (length - count, length, 1)
            head, tail = (slicing.index(slicing.along_axis(axis, cut, x.rank), x) for cut in cuts)
            x = head.op("concat", tail, axis=axis)
    return x
