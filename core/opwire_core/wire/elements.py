"""Reading the elements of a JSON tensor into an array, losing nothing on the way."""

import re
import struct
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np

from opwire_core import dtypes
from opwire_core.conversion import convert
from opwire_core.dtypes import Array, DType, Kind
from opwire_core.errors import (
    InvalidArgumentError,
    InvalidShapeError,
    NumberOverflowError,
    OpwireError,
    show,
)
from opwire_core.graph import Shape
from opwire_core.ops.elementwise import check_fits
from opwire_core.pacing import strides

_NON_FINITE = re.compile(r"nan|[+-]?inf(inity)?", re.IGNORECASE | re.ASCII)
_INTEGER = re.compile(r"[+-]?[0-9]{1,40}")


def flatten(data: object) -> tuple[Shape, list[Any]]:
    """The shape of nested lists, and their elements in row-major order."""
    shape = []
    level: list[Any] = [data]
    while level and type(level[0]) is list:
        length = len(level[0])
        shape.append(length)
        level = level[0] if len(level) == 1 else _joined(level, length)
    return tuple(shape), level


def _joined(rows: list[Any], length: int) -> list[Any]:
    joined: list[Any] = []
    for stride in strides(len(rows), length):
        some = rows[stride]
        if set(map(type, some)) != {list} or set(map(len, some)) != {length}:
            odd = next(each for each in some if type(each) is not list or len(each) != length)
            raise _ragged(rows[0], odd)
        joined += chain.from_iterable(some)
    return joined


def read_elements(items: list[Any], dtype: DType, exactly: bool = False) -> Array:
    """A flat array of a real dtype. With `exactly`, an integer must not be rounded to a float."""
    array = np.empty(len(items), dtype.numpy)
    for stride in strides(len(items)):
        if dtype.kind is Kind.FLOAT:
            array[stride] = _read_floats(items, stride, dtype, exactly)
        else:
            array[stride] = _read_integers(items, stride, dtype)
    return array


def _read_integers(items: list[Any], stride: slice, dtype: DType) -> list[Any]:
    some, allowed = items[stride], dtypes.integer_range(dtype)
    is_plain = set(map(type, some)) <= {int if dtype.kind is Kind.INTEGER else bool}
    if is_plain and allowed[0] <= min(some) <= max(some) <= allowed[-1]:
        return some
    return _each(items, stride, lambda item: _read_integer(item, dtype))


def _read_floats(items: list[Any], stride: slice, dtype: DType, exactly: bool) -> Array:
    wide = _plain_floats(items[stride])
    if wide is None:
        wide = np.array(_each(items, stride, _read_exact_float if exactly else read_float))
    array = convert(wide, dtype)
    with np.errstate(all="ignore"):
        overflowed = np.isinf(array) & np.isfinite(wide)
    if overflowed.any():
        index = stride.start + int(overflowed.argmax())
        raise NumberOverflowError(f"element {index}: {items[index]} is too large for {dtype}")
    return array


def _plain_floats(items: list[Any]) -> Array | None:
    """The items as float64, in one pass, or None if some must be checked one by one."""
    wide = np.empty(len(items))
    try:
        struct.Struct(f"{len(items)}d").pack_into(wide.data, 0, *items)
    except (struct.error, OverflowError):
        return None
    # `struct` accepts true and false, and rounds large integers: look again at what may be either.
    doubtful = np.flatnonzero((wide == 0) | (wide == 1) | (np.abs(wide) >= 2**53))
    for index in doubtful.tolist():
        item = items[index]
        if type(item) is bool or (type(item) is int and abs(item) > 1):
            return None
    return wide


def read_float(item: object) -> float:
    if type(item) is float:
        return item
    if type(item) is int:
        if item.bit_length() > 1023:
            raise NumberOverflowError(f"{show(item)} is too large for any float")
        return float(item)
    if type(item) is str and _NON_FINITE.fullmatch(item):
        return float(item)
    raise _unexpected(item, 'a number, "NaN", "Infinity" or "-Infinity"')


def _read_exact_float(item: object) -> float:
    value = read_float(item)
    if type(item) is int and value != item:
        raise NumberOverflowError(
            f"a bare list is float64, which can't hold {show(item)}; "
            'send {"dtype": "int64", "data": [...]}'
        )
    return value


def _read_integer(item: object, dtype: DType) -> int:
    if type(item) is float and item.is_integer():
        if 2**53 <= abs(item) <= 2**63:
            raise InvalidArgumentError(f"{item} may have lost digits; write it as an integer")
        item = int(item)
    elif type(item) is str and _INTEGER.fullmatch(item):
        item = int(item)
    if not isinstance(item, int) or (type(item) is bool and dtype is not dtypes.bool_):
        raise _unexpected(
            item, "true or false" if dtype is dtypes.bool_ else f"an integer for {dtype}"
        )
    check_fits(item, dtype)
    return item


def _unexpected(item: object, expected: str) -> OpwireError:
    hints = {
        type(None): '; JSON writers often turn NaN and infinities into null, so send "NaN" instead',
        bool: '; truth values need "dtype": "bool"',
    }
    return InvalidArgumentError(f"expected {expected}, got {show(item)}{hints.get(type(item), '')}")


def _each(items: list[Any], stride: slice, read: Callable[[object], float]) -> list[Any]:
    values = []
    try:
        for item in items[stride]:
            if type(item) is list:
                break
            values.append(read(item))
        else:
            return values
    except OpwireError as error:
        raise error.at(f"element {stride.start + len(values)}") from None
    raise _ragged(items[0], item)


def _ragged(first: object, odd: object) -> OpwireError:
    return InvalidShapeError(f"the lists are ragged: {show(first)} is beside {show(odd)}")
