"""The workers share loops with any number of callers, sleep when idle, and end with their pool."""

import gc
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from opwire_kernels.cpu import CpuBackend, pool
from opwire_kernels.cpu.executor import SHARED_WORK
from tests.programs import step
from tests.targets import EngineTarget

X = np.arange(1 << 21, dtype=np.float64)


def started(threads):
    """An engine that has shared a loop, and its workers."""
    before, target = set(threading.enumerate()), EngineTarget(CpuBackend(threads))
    assert (target.run("multiply", X, 2) == 2 * X).all()
    workers = [each for each in set(threading.enumerate()) - before if each.name == "opwire-kernel"]
    assert len(workers) == threads - 1
    return target, workers


def cpu_time(worker):
    (own,) = (each for each in psutil.Process().threads() if each.id == worker.native_id)
    return own.user_time + own.system_time


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's workers are moved")
def test_a_worker_keeps_off_one_core_and_the_caller_stays_free():
    cores, (_target, (worker,)) = os.sched_getaffinity(0), started(2)
    assert len(cores - os.sched_getaffinity(worker.native_id)) == (len(cores) > 1)
    assert os.sched_getaffinity(0) == cores


@pytest.mark.skipif(sys.platform == "darwin", reason="psutil numbers its threads otherwise")
def test_an_idle_worker_uses_no_cpu_and_wakes_for_the_next_loop():
    target, (worker,) = started(2)
    time.sleep(0.2)
    asleep = cpu_time(worker)
    time.sleep(0.3)
    assert cpu_time(worker) == asleep
    for _ in range(2000):
        target.run("sin", X)
        if cpu_time(worker) > asleep:
            break
    assert cpu_time(worker) > asleep


def test_small_plans_get_the_workers_only_when_they_come_in_quick_succession(monkeypatch):
    before, target, now = set(threading.enumerate()), EngineTarget(CpuBackend(2)), 0.0
    monkeypatch.setattr(pool, "time", SimpleNamespace(perf_counter=lambda: now))
    x = X[: SHARED_WORK // 16]  # Each element is read and written.
    for pause, workers in (1, 0), (2 * pool.SOON, 0), (pool.SOON / 2, 1):
        now += pause
        assert (target.run("multiply", x, 2) == 2 * x).all()
        assert [t.name for t in set(threading.enumerate()) - before].count(
            "opwire-kernel"
        ) == workers


def test_loops_go_on_while_a_worker_does_a_chore_and_it_comes_back_though_that_fails():
    target, (worker,) = started(2)
    may_end, threads = threading.Event(), []

    def chore():
        threads.append(threading.current_thread())
        may_end.wait(60)
        raise MemoryError

    for count in 1, 2:
        may_end.clear()
        target.engine.backends[0].meanwhile(chore)
        for _ in range(2000):
            has_begun = len(threads) == count
            assert (target.run("multiply", X, 2) == 2 * X).all()
            if has_begun:
                break
        may_end.set()
    assert threads == [worker, worker]


def test_workers_end_with_their_back_end():
    target, workers = started(3)
    del target
    gc.collect()
    for worker in workers:
        worker.join(30)
        assert not worker.is_alive()


def test_callers_that_compete_for_the_workers_each_get_their_own_answer():
    target, _ = started(4)
    steps = [step("cumsum", f"v{n}", out=f"v{n + 1}", axis=0) for n in range(30)]

    def call(n):
        x = np.full((2, 20_000), n)
        return all(
            (target.execute(steps, {"v0": x}, ["v30"])["v30"][1] == 31 * n).all() for _ in range(20)
        )

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(call, range(8)))


def test_a_run_of_small_tasks_returns_to_python_only_at_its_end():
    steps = [step("cumsum", f"v{n}", out=f"v{n + 1}") for n in range(200)]
    job = EngineTarget(CpuBackend(1)).prepare(steps, {"v0": np.int64([1, 0])}, ["v200"])
    job.run()
    checks = []
    assert job.run(lambda: checks.append(None))["v200"].tolist() == [1, 200]
    assert len(checks) == 1
