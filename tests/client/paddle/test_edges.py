import numpy as np
import pytest

import opwire


@pytest.mark.parametrize(
    ("declared", "target", "expected"),
    [([-1, -1], [0, 4], [-1, 4]), ([-1, -1, 2], [0, 4], [-1, 4]), ([-1, 2, 2], [0, -1], [-1, 4])],
)
def test_a_reshape_keeps_an_unknown_length_unknown(declared, target, expected):
    with opwire.static.program_guard(opwire.static.Program()):
        y = opwire.static.data("x", declared).reshape(target)
        feed = {"x": np.ones((3, 4) if len(declared) == 2 else (3, 2, 2), np.float32)}
        (count,) = opwire.static.Executor().run(feed=feed, fetch_list=[opwire.ones_like(y).sum()])
    assert (y.shape, count) == (expected, 12)


def test_a_vast_constant_fails_only_the_reads_that_need_it(url):
    with opwire.connect(url):
        vast = opwire.zeros([2**23, 2**23]) + 1
        assert (opwire.to_tensor([1.0]) + 1).numpy(False) == 2
        with pytest.raises(opwire.LimitExceededError):
            vast.numpy()


def test_alpha_scales_in_the_dtype_of_the_sum():
    small = opwire.to_tensor([100], "int8")
    assert opwire.add(opwire.to_tensor([0.0]), small, alpha=2).tolist() == [200]


@pytest.mark.parametrize(
    ("dtype", "x", "y", "alpha", "expected"),
    [
        ("float16", 49152, 49152, -2, -49152),
        ("float32", 3e38, 3e38, -2, np.float32(-3e38)),
        ("float64", 1e308, 1e308, -2.0, -1e308),
        ("float64", -1, 1 + 2**-30, 1 - 2**-30, -(2**-60)),
        ("int64", 1, 2**60 + 1, 3, 3 * 2**60 + 4),
    ],
)
def test_alpha_neither_overflows_nor_rounds_on_the_way(dtype, x, y, alpha, expected):
    x = opwire.to_tensor([x], dtype)
    for other in (y, opwire.to_tensor([y], dtype)):
        assert opwire.add(x, other, alpha=alpha).item() == expected
        assert opwire.subtract(x, other, alpha=-alpha).item() == expected


def test_alpha_subtracts_from_unsigned_integers():
    assert opwire.to_tensor([9], "uint8").subtract(3, alpha=2).tolist() == [3]


def test_a_mean_that_fits_does_not_overflow():
    assert opwire.full([4], 1.5e308, "float64").mean().item() == 1.5e308


def test_a_constant_keeps_the_sign_of_its_zero():
    with opwire.static.program_guard(opwire.static.Program()):
        x = opwire.static.data("x", [-1])
        zeros = [opwire.full_like(x, zero) for zero in (0.0, -0.0)]
        found = opwire.static.Executor().run(feed={"x": [1]}, fetch_list=zeros)
    assert np.signbit(found).tolist() == [[False], [True]]


def test_dim_may_be_a_tensor():
    assert opwire.cumprod(opwire.to_tensor([[2, 3]]), opwire.to_tensor(1)).tolist() == [[2, 6]]
