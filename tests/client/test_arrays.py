"""Lists and arrays are read exactly, or refused."""

import ml_dtypes
import numpy as np
import pytest

import opwire

BFLOAT16 = ml_dtypes.bfloat16
MASKED = np.ma.array([1.0, 2.0], mask=[False, True])


@pytest.fixture(params=["Client", "to_tensor"])
def read(request):
    if request.param == "Client":
        return lambda data: opwire.Client("").run("detach", data)
    return lambda data: opwire.to_tensor(data).numpy()


class OnlyDLPack:
    def __init__(self, source):
        self.__dlpack__ = source.__dlpack__


class LikePaddle:
    dtype = "paddle.bfloat16"

    def __array__(self, dtype=None, copy=None):
        return np.array([1.5], BFLOAT16).view(np.uint16)


@pytest.mark.parametrize(
    ("make", "dtype", "values"),
    [
        (lambda: [2**63 - 1, True], "int64", [2**63 - 1, 1]),
        (lambda: [opwire.to_tensor([0.1], "float64")] * 2, "float64", [[0.1], [0.1]]),
        (lambda: (opwire.to_tensor(1.5, "bfloat16"),), BFLOAT16, [1.5]),
        (lambda: [np.float64([0.1]), [0.2]], "float64", [[0.1], [0.2]]),
        (lambda: [np.ma.array([1.0]), range(1)], "float64", [[1], [0]]),
        (lambda: np.uint8([200, 200]).sum(), "int64", 400),
        (lambda: np.array([2**32 - 1], ">u4"), "int64", [2**32 - 1]),
        (lambda: [np.uint64(2**63 - 1), -1], "int64", [2**63 - 1, -1]),
        (lambda: np.arange(2).__dlpack__(), "int64", [0, 1]),
        (lambda: opwire.to_tensor([1.5], "bfloat16").__dlpack__(), BFLOAT16, [1.5]),
        (lambda: OnlyDLPack(opwire.to_tensor([1.5], "bfloat16")), BFLOAT16, [1.5]),
        (lambda: [LikePaddle()], BFLOAT16, [[1.5]]),
    ],
)
def test_what_is_read_keeps_its_values_and_its_dtype(read, make, dtype, values):
    np.testing.assert_array_equal(read(make()), np.array(values, dtype), strict=True)


@pytest.mark.parametrize(
    ("data", "error"),
    [
        ([2**63 + 9, 7], OverflowError),
        ([[1], [-(2**63) - 1]], OverflowError),
        (np.uint64([2**63]), OverflowError),
        ([np.uint64(2**63), 1], OverflowError),
        ([10**400, 1.5], OverflowError),
        (np.uint16([1]), TypeError),
        ([1, None], TypeError),
        ([MASKED], ValueError),
        ([([1.0, 2.0], MASKED)], ValueError),
        ([1.0, np.ma.masked], ValueError),
        ([np.ones(2), [1.0]], ValueError),
    ],
)
def test_what_would_be_misread_is_refused(read, data, error):
    with pytest.raises(error) as caught:
        read(data)
    assert isinstance(caught.value, opwire.OpwireError)


def test_a_list_that_holds_itself_is_refused(read):
    loop = []
    loop += loop, loop
    with pytest.raises(opwire.LimitExceededError, match="max_rank"):
        read(loop)


def test_the_client_rounds_no_integer_that_stands_beside_a_float():
    client = opwire.Client("")
    assert client.run("detach", [10**20, 1.5]).tolist() == [10**20, 1.5]
    for data in [2**53 + 1, 1.5], [np.int64([2**53 + 1]), [1.5]]:
        with pytest.raises(OverflowError, match="would be rounded"):
            client.run("detach", data)


@pytest.mark.parametrize(
    ("data", "dtype", "values"),
    [
        ([10**20, 1.5], "float64", [1e20, 1.5]),
        ([2**53 + 1, 1.5], "int64", [2**53 + 1, 1]),
        ([2**70 + 2**46 + 1, 0.5], "float32", [2**70 + 2**47, 0.5]),  # rounded once
        (np.uint16([40000]), "int32", [40000]),
        (np.uint16([3]), "bfloat16", [3]),
        (np.uint64([2**64 - 1]), "float64", [2.0**64]),
    ],
)
def test_with_a_dtype_named_each_value_is_converted(data, dtype, values):
    assert opwire.to_tensor(data, dtype).tolist() == values


@pytest.mark.parametrize("data", [[200, 1.0], [200.0], [float("nan")], np.uint16([200])])
def test_a_value_that_the_named_dtype_cannot_hold_is_refused(data):
    with pytest.raises(OverflowError, match="does not fit int8"):
        opwire.to_tensor(data, "int8")


def test_the_client_takes_uint16_when_the_op_names_a_dtype():
    assert opwire.Client("").cumprod(np.uint16([40000, 2]), dtype="f32").tolist() == [40000, 80000]


def test_bfloat16_crosses_to_pytorch_and_back_by_dlpack():
    torch = pytest.importorskip("torch")
    theirs = torch.from_dlpack(opwire.to_tensor([1.5, -2], "bfloat16"))
    assert (theirs.dtype, theirs.tolist()) == (torch.bfloat16, [1.5, -2])
    capsule = torch.utils.dlpack.to_dlpack(theirs)
    for source in capsule, OnlyDLPack(theirs):
        ours = opwire.from_dlpack(source)
        assert (ours.dtype, ours.tolist()) == (opwire.bfloat16, [1.5, -2])
    with pytest.raises(TypeError, match="used already"):
        opwire.from_dlpack(capsule)
    assert opwire.to_tensor([theirs.requires_grad_()]).dtype == opwire.bfloat16


def test_cumprod_takes_axis_for_dim(client):
    x, products = [[1, 2], [3, 4]], [[1, 2], [3, 8]]
    step = {"op": "cumprod", "args": ["x"], "attrs": {"axis": 0}, "out": "y"}
    assert client.cumprod(x, axis=0).tolist() == products
    assert client.execute([step], {"x": x}, "y")["y"].tolist() == products
    assert opwire.to_tensor(x).cumprod(axis=0).cumprod_(axis=1).tolist() == [[1, 2], [3, 24]]
    with pytest.raises(ValueError, match="another name for dim"):
        client.cumprod(x, 0, axis=0)
