"""A read that repeats an earlier one's form is not scheduled, and must still answer for itself."""

import weakref

import numpy as np
import pytest

import opwire
from opwire._residency import hand_over
from opwire._residency.connection import current
from opwire._residency.scheduling import Schedule
from opwire._residency.structures import structure_of
from opwire._transport import embedded

TURNS = 3
"""From its third read on, a form is repeated."""


@pytest.fixture(autouse=True)
def schedules(monkeypatch):
    seen, run = [], Schedule.run
    monkeypatch.setattr(Schedule, "run", lambda self: seen.append(1) or run(self))
    structure_of.cache_clear()
    with opwire.connect("", device="cpu"):
        (opwire.ones([1]) * 2).item()  # to release what other tests have left
        yield seen


@pytest.fixture
def learn(schedules):
    """Call a function until its reads are repeated, and give its last result."""

    def until_repeated(read, *args):
        for _ in range(TURNS - 1):
            read(*args)
        schedules.clear()
        result = read(*args)
        assert not schedules
        return result

    return until_repeated


def test_a_read_has_its_own_data_numbers_and_lengths(learn, rng):
    def check(number, shift, length=5, dtype=np.float64):
        x = rng.random(length, dtype)
        got = (opwire.to_tensor(x) / number).roll(shift)[shift:].numpy()
        with np.errstate(divide="ignore"):
            assert got.tobytes() == np.roll(x / number, shift)[shift:].tobytes()

    for args in (0.0, 1), (-0.0, 1), (3.0, 1), (0.0, 2), (0.0, 1, 6), (0.0, 1, 5, np.float32):
        learn(check, *args)


def test_operands_that_were_one_tensor_may_be_two_and_may_swap(learn):
    x, y = opwire.to_tensor(6.0), opwire.to_tensor(2.0)

    def read(a, b, c):
        return ((a - b) / c).item()

    for operands, expected in ((x, x, x), 0), ((x, y, x), 2 / 3), ((x, y, y), 2), ((y, x, y), -2):
        assert learn(read, *operands) == pytest.approx(expected)


def test_each_result_goes_to_its_own_tensor_and_a_held_one_is_computed_too(learn, schedules):
    def read(number, holds):
        x = opwire.to_tensor([number])
        double, triple = x * 2, x * 3
        total = double + triple
        held = [double, triple][holds]
        del double, triple
        assert total.item() == 5 * number
        return held

    for holds in 0, 1:
        learn(read, 1.0, holds)
        assert read(7.0, holds).item() == 7 * (2 + holds)
        assert not schedules


def test_an_input_is_read_however_it_lies_in_memory(learn):
    data = np.arange(12.0).reshape(3, 4)

    def read(array):
        x = opwire.to_tensor(array)
        x._handle.value.array = array  # as a file or a result may lie
        return (x + 1).numpy()

    for array in data, np.asfortranarray(data), data[::-1], np.broadcast_to(data[0], (3, 4)):
        assert (learn(read, array) == array + 1).all()


def test_a_fault_in_the_data_is_found_and_the_next_read_succeeds(learn):
    def read(divisor):
        return (opwire.to_tensor([6]) // opwire.to_tensor([divisor])).item()

    assert learn(read, 2) == 3
    with pytest.raises(ZeroDivisionError, match="test_small_reads"):
        read(0)
    assert read(3) == 2


def test_a_result_that_was_handed_over_is_made_again_from_its_own_input(learn, monkeypatch):
    monkeypatch.setattr(hand_over, "MIN_RATE", 0)

    def spoiled(number):
        y = opwire.to_tensor(np.full(hand_over.MIN_BYTES // 8, number)) * 2
        y.numpy()[...] = -1
        return y

    learn(spoiled, 1.0)
    y = spoiled(4.0)
    assert y._handle.value.array is None
    assert (y.numpy() == 8).all()
    assert spoiled(4.0)._handle.value.array is not None


def test_a_stored_tensor_that_is_dropped_is_released_by_the_next_read(learn):
    def read():
        return (opwire.to_tensor(1.0) * 2).item()

    learn(read)
    before = len(current().ledger.held)
    kept = opwire.to_tensor(np.ones(1000)) * 2
    read()
    assert len(current().ledger.held) == before + 1
    del kept
    read()
    assert (len(current().ledger.held), len(current().ledger.released)) == (before, 0)


def test_no_array_is_kept_and_a_new_engine_needs_no_earlier_template(learn, monkeypatch):
    def read():
        x = opwire.to_tensor([1.0, 2.0])
        return (x * 3).tolist(), weakref.ref(x._handle.value.array)

    assert learn(read)[1]() is None
    for name in "_engine", "_templates", "_lock":
        monkeypatch.setattr(embedded, name, getattr(embedded, name))
    embedded._forget_engine()  # as in a forked child
    assert read()[0] == [3, 6]
