"""Reading a request's body as it arrives, straight into the memory that it is meant for."""

import math
import time
from collections.abc import Sequence

import numpy as np

from opwire_core.errors import LimitExceededError, MalformedRequestError, RequestTimeoutError
from opwire_core.graph import Op
from opwire_core.requests import Document
from opwire_core.wire.frames import Frame
from opwire_core.wire.parsing import check_json_size
from opwire_service.serving.admission import Reservation
from opwire_service.serving.callers import NO_BYTES, Caller, Source
from opwire_service.serving.inflating import Inflating
from opwire_service.settings import Settings

MAX_LEAD = 2.0
"""Seconds. An upload that has been fast may pause this long before it counts as slow."""
UNRESERVED_JSON = 256
"""So few bytes, even once parsed, take about as much memory as any request's own objects."""


class Body:
    """A request's body. If it declares more than the limits allow, it is refused unread."""

    def __init__(self, caller: Caller, settings: Settings, reservation: Reservation) -> None:
        self.size = caller.body_size
        self._source: Source = caller
        self._settings = settings
        self._reservation, self._cancellation = reservation, reservation.cancellation
        self._limit = min(settings.max_body, settings.max_memory)
        self._chunk = NO_BYTES
        self._received = self._consumed = 0
        self._expected = self.size or 0
        self._lead = 0.0
        """Seconds by which the upload is ahead of the rate that its deadline needs."""
        self._check(self._expected)

    @property
    def remaining(self) -> int | None:
        """The bytes still to read, if the request says."""
        return None if self.size is None else self.size - self._consumed

    def inflate(self) -> None:
        """Read the body as gzip or deflate. From here on, sizes are those of the inflated data."""
        self._source, self.size, self._expected = Inflating(self._source), None, 0

    def frame(self, header: bytes | Document, op: Op | None) -> Frame:
        """The frame that has this header, and the rest of the body as its data."""
        limit = "max_body" if self._limit == self._settings.max_body else "max_memory"
        return Frame(header, self.remaining, self._limit - self._consumed, limit, op)

    async def read_json(self, size: int | None = None) -> bytes:
        """The next `size` bytes, or all that is left, once there is room for that much JSON."""
        expected = self.remaining if size is None else size
        if expected is not None:
            await self._reserve_for_json(expected)
            return await self.read(expected)
        text = bytearray()
        while await self._await_bytes():
            await self._reserve_for_json(len(text) + len(self._chunk))
            text += self._take(len(self._chunk))
        return bytes(text)

    async def read(self, size: int) -> bytes:
        if size and await self._await_bytes() and len(self._chunk) >= size:
            return bytes(self._take(size))
        data = np.empty(size, np.uint8)  # unlike a bytearray, on huge pages and not zeroed
        await self._copy_to(data.data)
        return data.tobytes()

    async def read_into(self, buffers: Sequence[memoryview]) -> None:
        """Fill the buffers with all that is left."""
        self._expected = self.size or self._consumed + sum(map(len, buffers))
        for buffer in buffers:
            await self._copy_to(buffer)
        if self.remaining != 0 and await self._await_bytes():
            raise MalformedRequestError(
                f"the body goes on after its last tensor, which ends at byte {self._consumed}"
            )

    async def _reserve_for_json(self, size: int) -> None:
        if size > UNRESERVED_JSON:
            check_json_size(size)
            await self._reservation.resize(2 * size, f"reading {size} bytes of JSON")

    def _take(self, most: int) -> memoryview:
        # Even an empty view of a tensor would keep it alive.
        taken, self._chunk = self._chunk[:most], self._chunk[most:] or NO_BYTES
        self._consumed += len(taken)
        return taken

    async def _copy_to(self, buffer: memoryview) -> None:
        """Fill the buffer with the next bytes."""
        while buffer:
            if not await self._await_bytes(buffer):
                raise MalformedRequestError(f"the body is cut off, after {self._received} bytes")
            chunk = self._take(len(buffer))
            if chunk.obj is not buffer.obj:  # else it was read in place
                buffer[: len(chunk)] = chunk
            buffer = buffer[len(chunk) :]

    async def _await_bytes(self, destination: memoryview = NO_BYTES) -> bool:
        """Wait until there are bytes to take. False at the end of the body."""
        while not self._chunk and self._source.has_more:
            if self._source.has_sent_all:
                self._chunk = await self._source.receive(destination)
            else:
                self._chunk = await self._receive_in_time(destination)
            self._received += len(self._chunk)
            self._check(self._received)
        return bool(self._chunk)

    async def _receive_in_time(self, destination: memoryview) -> memoryview:
        stall, remaining = self._settings.stall_timeout, self._cancellation.remaining
        self._reservation.due = time.monotonic() + self._lead
        try:
            timeout = min(stall, remaining)
            chunk = await self._cancellation.within(timeout, self._source.receive, destination)
            self._pace(len(chunk), remaining)
            return chunk
        except TimeoutError:
            self._cancellation.check_cancelled()
            fault = (
                f"stalled for {stall:g} s (stall_timeout)"
                if stall < remaining
                else f"was not over in {self._settings.timeout:g} s (timeout)"
            )
            raise RequestTimeoutError(f"the upload {fault}, after {self._received} bytes") from None
        finally:
            self._reservation.due = math.inf

    def _pace(self, count: int, seconds_left: float) -> None:
        """Update the lead: each byte adds its share of the time left, and waiting subtracts."""
        earned = seconds_left * count / max(self._expected - self._received, count, 1)
        self._lead = min(self._reservation.due - time.monotonic() + earned, MAX_LEAD)

    def _check(self, size: int) -> None:
        if size > self._limit:
            name = "max_body" if size > self._settings.max_body else "max_memory"
            raise LimitExceededError.past(
                name,
                f"a body of {size} bytes is past the limit of {getattr(self._settings, name):d}",
            )
