"""Code written for Paddle runs as it is."""

import copy
import operator
import pickle
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opwire as paddle
from opwire._missing_names import PUBLISHED

ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "pow"
TYPED_USE = """
from typing import assert_type
import opwire
from opwire import Tensor

x = assert_type(opwire.to_tensor([1.0]), Tensor)
assert_type(opwire.divide(2 / x, 2).cumprod(0).pow_(2).roll(1).sum(), Tensor)
assert_type(opwire.grad(x, [x]), list[Tensor])
assert_type(opwire.jit.to_static(opwire.sgn)(x).shape, list[int])
opwire.fft  # type: ignore[attr-defined]
assert_type(opwire.concat([x[0, ...], x.T @ x]).clip(0).max(-1) % 2, Tensor)
assert_type(opwire.max(opwire.zeros(2, 3)).split(2), list[Tensor])
assert_type(opwire.nn.functional.softmax(opwire.where(x > 0, x, 0)), Tensor)
assert_type(opwire.sin(x).multiply(2).add_(1).max(axis=0), Tensor)
opwire.sin(x, axis=0)  # type: ignore[call-arg]
x.cumprod("0")  # type: ignore[arg-type]
"""


def use_of_each_name():
    """Lines that pass mypy only if it knows each public name and method, and no private helper."""
    for module, names in PUBLISHED.items():
        yield from (f"print({module}.{name})\n" for name in names)
        yield f"{module}.Composite  # type: ignore[attr-defined]\n"
    yield from (f"print(x.{name})\n" for name in dir(paddle.Tensor) if name[0] != "_")


def leaf(data):
    return paddle.to_tensor(data, stop_gradient=False)


@pytest.mark.parametrize("divide", [paddle.divide, paddle.div, paddle.true_divide])
def test_divide_has_three_names_and_keyword_aliases(divide):
    x, y = paddle.to_tensor([4.0, 9.0]), paddle.to_tensor([2.0, 3.0])
    assert divide(x, y).tolist() == divide(input=x, other=y).tolist() == [2, 3]
    with pytest.raises(ValueError, match="input is another name for x"):
        divide(x=x, input=x, y=y)


def test_other_aliases():
    x = paddle.to_tensor([[1, 2], [3, 4]])
    assert x.pow(exponent=2).tolist() == [[1, 4], [9, 16]]
    assert paddle.roll(input=x, shifts=1, dims=0).tolist() == [[3, 4], [1, 2]]
    assert x.sum(dim=1, keepdim=True).tolist() == [[3], [7]]
    assert x.clone().div_(other=2, rounding_mode="floor").tolist() == [[0, 1], [1, 2]]
    assert x.reshape(4, 1).shape == [4, 1]


def test_a_rounding_mode_in_the_place_of_name_is_refused():
    x = paddle.ones([1])
    assert paddle.divide(x, x, "quotient").item() == 1
    for divide in (paddle.divide, paddle.divide_):
        with pytest.raises(ValueError, match="rounding_mode="):
            divide(x, x, "floor")


@pytest.mark.parametrize("name", [*ARITHMETIC, "lt", "le", "gt", "ge", "eq", "ne"])
@pytest.mark.parametrize("other", [2, 2.0, np.float64(2), np.array([2.0, 2.0, 2.0])])
def test_operators_agree_with_numpy_on_either_side(name, other):
    apply, array = getattr(operator, name), np.array([1.0, 2.0, 4.0])
    x = paddle.to_tensor(array)
    for got, expected in (
        (apply(x, other), apply(array, other)),
        (apply(other, x), apply(other, array)),
    ):
        np.testing.assert_array_equal(got.numpy(), expected, strict=True)


def test_negation_keeps_signed_zeros_and_complex_infinities():
    assert np.signbit((-paddle.to_tensor([0.0, -0.0])).numpy()).tolist() == [True, False]
    assert (-paddle.to_tensor(complex(np.inf, 1))).item() == complex(-np.inf, -1)
    assert (-paddle.to_tensor([1], "uint8")).item() == 255
    assert abs(paddle.to_tensor(-2)).item() == 2


def test_mean_divides_before_it_rounds():
    mean = paddle.full([2, 4], 60000, "float16").mean(axis=-1)
    assert (mean.dtype, mean.tolist()) == (paddle.float16, [60000, 60000])
    assert np.isnan(paddle.zeros([0]).mean().item())


