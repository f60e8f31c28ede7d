"""Joining ASGI to the pipeline: a request becomes a `Caller`, and its `Reply` a response."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from opwire_core.errors import OpwireError
from opwire_service.api.keys import owner_of
from opwire_service.api.problems import problem_response
from opwire_service.serving.callers import CallerLeftError
from opwire_service.serving.formats import Format, Reply
from opwire_service.serving.pipeline import Pipeline

DESTINATION = "opwire.destination"
"""The key in a scope for where the next bytes belong. A server may read them straight into it."""
MAX_JOINED = 64 << 10
"""A reply up to this size is joined, so that it leaves in one write."""
WRITE_SIZE = 4 << 20


async def answer(pipeline: Pipeline, http: Request, format: Format) -> Response:
    try:
        return _Sending(await pipeline.serve(_HttpCaller(http), format))
    except OpwireError as error:
        # The traceback holds the tensors, in a cycle that would wait for the garbage collector.
        error.__traceback__ = error.__context__ = None
        return problem_response(error, http.scope["path"])


class _HttpCaller:
    def __init__(self, http: Request) -> None:
        self._scope, self._receive = http.scope, http.receive
        declared = http.headers.get("content-length")
        self.owner = owner_of(http.scope)
        self.body_size = None if declared is None else int(declared)
        self.has_more = bool(self.body_size) or "transfer-encoding" in http.headers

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
        while (await self._receive())["type"] != "http.disconnect":
            pass


class _Sending(Response):
    """Sends a reply's pieces to the socket from where they lie, and then closes it."""

    def __init__(self, reply: Reply) -> None:
        self._reply, self._size = reply, reply.size
        length = {"content-length": str(self._size)} if reply.pieces else {}
        super().__init__(None, reply.status, {**length, **reply.headers}, reply.media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            start = {"status": self.status_code, "headers": self.raw_headers}
            await send({"type": "http.response.start", **start})
            if self._size <= MAX_JOINED:
                await send({"type": "http.response.body", "body": b"".join(self._reply.pieces)})
                return
            # A call waits for the one before it to drain, so the empty last one waits for all.
            for piece in self._reply.pieces:
                for offset in range(0, len(piece), WRITE_SIZE):
                    body = memoryview(piece)[offset : offset + WRITE_SIZE]
                    await send({"type": "http.response.body", "body": body, "more_body": True})
            await send({"type": "http.response.body"})
        finally:
            self._reply.close()
