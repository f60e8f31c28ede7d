"""When a read fetches more than it was asked for, so that a history can be forgotten.

A stored tensor's age is what it would take to make it again from the client's data. It reaches 1
with any of the amounts below, or with shares of each, and then a checkpoint is due.
"""

import ctypes
from collections.abc import Collection, Mapping, Sequence

from opwire._tensor.shelf import Stored
from opwire._tensor.values import Value, by_serial
from opwire_core.dtypes import Number

READS = 128
VALUES = 2048
UPLOADS = 8
"""Uploaded bytes, which the client must hold on to, as a multiple of the checkpoint's own."""
LEAST_SIZE = 2 << 20
"""Bytes that a checkpoint counts for at least."""
OLD = 0.5


class Checkpoint:
    """The choice for one read, of the values in `work` from those `at_hand` and those `stored`."""

    def __init__(
        self,
        work: Mapping[Value, Sequence[Value | Number]],
        at_hand: Collection[Value],
        stored: Mapping[Value, Stored],
        after_loss: bool,
    ) -> None:
        uploads = sum(value.type.nbytes for value in at_hand if value not in stored)
        results = sum(value.type.nbytes for value in work if value.handles)
        # One upload is no reason to fetch anything, however large it is.
        upload_share = min(uploads / max(results, LEAST_SIZE) / UPLOADS, 0.45)
        ages = {value: each.age for value, each in stored.items() if value not in at_hand}
        self._own_age = 1 / READS + len(work) / VALUES + upload_share
        self._age = self._own_age + max(ages.values(), default=0)

        self.to_fetch: set[Value] = set()
        self._renewed: set[Value] = set()
        """Values that this read alone makes from data that the client will have."""
        if self._age < 1 and not after_loss:
            return
        # Old inputs too, or their age would call for another checkpoint at once.
        self.to_fetch = {value for value, age in ages.items() if age >= OLD and value.handles}
        self._renewed = {*at_hand, *self.to_fetch}
        is_short = self._own_age < OLD and not after_loss
        for value in sorted(work, key=by_serial):
            args = (arg for arg in work[value] if isinstance(arg, Value))
            if is_short and self._renewed.issuperset(args):
                self._renewed.add(value)
            elif value.handles:
                self.to_fetch.add(value)
                self._renewed.add(value)

    def age_of(self, value: Value) -> float:
        return self._own_age if value in self._renewed else self._age

    def finish(self) -> None:
        """Give the memory of the checkpoint before this one back to the system.

        glibc would keep it, and cut into it for small objects until the next one no longer fits.
        """
        is_large = sum(value.type.nbytes for value in self.to_fetch) >= LEAST_SIZE
        if is_large and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)
