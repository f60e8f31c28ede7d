"""Keep-alive connections, and one exchange on them.

urllib3 opens the sockets, and parses every reply but an uncompressed frame. The rest is written
here for speed: arrays go to and from the socket with no copy, the usual reply skips the header
parser, and an upload stops as soon as the server refuses it.
"""

import http.client
import io
import os
import re
import socket
import struct
from collections import deque
from collections.abc import Callable, Sequence
from ssl import SSLEOFError
from typing import Any, NamedTuple

import urllib3
from urllib3.util.wait import wait_for_read, wait_for_socket

from opwire._progress import progress
from opwire._transport.endpoint import set_option
from opwire._transport.watchdog import MAX_SILENCE, Watchdog
from opwire_core.wire import FRAME

Pieces = Sequence[bytes | memoryview]

POLL_INTERVAL = 0.1
"""Seconds between checks of the deadline. On Windows, Ctrl-C too is seen only between waits."""
SINGLE_WRITE_BYTES = 1 << 14
"""Bytes that the send buffer of an idle socket always has room for."""
JOINED_BYTES = 1 << 18
"""A body up to this size is joined, since that costs less than waking the server for each piece."""
UPLOAD_CHUNK_BYTES = 1 << 20
"""Bytes sent between checks for an early refusal."""

_FRAME_TYPE = f"\r\ncontent-type: {FRAME}\r\n".encode()
_LENGTH = re.compile(rb"\r\ncontent-length: (\d{1,18})\r\n")


class Request(NamedTuple):
    head: bytes
    body: Pieces
    size: int
    """The bytes in the body."""


class RawFrame(NamedTuple):
    """A reply of status 200 whose body is a frame, just as the server wrote it."""

    body: io.BufferedReader
    size: int
    head: bytes


Reply = RawFrame | urllib3.HTTPResponse


