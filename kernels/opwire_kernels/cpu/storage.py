"""Reading and writing elements in kernels, 16-bit floats included, which Numba lacks."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_kernels.cpu.intrinsics import (
    float32_bits,
    float32_from_bits,
    float32_to_half,
    half_to_float32,
    has_half_instructions,
)
from opwire_kernels.cpu.jit import device_function

_BITS = {
    dtypes.float16: np.dtype(np.uint16),
    dtypes.bfloat16: np.dtype([("bits", np.uint16)], align=True),
}


def stored_as(dtype: DType) -> np.dtype[Any]:
    """The view of an array that a kernel takes."""
    return _BITS.get(dtype, dtype.numpy)


def load(array: Any, index: int) -> Any:
    """`array[index]`, with a 16-bit float as a float32. Unsigned, an index needs no wrap-round."""
    raise NotImplementedError("for kernels only")


def store(array: Any, index: int, value: Any) -> None:
    """`array[index] = value`, rounded once."""
    raise NotImplementedError("for kernels only")


@device_function
def _round_to_odd(value: Any) -> Any:
    """A float32 that is odd if it is inexact, so that it never passes for a tie of 16 bits."""
    narrow = np.float32(value)
    toward_zero = float32_bits(narrow) - np.uint32(abs(narrow) > abs(value))
    return float32_from_bits(np.uint32(toward_zero | np.uint32(narrow != value)))


@device_function
def _float32_to_bfloat16(value: Any) -> Any:
    bits = float32_bits(value)
    nearest_even = np.uint32(bits + np.uint32(0x7FFF) + ((bits >> np.uint32(16)) & np.uint32(1)))
    quiet_nan = np.uint32(bits | np.uint32(0x400000))
    return np.uint16((nearest_even if value == value else quiet_nan) >> np.uint32(16))


@device_function
def _half_to_float32_in_software(bits: Any) -> Any:
    # In a float32's place, a half's bits stand for its value over 2**112.
    shifted = np.uint32((bits & 0x7FFF) << 13)
    size = float32_bits(float32_from_bits(shifted) * np.float32(2.0**112))
    if bits & 0x7C00 == 0x7C00:
        size = np.uint32(shifted | 0x7F800000)
    return float32_from_bits(np.uint32(size | ((bits & 0x8000) << 16)))


@device_function
def _float32_to_half_in_software(value: Any) -> Any:
    bits = np.int64(float32_bits(value))
    size = bits & 0x7FFFFFFF
    if abs(value) < 2.0**-14:
        half = np.int64(np.rint(abs(value) * 2.0**24))
    else:
        half = np.minimum((size - (112 << 23) + 0xFFF + ((size >> 13) & 1)) >> 13, 0x7C00)
    return np.uint16((half if value == value else 0x7E00) | ((bits >> 16) & 0x8000))


_from_half, _to_half = (
    (half_to_float32, float32_to_half)
    if has_half_instructions()
    else (_half_to_float32_in_software, _float32_to_half_in_software)
)


def _load(array, index):  # type: ignore[no-untyped-def]  # Numba compares the signatures
    if array.dtype == types.uint16:
        return lambda array, index: _from_half(array[np.uintp(index)])
    if isinstance(array.dtype, types.Record):
        return lambda array, index: float32_from_bits(
            np.uint32(array[np.uintp(index)]["bits"] << 16)
        )
    return lambda array, index: array[np.uintp(index)]


def _store(array, index, value):  # type: ignore[no-untyped-def]
    narrow = _round_to_odd if value == types.float64 else np.float32

    def half(array, index, value):  # type: ignore[no-untyped-def]
        array[np.uintp(index)] = _to_half(narrow(value))

    def bfloat16(array, index, value):  # type: ignore[no-untyped-def]
        array[np.uintp(index)]["bits"] = _float32_to_bfloat16(narrow(value))

    def plain(array, index, value):  # type: ignore[no-untyped-def]
        array[np.uintp(index)] = value

    if array.dtype == types.uint16:
        return half
    return bfloat16 if isinstance(array.dtype, types.Record) else plain


overload(load, jit_options={"forceinline": True, "_nrt": False})(_load)
overload(store, jit_options={"forceinline": True, "_nrt": False})(_store)
