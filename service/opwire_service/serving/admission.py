"""Deciding which requests the server has room for, by their number and by their bytes."""

import asyncio
import time

from opwire_core.errors import LimitExceededError, OverloadedError
from opwire_service.serving import allocator

PATIENCE = 0.8
"""Seconds for which a request waits for memory in a queue that does not move."""
MAX_OVERTAKING = 1 << 20
"""Requests of up to this many bytes go ahead of those that wait, since they hardly delay them."""
TRIM_GROWTH = 8 << 20
"""Near the limit, the heap is trimmed before a request takes more than this."""
HEAP_SLACK = 32 << 20
"""Bytes that large requests leave spare, for the holes in a heap that many requests share."""


class Admission:
    """At most `capacity` requests in hand, which hold at most `memory` bytes between them.

    It belongs to the event loop, and so needs no lock.
    """

    def __init__(self, capacity: int, memory: int) -> None:
        self.capacity, self.memory = capacity, memory
        self.requests = self.held = 0
        self.draining = False
        self.waiting: dict[Ticket, tuple[int, asyncio.Future[None]]] = {}
        self._last_moved = 0.0

    def check_open(self) -> None:
        if self.draining:
            raise OverloadedError("the server is shutting down; try again, or try another replica")

    def enter(self) -> "Ticket":
        self.check_open()
        if self.requests >= self.capacity:
            raise OverloadedError(
                f"the server has {self.requests} requests in hand, and its queue is full "
                "(max_queue); try again shortly"
            )
        self.requests += 1
        return Ticket(self)

    async def resize(self, ticket: "Ticket", size: int) -> None:
        # A request that holds much already overtakes too: the others may be waiting for its memory.
        may_overtake = size <= max(MAX_OVERTAKING, ticket.held) or ticket.held > MAX_OVERTAKING
        if (may_overtake or not self.waiting) and self._fits(ticket, size):
            self._assign(ticket, size)
            self._wake()
            return
        turn = asyncio.get_running_loop().create_future()
        self.waiting[ticket] = size, turn
        try:
            await self._wait(turn)
        finally:
            self.waiting.pop(ticket, None)
            self._wake()
        if ticket.held != size:
            raise OverloadedError(
                f"this needs {size} bytes, and other requests hold {self.held - ticket.held} "
                f"of {self.memory} (max_memory); try again shortly"
            )

    def shrink(self, ticket: "Ticket", size: int) -> None:
        self._assign(ticket, min(size, ticket.held))
        self._wake()

    def leave(self, ticket: "Ticket") -> None:
        self.requests -= 1
        self.shrink(ticket, 0)

    async def _wait(self, turn: asyncio.Future[None]) -> None:
        """Wait for as long as the queue moves.

        That costs no memory, since the body is not read yet, while a refusal wastes an upload.
        """
        patience = PATIENCE
        while patience > 0 and not turn.done():
            await asyncio.wait([turn], timeout=patience)
            patience = self._last_moved + PATIENCE - time.monotonic()

    def _wake(self) -> None:
        """Serve those that wait in order, so that small requests can't starve a large one."""
        while self.waiting:
            ticket, (size, turn) = next(iter(self.waiting.items()))
            if not self._fits(ticket, size):
                return
            self._assign(ticket, size)
            del self.waiting[ticket]
            self._last_moved = time.monotonic()
            turn.set_result(None)

    def _fits(self, ticket: "Ticket", size: int) -> bool:
        others = self.held - ticket.held
        slack = min(self.memory // 4, HEAP_SLACK, others) if size > MAX_OVERTAKING else 0
        return others + size <= self.memory - slack

    def _assign(self, ticket: "Ticket", size: int) -> None:
        growth, ticket.held = size - ticket.held, size
        self.held += growth
        if growth > TRIM_GROWTH and self.held > self.memory // 2:
            allocator.trim()


class Ticket:
    """One request's place, and the memory that is set aside for it."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self.held = 0

    async def hold(self, need: int, purpose: str, extra: int = 0) -> None:
        """Set aside `need` bytes in place of what was held, and as much of `extra` as can ever fit.

        Only `need` can get the request a 413. `extra` is for rough estimates, and for memory that
        the request shares with the store or the plan cache.
        """
        limit = self._admission.memory
        if need > limit:
            raise LimitExceededError.past(
                "max_memory",
                f"{purpose} needs {need} bytes, past the limit of {limit}",
                "send less, or use frames, which need no more than their data",
            )
        await self._admission.resize(self, min(need + extra, limit))

    def shrink(self, size: int) -> None:
        self._admission.shrink(self, size)

    def release(self) -> None:
        self._admission.leave(self)
