"""A cheap, large result goes to the caller with no copy, and its tensor must not suffer for it."""

import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opwire
from opwire._residency import hand_over
from opwire._residency.connection import Connection
from opwire._residency.structures import structure_of
from opwire._tensor import reads

DATA = np.arange(hand_over.MIN_BYTES // 4, dtype=np.float32).reshape(-1, 64)


@pytest.fixture(autouse=True)
def copies(monkeypatch):
    """The arrays that reads have copied. Every call counts as cheap, however slow the machine."""
    copied, copy = [], reads.copy_out
    monkeypatch.setattr(reads, "copy_out", lambda array: copied.append(array) or copy(array))
    monkeypatch.setattr(hand_over, "MIN_RATE", 0)
    structure_of.cache_clear()
    return copied


def spoiled(tensor):
    """The tensor, after the caller has read it and written over what it got."""
    tensor.numpy()[...] = -1
    return tensor


def written(y):
    y[0] = y[0]
    return y.numpy()


@pytest.mark.parametrize("read", [opwire.Tensor.numpy, np.asarray, lambda y: opwire.fetch(y)[0]])
def test_it_is_not_copied(read, copies):
    got = read(opwire.to_tensor(DATA).T + 1)
    assert (got == DATA.T + 1).all()
    assert got.flags.writeable
    assert got.flags.c_contiguous
    assert not copies


@pytest.mark.parametrize(
    "use",
    [
        opwire.Tensor.numpy,
        lambda y: spoiled(y).numpy(),
        lambda y: (y * 1).numpy(),
        lambda y: y.T.numpy().T,
        lambda y: pickle.loads(pickle.dumps(y)).numpy(),
        written,
    ],
)
def test_the_tensor_keeps_its_value_whatever_happens_to_the_array_and_the_operands(use, copies):
    x = opwire.to_tensor(DATA)
    y = spoiled(x + 1)
    assert not copies
    x[:] = 0
    x.sum().item()
    assert (use(y) == DATA + 1).all()


def test_a_draw_is_the_same_when_it_is_needed_again(copies):
    y = opwire.rand(list(DATA.shape))
    first = y.numpy()
    assert not copies
    assert (y.numpy() == first).all()


def test_no_two_arrays_share_memory(copies):
    x = opwire.to_tensor(DATA)
    y = x + 1
    arrays = opwire.fetch(y, y, x + 1, y.reshape([-1]), x.clone(), x)
    assert len(copies) < len(arrays)
    for number, array in enumerate(arrays):
        array[...] = number
    assert [np.unique(array).tolist() for array in arrays] == [[n] for n in range(6)]
    assert (x.numpy() == DATA).all()
    assert (y.numpy() == DATA + 1).all()


def test_a_loop_that_goes_on_from_what_it_reads_repeats_only_its_first_step(programs):
    x = opwire.to_tensor(DATA)
    for _ in range(6):
        x = spoiled(x + 1)
    assert (x.numpy() == DATA + 6).all()
    assert len(programs) == 7


def test_a_replay_makes_a_neighbour_again_that_another_thread_has_stored(copies, monkeypatch):
    y = opwire.to_tensor(DATA) + 1
    z, send = y * 2, Connection.call

    def meanwhile(*args):
        monkeypatch.setattr(Connection, "call", send)
        with ThreadPoolExecutor(1) as other:
            other.submit(lambda: y.sum().item()).result()
        return send(*args)

    monkeypatch.setattr(Connection, "call", meanwhile)
    opwire.fetch(y, z)
    assert not copies
    assert (z.numpy() == (DATA + 1) * 2).all()


def test_a_split_read_goes_on_from_a_result_that_it_has_handed_over(copies, advertise):
    advertise({"max_steps": 3, "store_size": 0})
    tensors = [opwire.to_tensor(DATA)]
    for _ in range(7):
        tensors.append(tensors[-1] + 1)
    for array in opwire.fetch(*tensors):
        array[...] = -1
    assert 0 < len(copies) < len(tensors)
    for number, tensor in reversed(list(enumerate(tensors))):
        assert (tensor.numpy() == DATA + number).all()


def test_a_result_that_has_been_seen_is_made_again_where_it_was_made(copies, server, monkeypatch):
    y = spoiled(opwire.to_tensor(DATA) + 1)
    assert not copies
    with opwire.connect(server.url) as client:
        monkeypatch.setattr(client, "_send", None)
        assert (y.numpy() == DATA + 1).all()


def test_a_slow_result_is_copied(copies, monkeypatch):
    monkeypatch.setattr(hand_over, "MIN_RATE", 1e30)
    spoiled(opwire.to_tensor(DATA) + 1)
    assert len(copies) == 1


def test_a_result_does_not_keep_far_larger_operands_alive():
    x = opwire.to_tensor(np.stack([DATA] * 4))
    operand, y = weakref.ref(x._data()), x.sum(0)
    opwire.fetch(x + 1, y)
    del x
    assert operand() is None
    assert (y.numpy() == 4 * DATA).all()


def test_a_result_of_a_stored_tensor_is_copied(copies):
    stored = opwire.to_tensor(DATA) + 1
    stored.sum().item()
    copies.clear()
    spoiled(stored + 1)
    assert len(copies) == 1
