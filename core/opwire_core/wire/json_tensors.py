"""Tensors written out in JSON."""

import math
from collections.abc import Mapping
from itertools import chain

import numpy as np
import orjson

from opwire_core import dtypes
from opwire_core.attributes import check_fields
from opwire_core.conversion import convert
from opwire_core.dtypes import Array, DType, Kind
from opwire_core.errors import InvalidArgumentError, InvalidShapeError, show
from opwire_core.graph import Op, Shape
from opwire_core.limits import check_rank, check_shape
from opwire_core.pacing import strides
from opwire_core.program import Value, read_stored_id
from opwire_core.requests import Document
from opwire_core.wire.documents import map_tensors, map_values
from opwire_core.wire.elements import flatten, read_elements, read_float
from opwire_core.wire.parsing import parse


def decode(text: bytes, op: Op | None = None) -> Document:
    return map_tensors(parse(text), read_value, op=op)


def encode(document: Document) -> bytes:
    return b"".join(encode_in_pieces(document))


def encode_in_pieces(document: Document) -> list[bytes]:
    """Strict JSON, for a document whose tensors are all arrays. Each one's data is a piece."""
    data = []

    def describe(array: object) -> object:
        if not isinstance(array, np.ndarray):
            return array
        data.append(write_data(array))
        return {"dtype": array.dtype.name, "shape": array.shape, "data": orjson.Fragment(b"\0")}

    # JSON never holds a raw NUL, so one marks each place where data belongs.
    around = orjson.dumps(map_values(document, describe)).split(b"\0")
    return [*chain.from_iterable(zip(around, data, strict=False)), around[-1]]


def read_value(value: object) -> Value:
    if isinstance(value, int | float):
        return value
    if isinstance(value, list):
        shape, items = flatten(value)
        check_shape(shape)
        return read_elements(items, dtypes.float64, exactly=True).reshape(shape)
    if not isinstance(value, dict):
        return read_float(value)
    if "ref" in value:
        check_fields(value, ("ref",))
        return read_stored_id(value["ref"])
    if "real" in value or "imag" in value:
        check_fields(value, ("real", "imag"))
        return complex(read_float(value.get("real", 0)), read_float(value.get("imag", 0)))
    if "offset" in value:
        raise InvalidArgumentError(
            "offset: only a frame has one; send data, or Content-Type: application/vnd.opwire.frame"
        )
    check_fields(value, ("dtype", "shape", "data"))
    dtype = dtypes.parse(required(value, "dtype"))
    shape_given = None if value.get("shape") is None else read_shape(value["shape"])
    return read_data(required(value, "data"), dtype, shape_given)


def required(tensor: Mapping[str, object], field: str) -> object:
    if field not in tensor:
        raise InvalidArgumentError(f"{field}: this field of a tensor is required")
    return tensor[field]


def read_shape(value: object) -> Shape:
    if not isinstance(value, list) or not all(
        (type(n) is int or (type(n) is float and n.is_integer())) and n >= 0 for n in value
    ):
        raise InvalidShapeError(f"shape: expected a list of lengths from 0 up, got {show(value)}")
    check_rank(len(value))
    shape = tuple(map(int, value))
    check_shape(shape)
    return shape


def read_data(data: object, dtype: DType, shape: Shape | None) -> Array:
    """An array from flat or nested `data`."""
    nesting, items = flatten(data)
    if dtype.kind is Kind.COMPLEX and items:
        if nesting[-1:] != (2,):
            raise InvalidShapeError(f"data: a complex element is [re, im], got {show(data)}")
        nesting = nesting[:-1]
    if shape is None:
        check_shape(shape := nesting)
    is_flat = len(nesting) <= 1 and math.prod(nesting) == math.prod(shape)
    if not is_flat and nesting != (shape if items else shape[: len(nesting)]):
        raise InvalidShapeError(
            f"shape is {list(shape)}, but data has the shape {show(list(nesting))}; "
            f"expected that same shape, or a flat list of {math.prod(shape)}"
        )
    return read_elements(items, dtypes.real_part(dtype)).view(dtype.numpy).reshape(shape)


def write_data(array: Array) -> bytes:
    """The flat data. Floats are written as the float64 that they equal, so any reader is exact."""
    flat = array.reshape(-1)
    parts = [memoryview(_write_list(flat[stride]))[1:-1] for stride in strides(flat.size)]
    return b"".join([b"[", *[each for part in parts for each in (b",", part)][1:], b"]"])


def _write_list(flat: Array) -> bytes:
    dtype = dtypes.from_numpy(flat.dtype)
    if dtype.inexact:
        flat = convert(flat, dtypes.widest(dtype))
    if dtype.kind is Kind.COMPLEX:
        flat = flat.view(np.float64).reshape(-1, 2)
    text = orjson.dumps(flat, option=orjson.OPT_SERIALIZE_NUMPY)
    if dtype.inexact and (odd := flat[~np.isfinite(flat)]).size:
        names = np.array([b'"NaN"', b'"Infinity"', b'"-Infinity"'], object)
        text = text.replace(b"null", b"%b") % tuple(names[(odd > 0) + 2 * (odd < 0)])
    return text
