"""How a program's input or result lies in memory. Its axes may be in any order, and may leave gaps.

An array has *gaps* if it is a slice such as `x[:, :3]` or `x[::2]`. The CPU reads that where it
lies. A GPU is sent only the elements.
"""

from collections.abc import Callable
from operator import methodcaller

from numpy.lib.stride_tricks import as_strided

from opwire_core.dtypes import Array
from opwire_core.graph import Shape
from opwire_kernels.access import span_of
from opwire_kernels.backend import Backend
from opwire_kernels.plans import Order


def order_of(array: Array) -> Order | None:
    """None if it is row-major, gaps apart. `flattened` keeps this order."""
    order = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    longer = [axis for axis in order if array.shape[axis] > 1]
    return None if longer == sorted(longer) else tuple(order)


def strides_over_gaps(array: Array, backend: Backend) -> list[int]:
    """The strides, in elements, of an array that the back end reads with its gaps. Others: none."""
    if array.flags.forc or backend.device != "cpu":
        return []
    axes = zip(array.shape, array.strides, strict=True)
    strides = [stride // array.itemsize if length > 1 else 0 for length, stride in axes]
    return strides if span_of(array.shape, strides) > array.size else []


def flattened(array: Array, backend: Backend) -> Array:
    """What the back end is given: the elements in their order in memory, and any gaps it reads."""
    if strides := strides_over_gaps(array, backend):
        return as_strided(array, [span_of(array.shape, strides)], [array.itemsize])
    return array.ravel("K")


def shaper(shape: Shape, order: Order | None) -> Callable[[Array], Array]:
    """A function that gives a result its shape, from its elements in their order in memory."""
    if order is None:
        return methodcaller("reshape", shape)
    in_memory, axes = [shape[axis] for axis in order], list(map(order.index, range(len(shape))))
    return lambda array: array.reshape(in_memory).transpose(axes)
