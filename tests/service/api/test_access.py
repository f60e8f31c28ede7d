"""A server with no key serves only programs on its own machine."""

import socket

import numpy as np
import pytest
from fastapi.testclient import TestClient

import opwire
from opwire_service.api.app import create_app
from opwire_service.settings import Settings
from tests.callers import read_reply, refusal

PAGES = [
    {"Origin": "https://evil.example"},
    {"Origin": "null"},
    {"Origin": ""},
    {"Origin": "http://localhost:3000"},
    {"Origin": "http://localhost:8000.evil.example"},
    {"Origin": "file://localhost:8000"},
]
OUTSIDERS = [
    {"Host": "rebound.example:8000", "Origin": "http://rebound.example:8000"},
    {"Host": "localhost.evil.example"},
    {"Host": "127.0.0.1.evil.example"},
    {"Host": "notlocalhost"},
    {"Host": "0.0.0.0:8000"},
    {"Host": "localhost:80@evil.example"},
    {"X-Forwarded-For": "203.0.113.7"},
    {"X-Forwarded-For": "203.0.113.7, 127.0.0.1"},
    [("X-Forwarded-For", "127.0.0.1"), ("X-Forwarded-For", "10.0.0.2")],
    {"X-Forwarded-For": "unknown"},
    {"X-Forwarded-For": "::ffff:10.0.0.2"},
    {"Forwarded": 'for=127.0.0.1, proto=https;For="[2001:db8::1]:4711"'},
    {"Forwarded": "for=_hidden"},
]
LOCALS = [
    {},
    {"Origin": "http://localhost:8000"},
    {"Host": "LOCALHOST:443", "Origin": "https://localhost"},
    {"Host": "127.8.9.1:8000"},
    {"Host": "[::1]:8000", "Origin": "http://[::1]:8000"},
    {"Host": "app.localhost."},
    {"X-Forwarded-For": "::1, 127.0.0.1:5000, ::ffff:127.0.0.1"},
    {"Forwarded": 'for="[::1]:4711";proto=https;host=localhost'},
]


@pytest.fixture(scope="module")
def apps():
    modes = {"default": {}, "no_auth": {"no_auth": True}, "keys": {"api_keys": ["key"]}}
    return {mode: create_app(Settings(device="cpu", **given)) for mode, given in modes.items()}


def statuses(apps, headers, path="/v1/info"):
    def ask(app):
        web = TestClient(app, "http://localhost:8000", headers={"Authorization": "Bearer key"})
        return web.get(path, headers=headers).status_code

    return {mode: ask(app) for mode, app in apps.items()}


@pytest.mark.parametrize("headers", PAGES, ids=str)
def test_another_sites_page_needs_a_key(apps, headers):
    assert statuses(apps, headers) == {"default": 403, "no_auth": 403, "keys": 200}


@pytest.mark.parametrize("headers", OUTSIDERS, ids=str)
def test_a_foreign_name_or_a_forwarded_outsider_needs_a_key_or_no_auth(apps, headers):
    assert statuses(apps, headers) == {"default": 403, "no_auth": 200, "keys": 200}


@pytest.mark.parametrize("headers", LOCALS, ids=str)
def test_a_local_caller_needs_nothing(apps, headers):
    assert set(statuses(apps, headers).values()) == {200}


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"])
def test_anyone_may_ask_for_health(apps, path):
    assert set(statuses(apps, PAGES[0] | {"Host": "10.0.0.2"}, path).values()) == {200}


def test_under_another_server_an_outsider_cannot_pass_by_its_host_header(apps):
    async def from_outside(scope, receive, send):
        await apps["default"](scope | {"client": ("203.0.113.7", 1)}, receive, send)

    reply = TestClient(from_outside, "http://localhost").get("/v1/info")
    assert refusal(reply) == (403, "forbidden")


def test_another_server_may_give_each_header_as_a_list(apps):
    async def with_lists(scope, receive, send):
        await apps["default"](scope | {"headers": list(map(list, scope["headers"]))}, receive, send)

    reply = TestClient(with_lists, "http://localhost").post("/v1/programs", json={"release": ["x"]})
    assert reply.status_code == 200


def test_a_refused_request_changes_nothing(http):
    http.put("/v1/tensors/guarded", json={"tensor": [1]}).raise_for_status()
    reply = http.post("/v1/programs", json={"release": ["guarded"]}, headers=PAGES[0])
    assert refusal(reply) == (403, "forbidden")
    assert http.get("/v1/tensors/guarded").is_success


def test_a_request_with_no_host_is_allowed(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"GET /v1/info HTTP/1.0\r\n\r\n")
        assert read_reply(connection).status_code == 200


def test_the_client_is_told_the_cause(server):
    client = opwire.Client(server.url)
    client._transport._headers += "X-Forwarded-For: 203.0.113.7\r\n"
    with pytest.raises(opwire.UnauthorizedError, match=r"203\.0\.113\.7.*--no-auth"):
        client.sgn(np.ones(1))
