"""Turning what callers hand over into what a request holds."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from opwire._captures import check_not_captured
from opwire._dlpack import from_dlpack, is_capsule
from opwire._lists import LISTS, as_number, by_value, own_dtype, read_list
from opwire_core import conversion, dtypes
from opwire_core.dtypes import Array, DType
from opwire_core.errors import (
    InvalidArgumentError,
    InvalidDTypeError,
    InvalidShapeError,
    OpwireError,
    show,
)
from opwire_core.limits import MAX_ELEMENTS, MAX_NESTING, MAX_RANK, check_shape
from opwire_core.recycling import aligned_empty

_READ_AS_THEY_ARE = {dtype.numpy for dtype in dtypes.ALL if dtype is not dtypes.bool_}


def as_array(value: Any) -> Array:
    """A C-contiguous, aligned array in native byte order. It is `value`'s own memory if that is."""
    return np.asarray(as_array_in_any_layout(value), order="C")


def as_array_in_any_layout(value: Any, will_be_cast: bool = False) -> Array:
    """As `as_array`, but a transpose is not copied, nor a slice whose steps are positive.

    uint16 is taken only if it `will_be_cast` to a dtype that the caller names.
    """
    if type(value) is not np.ndarray or value.dtype not in _READ_AS_THEY_ARE:
        read = _with_uint16_widened if will_be_cast else _from_foreign
        value = read_list(value, read, None, None) if isinstance(value, LISTS) else read(value)
        value = by_value(value, own_dtype(value))
    array: Array = value
    if array.ndim > MAX_RANK or not 0 < array.size <= MAX_ELEMENTS:
        check_shape(array.shape)
    flags = array.flags
    if flags.aligned and (flags.c_contiguous or _is_forward_slice(array)):
        return array
    return array.copy()


def private_array(data: Any, dtype: DType | None, floats: DType = dtypes.float32) -> Array:
    """A copy that nobody else can change. With no `dtype`, Python's floats become `floats`.

    An array of one of our dtypes is converted as by `cast`, and anything else by value.
    """
    if isinstance(data, LISTS) or as_number(data) is not None:
        try:
            return as_array(read_list(data, _from_foreign, dtype, floats))
        except OpwireError as error:  # with no frame for each level of the lists
            raise error.with_traceback(None) from None
    array = _from_foreign(data)
    if dtype and (array.dtype.kind != "u" or array.itemsize == 1):
        converted = conversion.convert(array, dtype)
    else:
        converted = by_value(array, dtype or own_dtype(array))
    if converted is array:
        converted = aligned_empty(array.shape, array.dtype)
        converted[...] = array
    return as_array(converted)


def _is_forward_slice(array: Array) -> bool:
    """Whether each axis steps forward, by whole elements, past all the axes of shorter strides."""
    extent = array.itemsize
    for stride, length in sorted(zip(array.strides, array.shape, strict=True)):
        if length > 1 and (stride < extent or stride % array.itemsize):
            return False
        extent += (length - 1) * stride
    return True


def _with_uint16_widened(value: Any) -> Array:
    array = _from_foreign(value)
    return array.astype(np.int32) if array.dtype == np.uint16 else array


def _from_foreign(value: Any) -> Array:
    """An array of numbers in native byte order, from anything but a list."""
    check_not_captured(value, may_be_constant=True)
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        # Neither protocol passes a tensor that needs a gradient, nor NumPy's side bfloat16.
        value = value.detach().cpu().resolve_conj().resolve_neg()
        if value.dtype is torch.bfloat16:
            return np.asarray(value.view(torch.int16)).view(dtypes.bfloat16.numpy)
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise InvalidArgumentError("a mask would be lost; fill the masked elements first")
    try:
        only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = from_dlpack(value) if only_dlpack or is_capsule(value) else np.asarray(value)
    except OpwireError:  # from reading one of our own tensors
        raise
    except ValueError as error:
        raise InvalidShapeError(f"the lists are ragged, or no array: {error}") from None
    except (TypeError, BufferError, RuntimeError) as error:
        raise InvalidDTypeError(f"can't read {show(value)} as an array: {error}") from None
    if array.dtype.kind in "OUST":
        raise InvalidDTypeError(f"expected an array of numbers that fit a dtype, got {show(value)}")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    if array.dtype.kind != "u":
        dtypes.from_numpy(array.dtype)  # which refuses one that we lack
    if array.dtype == np.uint16 and "bfloat16" in str(getattr(value, "dtype", "")).lower():
        return array.view(dtypes.bfloat16.numpy)  # Paddle hands over the bits
    is_view_of_mask = array.dtype == np.bool_ and array.base is not None
    if is_view_of_mask and array.view(np.uint8).max(initial=0) > 1:  # such as one of 255s
        return array.view(np.uint8).astype(np.bool_)
    return array


def as_json(value: object, depth: int = 0) -> object:
    """An attribute or a step as JSON would carry it, so that embedded and remote read the same."""
    if value is None or type(value) in (str, int, bool, float):
        return value
    if depth < MAX_NESTING:
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {key: as_json(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [as_json(item, depth + 1) for item in value]
        if isinstance(value, np.ndarray | np.generic):
            return as_json(value.tolist(), depth + 1)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, DType):
        return value.name
    if isinstance(value, np.dtype | type) or isinstance(getattr(value, "dtype", None), np.dtype):
        return dtypes.from_numpy(np.dtype(value)).name  # type: ignore[call-overload]
    if isinstance(value, int):
        return int(value)
    raise InvalidArgumentError(f"{show(value)} can't be sent; expected numbers, text or lists")
