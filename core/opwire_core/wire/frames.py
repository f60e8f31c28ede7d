"""The frame: the length of a JSON document, the document, then its tensors' raw data."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from opwire_core import dtypes
from opwire_core.attributes import check_fields
from opwire_core.dtypes import Array
from opwire_core.errors import LimitExceededError, MalformedRequestError, show
from opwire_core.graph import Op, TensorType
from opwire_core.program import StoredId, Value, type_of
from opwire_core.recycling import aligned_empty
from opwire_core.requests import Document
from opwire_core.wire.documents import map_tensors, map_values
from opwire_core.wire.json_tensors import read_shape, read_value, required
from opwire_core.wire.parsing import check_json_size, parse

PREFIX = 8
ALIGNMENT = 16

_ENCODER = json.JSONEncoder(separators=(",", ":"))


def _write_any(header: Document) -> bytes:
    """Unlike orjson, which is faster, this can write NaN and integers of any size."""
    return _ENCODER.encode(header).encode()


def bytes_of(array: Array) -> memoryview:
    """The elements in row-major order: the array's own memory, if it is contiguous."""
    return array.ravel().view(np.uint8).data


def encode(
    document: Document, write: Callable[[Document], bytes] = _write_any
) -> list[bytes | memoryview]:
    """The pieces of a frame. Those after the first are the data of the document's arrays."""
    placed: list[tuple[dict[str, Any], Array]] = []

    def describe(value: object) -> object:
        if isinstance(value, np.ndarray):
            entry = {"dtype": type_of(value).dtype.name, "shape": value.shape}
            placed.append((entry, value))
            return entry
        if isinstance(value, complex):
            return {"real": value.real, "imag": value.imag}
        return {"ref": value.id} if isinstance(value, StoredId) else value

    header = map_values(document, describe)
    placed.sort(key=lambda pair: -pair[1].itemsize)  # so that every item is aligned
    offset = 0
    for entry, array in placed:
        entry["offset"] = offset
        offset += array.nbytes
    text = write(header)
    text += b" " * (-(PREFIX + len(text)) % ALIGNMENT)
    data = [bytes_of(array) for _, array in placed if array.size]
    return [len(text).to_bytes(PREFIX, "little") + text, *data]


def header_size(prefix: bytes, body_size: int | None) -> int:
    """The length of the document, from a frame's first eight bytes."""
    size = int.from_bytes(prefix, "little")
    if size >= 1 << 48 or (body_size is not None and PREFIX + size > body_size):
        raise MalformedRequestError(
            f"the frame's first 8 bytes promise {size} bytes of JSON, more than the body has"
        )
    check_json_size(size)
    return size


class Frame:
    """A frame whose document has been read. Its arrays exist, but are still to be filled.

    `data_size` is the number of bytes that follow, if known. `room` is the most that may, and
    `limit` the name of the limit that sets it. `op` is the one that a request is for.
    """

    def __init__(
        self,
        header: bytes | Document,
        data_size: int | None,
        room: int,
        limit: str = "max_body",
        op: Op | None = None,
    ) -> None:
        self._data_size, self._room, self._limit = data_size, room, limit
        self._placed: list[tuple[int, Array]] = []
        self._claimed = 0
        document = parse(header) if isinstance(header, bytes) else header
        self.document = map_tensors(document, self._read_value, op=op)

    def buffers(self, allow_gaps: bool = False) -> list[memoryview]:
        """The buffers to read the data into, in order. A gap is the data of an unknown field."""
        buffers, end = [], 0
        for offset, array in sorted(self._placed, key=lambda pair: pair[0]):
            if not array.size:
                continue
            if offset > end and allow_gaps:
                buffers.append(bytes_of(np.empty(offset - end, np.uint8)))
            elif offset != end:
                raise MalformedRequestError(
                    f"offset: got {offset}, expected {end}; "
                    "the tensors must cover the data with no gap and no overlap"
                )
            buffers.append(bytes_of(array))
            end = offset + array.nbytes
        if self._data_size not in (None, end) and not allow_gaps:
            raise MalformedRequestError(
                f"the frame has {self._data_size} bytes of data, but its tensors cover {end}"
            )
        return buffers

    def check_filled(self) -> None:
        for offset, array in self._placed:
            if array.dtype == np.bool_ and array.view(np.uint8).max(initial=0) > 1:
                raise MalformedRequestError(f"the bools at offset {offset} must be bytes of 0 or 1")

    def _read_value(self, value: object) -> Value:
        if not (isinstance(value, dict) and "offset" in value):
            return read_value(value)
        check_fields(value, ("dtype", "shape", "offset"))
        dtype = dtypes.parse(required(value, "dtype"))
        tensor = TensorType(dtype, read_shape(required(value, "shape")))
        offset = value["offset"]
        if type(offset) is not int or not 0 <= offset < 1 << 63:
            raise MalformedRequestError(f"offset: expected a count of bytes, got {show(offset)}")
        self._claimed += tensor.nbytes
        end = max(self._claimed, offset + tensor.nbytes)
        if self._data_size is not None and end > self._data_size:
            raise MalformedRequestError(
                f"{dtype} {list(tensor.shape)} at offset {show(offset)} needs {show(end)} bytes of "
                f"data, counting the tensors before it, but the frame has {self._data_size}"
            )
        if end > self._room:
            raise LimitExceededError.past(
                self._limit, f"{show(end)} bytes of data are past the limit"
            )
        array = aligned_empty(tensor.shape, dtype.numpy)
        self._placed.append((offset, array))
        return array
