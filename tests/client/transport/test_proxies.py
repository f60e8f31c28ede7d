"""`proxy=`, through a forward proxy on loopback."""

import base64
import pickle
import select
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import numpy as np
import pytest

import opwire
from tests.haproxy import HAProxy

CREDENTIALS = b"Proxy-Authorization: Basic " + base64.b64encode("me:p@ss \N{EURO SIGN}".encode())
USER = "me:p%40ss%20%E2%82%AC@"


@pytest.fixture(autouse=True)
def no_proxies_in_the_environment(monkeypatch):
    for name in "http_proxy", "https_proxy", "no_proxy":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


class Forward(StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        self.server.heads.append(head)
        if CREDENTIALS not in head:
            self.wfile.write(b"HTTP/1.1 407 Who?\r\nContent-Length: 0\r\n\r\n")
            return
        method, target, _ = head.decode().split(maxsplit=2)
        port = urlsplit(f"//{target}" if method == "CONNECT" else target).port
        with socket.create_connection(("127.0.0.1", port)) as upstream, suppress(OSError):
            if method == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                upstream.sendall(head + b"\r\n")
            other = {upstream: self.connection, self.connection: upstream}
            while True:
                is_pending = getattr(self.connection, "pending", bool)()
                source = self.connection if is_pending else select.select(other, [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                other[source].sendall(data)


@contextmanager
def forward_proxy(certificate=None):
    """Its address, and the head of the first request on each connection."""
    with ThreadingTCPServer(("127.0.0.1", 0), Forward) as proxy:
        proxy.heads, proxy.daemon_threads = [], True
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{proxy.server_address[1]}", proxy.heads
        proxy.shutdown()


@pytest.fixture(scope="module")
def secure_url(server, certificate):
    with HAProxy(server, certificate=certificate) as balancer:
        yield balancer.url


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("is_secure", [False, True])
def test_calls_go_through_a_proxy(server, secure_url, certificate, scheme, is_secure):
    url, x = secure_url if is_secure else server.url, np.arange(1 << 18, dtype=np.float32)
    with forward_proxy(certificate if scheme == "https" else None) as (address, heads):
        options = {"proxy": f"{scheme}://{USER}{address}", "verify": certificate, "api_key": "k"}
        with pickle.loads(pickle.dumps(opwire.Client(url, **options))) as client:
            assert client.sgn([-2.0]) == -1
            np.testing.assert_array_equal(client.divide(x, 2), x / 2)
    (head,) = heads
    if is_secure:
        assert head.startswith(f"CONNECT {urlsplit(url).netloc} ".encode())
        assert b"Bearer" not in head
    else:
        assert head.startswith(f"POST {url}/v1/ops/sgn ".encode())


def test_a_proxy_that_wants_a_password_is_named_and_the_password_is_not(server, secure_url):
    with forward_proxy() as (address, heads):
        for url in server.url, secure_url:
            with pytest.raises(opwire.UnauthorizedError, match=f"proxy {address}.*407") as caught:
                opwire.Client(url, proxy=f"me:wrong@{address}").info()
            assert "wrong" not in str(caught.value)
    assert len(heads) == 2


@pytest.mark.parametrize(
    ("proxy", "variable", "exempt", "is_used"),
    [
        (None, "HTTP_PROXY", "", False),
        ("env", "HTTP_PROXY", "", True),
        ("env", "http_proxy", "example.com", True),
        ("env", "HTTPS_PROXY", "", False),
        ("env", "HTTP_PROXY", "example.com, 127.0.0.1", False),
        ("env", "HTTP_PROXY", "*", False),
    ],
)
def test_the_environment_counts_only_when_asked(
    server, monkeypatch, proxy, variable, exempt, is_used
):
    with forward_proxy() as (address, heads):
        monkeypatch.setenv(variable, f"http://{USER}{address}")
        monkeypatch.setenv("NO_PROXY", exempt)
        with opwire.Client(server.url, proxy=proxy) as client:
            assert client.sgn([-2.0]) == -1
    assert bool(heads) == is_used


@pytest.mark.parametrize("proxy", ["socks5://me:secret@127.0.0.1:1080", "me:secret@:x", True])
def test_a_bad_proxy_is_refused_by_name(proxy):
    with pytest.raises(opwire.InvalidArgumentError, match=r"^proxy") as caught:
        opwire.Client("127.0.0.1", proxy=proxy)
    assert "secret" not in str(caught.value)
