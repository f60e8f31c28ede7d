"""A call that repeats an earlier one's form skips its checks, and must still answer for itself."""

import weakref
from itertools import combinations, count

import numpy as np
import pytest

import opwire
from opwire import _repeats
from opwire._transport import embedded
from opwire._transport.calls import Clock
from opwire_kernels.engine import Engine

TURNS = 3
"""From its third call on, a form has been through everything that remembers it."""


def repeated(call, *operands, **attrs):
    return [call(*operands, **attrs) for _ in range(TURNS)][-1]


@pytest.fixture
def preparations(monkeypatch):
    seen, prepare = [], Engine.prepare
    monkeypatch.setattr(Engine, "prepare", lambda *args: seen.append(1) or prepare(*args))
    return seen


def test_each_call_gives_a_result_of_its_own_data(client, rng):
    given = rng.uniform(1, 2, (5, 3, 2, 4))
    calls = [client.backward("divide", x, y, grad_out=g, return_out=True) for x, y, g in given]
    for (x, y, g), results in zip(given, calls, strict=True):
        assert (results["out"] == x / y).all()
        assert (results["x"] == g / y).all()
        np.testing.assert_allclose(results["y"], -g * x / y**2, rtol=1e-15)


def test_numbers_that_compare_equal_are_not_taken_for_each_other(client):
    x = np.int32([3])
    assert repeated(client.divide, x, 0.0) == np.inf
    assert client.divide(x, -0.0) == -np.inf
    assert repeated(client.run, "complex", x.astype(float), 0.0).imag.tobytes() == bytes(8)
    assert np.signbit(client.run("complex", x.astype(float), -0.0).imag)
    assert repeated(client.run, "add", x, 1).dtype == np.int32
    assert client.run("add", x, 1.0).dtype == np.float32
    repeated(client.roll, x, (1,), (0,))
    with pytest.raises(ValueError, match="shifts: expected an integer"):
        client.roll(x, (True,), (0,))


def test_arrays_that_lie_otherwise_in_memory_are_read_as_they_lie(client):
    data = np.arange(32, dtype=np.float32).reshape(8, 4)
    unaligned = np.frombuffer(b"\0" + data[:4].tobytes(), np.float32, offset=1).reshape(4, 4)
    for x in data[:4], data[4:].T, data[::2], data[3::-1], unaligned, data[4:].astype(">f4"):
        assert (repeated(client.roll, x, [1], (1,)) == np.roll(x, 1, 1)).all()


@pytest.mark.parametrize("op", ["divide", "matmul"])
@pytest.mark.parametrize("side", [4, 300])
def test_an_array_that_is_not_aligned_may_follow_one_that_is(client, rng, op, side):
    x = rng.uniform(1, 2, (side, side))
    unaligned = np.frombuffer(b"\0" + x.tobytes(), offset=1).reshape(x.shape)
    assert not unaligned.flags.aligned
    expected = repeated(client.run, op, x, x.T)
    assert client.run(op, unaligned, unaligned.T).tobytes() == expected.tobytes()


def test_a_call_with_many_operands_is_not_remembered():
    client, parts = opwire.Client(""), [np.ones(1)] * (_repeats.MAX_VALUES + 1)
    assert repeated(client.run, "concat", *parts).tolist() == [1] * len(parts)
    assert not client._repeats


def test_a_mask_is_checked_in_every_call(client):
    assert repeated(client.run, "sum", np.uint8([1, 0, 1]).view(bool)) == 2
    assert client.run("sum", np.uint8([255, 0, 2]).view(bool)) == 2


def test_lists_as_operands_and_arrays_as_attributes_are_converted_in_every_call(client):
    for shift in range(TURNS + 1):
        assert client.roll(np.arange(5), np.array([shift]))[shift] == 0
        assert client.roll([0, 1, 2], 1).tolist() == [2, 0, 1]


def test_a_repeated_call_still_finds_faults_in_its_data(client):
    repeated(client.divide, np.int32([4]), np.int32([2]), rounding_mode="floor")
    with pytest.raises(ZeroDivisionError):
        client.divide(np.int32([4]), np.int32([0]), rounding_mode="floor")


def test_a_repeated_call_is_not_prepared_again_and_keeps_no_array(preparations):
    client, x = opwire.Client(""), np.ones(3)
    for _ in range(10):
        client.roll(x, (1,))
    watcher = weakref.ref(x)
    del x
    assert (len(preparations), watcher()) == (TURNS - 1, None)


def test_a_new_engine_prepares_a_repeated_call_for_itself(monkeypatch, preparations):
    client = opwire.Client("")
    repeated(client.roll, np.arange(3), (1,))
    monkeypatch.setattr(embedded, "_engine", None)  # as in a forked child
    assert client.roll(np.arange(3), (1,)).tolist() == [2, 0, 1]
    assert len(preparations) == TURNS


def test_few_forms_are_remembered():
    client = opwire.Client("")
    for divisor in range(3 * _repeats.MAX_FORMS):
        repeated(client.divide, np.ones(1), divisor)
    assert 0 < len(client._repeats) <= _repeats.MAX_FORMS
    assert len(client._repeats._seen) <= _repeats.MAX_FORMS


def test_calls_that_come_only_once_push_out_none_that_repeats(preparations):
    client = opwire.Client("")
    repeated(client.sgn, np.ones(1))
    for divisor in range(3 * _repeats.MAX_FORMS):
        client.divide(np.ones(1), divisor)
    preparations.clear()
    client.sgn(np.ones(1))
    assert not preparations


def test_results_that_no_task_makes_belong_to_the_caller_too(client):
    x, g = np.arange(4.0), np.ones(4)
    assert not np.shares_memory(repeated(client.run, "reshape", x, shape=[2, 2]), x)
    grads = repeated(client.backward, "add", x, x, grad_out=g)
    assert not any(np.shares_memory(*pair) for pair in combinations([g, *grads.values()], 2))
    assert repeated(client.sgn, np.ones((0, 3))).shape == (0, 3)


def test_a_repeated_call_keeps_its_timeout(monkeypatch):
    client = opwire.Client("", timeout=60)
    repeated(client.sgn, np.ones(1))
    monkeypatch.setattr(client, "_clock", Clock(now=count(0, 100).__next__))
    with pytest.raises(opwire.DeadlineExceededError):
        client.sgn(np.ones(1))
