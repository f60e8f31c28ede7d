"""Work off the event loop. Parties take turns at it, so that no long job holds up the others."""

import asyncio
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from opwire_core import pacing
from opwire_core.errors import OpwireError
from opwire_service.serving.callers import Party, circles
from opwire_service.serving.stopping import Stop

T = TypeVar("T")

TURN = 0.02
"""Seconds of work after which it pauses for any other that has a better claim."""
MOST_PAUSED = 32
"""No more of a client's work is begun while it has this many pieces paused."""


@dataclass(eq=False)
class _Work:
    do: Callable[[], Any]
    party: Party
    stop: Stop
    arrival: int
    outcome: Future[Any] = field(default_factory=Future)
    has_turn: threading.Event = field(default_factory=threading.Event)
    turn_ends: float = 0.0

    @property
    def has_begun(self) -> bool:
        return bool(self.turn_ends)


class RequestThreads:
    """Runs `count` pieces of work at once. One can pause wherever it calls `pacing.check`.

    A turn goes to the party that has the fewest, or else has waited longest. There new work goes
    first, as it may be short, and then the oldest, so that long jobs end one by one.
    """

    def __init__(self, count: int, most_in_hand: int) -> None:
        self._count = count
        self._executor = ThreadPoolExecutor(most_in_hand + count, "opwire-request")
        self._lock = threading.Lock()
        self._running: set[_Work] = set()
        self._waiting: set[_Work] = set()
        self._last_turns: dict[Party, int] = {}
        self._ticks = itertools.count(1)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    async def run(self, do: Callable[[], T], party: Party, stop: Stop) -> T:
        """Work that has begun is always waited for, since it holds memory until it ends."""
        stop.check()
        work = _Work(do, party, stop, next(self._ticks))
        outcome: asyncio.Future[T] = asyncio.wrap_future(work.outcome)
        with self._lock:
            self._waiting.add(work)
            self._deal()
        try:
            await stop.until(outcome)
        except OpwireError:
            with self._lock:
                if work in self._waiting and not work.has_begun:
                    self._waiting.remove(work)
                    raise
                if work in self._waiting:
                    self._give_turn(work)  # in which it only learns that it is to stop
        return await outcome

    def _perform(self, work: _Work) -> None:
        try:
            with pacing.checked_by(lambda: self._check(work)):
                work.outcome.set_result(work.do())
        except BaseException as error:
            work.outcome.set_exception(error)
        finally:
            with self._lock:
                self._running.remove(work)
                self._deal()

    def _check(self, work: _Work) -> None:
        work.stop.check()
        if self._waiting and time.monotonic() > work.turn_ends:
            with self._lock:
                work.stop.check()  # once `run` has seen the stop, nothing would end a pause
                work.has_turn.clear()
                self._running.remove(work)
                self._waiting.add(work)
                self._deal()
            work.has_turn.wait()
            work.stop.check()

    def _deal(self) -> None:
        while self._waiting and len(self._running) < self._count:
            self._give_turn(self._next())

    def _next(self) -> _Work:
        running = Counter(circle for work in self._running for circle in circles(work.party))
        paused = Counter(work.party for work in self._waiting if work.has_begun)
        parties = {work.party for work in self._waiting | self._running}
        present = {circle for party in parties for circle in circles(party)}
        last = self._last_turns = {circle: self._last_turns.get(circle, 0) for circle in present}

        def claim(work: _Work) -> tuple[int, ...]:
            wide, narrow = circles(work.party)
            is_later = work.has_begun == (paused[narrow] < MOST_PAUSED)
            return running[wide], last[wide], running[narrow], last[narrow], is_later, work.arrival

        return min(self._waiting, key=claim)

    def _give_turn(self, work: _Work) -> None:
        self._waiting.remove(work)
        self._running.add(work)
        self._last_turns |= dict.fromkeys(circles(work.party), next(self._ticks))
        has_begun, work.turn_ends = work.has_begun, time.monotonic() + TURN
        if has_begun:
            work.has_turn.set()
        else:
            self._executor.submit(self._perform, work)
