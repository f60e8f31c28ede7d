"""Tensors stay on the server, and nothing that happens to it changes a result."""

import gc
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

import opwire
from opwire._residency import checkpoints
from opwire_kernels.store import Store
from tests.calls import intercept
from tests.descent import POWS_A_STEP, Descent, MiB, embedded_bits
from tests.proxy import Proxy
from tests.servers import Server
from tests.sweep import sampled


@pytest.fixture(scope="module")
def thirty_steps():
    return embedded_bits(30)


@pytest.fixture
def proxy(server):
    with Proxy(server.url) as proxy, opwire.connect(proxy.url):
        yield proxy


def stored_ids(proxy):
    """What was kept through this proxy, and is still on the server."""
    kept = [id for each in proxy.exchanges for id in each.document.get("keep", {}).values()]
    with httpx.Client(base_url=f"http://{proxy.upstream}/v1/tensors/", verify=False) as http:
        return [id for id in kept if http.get(id).status_code == 200]


def uploaded(length):
    """Ones that must cross the wire, as `opwire.ones` need not."""
    return opwire.to_tensor(np.ones(length, "float32"))


def any_request():
    assert (opwire.ones([1]) + 1).item() == 2


def test_thirty_steps_move_the_tensor_twice(proxy, thirty_steps):
    assert Descent().run(30).bits() == thirty_steps
    assert len(proxy.exchanges) <= 34
    assert proxy.bytes < 2.1 * 4 * MiB


def test_a_result_stays_until_it_is_read(proxy):
    y = uploaded(MiB // 4) * 2
    assert y.sum().item() == y.mean().item() * y.size
    assert MiB < proxy.bytes < 1.1 * MiB
    assert y.numpy().min() == y.numpy().max() == (y / 1).mean().item() == 2
    assert 2 * MiB < proxy.bytes < 2.1 * MiB


def test_dropped_tensors_are_released_by_the_next_request_and_by_no_finaliser(proxy):
    x = uploaded(300)
    y = x * 2
    cycle = [y + 1]
    cycle.append(cycle)
    any_request()
    assert len(stored_ids(proxy)) == 3
    requests = len(proxy.exchanges)
    del x, cycle  # x is still in the history of y
    gc.collect()
    assert len(proxy.exchanges) == requests
    any_request()
    assert len(stored_ids(proxy)) == 1
    assert y.sum().item() == 600


def test_a_loop_leaves_no_trail_on_the_server(proxy):
    descent = Descent(4096).run(20)
    assert len(stored_ids(proxy)) <= 4
    del descent
    any_request()
    assert not stored_ids(proxy)


def test_a_late_sigkill_replays_a_bounded_history_to_the_same_bits(monkeypatch):
    monkeypatch.setattr(checkpoints, "MIN_WORK", 0.1)
    monkeypatch.setattr(checkpoints, "WORK_RATIO", 2)
    with Server() as server, Proxy(server.url) as proxy, opwire.connect(proxy.url):
        descent = Descent().run(230)
        server.kill()
        proxy.exchanges.clear()
        restart = threading.Thread(target=server.start)
        restart.start()
        descent.run(1)
        restart.join()
        replayed = sum(each.count("pow") for each in proxy.exchanges) / POWS_A_STEP
        assert 1 <= replayed <= 200
        assert descent.run(4).bits() == embedded_bits(235)


@pytest.mark.parametrize("size", sampled(["1MiB", "9MiB"], 2))
def test_a_store_too_small_gives_the_same_bits_and_replays_nothing(size, thirty_steps):
    server = Server("--store-size", size)
    with server, Proxy(server.url) as proxy, opwire.connect(proxy.url):
        assert Descent().run(30).bits() == thirty_steps
    assert sum(each.count("pow") for each in proxy.exchanges) == 30 * POWS_A_STEP


def test_expiry_gives_the_same_bits(thirty_steps):
    server = Server("--store-ttl", "0.2")
    with server, Proxy(server.url) as proxy, opwire.connect(proxy.url):
        descent = Descent().run(15)
        time.sleep(0.3)
        assert descent.run(15).bits() == thirty_steps
    assert 404 in [each.status for each in proxy.exchanges]


def test_a_connection_cut_in_mid_reply_gives_the_same_bits(proxy, thirty_steps):
    descent = Descent()
    for _ in range(3):
        descent.run(10)
        proxy.replies_to_cut = 1
    assert descent.bits() == thirty_steps
    assert proxy.replies_to_cut == 0


def test_a_read_that_finds_no_server_can_be_repeated(server):
    with Proxy(server.url) as proxy, opwire.connect(proxy.url, retries=0):
        descent = Descent(4096).run(3)
        proxy.replies_to_cut = 1
        with pytest.raises(ConnectionError):
            descent.bits()
        assert descent.run(3).bits() == embedded_bits(6, 4096)


def test_a_store_that_loses_everything_at_once_costs_no_result(monkeypatch, advertise):
    expected = embedded_bits(5, 4096)
    advertise({"max_steps": 12})
    monkeypatch.setattr(Store, "update", lambda store, *_, **__: store._entries.clear())
    assert Descent(4096).run(5).bits() == expected


def test_a_store_smaller_than_it_was_said_to_be_costs_no_result(monkeypatch):
    expected = embedded_bits(5, 4096)

    def refuse_to_keep(program):
        if program["keep"]:
            raise opwire.LimitExceededError.past("store_size", "other keys are using their share")

    intercept(monkeypatch, refuse_to_keep)
    assert Descent(4096).run(5).bits() == expected


def test_threads_share_a_connection_and_its_tensors(proxy):
    shared = opwire.ones([300]) * 2

    def work(start):
        x = opwire.full([300], start)
        for _ in range(15):
            x = x + shared
            x.sum().item()
        return x.mean().item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [30, 31, 32, 33]
    assert {each.status for each in proxy.exchanges} == {200}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_uses_its_parents_tensors_and_releases_none(proxy):
    held = [opwire.ones([300]) * 2, opwire.ones([300]) * 3]
    any_request()
    parents = stored_ids(proxy)

    def child():
        assert held.pop().sum().item() == 900
        held.clear()
        any_request()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert stored_ids(proxy) == parents != []
    assert (held[0] + held[1]).sum().item() == 1500
    assert {each.status for each in proxy.exchanges} == {200}
