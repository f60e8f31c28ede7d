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


def test_dim_may_be_a_tensor():
    assert opwire.cumprod(opwire.to_tensor([[2, 3]]), opwire.to_tensor(1)).tolist() == [[2, 6]]


def test_no_grad_refuses_a_generator_rather_than_miss_its_body():
    with pytest.raises(ValueError, match="generator"):
        opwire.no_grad(lambda: (yield))
