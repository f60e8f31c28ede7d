"""Joining ASGI to the pipeline: a request becomes a `Caller`, and its `Reply` a response."""

import asyncio
import select

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from opwire_core.errors import OpwireError
from opwire_service.api.keys import owner_of
from opwire_service.api.problems import problem_response
from opwire_service.api.scopes import ARRIVED, DESTINATION, IN_HAND, TRANSPORT, address_of
from opwire_service.serving.callers import CallerLeftError, Party
from opwire_service.serving.formats import Format, Reply
from opwire_service.serving.pipeline import Pipeline

MAX_JOINED = 64 << 10
"""A reply up to this size is joined, so that it leaves in one write."""
WRITE_SIZE = 4 << 20
WATCH_INTERVAL = 0.1

_CLOSED = getattr(select, "POLLRDHUP", 0)  # elsewhere than on Linux, only a reset shows


async def answer(pipeline: Pipeline, http: Request, format: Format) -> Response:
    reply = None
    http.scope[IN_HAND] = True
    try:
        reply = await pipeline.serve(_HttpCaller(http), format)
        return _Sending(reply)
    except OpwireError as error:
        # The traceback holds the tensors, in a cycle that would wait for the garbage collector.
        error.__traceback__ = error.__context__ = None
        return problem_response(error, http.scope["path"])
    finally:
        if reply is None:
            del http.scope[IN_HAND]


class _HttpCaller:
    def __init__(self, http: Request) -> None:
        self._scope, self._receive = http.scope, http.receive
        headers = dict(http.scope["headers"])
        declared = headers.get(b"content-length")
        self.owner = owner_of(http.scope)
        client = headers.get(b"opwire-affinity", b"").decode("latin-1")
        self.party: Party = self.owner or address_of(http.scope), client
        self.body_size = None if declared is None else int(declared)
        self.has_more = bool(self.body_size) or b"transfer-encoding" in headers

    @property
    def has_sent_all(self) -> bool:
        return ARRIVED in self._scope

    async def receive(self, destination: memoryview) -> memoryview:
        self._scope[DESTINATION] = destination
        try:
            message = await self._receive()
        finally:
            del self._scope[DESTINATION]
        if message["type"] == "http.disconnect":
            raise CallerLeftError("the caller left before its body had come")
        self.has_more = message.get("more_body", False)
        return memoryview(message.get("body", b""))

    async def until_gone(self) -> None:
        """The socket is asked, as the news may lie behind a body or a request that is unread."""
        transport = self._scope.get(TRANSPORT)
        while True:
            await asyncio.sleep(WATCH_INTERVAL)
            if transport and (transport.is_closing() or _is_closed(transport)):
                return

    def hang_up(self) -> None:
        if transport := self._scope.get(TRANSPORT):
            transport.abort()


def _is_closed(transport: asyncio.Transport) -> bool:
    events = select.poll()
    events.register(transport.get_extra_info("socket").fileno(), _CLOSED)
    return bool(events.poll(0))


class _Sending(Response):
    """Sends a reply's pieces to the socket from where they lie, and then closes it."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply, size = self._reply, self._reply.size
        try:
            headers = [(k.lower().encode(), v.encode()) for k, v in reply.headers.items()]
            if reply.media_type:
                length, media_type = b"%d" % size, reply.media_type.encode()
                headers += (b"content-length", length), (b"content-type", media_type)
            await send({"type": "http.response.start", "status": reply.status, "headers": headers})
            if size <= MAX_JOINED:
                await send({"type": "http.response.body", "body": b"".join(reply.pieces)})
                return
            # A call waits for the one before it to drain, so the empty last one waits for all.
            for piece in reply.pieces:
                for offset in range(0, len(piece), WRITE_SIZE):
                    body = memoryview(piece)[offset : offset + WRITE_SIZE]
                    await send({"type": "http.response.body", "body": body, "more_body": True})
                    reply.when_written(len(body))
            await send({"type": "http.response.body"})
        finally:
            reply.close()
            del scope[IN_HAND]
