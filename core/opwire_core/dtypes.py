"""The twelve dtypes, their names, and the promotion of two of them."""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from opwire_core.errors import InvalidDTypeError, show, suggest

Array = NDArray[Any]
Number = bool | int | float | complex


class Kind(IntEnum):
    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


@dataclass(frozen=True, eq=False, slots=True)
class DType:
    name: str
    kind: Kind
    numpy: np.dtype[Any]
    itemsize: int = field(init=False)
    inexact: bool = field(init=False)
    """Whether this is a float or complex type, and so can have a gradient."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "itemsize", self.numpy.itemsize)
        object.__setattr__(self, "inexact", self.kind >= Kind.FLOAT)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.name,)


bool_ = DType("bool", Kind.BOOL, np.dtype(np.bool_))
uint8 = DType("uint8", Kind.INTEGER, np.dtype(np.uint8))
int8 = DType("int8", Kind.INTEGER, np.dtype(np.int8))
int16 = DType("int16", Kind.INTEGER, np.dtype(np.int16))
int32 = DType("int32", Kind.INTEGER, np.dtype(np.int32))
int64 = DType("int64", Kind.INTEGER, np.dtype(np.int64))
float16 = DType("float16", Kind.FLOAT, np.dtype(np.float16))
bfloat16 = DType("bfloat16", Kind.FLOAT, np.dtype(ml_dtypes.bfloat16))
float32 = DType("float32", Kind.FLOAT, np.dtype(np.float32))
float64 = DType("float64", Kind.FLOAT, np.dtype(np.float64))
complex64 = DType("complex64", Kind.COMPLEX, np.dtype(np.complex64))
complex128 = DType("complex128", Kind.COMPLEX, np.dtype(np.complex128))

INTEGERS = (uint8, int8, int16, int32, int64)
FLOATS = (float16, bfloat16, float32, float64)
COMPLEX = (complex64, complex128)
REAL = (bool_, *INTEGERS, *FLOATS)
ALL = REAL + COMPLEX

_ALIASES = {
    bool_: "boolean bool_",
    uint8: "u8",
    int8: "i8",
    int16: "i16 short",
    int32: "i32",
    int64: "i64 long",
    float16: "f16 fp16 half",
    bfloat16: "bf16",
    float32: "f32 fp32 single",
    float64: "f64 fp64 double",
    complex64: "c64 cfloat",
    complex128: "c128 cdouble",
}
BY_NAME = {name: dtype for dtype in ALL for name in (dtype.name, *_ALIASES[dtype].split())}
_BY_NUMPY = {dtype.numpy: dtype for dtype in ALL}

_NEITHER_HOLDS_THE_OTHER = {
    frozenset({uint8, int8}): int16,
    frozenset({float16, bfloat16}): float32,
    frozenset({float64, complex64}): complex128,
}


def parse(name: object) -> DType:
    """The dtype of this name or alias, in any case."""
    dtype = BY_NAME.get(name.strip().lower()) if isinstance(name, str) else None
    if dtype is None:
        raise InvalidDTypeError(f"unknown dtype {show(name)}; {suggest(name, map(str, ALL))}")
    return dtype


def from_numpy(numpy: np.dtype[Any]) -> DType:
    """The dtype of a NumPy array, whatever its byte order."""
    dtype = _BY_NUMPY.get(numpy if numpy.isnative else numpy.newbyteorder())
    if dtype is None:
        raise InvalidDTypeError(
            f"dtype {numpy} is not supported; convert to one of {', '.join(map(str, ALL))}"
        )
    return dtype


def of_number(number: Number) -> DType:
    """The widest dtype of a Python number's kind."""
    if isinstance(number, int):
        return bool_ if isinstance(number, bool) else int64
    return float64 if isinstance(number, float) else complex128


@cache
def promote(a: DType, b: DType) -> DType:
    """The dtype of two tensors together: the higher kind, then the wider type."""
    wider = max(a, b, key=lambda dtype: (dtype.kind, dtype.itemsize))
    return _NEITHER_HOLDS_THE_OTHER.get(frozenset({a, b}), wider)


def promote_weak(tensor: DType, number: Kind) -> DType:
    """The dtype of a tensor together with a Python number of the given kind."""
    if number <= tensor.kind:
        return tensor
    if number is Kind.COMPLEX:
        return complex128 if tensor is float64 else complex64
    return int64 if number is Kind.INTEGER else float32


def computed_as(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` is done in: 16-bit floats are only a storage format."""
    return float32 if dtype is float16 or dtype is bfloat16 else dtype


def widest(dtype: DType) -> DType:
    """The dtype that sums and products of many terms are carried in."""
    return (int64, int64, float64, complex128)[dtype.kind]


def real_part(dtype: DType) -> DType:
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


@cache
def integer_range(dtype: DType) -> range:
    if dtype is bool_:
        return range(2)
    info = np.iinfo(dtype.numpy)
    return range(info.min, info.max + 1)
