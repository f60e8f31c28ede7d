"""The dtype constants, and the spellings that stand for them."""

from typing import Any

import ml_dtypes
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
"""Paddle reads these as NumPy does."""


def read_dtype(given: object) -> dtypes.DType:
    if isinstance(given, str):
        return _NUMPY_NAMES.get(given) or dtypes.parse(given)
    if isinstance(given, DataType | np.dtype | type):
        return dtypes.from_numpy(np.dtype(given))
    raise InvalidDTypeError(f"dtype: got {show(given)}, expected one like 'float32' or np.float32")


def is_dtype(name: str) -> bool:
    return name in _NUMPY_NAMES or name.strip().lower() in dtypes.BY_NAME


def read_optional_dtype(given: object) -> dtypes.DType | None:
    return None if given is None else read_dtype(given)


CONSTANTS = {core: DataType(core.name) for core in dtypes.ALL}
bool_, uint8, int8, int16, int32, int64 = map(CONSTANTS.__getitem__, dtypes.ALL[:6])
float16, bfloat16, float32, float64 = map(CONSTANTS.__getitem__, dtypes.FLOATS)
complex64, complex128 = map(CONSTANTS.__getitem__, dtypes.COMPLEX)

_default_float = dtypes.float32


def default_float() -> dtypes.DType:
    return _default_float


def get_default_dtype() -> str:
    """The dtype that Python floats become, and that `zeros`, `rand` and their like give.

    >>> get_default_dtype()
    'float32'
    """
    return _default_float.name


def set_default_dtype(d: DTypeLike) -> None:
    """Choose that dtype, for every thread. Functions of integers still give float32.

    >>> set_default_dtype("float64"); to_tensor(0.1).item()
    0.1
    >>> set_default_dtype("float32")
    """
    global _default_float
    if (chosen := read_dtype(d)) not in dtypes.FLOATS:
        raise InvalidDTypeError(f"set_default_dtype: got {chosen}; expected a float dtype")
    _default_float = chosen


class finfo:
    """The limits of a float dtype, or of a complex one's parts, as Python numbers.

    >>> finfo("float16").max
    65504.0
    """

    def __init__(self, dtype: DTypeLike) -> None:
        if not (core := dtypes.real_part(read_dtype(dtype))).inexact:
            raise InvalidDTypeError(f"finfo: got {core}; expected a float dtype, or use iinfo")
        limits = ml_dtypes.finfo(core.numpy)  # type: ignore[no-untyped-call]
        self.dtype, self.bits = core.name, int(limits.bits)
        self.min, self.max, self.eps = float(limits.min), float(limits.max), float(limits.eps)
        self.tiny = self.smallest_normal = float(limits.smallest_normal)
        self.resolution = 10.0 ** -int(limits.precision)

    def __repr__(self) -> str:
        return f"finfo(min={self.min:g}, max={self.max:g}, eps={self.eps:g}, dtype={self.dtype})"


class iinfo:
    """The limits of an integer dtype.

    >>> iinfo("int8").min
    -128
    """

    def __init__(self, dtype: DTypeLike) -> None:
        if (core := read_dtype(dtype)) not in dtypes.INTEGERS:
            raise InvalidDTypeError(f"iinfo: got {core}; expected an integer dtype, or use finfo")
        self.dtype, self.bits = core.name, 8 * core.itemsize
        self.min, self.max = dtypes.integer_range(core)[0], dtypes.integer_range(core)[-1]

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"
