"""What a reply means, whether it comes from a server, a gateway before it, or something else."""

import io
import json
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from http.client import IncompleteRead
from urllib.parse import urljoin

import numpy as np
from urllib3 import HTTPResponse, Retry
from urllib3.exceptions import InvalidHeader, ProtocolError

from opwire._progress import NO_BAR, progress
from opwire._transport.connections import RawFrame, Reply
from opwire._transport.endpoint import Endpoint
from opwire._transport.retries import Transient
from opwire_core.errors import (
    ConnectionFailedError,
    DeadlineExceededError,
    LimitExceededError,
    OpwireError,
    OverloadedError,
    RequestTimeoutError,
    UnauthorizedError,
    from_problem,
)
from opwire_core.limits import MAX_JSON
from opwire_core.requests import Document
from opwire_core.wire import FRAME, JSON, PROBLEM, frames, json_tensors, timing

GATEWAY_ERRORS: Mapping[int, type[OpwireError]] = {
    401: UnauthorizedError,
    403: UnauthorizedError,
    407: UnauthorizedError,
    408: RequestTimeoutError,
    413: LimitExceededError,
    429: OverloadedError,
    503: OverloadedError,
    504: DeadlineExceededError,
}
"""The error for each status, when the reply has no opwire error code."""
RETRIED_STATUSES = 429, 502, 503
MAX_RETRY_AFTER = 600

_FIELD_TYPES: Mapping[str | None, type] = {"out": np.ndarray, "tensor": np.ndarray, "ops": list}
"""The type of each result field that is not a JSON object."""
_MAX_ERROR_BYTES = 4 << 20
"""Bytes of an error body to read. The longest lists every stored tensor of a program."""
_SMALL_BYTES = 1 << 14
_PLAIN_ID = re.compile(r"[A-Za-z0-9_.:-]{1,128}")


def phases_of(reply: Reply) -> dict[str, float]:
    """What the server says of its time. Only a profile asks, so a usual call never parses this."""
    if isinstance(reply, RawFrame):
        return timing.read_header(reply.head.decode("latin-1"))
    return timing.read_header(reply.headers.get("Server-Timing", ""))


def read_reply(reply: Reply, field: str | None, endpoint: Endpoint, path: str) -> Document:
    """Read the reply to `path` to its end. It must have `field`, or no body if that is None."""
    url = endpoint.name
    if isinstance(reply, RawFrame):
        document = _read_frame(reply.body, reply.size, url)
    elif reply.status >= 300:
        raise _failure(reply, url, endpoint.url + path)
    elif _media_type(reply) == FRAME and reply.status != 204:
        document = _read_frame(reply, None, url)
        reply.read()
    else:
        is_json = _media_type(reply) == JSON
        text = _read_text(reply, MAX_JSON if is_json else _MAX_ERROR_BYTES)
        if field is None and reply.status == 204:
            return {}
        with suppress(OpwireError):
            if is_json and _has_field(document := json_tensors.decode(text), field):
                reply.read()
                return document
        raise ConnectionFailedError(_unexpected_reply(url, reply, text))
    if not _has_field(document, field):
        raise ConnectionFailedError(f"{url} sent a frame with no {field!r} in it")
    return document


def _failure(reply: HTTPResponse, url: str, asked_url: str) -> OpwireError | Transient:
    text = _read_text(reply, _MAX_ERROR_BYTES)
    if location := reply.get_redirect_location():
        return ConnectionFailedError(
            f"{url} redirects to {urljoin(asked_url, location)[:1000]!r}. Redirects are not "
            "followed, so that the key and the data go only where you send them; change the URL "
            "if you agree"
        )
    kind = GATEWAY_ERRORS.get(reply.status)
    error = (kind or ConnectionFailedError)(_unexpected_reply(url, reply, text))
    if _media_type(reply) == PROBLEM:
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            error = from_problem({**json.loads(text), "status": reply.status}, kind or OpwireError)
    if _PLAIN_ID.fullmatch(id := reply.headers.get("X-Request-ID", "")):
        # As a note it shows in a traceback, while the message stays that of an embedded engine.
        error.request_id = id
        error.add_note(f"request ID: {id}")
    # A 500 that is not opwire's own is a gateway's, as from Ray when a replica dies in mid-call.
    is_gateway_fault = reply.status == 500 and isinstance(error, ConnectionFailedError)
    if reply.status not in RETRIED_STATUSES and not is_gateway_fault:
        return error
    with suppress(InvalidHeader, ValueError):
        return Transient(error, min(Retry().get_retry_after(reply) or 0, MAX_RETRY_AFTER))
    return Transient(error)


def _has_field(document: Document, field: str | None) -> bool:
    return isinstance(document.get(field or ""), _FIELD_TYPES.get(field, dict))


def _media_type(reply: HTTPResponse) -> str:
    return reply.headers.get("Content-Type", "").partition(";")[0].strip().lower()


def _read_text(reply: HTTPResponse, max_bytes: int) -> bytes:
    try:
        return reply.read(max_bytes)
    except ProtocolError:
        # A proxy that closes with our upload unread sends a reset, which here ends the body.
        if reply.length_remaining is None and not reply.chunked:
            return b""
        raise


def _unexpected_reply(url: str, reply: HTTPResponse, text: bytes) -> str:
    start = " ".join(text[:1000].decode(errors="replace").split())[:200]
    return f"{url} gave status {reply.status}, and not as an opwire server would: {start!r}"


def _read_frame(body: io.BufferedReader | HTTPResponse, size: int | None, url: str) -> Document:
    def read(count: int) -> bytes:
        if len(data := body.read(count)) < count:
            raise IncompleteRead(data, count - len(data))
        return data

    try:
        header = read(frames.header_size(read(frames.PREFIX), size))
        rest = None if size is None else size - frames.PREFIX - len(header)
        frame = frames.Frame(header, rest, sys.maxsize)
        buffers = frame.buffers(allow_gaps=True)
    except DeadlineExceededError:
        raise
    except OpwireError as error:
        raise ConnectionFailedError(f"{url} sent a broken frame: {error}") from None
    total = sum(map(len, buffers))
    bar = progress(f"Receiving {total / 1e6:.1f} MB", total) if total > _SMALL_BYTES else NO_BAR
    with bar as advance:
        for buffer in buffers:
            while buffer:
                if not (count := body.readinto(buffer[: 1 << 20])):
                    raise IncompleteRead(b"", len(buffer))
                buffer = buffer[count:]
                advance(count)
    if rest and (rest := rest - total):
        read(rest)  # Skip the data of fields that this client does not know.
    return frame.document
