"""Keep-alive connections to one server.

They are `http.client`'s, because it can read a reply straight into an array.
"""

import os
import select
import socket
import ssl
from collections import deque
from http.client import HTTPConnection, HTTPSConnection

import httpx

from opwire_core.errors import InvalidArgumentError, show

Verify = bool | str | os.PathLike[str] | ssl.SSLContext

_TCP_OPTIONS = {
    # A call may have no timeout, so let TCP notice a host that has vanished.
    "TCP_KEEPIDLE": 15,
    "TCP_KEEPINTVL": 5,
    "TCP_KEEPCNT": 4,
    # Queue little beyond what is in flight: a refusal wastes all of it. Less slows large uploads.
    "TCP_NOTSENT_LOWAT": 512 << 10,
}


class Connections:
    def __init__(self, url: str, verify: Verify) -> None:
        self._url = _parse(url)
        self.url = str(self._url).rstrip("/")
        self.base_path = self._url.raw_path.decode().rstrip("/")
        self._tls = _tls_context(verify) if self._url.scheme == "https" else None
        self._idle: deque[HTTPConnection] = deque()
        self._process = os.getpid()

    def take_idle(self) -> HTTPConnection | None:
        if self._process != os.getpid():  # the sockets are the parent's
            self._idle, self._process = deque(), os.getpid()
        while (connection := self._pop()) is not None:
            if not _is_readable(connection.sock):  # which, when idle, means closed
                return connection
            connection.close()
        return None

    def open(self, timeout: float) -> HTTPConnection:
        host, port = self._url.raw_host.decode(), self._url.port
        if self._tls:
            connection: HTTPConnection = HTTPSConnection(
                host, port or 443, timeout=timeout, context=self._tls
            )
        else:
            connection = HTTPConnection(host, port or 80, timeout=timeout)
        connection.connect()
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in _TCP_OPTIONS.items():
            if hasattr(socket, option):
                connection.sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
        return connection

    def give_back(self, connection: HTTPConnection) -> None:
        self._idle.append(connection)

    def close(self) -> None:
        while (connection := self._pop()) is not None:
            connection.close()

    def _pop(self) -> HTTPConnection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None


def _is_readable(sock: socket.socket) -> bool:
    poll = select.poll()
    poll.register(sock, select.POLLIN)
    return bool(poll.poll(0))


def speaks_first(sock: socket.socket) -> bool:
    """Wait until there is room to send, or something to read. Whether it was the second."""
    poll, timeout = select.poll(), sock.gettimeout()
    poll.register(sock, select.POLLIN | select.POLLOUT)
    ready = poll.poll(None if timeout is None else min(timeout * 1000, 2**31 - 1))
    if not ready:
        raise TimeoutError("timed out")
    return ready[0][1] != select.POLLOUT


def _parse(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
    except httpx.InvalidURL as error:
        raise InvalidArgumentError(f"url: {show(text)} is not a URL: {error}") from None
    if url.userinfo:
        raise InvalidArgumentError("url: it has a user name or password; pass the key as api_key")
    is_plain = not (url.query or url.fragment or "%" in url.host) and (url.port or 0) < 1 << 16
    if url.scheme not in ("http", "https") or not url.host or not is_plain:
        raise InvalidArgumentError(f"url: got {show(text)}, expected one like http://host:8000")
    return url


def _tls_context(verify: Verify) -> ssl.SSLContext:
    if isinstance(verify, bool | ssl.SSLContext):
        return httpx.create_ssl_context(verify)
    try:
        return ssl.create_default_context(cafile=verify)
    except OSError as error:
        raise InvalidArgumentError(f"verify: no certificates in {verify}: {error}") from None
