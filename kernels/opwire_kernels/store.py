"""The tensor store: a cache in memory, bounded in size and in age."""

import math
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from opwire_core.errors import LimitExceededError, TensorNotFoundError, show
from opwire_core.graph import TensorType
from opwire_kernels.backend import Backend, Buffer

MIN_WEIGHT = 512
"""What an entry counts for at least, so that tiny tensors are bounded too."""


@dataclass(slots=True)
class StoredTensor:
    """A tensor on a device. A program that holds one keeps its memory alive, even once evicted."""

    type: TensorType
    backend: Backend
    buffer: Buffer
    used: float = 0.0


def weight(type: TensorType) -> int:
    return max(type.nbytes, MIN_WEIGHT)


class Store:
    """Tensors by owner and ID. The least recently used go first, and any unused for `ttl` s.

    Each of `owners` may fill the room that is free, but can't evict another below an equal share.
    """

    def __init__(
        self,
        size: int,
        ttl: float = math.inf,
        owners: int = 1,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.size, self.ttl = size, ttl
        self._share = size // owners
        self._clock = clock
        self._entries: OrderedDict[tuple[str, str], StoredTensor] = OrderedDict()
        self._held: Counter[str] = Counter()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def bytes(self) -> int:
        with self._lock:
            return self._held.total()

    def get(self, owner: str, ids: Sequence[str]) -> list[StoredTensor]:
        """These tensors, all or none."""
        if not ids:
            return []
        self.expire()
        with self._lock:
            if missing := [id for id in dict.fromkeys(ids) if (owner, id) not in self._entries]:
                raise TensorNotFoundError(
                    f"no tensor is stored as {show(missing)}; it may be evicted, so send it again",
                    missing,
                )
            for id in ids:
                self._entries.move_to_end((owner, id))
                self._entries[owner, id].used = self._clock()
            return [self._entries[owner, id] for id in ids]

    def check_fits(self, kept: Mapping[str, TensorType]) -> None:
        total = sum(map(weight, kept.values()))
        if total > self.size:
            raise LimitExceededError.past(
                "store_size",
                f"storing {show(list(kept))} takes {total} bytes, past the limit of {self.size}",
            )

    def update(self, owner: str, keep: Mapping[str, StoredTensor], release: Iterable[str]) -> None:
        """Release and store, evicting what must go. If there is no room, nothing changes."""
        self.expire()
        with self._lock:
            replaced = [(owner, id) for id in (*keep, *release) if (owner, id) in self._entries]
            for key in self._make_room(owner, keep, set(replaced)):
                self._remove(key)
            for id, stored in keep.items():
                stored.used = self._clock()
                self._entries[owner, id] = stored
                self._held[owner] += weight(stored.type)

    def expire(self) -> None:
        with self._lock:
            oldest = self._clock() - self.ttl
            while self._entries and next(iter(self._entries.values())).used < oldest:
                self._remove(next(iter(self._entries)))

    def _make_room(
        self, owner: str, keep: Mapping[str, StoredTensor], going: set[tuple[str, str]]
    ) -> set[tuple[str, str]]:
        """The entries to remove: those that are `going` anyway, and as few others as will do."""
        held = self._held.copy()
        held[owner] += sum(weight(stored.type) for stored in keep.values())
        held[owner] -= sum(weight(self._entries[key].type) for key in going)
        excess = held.total() - self.size
        # First evict only what leaves other owners their whole share. If that is not enough, and
        # the new tensors fit in one share, also evict from any owner that holds more than its own,
        # even a tensor so large that the owner is left with less.
        entitled = sum(weight(stored.type) for stored in keep.values()) <= self._share
        for straddling in (False, True) if entitled else (False,):
            for key, stored in self._entries.items():
                if excess <= 0:
                    break
                size, spare = weight(stored.type), held[key[0]] - self._share
                if key not in going and (key[0] == owner or spare >= (1 if straddling else size)):
                    going.add(key)
                    held[key[0]] -= size
                    excess -= size
        if excess > 0:
            raise LimitExceededError.past(
                "store_size",
                f"storing {show(list(keep))} takes more than this key's share of the store, "
                f"{self._share} bytes, and other keys are using theirs",
            )
        return going

    def _remove(self, key: tuple[str, str]) -> None:
        self._held[key[0]] -= weight(self._entries.pop(key).type)
