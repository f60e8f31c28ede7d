import httpx
import numpy as np
import pytest
from typer.testing import CliRunner

import opwire
from opwire_cli import app
from opwire_core.errors import UnauthorizedError
from tests.callers import Caller, MiB, logged, refusal
from tests.servers import Server

ALICE, BOB = "key-of-alice", "key-of-bob"


@pytest.fixture(scope="module")
def server():
    with Server("--store-size", "4MiB", OPWIRE_API_KEY=f"{ALICE}, {BOB}") as running:
        yield running


@pytest.fixture(scope="module")
def callers(server):
    def caller(headers):
        return httpx.Client(base_url=server.url, headers=headers, timeout=60)

    alice, bob = (caller({"Authorization": f"Bearer {key}"}) for key in (ALICE, BOB))
    with alice, bob, caller({}) as stranger:
        yield alice, bob, stranger


@pytest.fixture
def served(monkeypatch):
    """The address and keys that `opwire serve` starts with. No socket is opened."""

    def run(address, settings):
        starts.append((address, [key.get_secret_value() for key in settings.api_keys]))

    starts = []
    monkeypatch.setattr("opwire_service.server.process.listen", lambda address, port: address)
    monkeypatch.setattr("opwire_service.server.process.run", run)
    return starts


@pytest.mark.parametrize(
    "path", ["/v1/info", "/v1/ops", "/v1/tensors/w", "/metrics", "/nowhere", "/docsx", "/healthz/"]
)
def test_a_route_needs_a_key(callers, path):
    reply = callers[2].get(path)
    assert refusal(reply) == (401, "unauthorized")
    assert reply.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize("path", ["/healthz", "/readyz", "/docs", "/openapi.json"])
def test_the_probes_and_the_docs_need_none(callers, path):
    assert callers[2].get(path).status_code == 200


@pytest.mark.parametrize(
    ("authorization", "status"),
    [
        (f"Bearer {ALICE}", 200),
        (f"bearer  {BOB}", 200),
        (f"Bearer {ALICE[:-1]}", 401),
        (f"Bearer {ALICE}x", 401),
        (f"Bearer {ALICE},{BOB}", 401),
        (f"Basic {ALICE}", 401),
        (ALICE, 401),
        ("Bearer", 401),
        ("Bearer é".encode(), 401),
    ],
)
def test_only_a_whole_key_will_do(callers, authorization, status):
    reply = callers[2].get("/v1/info", headers={"Authorization": authorization})
    assert reply.status_code == status


def test_the_key_is_checked_before_the_body_is_asked_for(server):
    with Caller(server, "/v1/ops/sgn", 64 * MiB, Expect="100-continue") as caller:
        assert caller.socket.recv(12) == b"HTTP/1.1 401"


def test_a_client_in_mid_upload_hears_that_its_key_is_wrong(server):
    with opwire.Client(server.url, api_key="wrong") as client, pytest.raises(UnauthorizedError):
        client.sgn(np.zeros(32 * MiB, np.float16))


def test_each_key_has_tensors_of_its_own(callers):
    alice, bob, _ = callers
    alice.put("/v1/tensors/w", json={"tensor": [3]}).raise_for_status()
    assert refusal(bob.get("/v1/tensors/w")) == (404, "tensor_not_found")
    gradient = {"x": {"ref": "w"}, "y": 2}
    assert refusal(bob.post("/v1/ops/pow/backward", json=gradient)) == (404, "tensor_not_found")
    bob.put("/v1/tensors/w", json={"tensor": [5]}).raise_for_status()
    bob.delete("/v1/tensors/w").raise_for_status()
    assert alice.post("/v1/ops/pow/backward", json=gradient).json()["grads"]["x"]["data"] == [6]
    alice.delete("/v1/tensors/w").raise_for_status()


def test_a_key_may_fill_the_store_but_not_push_another_below_its_share(server, callers):
    def put(key, count):
        with opwire.Client(server.url, api_key=key) as client:
            return [client.put(np.zeros(MiB, np.uint8)).id for _ in range(count)]

    def kept(http, ids):
        return [http.head(f"/v1/tensors/{id}").status_code == 200 for id in ids]

    alice, bob, _ = callers
    hers = put(ALICE, 4)
    assert kept(alice, hers) == [True] * 4
    his = put(BOB, 6)
    assert kept(alice, hers) == [False, False, True, True]
    assert kept(bob, his) == [False] * 4 + [True, True]


def test_no_key_is_logged_or_repeated(server, callers):
    _, bob, stranger = callers
    wrong = stranger.get(f"/v1/info?key={BOB}", headers={"Authorization": f"Bearer {ALICE}2"})
    replies = [wrong, bob.get("/metrics"), bob.get("/v1/info")]
    assert logged(server, request_id=replies[-1].headers["X-Request-ID"])["key"] == 2
    assert "key-of" not in server.banner + server.log + "".join(each.text for each in replies)


@pytest.mark.parametrize(
    ("flags", "variables", "words"),
    [
        (["--host", "0.0.0.0"], {"OPWIRE_API_KEY": ""}, "--no-auth"),
        (["--host", ""], {}, "--no-auth"),
        (["--host", "::"], {}, "--no-auth"),
        (["--api-key", ""], {}, "not empty"),
        ([], {"OPWIRE_API_KEY": "secret words"}, "no spaces"),
        (["--api-key", "secret", "--no-auth"], {}, "contradicts"),
    ],
)
def test_a_server_does_not_start_with_doubtful_protection(served, flags, variables, words):
    result = CliRunner().invoke(app, ["serve", *flags], env=variables)
    assert (result.exit_code, served) == (2, [])
    assert words in result.stderr
    assert "secret" not in result.stderr


def test_repeated_flags_replace_the_variable(served):
    flags = ["--host", "0.0.0.0", "--api-key", "a", "--api-key", "b"]
    CliRunner().invoke(app, ["serve", *flags], env={"OPWIRE_API_KEY": "c"})
    assert served == [("0.0.0.0", ["a", "b"])]


@pytest.mark.parametrize(
    ("flags", "address"),
    [(["--host=0.0.0.0", "--no-auth"], "0.0.0.0"), (["--host=localhost"], "127.0.0.1")],
)
def test_no_key_is_needed_on_loopback_or_with_no_auth(served, flags, address):
    CliRunner().invoke(app, ["serve", *flags])
    assert served == [(address, [])]
