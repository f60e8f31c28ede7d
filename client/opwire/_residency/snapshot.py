"""The part of the graph that one attempt at a read works on."""

from collections.abc import Collection
from functools import cached_property

from opwire._graph.files import FileValue
from opwire._graph.server_copies import Ledger, ServerCopy
from opwire._graph.traversal import by_serial
from opwire._graph.values import Generated, LazyValue
from opwire._residency.small_reads import SmallRead
from opwire_core.dtypes import Array, Number


class Snapshot:
    """It copies what it needs of each value, so other threads may read the same ones meanwhile.

    `wanted` must come to the client, and `others` are computed and left wherever is best. With no
    `ledger`, the store is not used: everything is sent and fetched, and no loss can be a failure.
    """

    def __init__(
        self, wanted: Collection[LazyValue], others: Collection[LazyValue], ledger: Ledger | None
    ) -> None:
        self.wanted, self.ledger = wanted, ledger
        self.args: dict[LazyValue, tuple[LazyValue | Number, ...]] = {}
        """The values to compute, each with its arguments."""
        self.arrays: dict[LazyValue, Array] = {}
        """The values whose data the client has."""
        self.stored: dict[LazyValue, ServerCopy] = {}
        """The values that are in the server's store."""
        self.lost: list[LazyValue] = []
        """The values that an earlier call made, and that are nowhere now."""
        self.dropped: set[LazyValue] = set()
        """The stored values that nothing needs after this read."""
        self.small: SmallRead | None = None
        """The read, if later ones may repeat it."""
        self._walk([*wanted, *others])
        order = sorted(self.args, key=by_serial)
        self.generated: list[LazyValue] = [each for each in order if isinstance(each, Generated)]
        """The constants and ranges, which each program that needs them makes for itself."""
        if self.generated:
            order = [each for each in order if not isinstance(each, Generated)]
        self.computed = len(order)
        self.tasks = order
        """The values to compute, in order, and then those that are only downloaded."""
        if self.stored:
            self.tasks += sorted(self.stored.keys() & wanted, key=by_serial)

    @cached_property
    def last_use(self) -> dict[LazyValue | Number, int]:
        """For each value, the index of the last task that needs it. Only a split read asks."""
        tasks = enumerate(self.tasks)
        return {arg: index for index, value in tasks for arg in self.args.get(value, (value,))}

    def _walk(self, found: list[LazyValue | Number]) -> None:
        seen: set[LazyValue] = set()
        args, held = self.args, self.ledger.held if self.ledger else ()
        for value in found:
            if isinstance(value, LazyValue) and value not in seen:
                seen.add(value)
                if own := value.args:
                    args[value] = own
                    found += own
                    continue
                origin, array, stored = value.origin, value.array, value.stored
                if array is not None:
                    self.arrays[value] = array
                if stored and stored.ledger is self.ledger and stored.id in held:
                    self.stored[value] = stored
                elif array is None and origin:
                    self.lost.append(value)
                elif array is None and not isinstance(value, FileValue):
                    args[value] = ()


def has_data(ledger: Ledger | None, value: LazyValue) -> bool:
    """Whether a value that a call made is on the client, or in the store of this ledger."""
    if value.array is not None:
        return True
    stored = value.stored
    return stored is not None and stored.ledger is ledger and stored.id in stored.ledger.held
