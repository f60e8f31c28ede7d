"""PyTorch's tensors in `Client` and `to_tensor`, and `opwire.torch`."""

import importlib
import subprocess
import sys

import numpy as np
import pytest

import opwire
from opwire._arrays import as_array
from tests.sweep import sampled

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
bridge = importlib.import_module("opwire.torch")


def sample(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return (torch.rand(shape, dtype=dtype, generator=generator) + 0.5).requires_grad_()


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OnlyArray:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


@pytest.mark.parametrize("wrap", [OnlyDLPack, OnlyArray, torch.from_numpy, memoryview])
def test_what_offers_an_array_is_read_with_no_copy(client, wrap):
    x = np.float32([4, 9])
    assert np.shares_memory(as_array(wrap(x)), x)
    np.testing.assert_array_equal(client.divide(wrap(x), 2), x / 2, strict=True)
    assert opwire.to_tensor(wrap(x)).tolist() == [4, 9]


@pytest.mark.parametrize(
    "tensor",
    [
        torch.tensor([[1.5, -2], [3, 4]], dtype=torch.bfloat16).T,
        torch.tensor(1.5, dtype=torch.bfloat16),
        torch.tensor([1.5, 2], requires_grad=True),
        torch.tensor([1 + 2j]).conj(),
        torch.tensor([1 + 2j]).conj().imag,
        torch.tensor([True]).expand(3),
    ],
    ids=["bfloat16", "0-d", "needs a gradient", "lazy conjugate", "lazy negative", "expanded"],
)
def test_every_kind_of_pytorch_tensor_keeps_its_dtype_and_values(client, tensor):
    for array in client.run("detach", tensor), opwire.to_tensor(tensor).numpy():
        assert (f"torch.{array.dtype}", array.tolist()) == (str(tensor.dtype), tensor.tolist())


CALLS = {
    "divide": (bridge.divide, torch.div, 2),
    "pow": (bridge.pow, torch.pow, 2),
    "a number to a power": (lambda y: bridge.pow(2, y), lambda y: 2**y, 1),
    "cumprod": (lambda x: bridge.cumprod(x, 1), lambda x: x.cumprod(1), 1),
    "cumprod, exclusive and reverse": (
        lambda x: bridge.cumprod(x, exclusive=True, reverse=True),
        lambda x: x.flatten().flip(0).cumprod(0).flip(0) / x.flatten(),
        1,
    ),
    "sgn": (bridge.sgn, torch.sgn, 1),
    "roll": (lambda x: bridge.roll(x, [1, 2], [0, 1]), lambda x: x.roll([1, 2], [0, 1]), 1),
}


@pytest.mark.parametrize("dtype", sampled([torch.float64, torch.complex128], 2), ids=str)
@pytest.mark.parametrize("name", CALLS)
def test_the_five_pass_gradcheck_and_gradgradcheck(requests, url, name, dtype):
    ours, theirs, count = CALLS[name]
    inputs = (sample(2, 3, dtype=dtype), sample(3, dtype=dtype))[:count]
    torch.testing.assert_close(ours(*inputs), theirs(*inputs))
    assert torch.autograd.gradcheck(ours, inputs, fast_mode=bool(url))
    assert torch.autograd.gradgradcheck(ours, inputs, fast_mode=bool(url))


def test_dtypes_and_other_operands_are_read_as_the_client_reads_them(requests):
    x = torch.tensor([3.0, 0.5], dtype=torch.bfloat16, requires_grad=True)
    bridge.cumprod(x, 0, dtype=torch.float32).sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (torch.bfloat16, [1.5, 3])
    assert bridge.divide(x, [2.0]).dtype == torch.float64
    assert bridge.divide(7, 2).dtype == torch.float64
    assert bridge.divide(torch.tensor([-7]), 2, rounding_mode="floor").tolist() == [-4]
    with pytest.raises(TypeError, match="int64"):
        bridge.sgn(torch.tensor([1]))


def test_a_function_costs_one_request_forward_and_one_backward(requests):
    def model(ops, x, y, power):
        return (ops.cumprod(x**power, 1) / y).sum(), ops.roll(x, 1)

    x, y = sample(30, 20), sample(20)
    results = []
    for run in (
        bridge.function(lambda *a, **k: model(opwire, *a, **k)),
        lambda *a, **k: model(torch, *a, **k),
    ):
        loss, rolled = run(x, y=y, power=1.5)
        results.append((loss, rolled, *torch.autograd.grad(loss + rolled[0, 0], (x, y))))
    assert requests == ["/v1/calls"] * 2
    torch.testing.assert_close(*results)


def test_a_function_may_ignore_an_input_detach_one_or_hand_one_back(requests):
    weights = opwire.to_tensor(np.float64([1, 2, 3]))
    f = bridge.function(lambda x, unused: (x * x.detach() * weights, x, x < 1, weights))
    x, unused = sample(3), sample(2)
    product, same, below, constant = f(x, unused)
    assert (below.requires_grad, constant.requires_grad) == (False, False)
    (product + same).sum().backward()
    torch.testing.assert_close(x.grad, x.detach() * constant + 1)
    assert unused.grad is None
    before = x.tolist()
    same.detach().zero_(), constant.zero_()
    assert (x.tolist(), weights.tolist()) == (before, [1, 2, 3])


def test_a_function_of_several_outputs_passes_gradgradcheck():
    f = bridge.function(lambda x, y: (opwire.sgn(x) * y, opwire.cumprod(x / y, 0)))
    inputs = sample(3, dtype=torch.complex128), sample(1)
    assert torch.autograd.gradcheck(f, inputs)
    assert torch.autograd.gradgradcheck(f, inputs)


def test_importing_opwire_does_not_import_pytorch():
    subprocess.run(
        [sys.executable, "-c", "import opwire, sys; assert 'torch' not in sys.modules"], check=True
    )
