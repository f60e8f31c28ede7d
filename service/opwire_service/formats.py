"""How a request and its reply are written: what the pipeline asks of a protocol, and our own."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from starlette.datastructures import Headers

from opwire_core.graph import TensorType
from opwire_core.requests import Document, Request
from opwire_core.wire import FRAME, JSON, frames, json_tensors
from opwire_service.bodies import Body
from opwire_service.replies import Reply, reply_format, request_format


class Decoded(NamedTuple):
    """A request whose raw data, if it has any, is still to be read."""

    request: Request
    buffers: Sequence[memoryview] = ()
    """What the rest of the body goes into. Untouched, so they take no memory before admission."""
    check_filled: Callable[[], None] = lambda: None


class Format(Protocol):
    """One object for each request. The pipeline calls these in order, some on other threads."""

    async def read_text(self, body: Body) -> bytes:
        """The JSON that the body starts with, got through `body.read_json`."""

    def decode(self, text: bytes, body: Body) -> Decoded: ...

    def spelled_out(self, fetched: Mapping[str, TensorType]) -> Sequence[TensorType]:
        """Those of the program's outputs that the reply will hold as JSON numbers."""

    def encode(self, reply: Document) -> Reply: ...


class Native:
    """JSON or a frame, each way. `read` turns the body's document into a program."""

    def __init__(self, headers: Headers, read: Callable[[Document], Request]) -> None:
        self._read = read
        self._gets_frame = request_format(headers) == FRAME
        self._sends_frame = reply_format(headers) == FRAME

    async def read_text(self, body: Body) -> bytes:
        if self._gets_frame:
            prefix = await body.read(frames.PREFIX)
            return await body.read_json(frames.header_size(prefix, body.size))
        return await body.read_json()

    def decode(self, text: bytes, body: Body) -> Decoded:
        if self._gets_frame:
            frame = frames.Frame(text, body.remaining, body.room)
            return Decoded(self._read(frame.document), frame.buffers(), frame.check_filled)
        return Decoded(self._read(json_tensors.decode(text)))

    def spelled_out(self, fetched: Mapping[str, TensorType]) -> Sequence[TensorType]:
        return [] if self._sends_frame else list(fetched.values())

    def encode(self, reply: Document) -> Reply:
        if not reply:
            return Reply([], None, status=204)
        if self._sends_frame:
            return Reply(frames.encode(reply), FRAME)
        return Reply(json_tensors.encode_in_pieces(reply), JSON)


class Bodiless(Native):
    """For a request that its URL says all of. A body, if there is one, is ignored."""

    def __init__(self, headers: Headers, request: Request) -> None:
        super().__init__(headers, lambda document: request)

    async def read_text(self, body: Body) -> bytes:
        await body.read_json()
        return b""

    def decode(self, text: bytes, body: Body) -> Decoded:
        return Decoded(self._read({}))
