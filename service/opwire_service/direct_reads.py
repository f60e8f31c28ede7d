"""Reading a large body from the socket straight into its arrays.

On the way through uvicorn each byte is copied four more times.
"""

from functools import partial
from typing import Any

from starlette.types import Message, Receive
from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from opwire_service.bodies import DESTINATION
from opwire_service.connections import Connection

LARGE = 256 << 10


class DirectConnection(Connection):
    """Where the app has put a buffer in `scope[DESTINATION]`, `receive` may read into that.

    The message's body is then a view of it. Only a body of known length is read so, and once
    some of it has gone past the parser, all the rest must.
    """

    _unread = 0
    _is_past_parser = False

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        # The parser has refused a length that is repeated, malformed or beside chunks.
        length = next((int(value) for name, value in self.headers if name == b"content-length"), 0)
        self._unread = length
        if length >= LARGE and not self.parser.should_upgrade():
            cycle: Any = self.cycle
            cycle.receive = partial(self._receive, cycle, cycle.receive)

    def on_body(self, body: bytes) -> None:
        self._unread -= len(body)
        super().on_body(body)

    def data_received(self, data: bytes) -> None:
        if self._is_past_parser:
            body, data = data[: self._unread], data[self._unread :]
            self.on_body(body)
            self._end_if_whole()
        if data:
            super().data_received(data)

    async def _receive(self, cycle: RequestResponseCycle, through_uvicorn: Receive) -> Message:
        destination: Any = cycle.scope.pop(DESTINATION, None)  # type: ignore[misc]
        is_next = cycle.more_body and not (cycle.body or cycle.waiting_for_100_continue)
        if destination is None or not is_next or self.transport.is_closing():
            return await through_uvicorn()

        self.flow.pause_reading()
        self._is_past_parser = True
        try:
            # The loop will not watch a descriptor that a transport owns.
            with self.transport.get_extra_info("socket").dup() as twin:
                count = await self.loop.sock_recv_into(twin, destination[: self._unread])
        except OSError:
            count = 0
        if not count or self.transport.is_closing():
            self.transport.close()
            return {"type": "http.disconnect"}
        self._unread -= count
        self._end_if_whole()
        return {"type": "http.request", "body": destination[:count], "more_body": cycle.more_body}

    def _end_if_whole(self) -> None:
        if not self._unread:
            self._is_past_parser = False
            self.parser = type(self.parser)(self)  # the old one still waits for the body
            self.on_message_complete()
