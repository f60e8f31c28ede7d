"""Real servers behind the real HAProxy."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pytest

import opwire
from tests.callers import Caller, MiB, eventually, log_of, metric, refusal
from tests.haproxy import CONFIG, HAProxy, find_haproxy
from tests.servers import Server, clean_environment


@pytest.fixture(scope="module")
def pair():
    find_haproxy()
    with Server("--max-body=8MiB") as first, Server("--max-body=8MiB") as second:
        yield first, second


@pytest.fixture
def replicas(pair):
    """Both running, whatever the test before did to them."""
    for server in pair:
        if server.process.poll() is not None:
            server.start()
    return pair


@pytest.fixture
def certificate(tmp_path):
    openssl = shutil.which("openssl") or pytest.skip("needs openssl")
    flags = "req -x509 -nodes -newkey rsa:2048 -subj /CN=opwire -addext subjectAltName=IP:127.0.0.1"
    command = [openssl, *flags.split(), "-keyout", "-", "-out", "-"]
    (tmp_path / "site.pem").write_bytes(subprocess.run(command, capture_output=True).stdout)
    return tmp_path / "site.pem"


def served_by(replicas, work):
    """How many calls of `roll` each replica answers during the work."""
    with ExitStack() as stack:
        views = [stack.enter_context(httpx.Client(base_url=each.url)) for each in replicas]
        before = [metric(view, "requests_total", op="roll") for view in views]
        work()
        return [
            metric(view, "requests_total", op="roll") - count
            for view, count in zip(views, before, strict=True)
        ]


def call(http, affinity):
    headers = {"Opwire-Affinity": f"{affinity:016x}"}
    return http.post("/v1/ops/roll", json={"x": [1, 2], "shifts": 1}, headers=headers)


def test_a_client_keeps_to_one_replica_on_any_connection(replicas):
    def work():
        for _ in range(10):
            client.roll([1, 2], 1)
            client.close()

    with HAProxy(*replicas) as proxy, opwire.Client(proxy.url) as client:
        assert sorted(served_by(replicas, work)) == [0, 10]


def test_clients_are_spread_over_the_replicas(replicas):
    with HAProxy(*replicas) as proxy, httpx.Client(base_url=proxy.url) as http:
        assert min(served_by(replicas, lambda: [call(http, n) for n in range(60)])) >= 15


@pytest.mark.parametrize(("count", "script"), [(16, False), (40, True)])
def test_the_last_of_many_replicas_gets_work_too(replicas, count, script):
    servers = [replicas[0]] * (count - 1) + [replicas[1]]
    with HAProxy(*servers, script=script) as proxy, httpx.Client(base_url=proxy.url) as http:
        roll = partial(http.post, "/v1/ops/roll", json={"x": [1], "shifts": 1})
        assert served_by(replicas, lambda: [roll() for _ in range(3 * count)])[1] > 0


def test_haproxy_does_not_publish_a_server_that_has_no_key(replicas):
    """An outsider can't connect here, so this looks at the headers that would give one away."""
    with HAProxy(*replicas) as proxy:
        outside = httpx.get(f"{proxy.url}/v1/info", headers={"Host": "team.example"})
        assert refusal(outside) == (403, "forbidden")
        with httpx.Client(transport=httpx.HTTPTransport(local_address="127.0.0.9")) as other:
            id = other.get(f"{proxy.url}/v1/info").headers["X-Request-ID"]
    lines = eventually(
        lambda: [x for r in replicas for x in log_of(r) if x.get("request_id") == id]
    )
    assert lines[0]["client"] == "127.0.0.9"


def test_tls_ends_at_haproxy_and_the_client_checks_it(replicas, certificate):
    x = np.arange(MiB, dtype=np.float32)
    with HAProxy(*replicas, certificate=certificate) as proxy:
        with opwire.Client(proxy.url, verify=certificate, retries=0) as client:
            np.testing.assert_array_equal(client.divide(x, 2), x / 2)
            with pytest.raises(opwire.LimitExceededError, match="max_body"):
                client.sgn(np.zeros(16 * MiB, np.float32))
        with (
            opwire.Client(proxy.url) as trusting_others,
            pytest.raises(ConnectionError, match="certificate"),
        ):
            trusting_others.sgn(x)


