"""Large bodies bypass the HTTP parser. The connection must behave as if they did not."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse
from itertools import pairwise

import numpy as np
import pytest

from opwire_core.wire import FRAME, JSON, frames
from opwire_service.serving.callers import CHUNK
from tests.servers import Server
from tests.sweep import sampled

X = np.arange(3 << 19)
BODY = b"".join(frames.encode({"x": X, "y": X[::-1].copy()}))


def head(size, media_type=FRAME, more=""):
    return (
        f"POST /v1/ops/subtract HTTP/1.1\r\nHost: localhost\r\nContent-Type: {media_type}\r\n"
        f"Content-Length: {size}\r\n{more}\r\n"
    ).encode()


def reply(connection):
    response = HTTPResponse(connection)
    response.fp = connection.makefile("rb", buffering=0)  # so that it takes nothing of the next
    response.begin()
    body = b""
    while chunk := response.read(1 << 20):
        body += chunk
    return response.status, body


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=60)


def assert_right(connection):
    status, body = reply(connection)
    assert (status, body[-X.nbytes :]) == (200, (X - X[::-1]).tobytes())


def test_the_connection_goes_on_even_with_a_request_sent_on_the_heels_of_the_body(server):
    small = b'{"x": 5, "y": 3}'
    with connect(server) as connection:
        for _ in range(2):
            connection.sendall(head(len(BODY)) + BODY + head(len(small), JSON) + small)
            assert_right(connection)
            assert json.loads(reply(connection)[1])["out"]["data"] == [2]


def test_a_caller_that_waits_for_leave_to_send_gets_it(server):
    with connect(server) as connection:
        connection.sendall(head(len(BODY), more="Expect: 100-continue\r\n"))
        assert connection.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(BODY)
        assert_right(connection)


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_to_upgrade_is_declined_and_the_request_is_served(server, chunked):
    offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
    request = head(len(BODY), more=offer) + BODY
    if chunked:
        start = head(0, more=offer).replace(b"Content-Length: 0", b"Transfer-Encoding: chunked")
        request = b"%b%x\r\n%b\r\n0\r\n\r\n" % (start, len(BODY), BODY)
    small = b'{"x": 5, "y": 3}'
    with connect(server) as connection:
        connection.sendall(request + head(len(small), JSON, offer) + small)
        assert_right(connection)
        assert json.loads(reply(connection)[1])["out"]["data"] == [2]


@pytest.mark.parametrize("seed", range(4))
def test_a_body_may_be_cut_into_packets_anywhere(server, seed):
    random = np.random.default_rng(seed)
    sizes = [0, 1, 100, CHUNK - 1, CHUNK, CHUNK + 1, 5 * CHUNK, 7, 3 * CHUNK]
    inputs = {f"x{n}": random.integers(256, size=n, dtype="u1") for n in random.permutation(sizes)}
    body = b"".join(frames.encode({"inputs": inputs, "fetch": list(inputs)}))
    request = head(len(body)).replace(b"ops/subtract", b"programs") + body
    cuts = [0, *sorted(random.integers(2 * len(request), size=30)), None]
    with connect(server) as connection, ThreadPoolExecutor(1) as reader:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = [reader.submit(reply, connection) for _ in range(2)]
        for start, stop in pairwise(cuts):
            connection.sendall((2 * request)[start:stop])
            time.sleep(0.002)
        expected = 200, b"".join(frames.encode({"outputs": inputs}))
        assert [each.result() for each in replies] == [expected] * 2


def test_large_json_is_read_whole(server):
    body = json.dumps({"x": list(range(100_000)), "y": 1}).encode()
    with connect(server) as connection:
        connection.sendall(head(len(body), JSON) + body)
        assert json.loads(reply(connection)[1])["out"]["data"] == list(range(-1, 99_999))


@pytest.mark.parametrize("leaves", sampled([False, True], 2), ids=["stalls", "leaves"])
def test_an_upload_that_stops_half_way_gives_its_room_back(leaves):
    with Server("--timeout", "2", "--threads", "1", "--max-queue", "0") as server:
        with connect(server) as connection:
            connection.sendall(head(len(BODY)) + BODY[: len(BODY) // 2])
            if leaves:
                connection.shutdown(socket.SHUT_WR)
                assert connection.recv(1) == b""
            else:
                assert reply(connection)[0] == 408
                connection.sendall(BODY[len(BODY) // 2 :])  # dropped, and not met with a reset
                assert connection.recv(1) == b""
        with connect(server) as connection:
            connection.sendall(head(len(BODY)) + BODY)
            assert_right(connection)
        assert "Traceback" not in server.log