def test_shifts_may_be_tensors():
    x = paddle.arange(9).reshape([3, 3])
    expected = np.roll(x.numpy(), (1, 1), (0, 1)).tolist()
    assert paddle.roll(x, paddle.shape(x) // 2, [0, 1]).tolist() == expected
    assert paddle.roll(x, [paddle.to_tensor(1), np.int64(1)], (0, 1)).tolist() == expected


def test_augmented_assignment_makes_a_new_tensor_and_hashing_is_by_identity():
    x = first = paddle.ones([2])
    x -= 1
    assert first.tolist() == [1, 1]
    assert len({x, first, first.detach(), first}) == 3
    assert operator.eq(x, None) is False


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (True, "bool"),
        ([1, 2], "int64"),
        ([[1.5], [2]], "float32"),
        ([], "float32"),
        (1j, "complex64"),
        (np.float64(1), "float64"),
        (np.ones(2, ">i2"), "int16"),
        (np.ones(2, ml_dtypes.bfloat16), "bfloat16"),
    ],
)
def test_to_tensor_infers_paddles_dtypes(data, dtype):
    assert paddle.to_tensor(data).dtype is getattr(paddle, dtype)


@pytest.mark.parametrize("dtype", ["float64", np.float64, np.dtype("f8"), paddle.float64])
def test_a_dtype_has_four_spellings(dtype):
    x = paddle.to_tensor([0.1], dtype)
    assert x.dtype == dtype != paddle.float32
    assert x.item() == 0.1
    assert paddle.randn([2], dtype=dtype).cumprod(0, dtype=dtype).astype(dtype).dtype == "float64"


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "complex64"])
def test_each_read_of_a_large_result_gives_a_copy_of_its_own(dtype):
    data = np.random.default_rng(0).integers(0, 2, (1031, 2053), np.int8)
    x = paddle.to_tensor(data).astype(dtype)
    first, second = paddle.fetch(x, x)
    first[...] = 0
    for array in second, x.numpy():
        assert array.dtype.name == dtype
        np.testing.assert_array_equal(array, data.astype(array.dtype), strict=True)


def test_no_array_is_shared_with_the_caller():
    array = np.ones(300)
    x = paddle.to_tensor(array)
    y = x * array
    array[:] = 5
    for read in (x.numpy(), np.asarray(x), np.from_dlpack(x), y.numpy(), paddle.fetch(y)[0]):
        assert read.min() == read.max() == 1
        read[:] = 7
    assert (x + y).sum().item() == 600


def test_making_tensors():
    assert paddle.arange(0, 1, 0.25).tolist() == [0, 0.25, 0.5, 0.75]
    assert paddle.arange(3).dtype == paddle.int64
    assert paddle.linspace(0, 10, 4, "int32").tolist() == [0, 3, 6, 10]
    assert paddle.full([1], True).dtype == paddle.bool
    assert paddle.empty_like(paddle.ones([2, 0], "int8")).numpy().shape == (2, 0)
    assert paddle.to_tensor([paddle.ones([2]), paddle.zeros([2])]).tolist() == [[1, 1], [0, 0]]
    paddle.seed(0)
    assert paddle.rand([4096], "bfloat16").numpy().max() < 1
    assert paddle.randn([4096], "complex64").abs().square().mean().item() == pytest.approx(1, 0.1)


def test_conversions_read_the_value():
    x = paddle.to_tensor([2.5]) * 1
    assert (float(x), int(x), bool(x), len(x), f"{x:.2f}", f"{x.sum()}") == (
        2.5,
        2,
        True,
        1,
        "2.50",
        "2.5",
    )
    assert "[2.5]" in repr(x)
    assert (x.shape, x.ndim, x.size) == ([1], 1, 1)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_a_leaf_of_its_own(duplicate):
    x = leaf([2.0])
    copied = duplicate(x * 3)
    copied.square().backward()
    assert (copied.grad.tolist(), x.grad) == ([12], None)


def test_in_place_rebinds_and_leaves_earlier_values_alone():
    x = paddle.to_tensor([1, 2])
    earlier, view = x * 1, x.reshape([2])
    assert x.divide_(2) is x
    assert (x.dtype, x.tolist()) == (paddle.float32, [0.5, 1])
    assert earlier.tolist() == view.tolist() == [1, 2]
    assert paddle.full([2, 2], 2).cumprod_().tolist() == [2, 4, 8, 16]
    with pytest.raises(ValueError, match=r"shape from \[2\] to \[3, 2\]"):
        x.add_(paddle.ones([3, 2]))


