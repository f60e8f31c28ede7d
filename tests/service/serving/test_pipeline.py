"""The pipeline by itself, with a caller and a format that know no HTTP."""

import asyncio
import json
import time
from functools import partial
from threading import get_ident

import pytest

from opwire_core import requests
from opwire_core.errors import DeadlineExceededError, InvalidShapeError
from opwire_core.tracing import trace_with_ranges
from opwire_core.wire import JSON, json_tensors
from opwire_kernels.cpu import CpuBackend
from opwire_kernels.engine import Engine
from opwire_kernels.job import Job
from opwire_service.serving.callers import CallerLeftError
from opwire_service.serving.formats import Decoded, Reply
from opwire_service.serving.pipeline import Pipeline
from opwire_service.settings import Settings
from tests.callers import deep_program, endless_program

ADD = partial(requests.read_forward, "add")


class Trickle:
    """Sends a document in a few pieces, and then stays, or `leaves`."""

    owner, tenant, body_size, has_more = "", ("", ""), None, True
    has_sent_all, connection = False, None

    def __init__(self, document, leaves=False):
        self._rest, self.leaves = memoryview(json.dumps(document).encode()), leaves

    async def receive(self, destination):
        size = len(self._rest) // 2 + 1
        piece, self._rest = self._rest[:size], self._rest[size:]
        self.has_more = bool(self._rest)
        return piece

    async def wait_for_disconnect(self):
        while not self.leaves:
            await asyncio.sleep(0.01)


class Json:
    def __init__(self, read):
        self._read = read

    async def read_text(self, body):
        return await body.read_json()

    def decode(self, text, body):
        return Decoded(self._read(json_tensors.decode(text)))

    def written_as_json(self, fetched):
        return list(fetched.values())

    def encode(self, reply):
        return Reply([json_tensors.encode(reply)], JSON)


@pytest.fixture
def pipeline():
    pipeline = Pipeline(Engine([CpuBackend(threads=1)]), Settings(threads=1))
    yield pipeline
    assert (pipeline.admission.in_flight, pipeline.admission.held) == (0, 0)


def test_a_reply_counts_against_the_limits_until_it_is_closed(pipeline):
    reply = asyncio.run(pipeline.serve(Trickle({"x": [1, 2], "y": 3}), Json(ADD)))
    assert json.loads(reply.pieces[0])["out"]["data"] == [4, 5]
    assert (pipeline.admission.in_flight, pipeline.admission.held) == (1, reply.size)
    reply.close()


@pytest.mark.parametrize(
    ("connections", "is_on_the_loop"), [("aaa", True), ("aba", False), ([None] * 3, False)]
)
def test_only_a_lone_callers_short_job_runs_on_the_event_loop(
    pipeline, monkeypatch, connections, is_on_the_loop
):
    limits = {"QUICK_JOB": 0, "QUICK_JOB_ALONE": 60, "ALONE_AFTER": 60}
    for name, seconds in limits.items():
        monkeypatch.setattr(f"opwire_service.serving.pipeline.{name}", seconds)
    threads, run = [], Job.run
    monkeypatch.setattr(Job, "run", lambda *args: threads.append(get_ident()) or run(*args))
    for connection in connections:
        caller = Trickle({"x": [1, 2], "y": 3})
        caller.connection = connection
        asyncio.run(pipeline.serve(caller, Json(ADD))).close()
    assert [each == get_ident() for each in threads] == [False, is_on_the_loop, is_on_the_loop]


def test_a_caller_is_not_alone_if_the_latest_work_was_anothers(pipeline):
    slow, other = Trickle({}), Trickle({"x": [1, 2], "y": 3})
    slow.connection, other.connection = "ab"
    reply = asyncio.run(pipeline.serve(other, Json(ADD)))
    assert (pipeline.is_alone(slow), pipeline.is_alone(other)) == (False, True)
    reply.close()


def test_a_bad_request_raises_and_holds_nothing(pipeline):
    with pytest.raises(InvalidShapeError):
        asyncio.run(pipeline.serve(Trickle({"x": [1, 2], "y": [1, 2, 3]}), Json(ADD)))


def test_the_work_stops_when_the_caller_leaves(pipeline):
    caller = Trickle(endless_program(), leaves=True)
    with pytest.raises(CallerLeftError):
        asyncio.run(pipeline.serve(caller, Json(requests.read_program)))


def test_the_work_stops_when_the_server_cancels_its_task(pipeline):
    async def scenario():
        serving = pipeline.serve(Trickle(endless_program()), Json(requests.read_program))
        task = asyncio.create_task(serving)
        while pipeline.admission.held < 1 << 24:
            await asyncio.sleep(0.01)
        task.cancel()
        await task

    with pytest.raises(CallerLeftError):
        asyncio.run(scenario())


@pytest.mark.parametrize("error", [CallerLeftError, DeadlineExceededError])
def test_planning_stops_too(error, monkeypatch):
    """Here it makes nodes for ever."""
    engine = Engine([CpuBackend(threads=1)])
    pipeline = Pipeline(engine, Settings(timeout=1 if error is DeadlineExceededError else 600))
    caller = Trickle(deep_program(20))

    def trace_slowly(*args):
        caller.leaves = error is CallerLeftError
        while True:
            trace_with_ranges({"x": 1.0}, (), ["x"])
            time.sleep(0.01)

    monkeypatch.setattr("opwire_kernels.plan_cache.trace_with_ranges", trace_slowly)
    with pytest.raises(error):
        asyncio.run(pipeline.serve(caller, Json(requests.read_program)))
    assert pipeline.admission.held == 0
