import itertools
import pickle

import numpy as np
import pytest

from opwire_checker.formats import promoted
from opwire_core import dtypes
from opwire_core.errors import InvalidDTypeError
from opwire_core.graph import TensorType, input_
from opwire_core.ops.arithmetic import add


def tensor(dtype, shape=(2,)):
    return input_("x", TensorType(dtypes.parse(dtype), shape))


def test_there_are_twelve_dtypes():
    assert " ".join(map(str, dtypes.ALL)) == (
        "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
    )


@pytest.mark.parametrize(
    ("name", "dtype"), [("FP32", "float32"), ("f32", "float32"), ("BF16", "bfloat16")]
)
def test_names_are_read_in_any_case_and_under_aliases(name, dtype):
    assert dtypes.parse(name).name == dtype


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(InvalidDTypeError, match="did you mean 'float32'"):
        dtypes.parse("flaot32")


def test_numpy_dtypes_are_read_in_either_byte_order_and_others_refused():
    assert dtypes.from_numpy(np.dtype(">f4")) is dtypes.from_numpy(np.dtype("<f4"))
    with pytest.raises(InvalidDTypeError, match="uint32 is not supported"):
        dtypes.from_numpy(np.dtype(np.uint32))
    with pytest.raises(InvalidDTypeError, match="is not supported"):
        dtypes.from_numpy(np.dtypes.StringDType())


def test_a_dtype_is_itself_after_pickling():
    assert all(pickle.loads(pickle.dumps(dtype)) is dtype for dtype in dtypes.ALL)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("bool", "uint8", "uint8"),
        ("int64", "float16", "float16"),
        ("int16", "int32", "int32"),
        ("float32", "complex64", "complex64"),
        ("uint8", "int8", "int16"),
        ("float16", "bfloat16", "float32"),
        ("float64", "complex64", "complex128"),
    ],
)
def test_the_higher_kind_wins_and_then_the_wider_type(a, b, expected):
    assert add(tensor(a), tensor(b)).dtype.name == add(tensor(b), tensor(a)).dtype.name == expected


@pytest.mark.parametrize("shapes", [((2,), (2,)), ((2,), ()), ((), ())], ids=str)
def test_every_pair_promotes_as_in_the_reference(shapes):
    for pair in itertools.product(dtypes.ALL, repeat=2):
        arrays = [np.zeros(shape, dtype.numpy) for dtype, shape in zip(pair, shapes, strict=True)]
        nodes = [tensor(x.dtype.name, x.shape) for x in arrays]
        assert add(*nodes).dtype.name == promoted(*arrays).name, pair


@pytest.mark.parametrize(
    ("dtype", "number", "expected"),
    [
        ("int8", 3, "int8"),
        ("uint8", True, "uint8"),
        ("bfloat16", 0.5, "bfloat16"),
        ("bool", 3, "int64"),
        ("int64", 0.5, "float32"),
        ("float16", 1j, "complex64"),
        ("int64", 1j, "complex64"),
        ("float64", 1j, "complex128"),
    ],
)
def test_a_number_is_weak(dtype, number, expected):
    assert add(tensor(dtype), number).dtype.name == expected


@pytest.mark.parametrize(
    ("dtype", "number"),
    [("int8", 128), ("uint8", -1), ("int64", 2**63), ("bool", -(2**63) - 1), ("float64", 10**400)],
)
def test_an_integer_that_does_not_fit_the_result_overflows(dtype, number):
    with pytest.raises(OverflowError):
        add(tensor(dtype), number)


def test_a_0d_float_takes_the_dtype_of_an_nd_float_only():
    assert add(tensor("float64", ()), tensor("float16")).dtype is dtypes.float16
    assert add(tensor("float64", ()), tensor("float16", ())).dtype is dtypes.float64
    assert add(tensor("int64", ()), tensor("int8")).dtype is dtypes.int64
