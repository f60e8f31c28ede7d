"""The dtype constants, and the spellings that stand for them."""

from typing import Any

import numpy as np

from opwire_core import dtypes
from opwire_core.errors import InvalidDTypeError, show


class DataType:
    """A dtype. It equals its name and its NumPy type, and NumPy takes it for one.

    >>> import numpy as np
    >>> float32 == "float32" and float32 == np.float32
    True
    """

    def __init__(self, name: str) -> None:
        core = dtypes.parse(name)
        self.name: str = core.name
        self.dtype: np.dtype[Any] = core.numpy

    def __eq__(self, other: object) -> bool:
        try:
            return read_dtype(other).name == self.name
        except InvalidDTypeError:
            return False

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return DataType, (self.name,)

    def __repr__(self) -> str:
        return f"opwire.{self.name}"


DTypeLike = DataType | str | np.dtype[Any] | type


def read_dtype(given: object) -> dtypes.DType:
    if isinstance(given, str):
        return dtypes.parse(given)
    if isinstance(given, DataType | np.dtype | type):
        return dtypes.from_numpy(np.dtype(given))
    raise InvalidDTypeError(f"dtype: got {show(given)}, expected one like 'float32' or np.float32")


def read_optional_dtype(given: object) -> dtypes.DType | None:
    return None if given is None else read_dtype(given)


CONSTANTS = {core: DataType(core.name) for core in dtypes.ALL}
bool_, uint8, int8, int16, int32, int64 = map(CONSTANTS.__getitem__, dtypes.ALL[:6])
float16, bfloat16, float32, float64 = map(CONSTANTS.__getitem__, dtypes.FLOATS)
complex64, complex128 = map(CONSTANTS.__getitem__, dtypes.COMPLEX)
