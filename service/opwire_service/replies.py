"""Choosing a reply's format, and sending it without copying its tensors."""

import math
import re
from collections.abc import Callable, Mapping, Sequence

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
        raise LimitExceededError.past(
            "max_json_numbers",
            f"a JSON reply of {count} numbers is past the limit of {MAX_JSON_NUMBERS}",
            f"ask for a frame, with Accept: {FRAME}",
        )
    return count


class Reply(Response):
    """A body in pieces, which go to the socket from where they lie."""

    def __init__(
        self,
        pieces: Sequence[bytes | memoryview],
        media_type: str | None,
        headers: Mapping[str, str] | None = None,
        status: int = 200,
    ) -> None:
        self.size = sum(map(len, pieces))
        length = {"content-length": str(self.size)} if pieces else {}
        super().__init__(None, status, {**length, **(headers or {})}, media_type)
        self._pieces = [b"".join(pieces)] if self.size <= SMALL else pieces
        self.when_gone: Callable[[], None] = lambda: None
        """Called once the reply has left the process, or never will."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            start = {"status": self.status_code, "headers": self.raw_headers}
            await send({"type": "http.response.start", **start})
            if self.size <= SMALL:
                await send({"type": "http.response.body", "body": self._pieces[0]})
                return
            # A call waits for the one before it to drain, so the empty last one waits for all.
            for piece in self._pieces:
                for offset in range(0, len(piece), SLICE):
                    body = memoryview(piece)[offset : offset + SLICE]
                    await send({"type": "http.response.body", "body": body, "more_body": True})
            await send({"type": "http.response.body"})
        finally:
            self._pieces = []
            self.when_gone()
