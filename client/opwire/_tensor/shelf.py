"""What this process has in a server's store, and what it owes that store a release of."""

import os
from collections import deque
from collections.abc import Hashable
from contextlib import suppress

from opwire._refs import new_id


class Shelf:
    """One store, however many connections lead to it."""

    def __init__(self) -> None:
        self.to_release: deque[str] = deque()

    def take_releases(self, most: int) -> list[str]:
        ids: list[str] = []
        with suppress(IndexError):  # other threads take from it too
            while len(ids) < most:
                ids.append(self.to_release.popleft())
        return ids


class Stored:
    """A tensor on a shelf. Once nothing refers to this, the next request releases it."""

    __slots__ = ("age", "id", "shelf")

    def __init__(self, shelf: Shelf, age: float) -> None:
        self.shelf, self.id = shelf, new_id()
        self.age = age
        """What it would take to make it again, where 1 is worth a checkpoint."""

    def __del__(self) -> None:
        self.shelf.to_release.append(self.id)


_shelves: dict[Hashable, Shelf] = {}


def shelf_of(server: Hashable) -> Shelf:
    return _shelves.get(server) or _shelves.setdefault(server, Shelf())


# A child starts with new shelves, so it neither counts on its parent's tensors nor releases them.
os.register_at_fork(after_in_child=_shelves.clear)