def test_gradients_pass_through_ops_in_place():
    x = leaf([3.0])
    (x * 1).pow_(2).multiply_(x).backward()
    assert x.grad.tolist() == [27]


def test_a_leaf_changes_in_place_only_under_no_grad_and_stays_a_leaf():
    w = leaf([3.0])
    loss = w * w
    with pytest.raises(ValueError, match="no_grad"):
        w.add_(1)
    with paddle.no_grad():
        w.add_(1)
        paddle.add(w, 1, out=w)
    w.set_value([7])
    loss.backward()
    assert (w.is_leaf, w.stop_gradient, w.tolist(), w.grad.tolist()) == (True, False, [7], [6])


def test_out_joins_the_graph_even_if_it_was_a_leaf():
    x, out = leaf([4.0, 9.0]), leaf([0.0, 0.0])
    out.sum().backward()
    assert paddle.div(x, 2, out=out) is out
    out.sum().backward()
    assert (out.tolist(), out.grad, x.grad.tolist()) == ([2, 4.5], None, [0.5, 0.5])


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda x: x.astype("int32").sgn(), TypeError, "sgn: x is int32"),
        (lambda x: x / paddle.ones([3]), ValueError, r"divide: shapes \[2\] and \[3\]"),
        (lambda x: x.divide(x, rounding_mode="up"), ValueError, "rounding_mode: got 'up'"),
        (lambda x: x.astype("int8") + 300, OverflowError, "300 does not fit int8"),
        (lambda x: x.roll(1, 3), ValueError, "axis: 3 is out of range"),
        (lambda x: x.roll(0.5), TypeError, "shifts: expected integers"),
        (lambda x: x.reshape([2, 0]), ValueError, "no such axis"),
        (lambda x: x.unsqueeze(2), ValueError, "out of range"),
        (lambda x: x.astype("float8"), TypeError, "unknown dtype"),
        (lambda x: x ** "2", TypeError, "expected a Tensor or a number"),
        (lambda x: x.pow_([2]), TypeError, "expected a Tensor or a number"),
        (lambda x: paddle.pow(np.ones(2), np.ones(2)), TypeError, "to_tensor"),
        (lambda x: paddle.pow(x, 2, out=np.ones(2)), TypeError, "out: expected a Tensor"),
        (bool, ValueError, "not one number"),
        (lambda x: len(x.sum()), TypeError, "no len"),
        (lambda x: x.set_value([1.0]), ValueError, r"expected \[2\]"),
        (lambda x: paddle.to_tensor([[1], [2, 3]]), ValueError, "ragged"),
        (lambda x: paddle.to_tensor([256], "uint8"), OverflowError, "256"),
        (lambda x: paddle.zeros([-1]), ValueError, "from 0 up"),
        (lambda x: paddle.arange(0, 1, 0), ValueError, "step"),
        (lambda x: paddle.rand([1], "int32"), TypeError, "float dtype"),
        (lambda x: x.mT, ValueError, r"mT: the shape is \[2\]"),
        (lambda x: paddle.fft, AttributeError, "leaves out FFT"),
        (lambda x: paddle.static.nn, AttributeError, "leaves out the rest"),
        (lambda x: x.cumprd, AttributeError, "did you mean 'cumprod'"),
    ],
)
def test_bad_input_is_refused_on_its_line(act, error, message, programs):
    with pytest.raises(error, match=message):
        act(paddle.ones([2]))
    assert not programs


@pytest.mark.full_sweep
def test_a_type_checker_accepts_the_examples_and_sees_real_types(tmp_path):
    pytest.importorskip("mypy", reason="mypy is not installed")
    probe = tmp_path / "probe.py"
    probe.write_text(TYPED_USE + "".join(use_of_each_name()))
    root = Path(__file__).parents[3]
    options = ["--strict", "--config-file", root / "pyproject.toml"]
    options += ["--cache-dir", root / ".mypy_cache"]
    # In this process, mypy would leave a heap that slows every later `gc.collect()` to seconds.
    command = [sys.executable, "-m", "mypy", *options, probe, root / "examples"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_importing_and_recording_load_no_heavy_package():
    code = "import sys, opwire; (opwire.ones([2]) / 2).sum(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"fastapi", "pydantic", "llvmlite", "cupy", "torch", "asyncio"}.intersection(loaded)