class _SocketReader(io.RawIOBase):
    """Reads from a socket. It waits while `watchdog` allows, and not at all if that is None."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self.watchdog: Watchdog | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while watchdog := self.watchdog:
            left = watchdog.deadline.remaining() or POLL_INTERVAL
            _set_timeout(self._socket, min(POLL_INTERVAL, left))
            try:
                count = self._socket.recv_into(buffer)
            except TimeoutError as error:
                if error.errno:  # TCP itself timed out. The end of a poll has no errno.
                    raise
                watchdog.idle(POLL_INTERVAL)
            else:
                watchdog.received += count
                watchdog.reset()
                return count
        _set_timeout(self._socket, 0.001)
        return self._socket.recv_into(buffer)


class _SharedReader(io.BufferedReader):
    """Stands in for the socket and its file in `http.client`, which must not close it."""

    def makefile(self, mode: str) -> io.BufferedReader:
        return self

    def readline(self, size: int | None = -1, /) -> bytes:
        """Left alone, `http.client` takes a close among the headers for the end of them."""
        line = super().readline(size)
        if len(line) != size and not line.endswith(b"\n"):
            raise http.client.RemoteDisconnected("the connection was closed")
        return line

    def close(self) -> None:
        pass


class Connection:
    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._raw = _SocketReader(sock)
        self._reader = _SharedReader(self._raw)
        self.is_reusable = True
        """Whether another exchange may follow, once the reply has been read to its end."""

    def exchange(self, request: Request, watchdog: Watchdog) -> Reply:
        """Send a request, and give the reply with its body unread."""
        head, body, size = request
        reply = None
        self._raw.watchdog = watchdog
        try:
            if len(head) + size <= SINGLE_WRITE_BYTES:
                _set_timeout(self._socket, POLL_INTERVAL)
                self._socket.sendall(b"".join([head, *body]))
                watchdog.sent += len(head) + size
            else:
                joined = len(body) if size <= JOINED_BYTES else 1
                pieces = [b"".join([head, *body[:joined]]), *body[joined:]]
                with progress(f"Sending {size / 1e6:.1f} MB", len(head) + size) as advance:
                    reply = self._upload(pieces, watchdog, advance)
        except (ConnectionError, SSLEOFError):  # a refusal may be waiting to be read
            self.is_reusable = False
        while reply is None:
            reply = self._next_reply()
        return reply

    def is_stale(self) -> bool:
        """An idle socket has something to read only if the other side has closed it."""
        return wait_for_read(self._socket, 0)

    def close(self) -> None:
        self._socket.close()

    def _upload(
        self, pieces: Pieces, watchdog: Watchdog, advance: Callable[[int], None]
    ) -> Reply | None:
        """Send until all is sent, or until a reply comes."""
        for whole in pieces:
            piece = memoryview(whole)
            while piece:
                left = watchdog.deadline.remaining()
                if not wait_for_socket(self._socket, read=True, write=True, timeout=POLL_INTERVAL):
                    advance(0)
                    watchdog.idle(POLL_INTERVAL)
                elif not wait_for_read(self._socket, 0):
                    # A plain `send` takes what fits and returns. With TLS it waits to send all.
                    _set_timeout(self._socket, left or MAX_SILENCE)
                    count = self._socket.send(piece[:UPLOAD_CHUNK_BYTES])
                    piece = piece[count:]
                    advance(count)
                    watchdog.sent += count
                    watchdog.reset()
                elif (refusal := self._early_reply()) is not None:
                    self.is_reusable = False
                    _drop_unsent_on_close(self._socket)
                    return refusal
        return None

    def _early_reply(self) -> Reply | None:
        """A final reply, if one has come. TLS records and 1xx replies also wake the socket."""
        watchdog, reply = self._raw.watchdog, None
        while reply is None:
            self._raw.watchdog = None
            try:
                self._reader.peek()
            except TimeoutError:
                return None
            finally:
                self._raw.watchdog = watchdog
            reply = self._next_reply()
        return reply

    def _next_reply(self) -> Reply | None:
        """Read the head of the next reply. An interim one, of status 1xx, gives None."""
        start = self._reader.peek()
        head = start[: start.find(b"\r\n\r\n") + 4].lower()
        is_raw = _FRAME_TYPE in head and b"-encoding:" not in head and b"close" not in head
        if is_raw and head.startswith(b"http/1.1 200 ") and (length := _LENGTH.search(head)):
            self._reader.read(len(head))
            return RawFrame(self._reader, int(length[1]), head)
        if head.startswith(b"http/1.1 100 "):  # `http.client` would wait for what follows it
            self._reader.read(len(head))
            return None
        response = http.client.HTTPResponse(self._reader)  # type: ignore[arg-type]
        response.begin()
        if response.status < 200:
            return None
        self.is_reusable &= not response.will_close
        return urllib3.HTTPResponse(
            response,
            urllib3.HTTPHeaderDict(response.getheaders()),
            response.status,
            reason=response.reason,
            preload_content=False,
            original_response=response,
        )


def _set_timeout(sock: socket.socket, seconds: float) -> None:
    if sock.gettimeout() != seconds:  # setting it is a system call
        sock.settimeout(seconds)


def _drop_unsent_on_close(sock: socket.socket) -> None:
    # `struct linger {on, seconds}` holds two shorts on Windows, and two ints elsewhere.
    linger = struct.pack("HH" if os.name == "nt" else "ii", 1, 0)
    set_option(sock, socket.SOL_SOCKET, socket.SO_LINGER, linger)


class Pool:
    """Idle connections. Safe for threads and forks."""

    def __init__(self) -> None:
        self._idle: deque[Connection] = deque()
        self._process = os.getpid()

    def acquire(self) -> Connection | None:
        if self._process != os.getpid():  # After a fork, the sockets belong to the parent.
            self._idle, self._process = deque(), os.getpid()
        while (connection := self._pop()) is not None:
            if not connection.is_stale():
                return connection
            connection.close()
        return None

    def release(self, connection: Connection) -> None:
        if connection.is_reusable:
            self._idle.append(connection)
        else:
            connection.close()

    def close(self) -> None:
        while (connection := self._pop()) is not None:
            connection.close()

    def _pop(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None
