"""Reading a request's body as it arrives, straight into the memory that it is meant for."""

from collections.abc import Iterable

from starlette.requests import Request

from opwire_core.errors import LimitExceededError, MalformedRequestError
from opwire_core.wire.documents import check_json_size


class Body:
    """A body of at most `limit` bytes. One that declares more is refused before it is read."""

    def __init__(self, request: Request, limit: int) -> None:
        declared = request.headers.get("content-length")
        self.size = None if declared is None else int(declared)
        self._receive, self._limit = request.receive, limit
        self._chunk = memoryview(b"")
        self._received = self._consumed = 0
        self._more = True
        self._check(self.size or 0)

    @property
    def remaining(self) -> int | None:
        """The bytes still to read, if the request says."""
        return None if self.size is None else self.size - self._consumed

    @property
    def room(self) -> int:
        """The most bytes that may still be read."""
        return self._limit - self._consumed

    async def read_json(self) -> bytes:
        """All of a body that is JSON text."""
        check_json_size(self.size or 0)
        chunks = []
        while await self._fill():
            check_json_size(self._received)
            chunks.append(self._take(len(self._chunk)))
        return b"".join(chunks)

    async def read(self, size: int) -> bytes:
        chunks = []
        while size:
            await self._expect_more()
            chunks.append(self._take(size))
            size -= len(chunks[-1])
        return b"".join(chunks)

    async def read_into(self, buffers: Iterable[memoryview]) -> None:
        """Fill the buffers with all that is left."""
        for buffer in buffers:
            done = 0
            while done < len(buffer):
                await self._expect_more()
                chunk = self._take(len(buffer) - done)
                buffer[done : done + len(chunk)] = chunk
                done += len(chunk)
        if await self._fill():
            raise MalformedRequestError(
                f"the body goes on after its last tensor, which ends at byte {self._consumed}"
            )

    def _take(self, most: int) -> memoryview:
        taken, self._chunk = self._chunk[:most], self._chunk[most:]
        self._consumed += len(taken)
        return taken

    async def _expect_more(self) -> None:
        if not await self._fill():
            raise MalformedRequestError(f"the body is cut off, after {self._received} bytes")

    async def _fill(self) -> bool:
        """Wait until there are bytes to take. False at the end of the body."""
        while not self._chunk and self._more:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise MalformedRequestError(f"the caller left after {self._received} bytes")
            self._chunk, self._more = (
                memoryview(message.get("body", b"")),
                message.get("more_body", False),
            )
            self._received += len(self._chunk)
            self._check(self._received)
        return bool(self._chunk)

    def _check(self, size: int) -> None:
        if size > self._limit:
            raise LimitExceededError(
                f"a body of {size} bytes is past the limit of {self._limit} (max_body)"
            )
