"""What a read sends, how it is split, and what it leaves behind."""

import gc

import numpy as np
import pytest

import opwire
from opwire._graph.values import LazyValue
from tests.proxy import Proxy
from tests.servers import Server
from tests.sweep import sampled


def live_values():
    return sum(type(each) is LazyValue for each in gc.get_objects())


def test_forward_and_backward_are_the_only_request(server):
    with Proxy(server.url) as proxy, opwire.connect(proxy.url):
        x = opwire.to_tensor([0.5, 0.0, 2.0], stop_gradient=False)
        loss = opwire.cumprod(x**2, dim=0).sum()
        loss.backward()
        assert not proxy.exchanges
        assert (x.grad.tolist(), loss.item()) == ([1, 0, 0], 0.25)
    assert [exchange.path for exchange in proxy.exchanges] == ["/v1/calls"]


def test_an_error_in_the_data_comes_at_the_read_and_leaves_every_tensor_usable(connected):
    x = opwire.to_tensor([1, 0]) * 1
    bad, good = 1 // x, x + 1
    for _ in range(2):
        with pytest.raises(ZeroDivisionError, match="divide"):
            opwire.fetch(good, bad + 1)
    assert (x.tolist(), good.tolist()) == ([1, 0], [2, 1])


def test_a_read_never_fails_for_a_tensor_that_it_does_not_need(connected, programs):
    bad = 1 // opwire.zeros([1], "int32")
    vast = opwire.ones([1 << 20, 1], "int8") * opwire.ones([1 << 20], "int8")
    state = opwire.zeros([1])
    for step in range(20):
        bad, state = bad + 1, state + 1
        programs.clear()
        assert (opwire.to_tensor(step) * 2).item() == 2 * step
    assert [len(program["steps"]) for program in programs] == [2]
    assert state.item() == 20
    with pytest.raises(ZeroDivisionError):
        bad.item()
    with pytest.raises(opwire.LimitExceededError, match="max_memory"):
        vast.numpy()


@pytest.mark.parametrize("size", sampled([4, 400], 2))
def test_a_loop_recomputes_nothing_and_holds_flat_memory_for_unread_state_too(size, programs):
    w = opwire.ones([size], requires_grad=True)
    average, counts = opwire.zeros([size]), []
    for step in range(1, 601):
        loss = (w * w).sum()
        loss.backward()
        with opwire.no_grad():
            w.subtract_(1e-6 * w.grad)  # and the gradient is never cleared
            average = 0.9 * average + 0.1 * w
        if step % 10 == 0:
            loss.item()
        if step % 200 == 0:
            counts.append(live_values())
    assert len(programs) == 60
    assert len({len(program["steps"]) for program in programs[1:]}) == 1
    assert max(counts) - min(counts) < 2500  # of the 7,000 recorded: one history at most


def test_reading_data_at_hand_sends_nothing(programs):
    rate, state = opwire.to_tensor(1.0), opwire.zeros([1])
    for _ in range(3000):
        state += rate.item()
    assert not programs
    assert state.item() == 3000


def tangle(dtype, size):
    """Two orders of gradient, of values that are used all along a chain."""
    rng = np.random.default_rng(0)
    data = rng.uniform(0.5, 1.5, size) + (0.1j * rng.normal(size=size) if "complex" in dtype else 0)
    x = opwire.to_tensor(data, dtype, stop_gradient=False)
    scale = opwire.to_tensor(1.01, dtype, stop_gradient=False)
    y = early = x.sqrt()
    for turn in range(6):
        y = (y * scale + x.roll(turn)) / (early + 1) + y.sgn() / 8
    loss = y.abs().mean()
    first = opwire.grad(loss, [x, scale, early], create_graph=True)
    second = opwire.grad([g * g for g in first], [x, scale])
    return [array.tobytes() for array in opwire.fetch(loss, *first, *second)]


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "complex64"])
@pytest.mark.parametrize("limits", [{"max_steps": 16}, {"max_steps": 101, "store_size": 0}])
def test_a_split_read_has_the_same_bits(dtype, limits, programs, advertise):
    whole = tangle(dtype, 300)
    assert len(programs) == 1
    advertise(limits)
    assert tangle(dtype, 300) == whole
    assert len(programs) > 5
    fields = "inputs", "steps", "fetch", "keep", "release"
    assert max(len(each[field]) for each in programs[1:] for field in fields) <= limits["max_steps"]


def test_a_split_gradient_carries_over_only_the_values_that_it_needs(programs, advertise):
    advertise({"max_steps": 50})
    x = y = opwire.ones([300], requires_grad=True)
    for _ in range(100):
        y = (y * 2).roll(1) / 2
    assert opwire.grad(y, x)[0].sum().item() == 300
    assert sum(len(program["keep"]) for program in programs) <= len(programs) + 3


def test_a_read_is_split_to_fit_the_body_and_the_memory_of_a_server():
    def compute():
        arrays = [np.full(1 << 16, 1 + n / 64, "float32") for n in range(12)]
        xs = [opwire.to_tensor(array, stop_gradient=False) for array in arrays]
        y = xs[0]
        for x in xs:
            y = (y / x).roll(1).cumprod(0, reverse=True).sgn() * y * x
        return [g.tobytes() for g in opwire.fetch(*opwire.grad(y, xs))]

    expected = compute()
    flags = "--max-body", "300KiB", "--max-memory", "4MiB", "--threads", "1"
    with Server(*flags) as server, opwire.connect(server.url):
        assert compute() == expected
        with pytest.raises(opwire.LimitExceededError, match="max_body"):
            opwire.to_tensor(np.ones(1 << 17, "float32")).sum().item()


@pytest.mark.parametrize("length", sampled([2_000, 100_000], 2))
def test_a_long_chain_of_ops_and_its_gradient(server, length):
    factors = np.float32([1.00001, 0.99999, 1.00002, 0.99998])
    with opwire.connect(server.url):
        x = opwire.ones([4], requires_grad=True)
        y, factor = x, opwire.to_tensor(factors)
        for _ in range(length):
            y = y * factor
        y.backward()
        value, gradient = opwire.fetch(y, x.grad)
    expected = np.multiply.accumulate(np.tile(factors, (length, 1)))[-1]
    assert value.tolist() == gradient.tolist() == expected.tolist()
