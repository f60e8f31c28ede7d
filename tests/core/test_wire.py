import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opwire_core import dtypes
from opwire_core.errors import MalformedRequestError
from opwire_core.wire import frames, json_tensors


@st.composite
def arrays(draw):
    """Arrays of arbitrary bits: subnormals, both zeros, infinities and NaNs among them."""
    dtype = draw(st.sampled_from(dtypes.ALL))
    shape = draw(st.lists(st.integers(0, 3), max_size=4))
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.frombuffer(draw(st.binary(min_size=size, max_size=size)), np.uint8)
    return (raw & 1 if dtype is dtypes.bool_ else raw.copy()).view(dtype.numpy).reshape(shape)


def read_frame(body, **options):
    size = frames.header_size(body[:8], len(body))
    data = body[8 + size :]
    frame = frames.Frame(body[8 : 8 + size], len(data), 1 << 30)
    for buffer in frame.buffers(**options):
        buffer[:], data = data[: len(buffer)], data[len(buffer) :]
    return frame.document


def bits(array):
    """Dtype, shape and bytes, with all NaNs alike, since JSON has one."""
    parts = array.reshape(-1).view(dtypes.real_part(dtypes.from_numpy(array.dtype)).numpy).copy()
    with np.errstate(invalid="ignore"):
        if (nan := parts != parts).any():
            parts[nan] = np.nan
    return array.dtype, array.shape, parts.tobytes()


@given(st.lists(arrays(), max_size=4))
def test_frames_round_trip_to_the_bit(tensors):
    sent = {f"t{index}": tensor for index, tensor in enumerate(tensors)}
    got = read_frame(b"".join(frames.encode({"outputs": sent})))["outputs"]
    assert [(x.dtype, x.shape, x.tobytes()) for x in got.values()] == [
        (x.dtype, x.shape, x.tobytes()) for x in tensors
    ]


@given(st.lists(arrays(), max_size=4))
def test_every_tensor_of_a_frame_can_be_viewed_in_place(tensors):
    body = b"".join(frames.encode({"outputs": dict(zip("abcd", tensors, strict=False))}))
    (size,) = struct.unpack_from("<Q", body)
    assert (8 + size) % 16 == 0
    for entry in json.loads(body[8 : 8 + size])["outputs"].values():
        assert entry["offset"] % dtypes.parse(entry["dtype"]).itemsize == 0


@given(arrays())
def test_json_is_strict_and_round_trips_to_the_bit(tensor):
    text = json_tensors.encode({"out": tensor})
    json.loads(text, parse_constant=pytest.fail)
    assert bits(json_tensors.decode(text)["out"]) == bits(tensor)


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16], ids=str)
def test_every_16_bit_float_survives_json(dtype):
    tensor = np.arange(1 << 16, dtype=np.uint16).view(dtype.numpy)
    assert bits(json_tensors.decode(json_tensors.encode({"out": tensor}))["out"]) == bits(tensor)


@pytest.mark.parametrize("number", [True, 2, 2.0, -0.0, float("inf"), 1 - 2j, 10**30])
def test_a_weak_number_keeps_its_kind_in_a_frame(number):
    assert repr(read_frame(b"".join(frames.encode({"y": number})))["y"]) == repr(number)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("[[1, 2], [3, 4]]", np.float64([[1, 2], [3, 4]])),
        ("[[], []]", np.empty((2, 0))),
        ('[NaN, -Infinity, "Infinity", "nan"]', np.float64([np.nan, -np.inf, np.inf, np.nan])),
        ("[9007199254740992, 1152921504606846976]", np.float64([2**53, 2**60])),
        ('{"dtype": "FP32", "data": [[1], [2]]}', np.float32([[1], [2]])),
        ('{"dtype": " Int8", "shape": [2, 1], "data": [1.0, -128]}', np.int8([[1], [-128]])),
        ('{"dtype": "i64", "data": ["9007199254740993", -1]}', np.int64([2**53 + 1, -1])),
        ('{"dtype": "bool", "data": [true, 0, 1]}', np.array([True, False, True])),
        ('{"dtype": "f16", "data": 1.5}', np.array(1.5, np.float16)),
        ('{"dtype": "c64", "data": [1, 2]}', np.array(1 + 2j, np.complex64)),
        ('{"dtype": "c64", "shape": [], "data": [[1, 2]]}', np.array(1 + 2j, np.complex64)),
        ('{"dtype": "c128", "data": [[[1, 2]], [[3, 4]]]}', np.array([[1 + 2j], [3 + 4j]])),
        ('{"dtype": "u8", "shape": [2, 0, 3], "data": [[], []]}', np.empty((2, 0, 3), np.uint8)),
        # Just past a tie of bfloat16, by less than float32 can hold.
        ('{"dtype": "bf16", "data": [1.0039062501]}', np.array([1.0078125], dtypes.bfloat16.numpy)),
    ],
)
def test_a_tensor_is_read_in_each_of_its_spellings(written, expected):
    assert bits(json_tensors.decode(f'{{"x": {written}}}'.encode())["x"]) == bits(expected)


def test_a_byte_order_mark_and_crlf_change_nothing():
    assert json_tensors.decode(b'\xef\xbb\xbf{\r\n"x": [1]\r\n}\r\n')["x"].tolist() == [1]


def test_only_a_client_skips_the_data_of_fields_that_it_does_not_know():
    entry = {"dtype": "uint8", "shape": [2]}
    header = json.dumps({"new": {**entry, "offset": 0}, "out": {**entry, "offset": 2}}).encode()
    body = struct.pack("<Q", len(header)) + header + bytes([9, 9, 1, 2])
    assert read_frame(body, allow_gaps=True)["out"].tolist() == [1, 2]
    with pytest.raises(MalformedRequestError, match="no gap"):
        read_frame(body)
