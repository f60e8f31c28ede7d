"""Running calls on a server, in frames."""

import re
import secrets
import ssl
import sys
import time
from contextlib import closing
from functools import partial
from http.client import HTTPException
from typing import Any

from urllib3.exceptions import ConnectTimeoutError, HTTPError, NewConnectionError

from opwire._transport.calls import (
    ON_REQUEST,
    Clock,
    Deadline,
    Pattern,
    Repeat,
    Route,
    Timed,
    Topic,
)
from opwire._transport.connections import Connection, Pieces, Pool, Request
from opwire._transport.endpoint import Endpoint
from opwire._transport.replies import GATEWAY_ERRORS, phases_of, read_reply
from opwire._transport.retries import RETRIES_IF_NEVER_ANSWERED, Transient, with_retries
from opwire._transport.watchdog import PROBE_TIMEOUT, Watchdog
from opwire_core import __version__
from opwire_core.dtypes import Array
from opwire_core.errors import (
    ConnectionFailedError,
    InvalidArgumentError,
    OpwireError,
    UnauthorizedError,
)
from opwire_core.recycling import CLIENT_MEMORY
from opwire_core.requests import Document
from opwire_core.wire import FRAME, frames

CONNECT_TIMEOUT, FIRST_CONNECT_TIMEOUT = 5.0, 1.5

_NETWORK_ERRORS = OSError, HTTPException, HTTPError
_TUNNEL_STATUS = re.compile(r"Tunnel connection failed: (\d+)")


def _trace_header() -> str:
    """The W3C `traceparent` of the current span, if this process has loaded OpenTelemetry."""
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or not (span := trace.get_current_span().get_span_context()).is_valid:
        return ""
    return f"traceparent: 00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}\r\n"


class Remote:
    def __init__(self, endpoint: Endpoint, api_key: str | None, retries: int) -> None:
        self._endpoint, self._pool, self._retries = endpoint, Pool(), retries
        self._has_answered = False
        headers = {
            **endpoint.headers,
            "User-Agent": f"opwire/{__version__}",
            "Content-Type": FRAME,
            "Opwire-Affinity": secrets.token_hex(8),
        }
        if api_key:
            if not (api_key.isascii() and api_key.isprintable()):
                raise InvalidArgumentError("api_key: it must be printable ASCII")
            headers["Authorization"] = f"Bearer {api_key}"
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items())

    def send(self, route: Route, body: Document | None, deadline: Deadline) -> Document:
        pieces = [] if body is None else frames.encode(body)
        return self._request(route.method, route.path, route.result_field, pieces, deadline)

    def repeat(self, pattern: Pattern) -> Repeat:
        return lambda values, deadline: self.send(pattern.route, pattern.body(values), deadline)

    def describe(self, topic: Topic, deadline: Deadline) -> dict[str, Any]:
        field = "limits" if topic == "info" else topic
        return self._request("GET", f"/v1/{topic}", field, [], deadline)

    def copy(self, array: Array) -> Array:
        return CLIENT_MEMORY.copy(array)

    def close(self) -> None:
        self._pool.close()

    def _request(
        self, method: str, path: str, field: str | None, body: Pieces, deadline: Deadline
    ) -> Document:
        probe = self._probe if deadline.timeout is None else None
        request, watchdog = self._build(method, path, body), Watchdog(deadline, probe)
        on_request, started = ON_REQUEST.get(), time.perf_counter()
        phases: dict[str, float] = {}
        attempt = partial(self._attempt, request, path, field, watchdog, on_request and phases)
        try:
            return with_retries(attempt, self._allowed_retries, deadline)
        finally:
            if on_request:
                sizes = watchdog.sent, watchdog.received
                on_request(Timed(f"{method} {path}", started, phases, *sizes))

    def _build(self, method: str, path: str, body: Pieces) -> Request:
        size = sum(map(len, body))
        length = f"Content-Length: {size}\r\n" if size else ""
        headers = self._headers + _trace_header() + length
        head = f"{method} {self._endpoint.prefix}{path} HTTP/1.1\r\n{headers}\r\n"
        return Request(head.encode(), body, size)

    def _attempt(
        self,
        request: Request,
        path: str,
        field: str | None,
        watchdog: Watchdog,
        phases: dict[str, float] | None,
    ) -> Document:
        deadline, started, connection = watchdog.deadline, time.monotonic(), None
        try:
            deadline.check()
            connection = self._pool.acquire() or self._connect(deadline)
            try:
                reply = connection.exchange(request, watchdog)
                self._has_answered = True
                if phases is not None:
                    phases.update(phases_of(reply))
                document = read_reply(reply, field, self._endpoint, path)
            except BaseException:
                connection.close()
                raise
        except OpwireError:
            raise
        except _NETWORK_ERRORS as cause:
            deadline.check()
            if connection is None:
                watchdog.silence += time.monotonic() - started
            if watchdog.has_expired:
                raise self._silent(watchdog) from None
            raise self._unreachable(cause) from None
        self._pool.release(connection)
        return document

    def _probe(self) -> Exception | None:
        """Any status is a sign of life: a busy server or a balancer may well answer 503."""
        deadline = Deadline(PROBE_TIMEOUT, Clock())
        try:
            with closing(self._connect(deadline)) as connection:
                connection.exchange(self._build("GET", "/healthz", []), Watchdog(deadline))
        except _NETWORK_ERRORS as fault:
            return fault
        return None

    def _silent(self, watchdog: Watchdog) -> OpwireError | Transient:
        error = ConnectionFailedError(
            f"no reply from {self._endpoint.name} in {watchdog.silence:.0f} s, not even to a "
            "health check; to wait longer, give the client a timeout"
        )
        # A gateway that is being replaced refuses new connections while it holds the old ones.
        if isinstance(watchdog.fault, NewConnectionError):
            watchdog.reset()
            return Transient(error)
        return error

    def _allowed_retries(self) -> int:
        if self._has_answered:
            return self._retries
        return min(self._retries, RETRIES_IF_NEVER_ANSWERED)

    def _connect(self, deadline: Deadline) -> Connection:
        # The first timeout is short, so that a wrong URL fails fast. A proxy needs two connections.
        is_first_try = not (self._has_answered or self._endpoint.proxy)
        timeout = FIRST_CONNECT_TIMEOUT if is_first_try else CONNECT_TIMEOUT
        return Connection(self._endpoint.connect(min(timeout, deadline.remaining() or timeout)))

    def _unreachable(self, cause: BaseException) -> OpwireError | Transient:
        if isinstance(cause, ConnectTimeoutError | NewConnectionError):
            cause = cause.__cause__ or cause
        message = f"no reply from {self._endpoint.name}: {str(cause) or type(cause).__name__}"
        refusal = _TUNNEL_STATUS.search(message)
        if refusal and GATEWAY_ERRORS.get(int(refusal[1])) is UnauthorizedError:
            return UnauthorizedError(message)
        error = ConnectionFailedError(message)
        is_wrong_url = isinstance(cause, TimeoutError) and not self._has_answered
        is_final = is_wrong_url or isinstance(cause, ssl.SSLCertVerificationError)
        return error if is_final else Transient(error)
