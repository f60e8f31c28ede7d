"""The limits on a connection that lie beneath ASGI, and that uvicorn does not set."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from opwire_core.errors import (
    LimitExceededError,
    MalformedRequestError,
    OpwireError,
    RequestTimeoutError,
)
from opwire_service.early_replies import LINGER
from opwire_service.logs import log
from opwire_service.problems import problem_response
from opwire_service.settings import Settings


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

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for timer in (self._read_timer, self._write_timer):
            if timer:
                timer.cancel()

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        self._header_bytes += len(data)  # until the parser finds that they were something else
        super().data_received(data)
        if self._header_bytes > (limit := self._settings.max_headers):
            detail = f"the headers are past the limit of {limit} bytes (max_headers)"
            self._refuse(LimitExceededError(detail))
        elif not self._read_timer and (self.cycle is None or self.cycle.response_complete):
            stall = self._settings.stall_timeout
            late = RequestTimeoutError(f"the headers took over {stall:g} s (stall_timeout)")
            self._read_timer = self.loop.call_later(stall, self._refuse, late)

    def on_headers_complete(self) -> None:
        self._header_bytes = 0
        if self._read_timer:
            self._read_timer.cancel()
            self._read_timer = None
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        if self.cycle.response_started and not self.cycle.response_complete:
            # It was refused, so keep nothing, and read on only at the pace of `EarlyReplies`.
            self.flow.pause_reading()
            self.cycle.message_event.set()
        else:
            super().on_body(body)

    def send_400_response(self, msg: str) -> None:
        self._refuse(MalformedRequestError("the request is not valid HTTP/1.1"))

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

    def _drop_reader(self) -> None:
        log("warning", "slow_reader", client=self.client[0] if self.client else None)
        self.transport.abort()  # closing would wait for the reader, and hold the reply's memory

    def _refuse(self, error: OpwireError) -> None:
        """Answer for the app, and drop what else comes, for the reason in `EarlyReplies`."""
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
