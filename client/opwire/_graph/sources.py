"""Values that start from the caller's data."""

from typing import Any

import numpy as np

from opwire._arrays import as_array
from opwire._graph.tape import Handle
from opwire._graph.value_types import ValueType
from opwire._graph.values import LazyValue
from opwire_core import conversion, dtypes
from opwire_core.dtypes import Array, DType, Kind, Number
from opwire_core.graph import Shape
from opwire_core.limits import check_shape
from opwire_core.ops.elementwise import check_fits

_NARROWED = {dtypes.float64: dtypes.float32, dtypes.complex128: dtypes.complex64}


def is_python_data(data: object) -> bool:
    """Whether it has no dtype of its own."""
    return isinstance(data, list | tuple | range | int | float | complex) and not isinstance(
        data, np.generic
    )


def private_array(data: Any, dtype: DType | None) -> Array:
    """A copy that nobody else can change. Python floats become float32, as in Paddle."""
    array = as_array(data)
    found = dtypes.from_numpy(array.dtype)
    if not is_python_data(data):
        converted = conversion.convert(array, dtype or found)
        return array.copy() if converted is array else converted
    if dtype and found.kind is dtype.kind is Kind.INTEGER and array.size:
        check_fits(int(array.min()), dtype)
        check_fits(int(array.max()), dtype)
    return conversion.convert(array, dtype or _NARROWED.get(found, found))


def from_array(array: Array, device: str | None) -> Handle:
    return Handle(
        LazyValue(ValueType(dtypes.from_numpy(array.dtype), array.shape, device), array=array)
    )


def constant(number: Number, dtype: DType, shape: Shape, device: str | None) -> Handle:
    """One number throughout. It takes no memory on the client."""
    check_shape(shape)
    if dtype is not dtypes.bool_:
        check_fits(number, dtype)
    return from_array(np.broadcast_to(conversion.scalar(number, dtype), shape), device)