def test_a_client_gets_the_same_result_when_its_replica_is_killed(replicas):
    with HAProxy(*replicas) as proxy, opwire.Client(proxy.url) as client:
        stored = client.put([1, 2, 3])
        counts = served_by(replicas, lambda: client.roll(stored, 1))
        replicas[counts.index(1)].kill()
        assert client.roll(stored, 1).tolist() == [3, 1, 2]


def test_a_replica_that_is_not_ready_gets_no_work(replicas):
    leaving, staying = replicas
    with HAProxy(*replicas) as proxy, httpx.Client(base_url=proxy.url) as http:
        with Caller(leaving, "/v1/ops/sgn", 100), httpx.Client(base_url=leaving.url) as view:
            eventually(lambda: metric(view, "requests_in_flight") == 1)  # which keeps it alive
            leaving.process.terminate()
            proxy.wait_for("replica1 is DOWN, reason: Layer7 wrong status, code: 503")
            assert {call(http, n).status_code for n in range(20)} == {200}

        staying.kill()
        proxy.wait_for("has no server available")
        reply = call(http, 0)
        assert (refusal(reply), reply.headers["Retry-After"]) == ((503, "overloaded"), "1")


def free_ports(count):
    """The first of a run of them, below those that the system hands out."""
    for first in range(20_000 + os.getpid() % 5000, 30_000, count):
        with suppress(OSError), ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return first
    raise AssertionError("no free ports")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, ["GPU-a", "GPU-b", "GPU-c"]),
        ({"CUDA_VISIBLE_DEVICES": "5,7", "REPLICAS": "3"}, ["5", "7", "5"]),
    ],
)
def test_the_script_gives_each_server_a_gpu_of_its_own(tmp_path, variables, expected):
    """The three programs that it runs are stand-ins here."""
    for name, text in {
        "nvidia-smi": "printf 'GPU-a\\nGPU-b\\nGPU-c\\n'",
        "opwire": f'echo "$CUDA_VISIBLE_DEVICES $OPWIRE_SHARED_BY" > {tmp_path}/port$5\n'
        "exec sleep 60",
        "haproxy": f"until [ $(cat {tmp_path}/port* | wc -l) = 3 ]; do sleep 0.05; done",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    command = CONFIG.with_name("cluster.sh"), tmp_path / "opwire", "0"
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", **variables}
    subprocess.run(command, env=variables, check=True, timeout=60)
    started = [(tmp_path / f"port{n}").read_text().split() for n in (1, 2, 3)]
    assert started == [[gpu, "3"] for gpu in expected]


def test_the_script_fails_if_no_server_can_start():
    find_haproxy()
    command = CONFIG.with_name("cluster.sh"), "false", str(free_ports(3))
    variables = clean_environment(REPLICAS="2")
    done = subprocess.run(command, env=variables, capture_output=True, timeout=60)
    assert done.returncode == 1
    assert b"every server has stopped" in done.stderr


def test_the_script_of_make_cluster_starts_it_all_and_stops_it_all():
    find_haproxy()
    port = free_ports(4)
    command = [CONFIG.with_name("cluster.sh"), Path(sys.executable).with_name("opwire"), str(port)]

    def is_ready(port):
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/readyz", verify=False).is_success

    variables = clean_environment(REPLICAS="3")
    with subprocess.Popen(command, env=variables, start_new_session=True) as cluster:
        try:
            eventually(lambda: all(is_ready(port + n) for n in range(4)))
            with opwire.Client(f"http://127.0.0.1:{port}") as client:
                assert client.divide([6.0], 2) == 3
            cluster.terminate()
            assert cluster.wait(60) == 0
            assert not any(is_ready(port + n) for n in range(4))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(cluster.pid, signal.SIGKILL)
