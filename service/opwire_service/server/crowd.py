"""What all connections share: their number, the memory of their buffers, and the loop's time."""

import asyncio
import resource
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from opwire_service.settings import Settings

OWN_FILES = 64
"""Open files that are left for the process itself."""
FIRST_WORD = 0.25
"""Seconds that a new connection is given to show its key, unless such connections are many."""


def raise_file_limit() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError):  # macOS says that there is no bound, but has one
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def most_connections(wanted: int) -> int:
    """As many as the limit on open files allows."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return min(wanted, max(files - OWN_FILES, files // 3))


class Member(Protocol):
    known_as: str
    """The key that it has shown, or where there are no keys its address, once it has asked."""
    opened: float

    @property
    def is_in_hand(self) -> bool:
        """Whether it carries a request that was admitted. Only admission may end that one."""

    def hang_up(self) -> None: ...


class _Tally:
    """How much each connection has of something, by who it is known as. The oldest come first."""

    def __init__(self) -> None:
        self.total = 0
        self._members: dict[str, dict[Member, int]] = {}
        self._totals: Counter[str] = Counter()

    def set(self, member: Member, amount: int) -> int:
        """Gives what it had before."""
        name = member.known_as
        members = self._members.setdefault(name, {})
        before, members[member] = members.get(member, 0), amount
        self.total += amount - before
        self._totals[name] += amount - before
        if not amount:
            del members[member]
        if not members:
            del self._members[name], self._totals[name]
        return before

    def first_to_close(self) -> Member | None:
        """One that has shown no key, or else one of whoever has the most."""
        stranger = self._oldest("")
        if stranger and (
            time.monotonic() - stranger.opened > FIRST_WORD or self._totals[""] > self.total // 8
        ):
            return stranger
        known = (self._oldest(name) for name, _ in self._totals.most_common() if name)
        return next(filter(None, known), stranger)

    def _oldest(self, name: str) -> Member | None:
        return next((each for each in self._members.get(name, ()) if not each.is_in_hand), None)


class Crowd:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.connections, self.bytes = _Tally(), _Tally()
        self._turns: deque[Callable[[], None]] = deque()

    def join(self, member: Member) -> bool:
        """Count it, and tell whether there is room for it."""
        has_room = self._cut(self.connections, most_connections(self._settings.max_connections) - 1)
        self.connections.set(member, 1)
        return has_room

    def leave(self, member: Member) -> None:
        self.connections.set(member, 0)
        self.bytes.set(member, 0)

    def recognize(self, member: Member, name: str) -> None:
        amounts = [(tally, tally.set(member, 0)) for tally in (self.connections, self.bytes)]
        member.known_as = name
        for tally, amount in amounts:
            tally.set(member, amount)

    def weigh(self, member: Member, size: int) -> None:
        self.bytes.set(member, size)
        self._cut(self.bytes, self._settings.max_connection_memory)

    def in_turn(self, go_on: Callable[[], None]) -> None:
        """Of all that is put off so, each round of the event loop does one."""
        self._turns.append(go_on)
        if len(self._turns) == 1:
            asyncio.get_running_loop().call_soon(self._take_turn)

    def _take_turn(self) -> None:
        try:
            self._turns[0]()
        finally:
            self._turns.popleft()
            if self._turns:
                asyncio.get_running_loop().call_soon(self._take_turn)

    def _cut(self, tally: _Tally, most: int) -> bool:
        while tally.total > most and (member := tally.first_to_close()):
            self.leave(member)
            member.hang_up()
        return tally.total <= most
