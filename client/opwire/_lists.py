"""Reading nested lists, of numbers or of arrays, exactly or not at all."""

import math
from collections import deque
from collections.abc import Callable
from functools import reduce
from itertools import chain, groupby
from typing import Any

import numpy as np

from opwire_core import conversion, dtypes
from opwire_core.dtypes import Array, DType, Kind, Number
from opwire_core.errors import InvalidDTypeError, InvalidShapeError, NumberOverflowError, show
from opwire_core.graph import Shape
from opwire_core.limits import MAX_RANK, check_shape
from opwire_core.ops.elementwise import check_fits

NUMBERS = bool, int, float, complex
LISTS = list, tuple, range, deque

Part = list[Any] | Array
"""Elements that follow each other in row-major order: Python numbers, or an array's."""


def as_number(value: object) -> Number | None:
    """The value, if it is a weak number. A NumPy scalar is not: it has a dtype."""
    if type(value) in NUMBERS:
        return value  # type: ignore[return-value]
    if not isinstance(value, NUMBERS) or isinstance(value, np.generic):
        return None
    kinds: tuple[Callable[[Any], Number], ...] = NUMBERS
    return next(kind(value) for kind in kinds if isinstance(value, kind))  # type: ignore[arg-type]


def read_list(
    value: object, read_array: Callable[[Any], Array], dtype: DType | None, floats: DType | None
) -> Array:
    """A new array. `read_array` reads whatever is neither a list nor a Python number.

    With no `dtype`, Python's floats count as `floats`, and the elements are promoted together.
    With neither, the dtype is the one that NumPy would find, and no element may be rounded.
    """
    first, rank = value, 0
    while isinstance(first, LISTS) and first and rank <= MAX_RANK:  # a list may hold itself
        first, rank = first[0], rank + 1
    check_shape((1,) * rank)
    shape, parts = _split([value], read_array, 0)
    is_exact = dtype is None and floats is None
    dtype = dtype or _common_dtype(parts, floats)
    flat = [
        _from_numbers(part, dtype, is_exact)
        if isinstance(part, list)
        else by_value(part, dtype, is_exact).reshape(-1)
        for part in parts
    ]
    is_new = len(parts) == 1 and isinstance(parts[0], list)
    return (flat[0] if is_new else np.concatenate(flat)).reshape(shape)


def own_dtype(array: Array) -> DType:
    """The dtype that an array is read as when none is named."""
    if array.dtype.kind != "u" or array.itemsize == 1:
        return dtypes.from_numpy(array.dtype)
    if array.itemsize == 2:
        raise InvalidDTypeError(
            "dtype uint16 is not supported, and is how Paddle hands bfloat16 to NumPy; name a "
            "dtype such as int32 to read it by value, or view it as ml_dtypes.bfloat16"
        )
    return dtypes.int64


def by_value(array: Array, dtype: DType, is_exact: bool = False) -> Array:
    """The array as `dtype`. A value that an integer dtype can't hold is refused."""
    if array.dtype == dtype.numpy or not array.size:
        return array.astype(dtype.numpy, copy=False)
    if array.dtype.kind in "iu" and array.itemsize == 8 and dtype.kind is not Kind.INTEGER:
        if array.max() > 2**53 or array.min() < -(2**53):
            return _from_numbers(array.ravel().tolist(), dtype, is_exact).reshape(array.shape)
    elif dtype.kind is Kind.INTEGER:
        _from_numbers([array.real.min().item(), array.real.max().item()], dtype, is_exact)
    return conversion.convert(array.astype(np.int64) if array.dtype.kind == "u" else array, dtype)


def _split(
    items: list[Any], read_array: Callable[[Any], Array], depth: int
) -> tuple[Shape, list[Part]]:
    """The shape that these items share, and their elements."""
    check_shape((1,) * depth)
    kinds = set(map(type, items))
    if kinds.issubset(NUMBERS):
        return (), [items]
    runs: list[tuple[Shape, list[Part]]]
    if all(issubclass(kind, LISTS) for kind in kinds):
        length, *others = set(map(len, items))
        if others:
            raise InvalidShapeError(
                f"the lists are ragged: their lengths are {length} and {others[0]}"
            )
        shape, parts = _split(list(chain.from_iterable(items)), read_array, depth + 1)
        return (length, *shape), parts
    if len(kinds) > 1:
        runs = [_split(list(run), read_array, depth) for _, run in groupby(items, type)]
    elif isinstance(items[0], np.generic):
        return (), [read_array(np.array(items))]
    elif as_number(items[0]) is not None:
        return (), [list(map(as_number, items))]
    else:
        runs = [(array.shape, [array]) for array in map(read_array, items)]
    shape, *shapes = dict.fromkeys(shape for shape, _ in runs)
    if shapes:
        raise InvalidShapeError(
            f"the lists are ragged: the shape {list(shape)} is beside {list(shapes[0])}"
        )
    return shape, [part for _, parts in runs for part in parts]


def _common_dtype(parts: list[Part], floats: DType | None) -> DType:
    found = set()
    for part in parts:
        if isinstance(part, list):
            for kind in set(map(type, part)) or {float}:
                widest = dtypes.of_number(kind())
                if floats and widest.inexact:
                    widest = dtypes.promote_weak(floats, widest.kind)
                found.add(widest)
        else:
            found.add(own_dtype(part))
    if floats or len(found) == 1:
        return reduce(dtypes.promote, sorted(found, key=dtypes.ALL.index))
    known_to_numpy = (dtypes.float32 if each is dtypes.bfloat16 else each for each in found)
    return dtypes.from_numpy(np.result_type(*(each.numpy for each in known_to_numpy)))


def _from_numbers(numbers: list[Any], dtype: DType, is_exact: bool) -> Array:
    kinds = set(map(type, numbers))
    if dtype.kind is Kind.BOOL:
        return np.array(list(map(bool, numbers)), np.bool_)
    if dtype.kind is Kind.INTEGER:
        if not kinds <= {bool, int}:
            numbers = [_whole_part(number, dtype) for number in numbers]
        check_fits(min(numbers, default=0), dtype)
        check_fits(max(numbers, default=0), dtype)
        return np.array(numbers, dtype.numpy)
    try:
        wide = np.array(numbers, np.complex128 if complex in kinds else np.float64)
    except OverflowError:
        raise NumberOverflowError("an integer is too large for any float") from None
    array = conversion.convert(wide, dtype)
    # float64 may have rounded these, and they must be rounded once at most.
    for index in np.flatnonzero(np.abs(wide.real) >= 2**53) if int in kinds else ():
        if is_exact and float(numbers[index].real) != numbers[index].real:
            raise NumberOverflowError(
                f"beside floats, {show(numbers[index])} would be rounded to {dtype}; "
                "make it a float if that is what you want"
            )
        array[index] = conversion.scalar(numbers[index], dtype)
    return array


def _whole_part(number: Number, dtype: DType) -> int:
    if not isinstance(number, int) and not math.isfinite(number.real):
        raise NumberOverflowError(f"{number} does not fit {dtype}")
    return int(number.real)
