"""Reading a request's body as it arrives, straight into the memory that it is meant for."""

import asyncio
from collections.abc import Iterable

import numpy as np
from starlette.requests import Request

from opwire_core.errors import LimitExceededError, MalformedRequestError, RequestTimeoutError
from opwire_core.wire.parsing import check_json_size
from opwire_service.admission import Ticket
from opwire_service.settings import Settings
from opwire_service.stopping import CallerLeftError, Stop

DESTINATION = "opwire.destination"
"""The key in a scope for where the next bytes belong. A server may read them straight into it."""
CHUNK = 64 << 10
"""The most bytes that come at once by any other way."""


class Body:
    """One that declares more than the limits allow is refused before it is read."""

    def __init__(self, request: Request, settings: Settings, ticket: Ticket, stop: Stop) -> None:
        declared = request.headers.get("content-length")
        self.size = None if declared is None else int(declared)
        self._request, self._settings = request, settings
        self._ticket, self._stop = ticket, stop
        self._limit = min(settings.max_body, settings.max_memory)
        self._chunk = memoryview(b"")
        self._received = self._consumed = 0
        self._more = bool(self.size) or "transfer-encoding" in request.headers
        self._check(self.size or 0)

    @property
    def remaining(self) -> int | None:
        """The bytes still to read, if the request says."""
        return None if self.size is None else self.size - self._consumed

    @property
    def room(self) -> int:
        """The most bytes that may still be read."""
        return self._limit - self._consumed

    async def read_json(self, size: int | None = None) -> bytes:
        """The next `size` bytes, or all that is left, once there is room for that much JSON."""
        expected = self.remaining if size is None else size
        if expected is not None:
            await self._make_room(expected)
            return await self.read(expected)
        text = bytearray()
        while await self._fill():
            await self._make_room(len(text) + len(self._chunk))
            text += self._take(len(self._chunk))
        return bytes(text)

    async def read(self, size: int) -> bytes:
        data = np.empty(size, np.uint8)  # which gets huge pages, and is not cleared first
        await self._pour(data.data)
        return data.tobytes()

    async def read_into(self, buffers: Iterable[memoryview]) -> None:
        """Fill the buffers with all that is left."""
        for buffer in buffers:
            await self._pour(buffer)
        if self.remaining != 0 and await self._fill():
            raise MalformedRequestError(
                f"the body goes on after its last tensor, which ends at byte {self._consumed}"
            )

    async def _make_room(self, size: int) -> None:
        check_json_size(size)
        await self._ticket.hold(2 * size, f"reading {size} bytes of JSON")

    def _take(self, most: int) -> memoryview:
        taken, self._chunk = self._chunk[:most], self._chunk[most:]
        self._consumed += len(taken)
        return taken

    async def _pour(self, buffer: memoryview) -> None:
        try:
            while buffer:
                self._request.scope[DESTINATION] = buffer
                await self._expect_more()
                chunk = self._take(len(buffer))
                if chunk.obj is not buffer.obj:
                    buffer[: len(chunk)] = chunk
                buffer = buffer[len(chunk) :]
        finally:
            self._request.scope.pop(DESTINATION, None)
            self._chunk = self._chunk or memoryview(b"")  # a spent view would hold the array

    async def _expect_more(self) -> None:
        if not await self._fill():
            raise MalformedRequestError(f"the body is cut off, after {self._received} bytes")

    async def _fill(self) -> bool:
        """Wait until there are bytes to take. False at the end of the body."""
        while not self._chunk and self._more:
            stall, remaining = self._settings.stall_timeout, self._stop.remaining
            try:
                if remaining <= 0:
                    raise TimeoutError
                async with asyncio.timeout(min(stall, remaining)):
                    message = await self._request.receive()
            except TimeoutError:
                fault = (
                    f"stalled for {stall:g} s (stall_timeout)"
                    if stall < remaining
                    else f"was not over in {self._settings.timeout:g} s (timeout)"
                )
                raise RequestTimeoutError(
                    f"the upload {fault}, after {self._received} bytes"
                ) from None
            if message["type"] == "http.disconnect":
                raise CallerLeftError(f"the caller left after {self._received} bytes")
            self._chunk = memoryview(message.get("body", b""))
            self._more = message.get("more_body", False)
            self._received += len(self._chunk)
            self._check(self._received)
        return bool(self._chunk)

    def _check(self, size: int) -> None:
        if size > self._limit:
            name = "max_body" if size > self._settings.max_body else "max_memory"
            raise LimitExceededError.past(
                name,
                f"a body of {size} bytes is past the limit of {getattr(self._settings, name):d}",
            )
