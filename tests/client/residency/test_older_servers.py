"""A server of version 0.1 is played by one that refuses every op that the version lacks."""

import pytest

import opwire
from opwire._residency.connection import Connection

RELEASED_OPS = {
    *("divide", "pow", "cumprod", "sgn", "roll", "add", "subtract", "multiply", "sum", "exp"),
    *("log", "sqrt", "abs", "sign", "conj", "reshape", "cast", "detach", "equal", "less"),
    *("less_equal", "grad"),
}


@pytest.fixture
def refused(monkeypatch):
    ops, send = [], Connection.send

    def as_released(connection, program):
        for step in program["steps"]:
            if step["op"] not in RELEASED_OPS:
                ops.append(step["op"])
                raise opwire.UnknownOpError(f"unknown op {step['op']!r}")
        return send(connection, program)

    monkeypatch.setattr(Connection, "send", as_released)
    return ops


@pytest.mark.parametrize("dtype", ["float16", "float64", "complex64"])
def test_mean_and_alpha_fall_back_with_their_gradients_after_one_refusal(refused, dtype):
    x = opwire.to_tensor([[1, 2], [3, 6]], dtype, stop_gradient=False)
    assert x.mean(-1, keepdim=True).tolist() == [[1.5], [4.5]]
    y = opwire.subtract(x.add(1, alpha=3), x.mean(0), alpha=2)
    y.square().mean().backward()
    assert (y.dtype, y.tolist()) == (dtype, [[0, -3], [2, 1]])
    assert x.grad.tolist() == [[-1, -0.5], [0, 1.5]]
    assert opwire.to_tensor([1, 2]).add(2**60 + 1, alpha=2).tolist() == [2**61 + 3, 2**61 + 4]
    assert refused == ["mean"]


def test_a_current_server_is_asked_nothing_first(programs):
    assert opwire.to_tensor([1, 2]).mean().item() == 1.5
    assert [[step["op"] for step in each["steps"]] for each in programs] == [["mean"]]


def test_constants_and_ranges_are_uploaded_once_and_a_tensor_still_prints(refused, programs):
    x, steps = opwire.ones([2000], requires_grad=True), opwire.arange(2000.0)
    for _ in range(3):
        (x * steps).sum().backward()
        assert x.grad.sum().item() == 1999 * 1000
        x.clear_grad()
    assert sum(each["uploads"] for each in programs) < 2 * 8000 + 100
    assert "[0.000e+00, 2.000e+00, 4.000e+00, ...," in repr(steps * 2)


def test_an_op_with_no_fallback_says_to_upgrade_and_spoils_no_other_read(refused):
    x = opwire.to_tensor([1.0, 2.0])
    sine = x.sin()
    assert (x * 2).tolist() == [2, 4]
    with pytest.raises(opwire.UnknownOpError, match=r"older than this client.*upgrade.*'sin'"):
        sine.numpy()
