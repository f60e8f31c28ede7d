"""Converting host data between dtypes, by the rules of `cast`: each value is rounded once."""

import math

import numpy as np

from opwire_core import dtypes
from opwire_core.dtypes import Array, DType, Kind, Number

_ROUND_ONCE = frozenset({dtypes.float32, dtypes.float64})
"""NumPy rounds a number of moderate size correctly to these dtypes."""
_LEAST = {dtypes.float32: 2.0**-149, dtypes.bfloat16: 2.0**-133}
"""The least subnormal of each dtype whose conversion the thread's float mode can flush to 0."""


def convert(values: Array, dtype: DType) -> Array:
    """`values` as `dtype`; the same array if it has that dtype already."""
    source = dtypes.from_numpy(values.dtype)
    if source is dtype:
        return values
    if source.kind is Kind.COMPLEX and dtype.kind in (Kind.INTEGER, Kind.FLOAT):
        return convert(values.real.copy(), dtype)
    with np.errstate(all="ignore"):
        values = values.astype(dtypes.computed_as(source).numpy, copy=False)
        if source.kind is Kind.FLOAT and dtype.kind is Kind.INTEGER:
            return _saturate(values, dtype)
        if dtype is dtypes.bfloat16 and source in (dtypes.int32, dtypes.int64, dtypes.float64):
            values = _round_to_odd_float32(values)
        return values.astype(dtype.numpy, copy=False)


def scalar(number: Number, dtype: DType) -> Array:
    """A Python number as a 0-d array of `dtype`."""
    if _numpy_converts(number, dtype):
        return np.array(number, dtype.numpy)
    if dtype is dtypes.complex64:
        parts = [scalar(part, dtypes.float32) for part in (number.real, number.imag)]
        return np.stack(parts).view(dtype.numpy).reshape(())
    if _is_subnormal(number.real, dtype):  # NumPy would give 0 in a thread that flushes these.
        units = round(abs(number.real) / _LEAST[dtype])
        sign = (number.real < 0) << (8 * dtype.itemsize - 1)
        return np.array(sign | units, f"u{dtype.itemsize}").view(dtype.numpy)
    if isinstance(number, int) and number not in dtypes.integer_range(dtypes.int64):
        if dtypes.real_part(dtype) is not dtypes.float64:  # see `_round_to_odd_float32`
            excess = number.bit_length() - 53
            number = (number >> excess | bool(number % (1 << excess))) << excess
        number = float(number)
    return convert(np.array(number), dtype)


def rounded(number: float, dtype: DType) -> float:
    """A real number as a float of `dtype` would hold it."""
    if _is_subnormal(number, dtype):
        return math.copysign(round(number / _LEAST[dtype]) * _LEAST[dtype], number)
    return float(scalar(number, dtype))


def _is_subnormal(number: float, dtype: DType) -> bool:
    return dtype in _LEAST and 0 < abs(number) < 2.0**-126


def _numpy_converts(number: Number, dtype: DType) -> bool:
    """Whether NumPy's own conversion, which is far quicker, gives what `cast` would."""
    if dtype in _ROUND_ONCE:
        return type(number) is not complex and (not number or 1e-30 < abs(number) < 1e15)
    is_integer = type(number) is int and dtype in dtypes.INTEGERS
    return is_integer and number in dtypes.integer_range(dtype)


def _saturate(values: Array, dtype: DType) -> Array:
    allowed = dtypes.integer_range(dtype)
    # `allowed.stop` is a power of two, so floats compare with it exactly.
    inside = (values > allowed.start) & (values < allowed.stop)
    result = np.where(inside, values, 0).astype(dtype.numpy)
    result[values <= allowed.start] = allowed.start
    result[values >= allowed.stop] = allowed.stop - 1
    return result


def _round_to_odd_float32(values: Array) -> Array:
    """Narrow so that an inexact result is odd, and so never taken for a tie by a second rounding.

    ml_dtypes reaches bfloat16 through float32, which would round twice.
    """
    if values.dtype == np.int64:
        # float64 drops at most the low 11 bits: fold them into one that it keeps.
        folded = (values & ~0x7FF) | np.where(values & 0x7FF, 0x800, 0)
        values = np.where((values > 2**53) | (values < -(2**53)), folded, values)
    wide = values.astype(np.float64)
    narrow = wide.astype(np.float32)
    bits = narrow.view(np.uint32)
    inexact = narrow != wide
    bits -= np.abs(narrow) > np.abs(wide)
    bits |= inexact
    return narrow
