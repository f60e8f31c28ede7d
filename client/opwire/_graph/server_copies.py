"""The tensors that this process has in a server's store, and the IDs that it has yet to release."""

from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from weakref import WeakValueDictionary

from opwire_core.forks import at_fork

INLINE_BYTES = 512
"""A result up to this size costs little more to send than its ID, so it is never stored."""


class Ledger:
    """What this process has in one store, however many connections lead to it."""

    def __init__(self) -> None:
        self.held: set[str] = set()
        """The IDs that are in the store, as far as the client knows."""
        self.released: deque[str] = deque()
        """The IDs that the next request will release."""
        self._by_hash: WeakValueDictionary[str, ServerCopy] = WeakValueDictionary()

    def hashed_copy(self, id: str) -> "ServerCopy":
        """Values with the same data share one copy, so that neither releases the other's."""
        copy = self._by_hash.get(id) or self._by_hash.setdefault(id, ServerCopy(self, "", id))
        self.held.add(id)
        return copy

    def take_released(self, limit: int) -> list[str]:
        taken: list[str] = []
        while self.released and len(taken) < limit:
            with suppress(IndexError):  # Other threads take from the queue too.
                taken.append(self.released.popleft())
        return taken


class ServerCopy:
    """A value's copy in a store. Once nothing refers to this, the next request releases it.

    The results of one request share a random prefix, so a later call names them all by giving
    that. A hashed upload has no prefix.
    """

    __slots__ = ("__weakref__", "id", "ledger", "prefix", "suffix")

    def __init__(self, ledger: Ledger, prefix: str, suffix: str) -> None:
        self.ledger, self.prefix, self.suffix = ledger, prefix, suffix
        self.id = prefix + suffix
        ledger.held.add(self.id)

    def __del__(self) -> None:
        if self.id in self.ledger.held:
            self.ledger.held.discard(self.id)
            self.ledger.released.append(self.id)


_ledgers: dict[Hashable, Ledger] = {}


def ledger_of(server: Hashable) -> Ledger:
    return _ledgers.get(server) or _ledgers.setdefault(server, Ledger())


# A child starts with new ledgers, so it neither counts on its parent's tensors nor releases them.
at_fork(after_in_child=_ledgers.clear)
