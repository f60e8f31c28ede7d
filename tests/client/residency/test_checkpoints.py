"""When a checkpoint is taken, what it downloads, and what a replay does."""

import gc
import itertools
import logging
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import opwire
from opwire._residency import checkpoints, history, placement
from opwire._residency.connection import ASSUMED_RATE, Connection, current
from opwire._transport import embedded
from tests.sweep import sampled

MiB = 1 << 20


@pytest.fixture(autouse=True)
def seconds(monkeypatch):
    """Each call takes one second, and the link keeps its assumed rate."""
    gc.collect()
    monkeypatch.setattr(placement, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    monkeypatch.setattr(Connection, "note_transfer", lambda *_: None)


def lose_the_store():
    store = embedded._shared_engine().store
    store.update("", {}, [id for _, id in store._entries])


def checkpoint_steps(programs, state, steps, step=lambda state: state + 1):
    taken = []
    for count in range(1, steps + 1):
        programs.clear()
        state = step(state)
        state.sum().item()
        taken += [(count, len(each["fetch"])) for each in programs if not each["steps"]]
    return taken


def test_none_is_taken_before_ten_seconds_of_work(programs):
    assert checkpoint_steps(programs, opwire.zeros([200]), 25) == [(10, 1), (20, 1)]


def test_one_waits_until_the_work_has_cost_twenty_downloads(programs):
    current().rate = ASSUMED_RATE / 10
    state = opwire.zeros([int(current().rate) // 4])
    assert checkpoint_steps(programs, state, 45) == [(20, 1), (40, 1)]


def test_weights_that_an_early_call_made_are_not_downloaded(programs):
    weights = opwire.ones([MiB]) * 2
    weights.sum().item()
    taken = checkpoint_steps(programs, opwire.zeros([200]), 12, lambda x: x + weights[:200])
    assert taken == [(9, 1)]


def test_a_loop_keeps_a_call_for_each_step_and_none_of_its_ops():
    def live_values():
        return sum(type(each) is history.LazyValue for each in gc.get_objects())

    state, before = opwire.zeros([200]), live_values()
    for _ in range(9):
        for _ in range(100):
            state = state + 1
        state.sum().item()
    assert live_values() - before < 20


@pytest.mark.parametrize("carries", sampled([True, False], 2))
def test_the_uploads_that_the_history_holds_are_bounded(monkeypatch, carries):
    monkeypatch.setattr(checkpoints, "MIN_WORK", 1e9)
    results, held = [opwire.zeros([256])], []
    for step in range(100):
        batch = opwire.to_tensor(np.full([1024, 256], step, np.float32))
        held.append(weakref.ref(batch._handle.value.array))
        results = [results[0] + batch.mean(0)] if carries else [batch.mean(0), *results]
        assert results[0].mean().item() == (step * (step + 1) / 2 if carries else step)
        assert sum(array() is not None for array in held) * MiB <= 1.25 * checkpoints.MAX_HISTORY


def test_a_replay_repeats_each_call_once_and_is_logged(programs, caplog):
    first, second = opwire.zeros([200]), opwire.ones([200])
    for _ in range(6):
        first, second = first + second, second + 1
        first.sum().item()
    lose_the_store()
    programs.clear()
    with caplog.at_level(logging.WARNING, "opwire"):
        assert (first.mean().item(), second.mean().item()) == (21, 7)
    assert "replaying 6 calls" in caplog.text
    assert sum(step["op"] == "add" for each in programs for step in each["steps"]) == 12


def test_a_gradient_remakes_a_released_value_from_what_is_still_stored(programs):
    w = opwire.ones([200], requires_grad=True)
    for step in range(5):
        programs.clear()
        hidden = w * 2
        loss = (hidden * hidden).sum()
        loss.item()
        del hidden
        (opwire.ones([1]) + step).item()
        loss.backward()
        with opwire.no_grad():
            w.subtract_(w.grad / 16)
        w.clear_grad()
        assert len(programs) <= 3
    assert w.tolist() == [2**-5] * 200


def test_dropout_replays_to_the_same_bits():
    def run(loses):
        opwire.seed(0)
        state, sums = opwire.ones([500]), []
        for step in range(14):
            state = opwire.nn.functional.dropout(state, 0.2) + 1
            sums.append(state.sum().item())
            if loses and step in (4, 11):
                lose_the_store()
        return sums

    assert run(loses=True) == run(loses=False)
