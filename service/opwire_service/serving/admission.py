"""Deciding which requests the server has room for, by their number and by their bytes."""

import asyncio
import itertools
import math
import time
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from opwire_core.errors import LimitExceededError, OpwireError, OverloadedError
from opwire_service.serving import allocator, shares
from opwire_service.serving.callers import Party, circles
from opwire_service.serving.stopping import Stop

PATIENCE = 0.8
"""Seconds for which a request waits for memory in a queue that does not move."""
LONG_PATIENCE = 30.0
"""The same for a key or address that has none, so that it is there when others give some back."""
REVIEW_INTERVAL = 0.05
SMALL = 1 << 20
"""Requests of up to this many bytes go ahead of those that wait, since they hardly delay them."""
SMALL_ROOM = 4 << 20
"""Bytes for small requests alone. They come on top of the limit, which one request may fill."""
TRIM_GROWTH = 8 << 20
"""Near the limit, the heap is trimmed before a request takes more than this."""
HEAP_SLACK = 32 << 20
"""Bytes that large requests leave spare, for the holes in a heap that many requests share."""

_held = attrgetter("held")


class _Wish(NamedTuple):
    size: int
    since: float
    answered: asyncio.Future[None]


class Admission:
    """At most `capacity` requests in hand, which hold at most `memory` bytes between them.

    It belongs to the event loop, and so needs no lock.
    """

    def __init__(self, capacity: int, memory: int) -> None:
        self.capacity, self.memory = capacity, memory
        self.requests = self.held = 0
        self.draining = False
        self.waiting: dict[Ticket, _Wish] = {}
        self._staying: dict[Ticket, None] = {}
        """The requests in hand, oldest first, but for those that are giving way."""
        self._leaving: set[Ticket] = set()
        self._held_by_large = 0
        self._small_room = min(SMALL_ROOM, memory // 8)
        self._last_moved = 0.0
        self._review_timer: asyncio.TimerHandle | None = None

    def check_open(self) -> None:
        if self.draining:
            raise OverloadedError("the server is shutting down; try again, or try another replica")

    def enter(self, party: Party, stop: Stop) -> "Ticket":
        self.check_open()
        if len(self._staying) >= self.capacity:
            self._free_a_place(party)
        self.requests += 1
        ticket = Ticket(self, party, stop)
        self._staying[ticket] = None
        return ticket

    async def resize(self, ticket: "Ticket", size: int) -> None:
        if not self.resize_at_once(ticket, size):
            await self._wait(ticket, size)

    def resize_at_once(self, ticket: "Ticket", size: int) -> bool:
        """Whether that could be done without a wait."""
        if size <= ticket.held:
            self._shrink(ticket, size)
        elif (not self.waiting or _may_overtake(ticket, size)) and self._fits(ticket, size):
            self._assign(ticket, size)
        return ticket.held == size

    def _shrink(self, ticket: "Ticket", size: int) -> None:
        if size < ticket.held:
            self._assign(ticket, size)
            if self.waiting:
                self._serve_waiting()

    def keep_for_reply(self, ticket: "Ticket", size: int) -> None:
        """It stays even if it was to give way, since its work is done."""
        self._leaving.discard(ticket)
        self._staying[ticket] = None
        self._shrink(ticket, size)

    def leave(self, ticket: "Ticket") -> None:
        self.requests -= 1
        self._staying.pop(ticket, None)
        self._leaving.discard(ticket)
        self._shrink(ticket, 0)

    def _free_a_place(self, party: Party) -> None:
        for ticket, why in self._could_give_way(party, lambda ticket: 1, 1, shares.GRACE):
            self._dismiss(ticket, why, "max_queue")
            return
        raise OverloadedError(
            f"the server has {len(self._staying)} requests in hand, and its queue is full "
            "(max_queue); try again shortly"
        )

    async def _wait(self, ticket: "Ticket", size: int) -> None:
        """That costs no memory, as the body is not read yet, while a refusal wastes an upload."""
        wish = _Wish(size, time.monotonic(), asyncio.get_running_loop().create_future())
        self.waiting[ticket] = wish
        try:
            self._review()
            await ticket.stop.until(wish.answered)
        finally:
            if self.waiting.pop(ticket, None):
                self._serve_waiting()
        if ticket.held != size:
            raise OverloadedError(
                f"this needs {size} bytes, and other requests hold {self.held - ticket.held} "
                f"of {self.memory} (max_memory); try again shortly"
            )

    def _review(self) -> None:
        """Make room for each key's or address's next request, and refuse the impatient."""
        now, use = time.monotonic(), shares.use_of(self._staying, _large_part)
        seen: set[Party] = set()
        for ticket in self._serve_waiting():
            wish, circle = self.waiting[ticket], ticket.party[:1]
            is_first, patience = circle not in seen, PATIENCE
            seen.add(circle)
            if is_first and ticket in self._staying:
                self._free_memory(ticket, wish)
                if self._held_by_large and not use[circle]:
                    patience = LONG_PATIENCE
            if now - max(wish.since, self._last_moved) >= patience:
                self.waiting.pop(ticket).answered.set_result(None)
        if self._review_timer:
            self._review_timer.cancel()
        later = asyncio.get_running_loop().call_later
        self._review_timer = later(REVIEW_INTERVAL, self._review) if self.waiting else None

    def _serve_waiting(self) -> list["Ticket"]:
        """Serve them in order, so that lesser requests can't starve a large one. Gives the rest."""
        asked = {ticket: wish.size for ticket, wish in self.waiting.items()}
        order = shares.in_fair_order(asked, shares.use_of(self._staying, _held))
        order.sort(key=lambda ticket: asked[ticket] > SMALL)
        now, is_blocked = time.monotonic(), False
        for ticket in order:
            size, since, answered = self.waiting[ticket]
            if (not is_blocked or _may_overtake(ticket, size)) and self._fits(ticket, size):
                self._assign(ticket, size)
                del self.waiting[ticket]
                answered.set_result(None)
                if size > SMALL:
                    self._last_moved = now
                    self._send_to_the_back(ticket.party)
            elif now - since < PATIENCE or now - self._last_moved < PATIENCE:
                is_blocked = True  # but one that waits for a long job holds up nobody
        return [ticket for ticket in order if ticket in self.waiting]

    def _send_to_the_back(self, party: Party) -> None:
        """It has had a turn, so its other requests yield to their equals in other parties."""
        for circle in circles(party):
            for ticket in [each for each in self.waiting if circle in circles(each.party)]:
                self.waiting[ticket] = self.waiting.pop(ticket)

    def _free_memory(self, ticket: "Ticket", wish: _Wish) -> None:
        """Have others give way, if that makes room. Work is lost only after a wait, or if small."""
        gone, going = [*self._leaving], []
        is_urgent = wish.size <= SMALL or time.monotonic() - wish.since > shares.GRACE
        wanted = wish.size - ticket.held if is_urgent else self.memory + SMALL_ROOM
        others = iter(self._could_give_way(ticket.party, _held, wanted, shares.OWN_GRACE))
        while not self._fits(ticket, wish.size, gone):
            if (found := next(others, None)) is None:
                return
            if found[0] not in gone:
                gone.append(found[0])
                going.append(found)
        for other, why in going:
            gone.remove(other)
            if not self._fits(ticket, wish.size, gone):  # else the later ones are enough
                gone.append(other)
                self._dismiss(other, why, "max_memory")

    def _could_give_way(
        self, party: Party, amount: Callable[["Ticket"], int], wanted: int, own_grace: float
    ) -> Iterable[tuple["Ticket", str]]:
        holders = [ticket for ticket in self._staying if amount(ticket)]
        slow = shares.too_slow(holders, party, own_grace)
        greedy = shares.past_their_share(holders, amount, party, wanted)
        return itertools.chain(
            zip(slow, itertools.repeat("this upload is too slow to end by its deadline")),
            zip(greedy, itertools.repeat("this caller has more than its share")),
        )

    def _dismiss(self, ticket: "Ticket", why: str, limit: str) -> None:
        del self._staying[ticket]
        self._leaving.add(ticket)
        detail = f"{why}, and others wait for room ({limit}); try again shortly"
        ticket.give_way(partial(OverloadedError, detail))

    def _fits(self, ticket: "Ticket", size: int, gone: Iterable["Ticket"] = ()) -> bool:
        large, small = self._held_by_large, self.held - self._held_by_large
        for each in {ticket, *gone}:
            if each.held > SMALL:
                large -= each.held
            else:
                small -= each.held
        if size <= SMALL:
            return large + max(small + size - self._small_room, 0) <= self.memory
        slack = min(self.memory // 4, HEAP_SLACK, large)
        return large + size + max(small - self._small_room, 0) <= self.memory - slack

    def _assign(self, ticket: "Ticket", size: int) -> None:
        growth = size - ticket.held
        self._held_by_large += (size if size > SMALL else 0) - _large_part(ticket)
        self.held += growth
        ticket.held = size
        if growth > TRIM_GROWTH and self.held > self.memory // 2:
            allocator.trim()


def _large_part(ticket: "Ticket") -> int:
    return ticket.held if ticket.held > SMALL else 0


def _may_overtake(ticket: "Ticket", size: int) -> bool:
    """A request that holds much already does too: the others may be waiting for its memory."""
    return size <= SMALL or ticket.held > SMALL


class Ticket:
    """One request's place, and the memory that is set aside for it."""

    def __init__(self, admission: Admission, party: Party, stop: Stop) -> None:
        self._admission = admission
        self.party, self.stop = party, stop
        self.held = 0
        self.due = math.inf
        self.give_way: Callable[[Callable[[], OpwireError]], None] = stop.abandon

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

    async def double(self) -> int:
        """Take as much again, or all that there is, if that needs no wait. Gives what it got."""
        before = self.held
        self._admission.resize_at_once(self, min(2 * before, self._admission.memory))
        return self.held - before

    def release(self) -> None:
        self._admission.leave(self)
