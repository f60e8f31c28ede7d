import asyncio
import json
import re
from datetime import datetime

import httpx
import pytest

from opwire_kernels.job import Job
from opwire_service.api.app import create_app
from tests.callers import log_of, logged


def line_for(server, reply):
    return logged(server, request_id=reply.headers["X-Request-ID"])


def test_a_request_leaves_one_line_under_the_id_that_its_caller_sees(server, http):
    reply = http.post("/v1/ops/sgn?private=1", content=b'{"x": [2]}')
    line = line_for(server, reply)
    assert datetime.fromisoformat(line.pop("time")).tzinfo
    assert line.pop("seconds") > 0
    assert line == {
        "level": "info",
        "event": "request",
        "request_id": reply.headers["X-Request-ID"],
        "method": "POST",
        "path": "/v1/ops/sgn",
        "status": 200,
        "code": None,
        "received_bytes": 10,
        "sent_bytes": len(reply.content),
        "key": None,
        "client": "127.0.0.1",
    }


def test_an_error_is_logged_by_its_code_and_without_the_callers_data(server, http):
    reply = http.post("/v1/ops/sgn", json={"x": ["confidential"]})
    assert line_for(server, reply)["code"] == "invalid_argument"
    assert "confidential" not in server.log


def test_a_plain_id_from_the_caller_is_kept(server, http):
    reply = http.get("/v1/info", headers={"X-Request-ID": "trace-7"})
    assert line_for(server, reply)["request_id"] == "trace-7"


@pytest.mark.parametrize("id", [b'", "level": "error', b"x" * 200, "é".encode()])
def test_any_other_id_is_replaced(http, id):
    reply = http.get("/v1/info", headers={"X-Request-ID": id})
    assert re.fullmatch("[0-9a-f]{16}", reply.headers["X-Request-ID"])


def test_a_callers_text_stays_text(server, http):
    reply = http.get("/a%0A%7B%22%1B%5B2J%E2%80%A8" + "z" * 1000)
    assert line_for(server, reply)["path"] == '/a\n{"\x1b[2J\u2028'.ljust(200, "z")
    assert server.log.replace("\n", "").isprintable()


def test_probes_that_succeed_are_not_logged(server, http):
    probe = http.get("/readyz")
    line_for(server, http.get("/v1/info"))
    assert probe.headers["X-Request-ID"] not in [line.get("request_id") for line in log_of(server)]


def test_a_bug_is_logged_with_its_traceback_which_the_caller_does_not_see(monkeypatch, capsys):
    def fail(*args):
        raise KeyError("our own business")

    async def ask(app):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
            return await http.post("http://opwire/v1/ops/sgn", json={"x": [1]})

    monkeypatch.setattr(Job, "run", fail)
    app = create_app()
    reply = asyncio.run(ask(app))
    bug, request = map(json.loads, capsys.readouterr().err.splitlines())
    assert (reply.status_code, reply.json()["code"], request["level"]) == (500, "internal", "error")
    assert bug["request_id"] in reply.text
    assert "our own business" in bug["traceback"]
    assert "our own business" not in reply.text
    assert app.state.admission.requests == app.state.admission.held == 0
