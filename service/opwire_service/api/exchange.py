"""Joining ASGI to the pipeline: a request becomes a `Caller`, and its `Reply` a response."""

import asyncio
import select

from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from opwire_service.api import extensions
from opwire_service.api.extensions import DESTINATION, IN_FLIGHT, TRANSPORT, address_of, owner_of
from opwire_service.serving.callers import CallerLeftError
from opwire_service.serving.fairness import Tenant
from opwire_service.serving.formats import Format, Reply
from opwire_service.serving.pipeline import Pipeline

MAX_JOINED = 256 << 10
"""A reply up to this size is joined, so that it leaves in one write."""
WRITE_SIZE = 4 << 20
POLL_INTERVAL = 0.1

_CLOSED = getattr(select, "POLLRDHUP", 0)  # without Linux's flag, `poll` sees only a reset


async def answer(pipeline: Pipeline, http: Request, format: Format) -> Response:
    http.scope[IN_FLIGHT] = True
    try:
        return _ReplyResponse(await pipeline.serve(_HttpCaller(http), format))
    except BaseException:
        del http.scope[IN_FLIGHT]
        raise


class _HttpCaller:
    def __init__(self, http: Request) -> None:
        self._scope, self._receive = http.scope, http.receive
        headers = dict(http.scope["headers"])
        declared = headers.get(b"content-length")
        self.owner = owner_of(http.scope)
        client = headers.get(b"opwire-affinity", b"").decode("latin-1")
        self.tenant: Tenant = self.owner or address_of(http.scope), client
        self.connection: object = id(http.scope[TRANSPORT]) if TRANSPORT in http.scope else None
        self.body_size = None if declared is None else int(declared)
        is_unframed = declared is None and http.scope.get("http_version", "1")[0] != "1"  # HTTP/2
        self.has_more = bool(self.body_size) or b"transfer-encoding" in headers or is_unframed

    @property
    def has_sent_all(self) -> bool:
        return extensions.BODY_RECEIVED in self._scope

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

    async def wait_for_disconnect(self) -> None:
        """This polls the socket, because `receive` would report a close only after unread data."""
        transport = self._scope.get(TRANSPORT)
        while True:
            await asyncio.sleep(POLL_INTERVAL)
            if transport and (transport.is_closing() or _is_closed(transport)):
                return
            # Under another server there is no socket to poll, but `receive` tells after the body.
            if not (transport or self.has_more) and await self._is_disconnected():
                return

    async def _is_disconnected(self) -> bool:
        return bool((await self._receive())["type"] == "http.disconnect")

    def abort(self) -> None:
        if transport := self._scope.get(TRANSPORT):
            transport.abort()


def _is_closed(transport: asyncio.Transport) -> bool:
    events = select.poll()
    events.register(transport.get_extra_info("socket").fileno(), _CLOSED)
    return bool(events.poll(0))


class _ReplyResponse(Response):
    """Sends a reply's pieces to the socket without copying them, and then closes the reply."""

    def __init__(self, reply: Reply) -> None:
        self._reply, self.background = reply, None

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
            # Each `send` waits for the previous one to drain, so the empty last one waits for all.
            for piece in reply.pieces:
                for offset in range(0, len(piece), WRITE_SIZE):
                    body = memoryview(piece)[offset : offset + WRITE_SIZE]
                    await send({"type": "http.response.body", "body": body, "more_body": True})
                    reply.on_write(len(body))
            await send({"type": "http.response.body"})
        finally:
            reply.close()
            del scope[IN_FLIGHT]
