"""Admission control: which requests the server has room for, by their number and their memory."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from opwire_core.errors import LimitExceededError, OpwireError, OverloadedError
from opwire_service.serving import allocator, fairness
from opwire_service.serving.cancellation import Cancellation
from opwire_service.serving.fairness import Tenant, scopes

QUEUE_TIMEOUT = 0.8
"""Seconds for which a request waits for memory in a queue that does not move."""
STARVED_TIMEOUT = 30.0
"""The longer wait of a key or address that holds no memory while others do."""
POLL_INTERVAL = 0.05
SMALL = 1 << 20
"""Requests of up to this many bytes overtake those that wait, since they hardly delay them."""
SMALL_RESERVE = 4 << 20
"""Bytes for small requests alone. They come on top of the limit, which one request may fill."""
TRIM_GROWTH = 8 << 20
"""Near the limit, the heap is trimmed before a request grows by more than this."""
HEAP_SLACK = 32 << 20
"""Bytes that large requests leave spare, to allow for the heap's fragmentation."""

_held = attrgetter("held")


class _PendingReservation(NamedTuple):
    size: int
    since: float
    decided: asyncio.Future[None]


class Admission:
    """At most `capacity` requests are in flight, and together they hold at most `memory` bytes.

    A GPU may have more memory than its host. Then each byte on the host counts as `host_weight`
    bytes, so that one sum keeps both within their limits. Only the event loop uses this class.
    """

    def __init__(self, capacity: int, memory: int, host_memory: int | None = None) -> None:
        self.capacity, self.memory = capacity, memory
        self.host_memory = min(host_memory or memory, memory)
        self.host_weight = memory / self.host_memory
        self.in_flight = self.held = self._held_by_large = 0
        self.draining = False
        self.pending: dict[Reservation, _PendingReservation] = {}
        self._active: dict[Reservation, None] = {}
        """The requests in flight that have not been preempted, oldest first."""
        self._preempted: set[Reservation] = set()
        self._small_reserve = min(SMALL_RESERVE, memory // 8)
        self._last_progress = 0.0
        self._poll_timer: asyncio.TimerHandle | None = None

    def check_open(self) -> None:
        if self.draining:
            raise OverloadedError("the server is shutting down; try again, or try another replica")

    def admit(self, tenant: Tenant, cancellation: Cancellation) -> "Reservation":
        self.check_open()
        if len(self._active) >= self.capacity:
            victim = next(self._preemptible(tenant, lambda _: 1, 1, fairness.GRACE), None)
            if victim is None:
                raise OverloadedError(
                    f"the server has {len(self._active)} requests in flight, and its queue is full "
                    "(max_queue); try again shortly"
                )
            self._preempt(*victim, "max_queue")
        self.in_flight += 1
        request = Reservation(self, tenant, cancellation)
        self._active[request] = None
        return request

    def try_resize(self, request: "Reservation", size: int) -> bool:
        """Set a request's memory if that needs no wait, and tell whether it was set."""
        if size <= request.held:
            self._assign(request, size)
            if self.pending:
                self._grant_pending()
        else:
            surely_fits = size <= SMALL and self.held + size <= self.memory  # the usual case
            may_go = not self.pending or _may_overtake(request, size)
            if surely_fits or (may_go and self._fits(request, size)):
                self._assign(request, size)
        return request.held == size

    async def wait_to_resize(self, request: "Reservation", size: int) -> None:
        """Waiting costs no memory, as the body is unread, while a refusal wastes an upload."""
        decided = asyncio.get_running_loop().create_future()
        self.pending[request] = _PendingReservation(size, time.monotonic(), decided)
        try:
            self._poll()
            await request.cancellation.wait(decided)
        finally:
            if self.pending.pop(request, None):
                self._grant_pending()
        if request.held != size:
            raise OverloadedError(
                f"this needs {size} bytes, and other requests hold {self.held - request.held} "
                f"of {self.memory} (max_memory); try again shortly"
            )

    def keep_for_reply(self, request: "Reservation", size: int) -> None:
        """Shrink a request to its reply. Its work is done, so any preemption is called off."""
        self._preempted.discard(request)
        self._active[request] = None
        self.try_resize(request, min(int(size * self.host_weight), request.held))

    def release(self, request: "Reservation") -> None:
        self.in_flight -= 1
        self._active.pop(request, None)
        self._preempted.discard(request)
        self.try_resize(request, 0)

    def _poll(self) -> None:
        """Make room for the next request of each key or address, and time out the overdue."""
        now, usage = time.monotonic(), fairness.usage(self._active, _large_part)
        seen: set[Tenant] = set()
        for request in self._grant_pending():
            pending, scope, timeout = self.pending[request], request.tenant[:1], QUEUE_TIMEOUT
            if scope not in seen and request in self._active:
                self._preempt_for(request, pending)
                if self._held_by_large and not usage[scope]:
                    timeout = STARVED_TIMEOUT
            seen.add(scope)
            if now - max(pending.since, self._last_progress) >= timeout:
                self.pending.pop(request).decided.set_result(None)
        if self._poll_timer:
            self._poll_timer.cancel()
        later = asyncio.get_running_loop().call_later
        self._poll_timer = later(POLL_INTERVAL, self._poll) if self.pending else None

    def _grant_pending(self) -> list["Reservation"]:
        """Grant in order, so that smaller requests can't starve a large one. Returns the rest."""
        asked = {request: pending.size for request, pending in self.pending.items()}
        order = fairness.in_fair_order(asked, fairness.usage(self._active, _held))
        order.sort(key=lambda request: asked[request] > SMALL)
        now, is_blocked = time.monotonic(), False
        for request in order:
            size, since, decided = self.pending[request]
            if (not is_blocked or _may_overtake(request, size)) and self._fits(request, size):
                self._assign(request, size)
                del self.pending[request]
                decided.set_result(None)
                if size > SMALL:
                    self._last_progress = now
                    self._move_to_back(request.tenant)
            # A request that has waited past the timeout is behind a long job, and blocks nobody.
            elif now - max(since, self._last_progress) < QUEUE_TIMEOUT:
                is_blocked = True
        return [request for request in order if request in self.pending]

    def _move_to_back(self, tenant: Tenant) -> None:
        """A tenant that has just been served loses its ties with other tenants."""
        for scope in scopes(tenant):
            for request in [each for each in self.pending if scope in scopes(each.tenant)]:
                self.pending[request] = self.pending.pop(request)

    def _preempt_for(self, request: "Reservation", pending: _PendingReservation) -> None:
        """Preempt as few requests as will make room, or none if no set of them would."""
        # Until a large request has waited a while, it asks for more than any tenant can be over
        # its share by. So only slow transfers are preempted for it, and no work is lost.
        is_urgent = pending.size <= SMALL or time.monotonic() - pending.since > fairness.GRACE
        wanted = pending.size - request.held if is_urgent else self.memory + SMALL_RESERVE
        candidates = self._preemptible(request.tenant, _held, wanted, fairness.OWN_GRACE)
        victims: dict[Reservation, str] = {}
        while not self._fits(request, pending.size, [*self._preempted, *victims]):
            if (found := next(candidates, None)) is None:
                return
            victims.setdefault(*found)
        for victim in [*victims]:
            why = victims.pop(victim)
            if not self._fits(request, pending.size, [*self._preempted, *victims]):
                self._preempt(victim, why, "max_memory")

    def _preemptible(
        self, tenant: Tenant, amount: Callable[["Reservation"], int], wanted: int, own_grace: float
    ) -> Iterator[tuple["Reservation", str]]:
        """The requests that may be preempted in favour of `tenant`, each with the reason."""
        holders = [request for request in self._active if amount(request)]
        for request in fairness.too_slow(holders, tenant, own_grace):
            yield request, "this upload is too slow to end by its deadline"
        for request in fairness.past_their_share(holders, amount, tenant, wanted):
            yield request, "this caller has more than its share"

    def _preempt(self, request: "Reservation", why: str, limit: str) -> None:
        del self._active[request]
        self._preempted.add(request)
        detail = f"{why}, and others wait for room ({limit}); try again shortly"
        request.preempt(partial(OverloadedError, detail))

    def _fits(self, request: "Reservation", size: int, freed: Iterable["Reservation"] = ()) -> bool:
        large, small = self._held_by_large, self.held - self._held_by_large
        for each in {request, *freed}:
            if each.held > SMALL:
                large -= each.held
            else:
                small -= each.held
        if size <= SMALL:
            return large + max(small + size - self._small_reserve, 0) <= self.memory
        slack = min(self.memory // 4, HEAP_SLACK, large)
        return large + size + max(small - self._small_reserve, 0) <= self.memory - slack

    def _assign(self, request: "Reservation", size: int) -> None:
        growth = size - request.held
        if size > SMALL or request.held > SMALL:
            self._held_by_large += (size if size > SMALL else 0) - _large_part(request)
        self.held += growth
        request.held = size
        if growth > TRIM_GROWTH and self.held > self.memory // 2:
            allocator.trim()


def _large_part(request: "Reservation") -> int:
    return request.held if request.held > SMALL else 0


def _may_overtake(request: "Reservation", size: int) -> bool:
    """Whether a request may pass those that wait.

    A small one hardly delays them, and one that holds much already may be what they are waiting
    for.
    """
    return size <= SMALL or request.held > SMALL


class Reservation:
    """One request's place among those in flight, and the memory that is set aside for it."""

    def __init__(self, admission: Admission, tenant: Tenant, cancellation: Cancellation) -> None:
        self._admission, self.tenant, self.cancellation = admission, tenant, cancellation
        self.held, self.due = 0, math.inf
        self.preempt: Callable[[Callable[[], OpwireError]], None] = cancellation.cancel

    @property
    def host_bytes(self) -> int:
        return int(self.held / self._admission.host_weight)

    async def resize(self, need: int, purpose: str, extra: int = 0, on_gpu: int = 0) -> None:
        """Set aside `need` bytes in place of what was held, and as much of the rest as can fit.

        Only `need` can get the request a 413. `extra` is for rough estimates, and for memory that
        the request shares with the store or the plan cache. Both are on the host.
        """
        admission = self._admission
        if need > admission.host_memory:
            raise LimitExceededError.past(
                "max_memory",
                f"{purpose} needs {need} bytes, past the host's limit of {admission.host_memory}",
                "send less, or use frames, which need no more than their data",
            )
        size = min(math.ceil((need + extra) * admission.host_weight) + on_gpu, admission.memory)
        if not admission.try_resize(self, size):
            await admission.wait_to_resize(self, size)

    async def double(self) -> int:
        """Take as much again, up to the limit, if that needs no wait. Returns the bytes gained."""
        before = self.host_bytes
        self._admission.try_resize(self, min(2 * self.held, self._admission.memory))
        return self.host_bytes - before

    def release(self) -> None:
        self._admission.release(self)
