"""Choosing a reply's format, and sending it without copying its tensors."""

import math
import re
from collections.abc import Mapping, Sequence

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from opwire_core.dtypes import Kind
from opwire_core.errors import LimitExceededError
from opwire_core.graph import TensorType
from opwire_core.limits import MAX_JSON_NUMBERS
from opwire_core.wire import FRAME, JSON

SMALL = 1 << 16
"""A reply up to this size is joined, so that it leaves in one packet."""
SLICE = 4 << 20

_QUALITY = re.compile(r";\s*q\s*=\s*([01](?:\.[0-9]*)?)")


def request_format(headers: Headers) -> str:
    """A body is JSON unless it says otherwise, so `curl -d` needs no header."""
    return FRAME if _media_type(headers.get("content-type", "")) == FRAME else JSON


def reply_format(headers: Headers) -> str:
    """The request's format, unless `Accept` prefers the other by name."""
    own = request_format(headers)
    quality = {JSON: 0.0, FRAME: 0.0}
    for choice in ",".join(headers.getlist("accept")).lower().split(","):
        given = _QUALITY.search(choice)
        quality[_media_type(choice)] = float(given[1]) if given else 1.0
    other = JSON if own == FRAME else FRAME
    return other if quality[other] > quality[own] else own


def _media_type(value: str) -> str:
    return value.partition(";")[0].strip().lower()


def json_numbers(tensors: Sequence[TensorType]) -> int:
    """How many numbers these take in JSON. Too many are refused."""
    count = sum(math.prod(shape) * (1 + (dtype.kind is Kind.COMPLEX)) for dtype, shape in tensors)
    if count > MAX_JSON_NUMBERS:
        raise LimitExceededError(
            f"a JSON reply of {count} numbers is past the limit of {MAX_JSON_NUMBERS} "
            f"(max_json_numbers); ask for a frame, with Accept: {FRAME}"
        )
    return count


class PiecesResponse(Response):
    """A body in pieces, which go to the socket from where they lie."""

    def __init__(
        self,
        pieces: Sequence[bytes | memoryview],
        media_type: str,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        size = sum(map(len, pieces))
        super().__init__(None, 200, {"content-length": str(size), **(headers or {})}, media_type)
        self._pieces = [b"".join(pieces)] if size <= SMALL else pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        # In slices, each sent once the last has drained, so the call ends when the reply has left.
        slices = [
            piece if len(piece) <= SLICE else memoryview(piece)[start : start + SLICE]
            for piece in self._pieces
            for start in range(0, len(piece), SLICE)
        ]
        for count, body in enumerate(slices, 1):
            await send(
                {"type": "http.response.body", "body": body, "more_body": count < len(slices)}
            )
