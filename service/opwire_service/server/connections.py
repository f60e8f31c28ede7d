"""The limits on a connection that lie beneath ASGI, and that uvicorn does not set."""

import asyncio
from collections.abc import Callable
from typing import Any

import httptools
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from opwire_core.errors import (
    LimitExceededError,
    MalformedRequestError,
    OpwireError,
    RequestTimeoutError,
)
from opwire_service.api.early_replies import LINGER
from opwire_service.api.problems import problem_response
from opwire_service.settings import Settings
from opwire_service.telemetry.logs import log


class _Flow(FlowControl):
    """Keeps reading paused while there is a backlog. uvicorn would resume on every `receive`."""

    def __init__(self, transport: asyncio.Transport, has_backlog: Callable[[], bool]) -> None:
        super().__init__(transport)
        self.has_backlog = has_backlog

    def resume_reading(self) -> None:
        if self.read_paused and not self.has_backlog():
            super().resume_reading()


class Connection(HttpToolsProtocol):
    """Bounds the size and time of a request's headers, and the time that a reply takes to read."""

    def __init__(self, *args: Any, settings: Settings, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._settings = settings
        self._header_bytes = 0
        self._refused = False
        self._read_timer: asyncio.TimerHandle | None = None
        self._write_timer: asyncio.TimerHandle | None = None
        self._reply_deadline: float | None = None

    @property
    def is_in_body(self) -> bool:
        """Whether the next bytes belong to the body of a request that the app has not finished."""
        cycle = self.cycle
        return bool(cycle) and cycle.more_body and not (cycle.response_complete or self._refused)

    @property
    def is_dropping(self) -> bool:
        return self._refused or (self.is_in_body and self.cycle.response_started)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = self._flow = _Flow(transport, self._has_backlog)
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._flow.has_backlog = lambda: False  # break the reference cycle, to be freed at once
        for timer in (self._read_timer, self._write_timer):
            if timer:
                timer.cancel()
        self._unset_keepalive_if_required()  # uvicorn leaves that timer running after a reset

    def data_received(self, data: bytes | memoryview) -> None:
        if self._refused:
            return
        self._header_bytes += len(data)  # reset once the headers end, and by any body
        self._unset_keepalive_if_required()
        self._parse(data)
        if self._header_bytes > (limit := self._settings.max_headers):
            detail = f"the headers are past the limit of {limit} bytes"
            self._refuse(LimitExceededError.past("max_headers", detail))
        elif not self._read_timer and (self.cycle is None or self.cycle.response_complete):
            stall = self._settings.stall_timeout
            late = RequestTimeoutError(f"the headers took over {stall:g} s (stall_timeout)")
            self._read_timer = self.loop.call_later(stall, self._refuse, late)

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        if self._read_timer:
            self._read_timer.cancel()
            self._read_timer = None
        if not self.parser.should_upgrade():
            self.on_request()

    def on_request(self) -> None:
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(b"" if self.is_dropping else body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def replace_parser(self) -> None:
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's has

    def pause_writing(self) -> None:
        super().pause_writing()
        now = self.loop.time()
        self._reply_deadline = self._reply_deadline or now + self._settings.timeout
        patience = min(self._settings.stall_timeout, self._reply_deadline - now)
        self._write_timer = self.loop.call_later(max(patience, 0), self._drop_reader)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def on_response_complete(self) -> None:
        self._reply_deadline = None
        super().on_response_complete()

    def _has_backlog(self) -> bool:
        holds_body = self.is_in_body and bool(self.cycle.body)
        return holds_body or (bool(self.pipeline) and not self._refused)

    def _parse(self, data: bytes | memoryview) -> None:
        """Feed the parser, and decline any offer to upgrade the connection.

        Java's client makes one on every new connection, and the parser then skips the body. So such
        a request is parsed again without its `Upgrade` header.
        """
        while True:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserError:
                break
            except httptools.HttpParserUpgrade as upgrade:
                method, version = self.parser.get_method(), self.parser.get_http_version()
                if method == b"CONNECT":
                    break
                kept = (b"%b: %b" % header for header in self.headers if header[0] != b"upgrade")
                first = b"%b %b HTTP/%b" % (method, self.url, version.encode())
                data = b"\r\n".join([first, *kept, b"", data[upgrade.args[0] :]])
                self.replace_parser()
        self._refuse(MalformedRequestError("the request is not valid HTTP/1.1"))

    def _drop_reader(self) -> None:
        log("warning", "slow_reader", client=self.client[0] if self.client else None)
        self.transport.abort()  # closing would wait for the reader, and hold the reply's memory

    def _refuse(self, error: OpwireError) -> None:
        """Answer in the app's place. Then drain the socket, as a reset would hide the answer."""
        if self._refused or self.transport.is_closing():
            return
        self._refused = True
        log("info", "refused", code=error.code, client=self.client[0] if self.client else None)
        under_way = self.cycle is not None and not self.cycle.response_complete
        if not (under_way and self.cycle.response_started):
            reply = problem_response(error, "", {"connection": "close"})
            head = b"".join(b"%b: %b\r\n" % header for header in reply.raw_headers)
            self.transport.write(STATUS_LINE[error.status] + head + b"\r\n" + reply.body)
        if under_way:
            self.cycle.disconnected = True
            self.cycle.message_event.set()
        self.transport.write_eof()
        self.flow.resume_reading()
        if self._read_timer:
            self._read_timer.cancel()
        self._read_timer = self.loop.call_later(LINGER, self.transport.abort)
