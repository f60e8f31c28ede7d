"""What this process has in a server's store, and what it owes that store a release of."""

from collections import deque
from collections.abc import Hashable
from contextlib import suppress

from opwire._refs import new_id
from opwire_core.forks import at_fork

INLINE_BYTES = 512
"""A tensor up to this size travels for little more than its ID, and is never stored."""


class StoreLedger:
    """The IDs to release in one store, however many connections lead to it."""

    def __init__(self) -> None:
        self.to_release: deque[str] = deque()

    def take_releases(self, most: int) -> list[str]:
        ids: list[str] = []
        with suppress(IndexError):  # other threads take from it too
            while len(ids) < most:
                ids.append(self.to_release.popleft())
        return ids


class ServerCopy:
    """A value's copy in a store. Once nothing refers to this, the next request releases it."""

    __slots__ = ("age", "id", "ledger")

    def __init__(self, ledger: StoreLedger, age: float) -> None:
        self.ledger, self.id = ledger, new_id()
        self.age = age
        """How much history it would take to make it again. At 1 a checkpoint is due."""

    def __del__(self) -> None:
        self.ledger.to_release.append(self.id)


_ledgers: dict[Hashable, StoreLedger] = {}


def ledger_of(server: Hashable) -> StoreLedger:
    return _ledgers.get(server) or _ledgers.setdefault(server, StoreLedger())


# A child starts with new ledgers, so it neither counts on its parent's tensors nor releases them.
at_fork(after_in_child=_ledgers.clear)
