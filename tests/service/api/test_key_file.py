"""Keys with names, from a file that changes while the server runs."""

import json
import signal

import httpx
import numpy as np
import pytest
from typer.testing import CliRunner

import opwire
from opwire_cli import app
from opwire_service.api.keys import Keys
from opwire_service.settings import Settings
from tests.callers import MiB, eventually, log_of, logged, metric
from tests.servers import Server

BAD = {
    "": "no keys",
    "# nobody\n\n": "no keys",
    "secret\n": "line 1: expected two words",
    "ann a\nbob secret # mine\n": "line 2: expected two words",
    "ann #secret\n": "line 1: a key can't start with #",
    'ann "secret"\n': "line 1: write the key with no quotes",
    "ann secret,2\n": "line 1: a key must be printable ASCII",
    "ann secret\nbob secret\n": "line 2: an earlier line",
    "ann secret".encode("utf-16").decode("latin-1"): "line 1: it is not UTF-8",
    None: "No such file",
}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "keys").write_text("ann a1\nbob b1\n")
    return tmp_path / "keys"


def write(file, text):
    file.unlink() if text is None else file.write_bytes(text.encode("latin-1"))


def caller(server, key):
    return httpx.Client(base_url=server.url, headers={"Authorization": f"Bearer {key}"})


def status(server, key, path="/v1/info"):
    with caller(server, key) as http:
        return http.get(path).status_code


def test_files_that_were_joined_with_their_byte_order_marks_are_read_alike(file):
    file.write_bytes(b"".join(x.encode("utf-8-sig") for x in ("ann a\n", "#old o\n", "bob b\n")))
    assert Keys(Settings(key_file=file)).owners == {"ann", "bob"}


def test_a_file_as_an_editor_saves_it_is_read_beside_the_listed_keys(file):
    file.write_bytes("\ufeff# team\r\n\r\n  zoë\tz1  \r\nzoë   z#2\r\n  # gone g".encode())
    keys = Keys(Settings(key_file=file, api_keys=["listed"]))
    assert [keys.name_of(key) for key in (b"z1", b"z#2", b"listed", b"g")] == ["zoë"] * 2 + [
        1,
        None,
    ]


@pytest.mark.parametrize("text", BAD, ids=BAD.values())
def test_a_bad_file_stops_a_start(file, text, monkeypatch):
    monkeypatch.setattr("opwire_service.server.process.run", lambda _, settings: Keys(settings))
    write(file, text)
    result = CliRunner().invoke(app, ["serve", "--port=0"], env={"OPWIRE_KEY_FILE": str(file)})
    assert result.exit_code == 2
    assert BAD[text] in result.stderr
    assert "secret" not in result.stderr


@pytest.mark.parametrize("text", BAD, ids=BAD.values())
def test_a_bad_file_later_keeps_the_last_good_keys_and_is_logged_once(file, text, capsys):
    keys = Keys(Settings(key_file=file))
    write(file, text)
    for _ in range(4):
        keys.refresh()
    assert (keys.name_of(b"a1"), keys.name_of(b"secret")) == ("ann", None)
    (line,) = map(json.loads, capsys.readouterr().err.splitlines())
    assert BAD[text] in line["reason"]


def test_a_half_written_file_is_not_taken_up(file):
    keys = Keys(Settings(key_file=file))
    for text in "ann a", "ann a2\nbob b1":
        write(file, text)
        keys.refresh()
        assert (keys.name_of(b"a"), keys.owners) == (None, {"ann", "bob"})


def test_a_key_is_rotated_as_kubernetes_swaps_a_secret_and_its_name_keeps_its_tensors(tmp_path):
    def publish(version, text):
        (tmp_path / version).mkdir()
        (tmp_path / version / "keys").write_text(text)
        (tmp_path / "next").symlink_to(version)
        (tmp_path / "next").replace(tmp_path / "..data")

    publish("1", "ann old\nbob b\n")
    (tmp_path / "keys").symlink_to("..data/keys")
    with Server("--key-file", tmp_path / "keys") as server:
        for key in "old", "b":
            caller(server, key).put("/v1/tensors/w", json={"tensor": [1]}).raise_for_status()
        publish("2", "ann old\nann new\n")
        logged(server, event="keys_loaded", names=["ann"])
        assert [status(server, key, "/v1/tensors/w") for key in ("old", "new", "b")] == [
            200,
            200,
            401,
        ]
        assert metric(caller(server, "new"), "store_tensors") == 1

        publish("3", "ann new\n")
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: status(server, "old") == 401)
        assert status(server, "new", "/v1/tensors/w") == 200

        # Nothing has changed this time, so only the signal can be the cause of another load.
        def loads():
            return sum(line["event"] == "keys_loaded" for line in log_of(server))

        eventually(lambda: loads() >= 2)
        before = loads()
        server.process.send_signal(signal.SIGHUP)
        eventually(lambda: loads() > before)


def test_sighup_does_not_end_a_server_that_has_no_key_file(server, http):
    server.process.send_signal(signal.SIGHUP)
    assert http.get("/readyz").is_success


def test_the_log_and_the_metrics_say_who_uses_what(file):
    name = 'a"n\\n{'
    file.write_text(f"{name} a1\nbob b1\n")
    with Server("--key-file", file) as server, caller(server, "b1") as http:
        with opwire.Client(server.url, api_key="a1") as client:
            client.cumprod(client.put(np.ones(MiB, np.float32)))
        assert logged(server, path="/v1/ops/cumprod")["key"] == name
        assert metric(http, "key_requests_total", key=name, status="200") == 1
        assert metric(http, "key_store_bytes", key=name) == 4 * MiB
        computed = metric(http, "key_compute_seconds_total", key=name)
        assert 0 < computed < metric(http, "request_duration_seconds_sum")
        for series in "key_store_bytes", "key_compute_seconds_total":
            assert metric(http, series, key="bob") == 0
