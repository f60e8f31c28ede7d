"""On ordinary inputs, values and the convention for gradients are PyTorch's."""

import numpy as np
import pytest

from opwire.testing._samples import ordinary

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

CALLS = {
    "divide": ("divide", {}, torch.divide),
    "pow": ("pow", {}, torch.pow),
    "add": ("add", {}, torch.add),
    "subtract": ("subtract", {}, torch.subtract),
    "multiply": ("multiply", {}, torch.multiply),
    "cumprod": ("cumprod", {"dim": 1}, lambda x: x.cumprod(1)),
    "flat cumprod": ("cumprod", {}, lambda x: x.flatten().cumprod(0)),
    "reverse": ("cumprod", {"dim": 0, "reverse": True}, lambda x: x.flip(0).cumprod(0).flip(0)),
    "sgn": ("sgn", {}, torch.sgn),
    "roll": ("roll", {"shifts": [1, -2], "axis": [0, 2]}, lambda x: x.roll((1, -2), (0, 2))),
    "sum": ("sum", {"axis": [0, 2]}, lambda x: x.sum((0, 2))),
    "mean": ("mean", {"axis": [0, 2]}, lambda x: x.mean((0, 2))),
    "exp": ("exp", {}, torch.exp),
    "log": ("log", {}, torch.log),
    "sqrt": ("sqrt", {}, torch.sqrt),
    "abs": ("abs", {}, torch.abs),
    "conj": ("conj", {}, torch.conj),
}


def assert_close(got, tensor):
    expected = tensor.numpy(force=True)
    tolerance = 100 * np.finfo(expected.dtype).eps
    np.testing.assert_allclose(got, expected, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize("call", CALLS)
def test_values_and_gradients_are_those_of_autograd(cpu, rng, call, dtype):
    op, attrs, function = CALLS[call]
    operands = [ordinary(rng, dtype, (2, 3, 4))]
    if op in ("divide", "pow", "add", "subtract", "multiply"):
        operands.append(ordinary(rng, dtype, (3, 1)))
    if op in ("pow", "log", "sqrt") and "float" in dtype:
        operands[0] = abs(operands[0])
    if op in ("cumprod", "sgn", "abs"):
        operands[0][1, 1, 2] = 0

    tensors = [torch.tensor(each, requires_grad=True) for each in operands]
    expected = function(*tensors)
    seed = ordinary(rng, expected.numpy(force=True).dtype.name, tuple(expected.shape))
    expected.backward(torch.tensor(seed))

    outs = cpu.backward(op, *operands, grad_out=seed, return_out=True, **attrs)
    assert_close(outs["out"], expected)
    for name, tensor in zip("xy", tensors, strict=False):
        assert_close(outs[name], tensor.grad)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("mode", ["trunc", "floor"])
def test_rounded_quotients_are_those_of_pytorch(cpu, rng, dtype, mode):
    x, y = ordinary(rng, dtype, (500,), 100) * 7, ordinary(rng, dtype, (500,))
    expected = torch.divide(torch.tensor(x), torch.tensor(y), rounding_mode=mode).numpy()
    np.testing.assert_array_equal(cpu.run("divide", x, y, rounding_mode=mode), expected)
