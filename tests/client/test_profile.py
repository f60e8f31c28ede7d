import json
import sys
import time

import numpy as np
import pytest

import opwire
from opwire._graph.values import this_thread
from opwire._transport.calls import ON_REQUEST
from opwire_core.wire import timing
from tests.callers import Caller, logged

MB = 10**6


def here():
    return __file__, sys._getframe(1).f_lineno


@pytest.fixture
def connected(url):
    with opwire.connect(url):
        yield


def test_kernels_are_charged_to_the_line_that_recorded_them(connected, rng):
    x = opwire.to_tensor(rng.random((400, 400), np.float32))
    with opwire.profile() as report:
        small, light = x[0] + 1, here()
        large, heavy = x @ x, here()
        _, reading = (small.sum() + large[0, 0]).item(), here()
    lines = report.lines
    assert (lines[heavy].ops, lines[heavy].kernels > 5 * lines[light].kernels) == (1, True)
    assert lines[heavy].kernels > 5 * lines[reading].kernels
    assert sum(each.kernels for each in lines.values()) == pytest.approx(report.seconds["kernels"])
    assert f"test_profile.py:{heavy[1]}  large, heavy = x @ x" in str(report)


def test_every_line_is_the_users_own_and_a_read_has_one(connected):
    with opwire.profile() as report:
        y = opwire.to_tensor([1.0]) * 2
        _, reading = y.numpy(), here()
    assert reading in report.lines
    assert {file for file, _ in report.lines} == {reading[0]}


def test_the_parts_add_up_to_the_time_of_the_block(connected, rng):
    x = opwire.to_tensor(rng.random(70_001))
    started = time.perf_counter()
    with opwire.profile() as report:
        time.sleep(0.05)
        (x.erf() * x.log1p() - x.acos()).sum().item()
    assert 0.05 < report.seconds["recording"] < sum(report.seconds.values())
    assert sum(report.seconds.values()) <= time.perf_counter() - started
    assert all(report.seconds[part] > 0 for part in ("planning", "compiling", "kernels"))
    assert all(part in str(report) for part in report.seconds)


def test_requests_and_bytes_are_counted_failed_ones_too(client, url):
    with opwire.profile() as report:
        client.divide(np.ones(MB, np.uint8), 2.0)
        with pytest.raises(ZeroDivisionError):
            client.divide([1], 0, rounding_mode="floor")
    assert report.requests == 2
    assert (report.sent_bytes // MB, report.received_bytes // MB) == ((1, 4) if url else (0, 0))


def test_a_trace_has_each_request_with_its_parts_inside_it(client, tmp_path):
    with opwire.profile() as report:
        client.sgn(np.ones(1000))
    report.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (request,) = (each for each in events if each["name"] == "POST /v1/ops/sgn")
    (kernels,) = (each for each in events if each["name"] == "kernels")
    assert request["ts"] < kernels["ts"] < request["ts"] + request["dur"] - kernels["dur"]
    assert all(each["ph"] == "X" and each["dur"] > 0 for each in events)


def test_profiles_nest_and_leave_no_hook_behind_an_error(client):
    with pytest.raises(KeyError), opwire.profile() as outer:  # noqa: PT012
        client.sgn([1.0])
        with opwire.profile() as inner:
            client.sgn([1.0])
            raise KeyError
    assert (outer.requests, inner.requests) == (2, 1)
    backlog = this_thread.backlog
    assert (ON_REQUEST.get(), backlog.on_value, backlog.on_send) == (None, None, None)


def test_a_result_says_how_long_each_phase_took(http):
    reply = http.post("/v1/ops/sgn", json={"x": [1]})
    phases = timing.read_header(reply.headers["Server-Timing"] + ", cdn;dur=5, cache;desc=hit")
    assert tuple(phases) == timing.PHASES
    assert 0 < phases["run"] < sum(phases.values()) < reply.elapsed.total_seconds()


def test_an_error_from_a_server_has_the_id_that_its_log_has(server):
    with opwire.connect(server.url), pytest.raises(ZeroDivisionError) as caught:
        (opwire.to_tensor([1]) // (opwire.to_tensor([1]) - 1)).numpy()
    assert logged(server, request_id=caught.value.request_id)["code"] == "division_by_zero"
    assert caught.value.__notes__ == [f"request ID: {caught.value.request_id}"]


def test_so_has_a_refusal_of_the_headers(server):
    with Caller(server, "/v1/ops/sgn", 0, Padding="x" * 70_000) as caller:
        assert (
            logged(server, request_id=caller.reply().headers["X-Request-ID"])["event"] == "refused"
        )
