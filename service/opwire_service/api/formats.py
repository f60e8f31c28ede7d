"""The formats of `/v1`, JSON and the frame, and choosing between them."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import orjson
from starlette.datastructures import Headers
from starlette.types import Scope

from opwire_core.errors import MalformedRequestError
from opwire_core.graph import Op, TensorType
from opwire_core.limits import MAX_LIST
from opwire_core.requests import Document, Request
from opwire_core.wire import FRAME, JSON, frames, json_tensors
from opwire_service.serving.bodies import Body
from opwire_service.serving.formats import Decoded, Reply

_QUALITY = re.compile(r";\s*q\s*=\s*([01](?:\.[0-9]*)?)")

_COMPRESSIONS = {"gzip", "deflate", "br", "zstd"}
_NEGOTIATED = {b"accept", b"content-type", b"content-encoding"}


@lru_cache(16)
def _negotiate(*fields: tuple[bytes, bytes]) -> tuple[str, bool, bool]:
    """The request's encoding, whether it is a frame, and whether its reply is to be.

    A body is JSON unless it says otherwise, so `curl -d` needs no header. The reply is in the same
    format, unless `Accept` prefers the other by name.
    """
    headers = Headers(raw=list(fields))
    is_frame = _media_type(headers.get("content-type", "")) == FRAME
    quality = {JSON: 0.0, FRAME: 0.0}
    for choice in ",".join(headers.getlist("accept")).lower().split(",", MAX_LIST):
        given = _QUALITY.search(choice)
        quality[_media_type(choice)] = float(given[1]) if given else 1.0
    sends_frame = is_frame if quality[FRAME] == quality[JSON] else quality[FRAME] > quality[JSON]
    return headers.get("content-encoding", "").lower(), is_frame, sends_frame


def _media_type(value: str) -> str:
    return value.partition(";")[0].strip().lower()


class JsonOrFrame:
    """JSON or a frame, each way. `read` turns the body's document into a program.

    `op` is the one that the route names, if it names one.
    """

    def __init__(
        self, scope: Scope, read: Callable[[Document], Request], op: Op | None = None
    ) -> None:
        self._read, self._op = read, op
        fields = [(name, value) for name, value in scope["headers"] if name in _NEGOTIATED]
        self._encoding, self._gets_frame, self._sends_frame = _negotiate(*fields)

    async def read_text(self, body: Body) -> bytes:
        if (encoding := self._encoding) in _COMPRESSIONS:
            raise MalformedRequestError(
                f"Content-Encoding: only /v2 takes a compressed body; send this without {encoding}"
            )
        if self._gets_frame:
            prefix = await body.read(frames.PREFIX)
            return await body.read_json(frames.header_size(prefix, body.size))
        return await body.read_json()

    def decode(self, text: bytes, body: Body) -> Decoded:
        if self._gets_frame:
            frame = body.frame(text, self._op)
            return Decoded(self._read(frame.document), frame.buffers(), frame.check_filled)
        return Decoded(self._read(json_tensors.decode(text, self._op)))

    def written_as_json(self, fetched: Mapping[str, TensorType]) -> Sequence[TensorType]:
        return [] if self._sends_frame else list(fetched.values())

    def encode(self, reply: Document) -> Reply:
        if not reply:
            return Reply([], None, status=204)
        if self._sends_frame:
            return Reply(frames.encode(reply, orjson.dumps), FRAME)
        return Reply(json_tensors.encode_in_pieces(reply), JSON)


class Bodiless(JsonOrFrame):
    """For a request whose URL says everything. A body, if there is one, is ignored."""

    def __init__(self, scope: Scope, request: Request) -> None:
        super().__init__(scope, lambda document: request)

    async def read_text(self, body: Body) -> bytes:
        await body.read_json()
        return b""

    def decode(self, text: bytes, body: Body) -> Decoded:
        return Decoded(self._read({}))
