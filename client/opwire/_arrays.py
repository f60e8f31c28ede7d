"""Turning what callers hand over into what a request holds."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from opwire_core import dtypes
from opwire_core.dtypes import Array, DType, Number
from opwire_core.errors import InvalidArgumentError, InvalidDTypeError, InvalidShapeError, show
from opwire_core.limits import MAX_NESTING, check_shape

NUMBERS = bool, int, float, complex


def as_number(value: object) -> Number | None:
    """The value, if it is a weak number. A NumPy scalar is not: it has a dtype."""
    if not isinstance(value, NUMBERS) or isinstance(value, np.generic):
        return None
    kinds: tuple[Any, ...] = NUMBERS
    return next(kind(value) for kind in kinds if isinstance(value, kind))  # type: ignore[no-any-return]


def as_array(value: Any) -> Array:
    """A C-contiguous, aligned array in native byte order. It is `value`'s own memory if that is."""
    return np.asarray(as_dense(value), order="C")


def as_dense(value: Any) -> Array:
    """As `as_array`, but the axes may lie in memory in any order, so a transpose is not copied."""
    array = value if type(value) is np.ndarray else _from_foreign(value)
    dtype = dtypes.from_numpy(array.dtype)
    check_shape(array.shape)
    if dtype is dtypes.bool_ and array.base is not None and array.view(np.uint8).max(initial=0) > 1:
        array = array.view(np.uint8).astype(np.bool_)  # a view of a mask of 255s
    flags = array.flags
    if flags.aligned and array.dtype.isnative and (flags.c_contiguous or _has_no_gaps(array)):
        return array
    return np.array(array, dtype.numpy, order="C")


def _has_no_gaps(array: Array) -> bool:
    return array.transpose(np.argsort(array.strides)).flags.f_contiguous


def _from_foreign(value: Any) -> Array:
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
        array = np.from_dlpack(value) if only_dlpack else np.asarray(value)
    except ValueError as error:
        raise InvalidShapeError(f"the lists are ragged, or no array: {error}") from None
    except (TypeError, BufferError, RuntimeError) as error:
        raise InvalidDTypeError(f"can't read {show(value)} as an array: {error}") from None
    if array.dtype.kind in "OUS":
        raise InvalidDTypeError(f"expected an array of numbers that fit a dtype, got {show(value)}")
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
