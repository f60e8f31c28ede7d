"""The dtype objects, and reading a dtype that a caller names."""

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

_NUMPY_NAMES = {"float": dtypes.float64, "int": dtypes.int64, "complex": dtypes.complex128}
_NUMPY_NAMES |= {"byte": dtypes.int8, "half": dtypes.float16, "double": dtypes.float64}
"""Names that Paddle reads as NumPy does."""


def read_dtype(given: object) -> dtypes.DType:
    if isinstance(given, str):
        return _NUMPY_NAMES.get(given) or dtypes.parse(given)
    if type(given) is DataType:
        return dtypes.BY_NAME[given.name]
    if isinstance(given, DataType | np.dtype | type):
        return dtypes.from_numpy(np.dtype(given))
    raise InvalidDTypeError(f"dtype: got {show(given)}, expected one like 'float32' or np.float32")


def is_dtype(name: str) -> bool:
    return name in _NUMPY_NAMES or name.strip().lower() in dtypes.BY_NAME


def read_optional_dtype(given: object) -> dtypes.DType | None:
    return None if given is None else read_dtype(given)


DATA_TYPES = {core: DataType(core.name) for core in dtypes.ALL}
BOOL_AND_INTEGERS = [DATA_TYPES[core] for core in dtypes.ALL[:6]]
FLOATS_AND_COMPLEX = [DATA_TYPES[core] for core in (*dtypes.FLOATS, *dtypes.COMPLEX)]
