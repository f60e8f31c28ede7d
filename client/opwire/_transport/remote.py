"""Running calls on a server, in frames."""

import json
import re
import secrets
import socket
import ssl
import struct
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from typing import Any

from opwire._transport.calls import Deadline, Route
from opwire._transport.connections import Connections, Verify, speaks_first
from opwire._transport.retries import RETRIES_IF_NEVER_ANSWERED, Transient, with_retries
from opwire_core import __version__
from opwire_core.errors import (
    ConnectionFailedError,
    DeadlineExceededError,
    InvalidArgumentError,
    LimitExceededError,
    OpwireError,
    OverloadedError,
    from_problem,
    show,
)
from opwire_core.requests import Document
from opwire_core.wire import FRAME, JSON, PROBLEM, frames, json_tensors

CONNECT_TIMEOUT, FIRST_CONNECT_TIMEOUT = 5.0, 1.5
ONE_WRITE_BYTES = 1 << 16
"""A body up to this size goes out in one write, with its headers."""
SLICE = 1 << 20
"""Bytes moved between looks at the deadline, and for an early refusal."""

Pieces = Sequence[bytes | memoryview]

# What a proxy's own error pages mean.
_STATUS_ERRORS = {413: LimitExceededError, 503: OverloadedError, 504: DeadlineExceededError}
# A server of version 0.1 sends no `limit` field, and names the limit only in its message.
_LIMIT_IN_MESSAGE = re.compile(r"\((max_\w+|store_size)\)(?=;|$)")


class Remote:
    def __init__(self, url: str, api_key: str | None, verify: Verify, retries: int) -> None:
        self._connections = Connections(url, verify)
        self._retries = retries
        self._has_answered = False
        self._headers = {
            "User-Agent": f"opwire/{__version__}",
            "Content-Type": FRAME,
            "Opwire-Affinity": secrets.token_hex(8),
        }
        if api_key:
            if not (api_key.isascii() and api_key.isprintable()):
                raise InvalidArgumentError("api_key: it must be printable ASCII")
            self._headers["Authorization"] = f"Bearer {api_key}"

    def send(self, route: Route, body: Document | None, deadline: Deadline) -> Document:
        pieces = [] if body is None else frames.encode(body)
        return self._request(route.method, route.path, pieces, deadline)

    def info(self, deadline: Deadline) -> dict[str, Any]:
        return self._request("GET", "/v1/info", [], deadline)

    def close(self) -> None:
        self._connections.close()

    def _request(self, method: str, path: str, pieces: Pieces, deadline: Deadline) -> Document:
        def exchange(connection: HTTPConnection) -> Document:
            return self._exchange(connection, method, path, pieces, deadline)

        def allowed() -> int:
            return (
                self._retries
                if self._has_answered
                else min(self._retries, RETRIES_IF_NEVER_ANSWERED)
            )

        return with_retries(lambda: self._attempt(exchange, deadline), allowed, deadline)

    def _attempt(
        self, exchange: Callable[[HTTPConnection], Document], deadline: Deadline
    ) -> Document:
        patience = CONNECT_TIMEOUT if self._has_answered else FIRST_CONNECT_TIMEOUT
        try:
            connection = self._connections.take_idle() or self._connections.open(
                min(patience, deadline.remaining() or patience)
            )
            try:
                return exchange(connection)
            except BaseException:
                connection.close()
                raise
        except OpwireError:
            raise
        except (OSError, HTTPException) as cause:
            deadline.check()
            reason = str(cause) or type(cause).__name__
            error = ConnectionFailedError(f"no reply from {self._connections.url}: {reason}")
            is_wrong = isinstance(cause, TimeoutError) and not self._has_answered
            if is_wrong or isinstance(cause, ssl.SSLCertVerificationError):
                raise error from cause
            raise Transient(error) from cause
        finally:
            if deadline.cancellation:
                deadline.cancellation.socket = None

    def _exchange(
        self, connection: HTTPConnection, method: str, path: str, pieces: Pieces, deadline: Deadline
    ) -> Document:
        sock = connection.sock
        if deadline.cancellation:
            deadline.cancellation.socket = sock

        def before_io() -> None:
            sock.settimeout(deadline.remaining())

        before_io()
        connection.putrequest(method, self._connections.base_path + path, skip_accept_encoding=True)
        for name, value in self._headers.items():
            connection.putheader(name, value)
        if pieces:
            connection.putheader("Content-Length", str(sum(map(len, pieces))))
        is_sent = False
        with suppress(ConnectionError, ssl.SSLEOFError):  # a refusal may be waiting to be read
            is_sent = _send_body(connection, pieces, before_io)
        before_io()
        with connection.getresponse() as response:
            self._has_answered = True
            reply = self._read_reply(response, before_io)
            response.read()
        if deadline.cancellation:
            deadline.cancellation.socket = None
        if is_sent and not response.will_close:
            self._connections.give_back(connection)
        else:
            connection.close()
        return reply

    def _read_reply(self, response: HTTPResponse, before_io: Callable[[], None]) -> Document:
        media_type = response.headers.get_content_type()
        if response.status == 204:
            return {}
        if response.status == 200 and media_type == FRAME:
            return _read_frame(response, before_io)
        if response.status == 200 and media_type == JSON:
            return json_tensors.decode(response.read())

        text = response.read()
        if not text and response.will_close and "Content-Length" not in response.headers:
            raise IncompleteRead(text)  # the connection was cut among the headers
        error: OpwireError = _STATUS_ERRORS.get(response.status, ConnectionFailedError)(
            f"{self._connections.url} gave status {response.status}, and not as an opwire server "
            f"would: {show(text.decode(errors='replace'))}"
        )
        if media_type == PROBLEM:
            with suppress(ValueError, KeyError, TypeError):
                error = from_problem({**json.loads(text), "status": response.status})
        if isinstance(error, LimitExceededError) and error.limit is None:
            error.limit = next(reversed(_LIMIT_IN_MESSAGE.findall(str(error))), None)
        if response.status in (502, 503):
            retry_after = response.headers.get("Retry-After", "")
            raise Transient(error, min(float(retry_after), 600) if retry_after.isdecimal() else 0)
        raise error


def _send_body(connection: HTTPConnection, pieces: Pieces, before_io: Callable[[], None]) -> bool:
    """Whether all of it went."""
    if sum(map(len, pieces)) <= ONE_WRITE_BYTES:
        connection.endheaders(b"".join(pieces))
        return True
    connection.endheaders()
    sock = connection.sock
    for whole in pieces:
        piece = memoryview(whole)
        while piece:
            before_io()
            if isinstance(sock, ssl.SSLSocket):  # TLS's own messages make a socket readable too
                piece = piece[sock.send(piece[:SLICE]) :]
            elif speaks_first(sock):
                # Refused. Closing is then to drop what is still queued, and not to send it.
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                return False
            else:
                with suppress(BlockingIOError):
                    piece = piece[sock.send(piece[:SLICE], socket.MSG_DONTWAIT) :]
    return True


def _read_frame(response: HTTPResponse, before_io: Callable[[], None]) -> Document:
    def read(size: int) -> bytes:
        if len(data := response.read(size)) < size:
            raise IncompleteRead(data, size - len(data))
        return data

    header = read(frames.header_size(read(frames.PREFIX), None))
    frame = frames.Frame(header, response.length, sys.maxsize)
    for buffer in frame.buffers(allow_gaps=True):
        while buffer:
            before_io()
            if not (count := response.readinto(buffer[:SLICE])):
                raise IncompleteRead(b"", len(buffer))
            buffer = buffer[count:]
    return frame.document
