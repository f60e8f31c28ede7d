"""Sending one program of a read: where its inputs come from, and where its results go."""

import time
from collections.abc import Container, Sequence

import numpy as np

from opwire._graph.files import FileValue
from opwire._graph.server_copies import INLINE_BYTES, ServerCopy
from opwire._graph.values import LazyValue, this_thread
from opwire._refs import new_id
from opwire._residency import uploads
from opwire._residency.checkpoints import size_of
from opwire._residency.connection import HASHES_UPLOADS, Connection, Limits
from opwire._residency.history import Call
from opwire._residency.programs import FEW_TASKS, Program
from opwire._residency.results import commit, note_sent
from opwire._residency.snapshot import Snapshot
from opwire_core.dtypes import Array
from opwire_core.errors import LimitExceededError

# Upper estimates of the JSON of a step, an input and a release, with their `fetch` and `keep`.
STEP_BYTES, INPUT_BYTES, RELEASE_BYTES = 192, 160, 80
CHEAP_COPY_BYTES = 256 << 10
"""Copying this much takes less time than the bookkeeping for a stored tensor."""
MANY_WEIGHTS = 8
MAX_VAIN_QUESTIONS = 3
HASHED_BYTES = 64 << 10
"""A smaller upload costs less to send again than to ask about."""


class Placement:
    """A value that must outlast its program stays on the server if it fits, and else is fetched."""

    def __init__(self, connection: Connection, snapshot: Snapshot, limits: Limits) -> None:
        self._connection, self._snapshot, self._limits = connection, snapshot, limits
        self.room = limits.store_size - size_of(snapshot.stored) if snapshot.ledger else 0
        """The bytes that this read may still add to the store."""
        self.newest: Call | None = None
        """The last call that left a result in the store."""

    def send(self, program: Program, steps: int, stop: int, device: str | None) -> None:
        """Run a program that ends before the task at `stop`, and commit its results."""
        snapshot, limits, connection = self._snapshot, self._limits, self._connection
        entries = len(program.inputs) + len(program.recipe.numbers)
        if entries > limits.max_steps:
            raise LimitExceededError.past("max_steps", f"{entries} inputs are past the limit")
        spare = limits.max_body - STEP_BYTES * steps - INPUT_BYTES * entries
        sent = self._inputs_to_send(program, spare, device)
        spare -= size_of(sent)
        computed = program.values[program.recipe.generated :]
        if spare < 0 and len(computed) > 1:
            raise LimitExceededError.past("max_body", "the program is past the limit")

        results = self._outlasting(computed, stop, snapshot.wanted)
        fetch, keep = self._choose_outputs(program, sent, results, stop, device)
        donate = self._choose_donations(program, stop) if snapshot.dropped else []
        if not (fetch or keep):
            return
        ledger = connection.ledger
        fields: dict[str, object] = {"device": device} if device else {}
        if release := ledger.take_released(min(limits.max_steps, spare // RELEASE_BYTES)):
            fields["release"] = release
        known = snapshot.arrays
        arrays = {
            x: np.asarray(known[x], order="C") if x in known else uploads.data_of(x) for x in sent
        }
        started = time.monotonic()
        try:
            fetched = program.call(
                connection, arrays, snapshot.stored, fetch, keep, donate, **fields
            )
        except BaseException:
            ledger.released.extend(release)
            raise
        seconds = time.monotonic() - started
        if not program.values:
            connection.note_transfer(size_of(fetch), seconds)
        for value in donate:
            ledger.held.discard(snapshot.stored[value].id)
            value.stored = None
        is_embedded = connection.shares_memory(device)
        self._note_sent(sent, not is_embedded)
        snapshot.arrays.update(fetched)
        for value, copy in keep.items():
            self._note_stored(value, copy)
        embedded = connection if is_embedded and not keep else None
        self._commit(program, results, fetched, seconds, embedded)
        if stop < len(snapshot.tasks):
            self._forget([*program.inputs, *results], stop)
        elif embedded and snapshot.small:
            snapshot.small.learn(connection, program, fetch, device)

    def _inputs_to_send(self, program: Program, spare: int, device: str | None) -> list[LazyValue]:
        """The inputs that go in the call's own body. The other local ones are stored first."""
        snapshot, connection = self._snapshot, self._connection
        local = [value for value in program.inputs if value not in snapshot.stored]
        if connection.shares_memory(device):
            for value in local:
                if isinstance(value, FileValue) and value.array is None and value.handles:
                    value.array = value.read()
                    snapshot.arrays[value] = value.array
            return local
        large = [value for value in local if value.type.nbytes > INLINE_BYTES]
        limit, name = min(
            (self._limits.max_body, "max_body"), (self._limits.max_memory, "max_memory")
        )
        if (size := max([value.type.nbytes for value in large], default=0)) > limit:
            message = f"a tensor of {size} bytes is past the limit of {limit}"
            raise LimitExceededError.past(name, message)

        own = [value for value in local if value.array is not None or isinstance(value, FileValue)]
        if hashed := self._fitting(self._worth_hashing(program, own)):
            uploads.send_by_hash(connection, hashed, device, self._note_ahead)
            program.structure.sent_on.add(connection)
        own = [value for value in own if value not in snapshot.stored]
        if size_of(large) - size_of(hashed) > spare:
            ahead = [value for value in own if value.type.nbytes > INLINE_BYTES]
        else:  # With its weights stored first, a model's first call has the plan of its later ones.
            ahead = [value for value in own if value.handles] if program.is_new else []
            if len(ahead) < MANY_WEIGHTS:  # Files always go ahead, to be read one at a time.
                ahead = [x for x in own if x.array is None and x.type.nbytes >= HASHED_BYTES]
        uploads.send_ahead(connection, self._fitting(ahead), device, self._note_ahead)
        return [value for value in local if value not in snapshot.stored]

    def _worth_hashing(self, program: Program, values: list[LazyValue]) -> list[LazyValue]:
        """The uploads to look for by hash: the large ones, except a loop's batches.

        No server has a batch, so hashing one is wasted. A new array counts as a batch if this
        program has been sent with large uploads before, or if several look-ups in a row have found
        nothing.
        """
        connection, sent_on = self._connection, program.structure.sent_on
        large = [value for value in values if value.type.nbytes >= HASHED_BYTES]
        if not (large and connection.is_remote and HASHES_UPLOADS.get()):
            return []
        in_vain = connection.vain_questions >= MAX_VAIN_QUESTIONS
        if connection in sent_on or (in_vain and size_of(large) < uploads.BATCH_BYTES):
            return [value for value in large if value.was_sent or isinstance(value, FileValue)]
        return large

    def _fitting(self, values: Sequence[LazyValue]) -> list[LazyValue]:
        room, fitting = self.room, []
        for value in values:
            if 0 < (size := value.type.nbytes) <= room:
                fitting.append(value)
                room -= size
        return fitting

    def _outlasting(
        self, values: Sequence[LazyValue], stop: int, wanted: Container[LazyValue] = ()
    ) -> list[LazyValue]:
        """Those of the values that are held or wanted, or that a later program needs."""
        snapshot = self._snapshot
        if stop == len(snapshot.tasks):
            return [value for value in values if value.handles or value in wanted]
        last_use = snapshot.last_use
        return [x for x in values if x.handles or x in wanted or last_use.get(x, -1) >= stop]

    def _choose_outputs(
        self,
        program: Program,
        sent: list[LazyValue],
        results: list[LazyValue],
        stop: int,
        device: str | None,
    ) -> tuple[list[LazyValue], dict[LazyValue, ServerCopy]]:
        snapshot, wanted = self._snapshot, self._snapshot.wanted
        worth_keeping = [x for x in self._outlasting(results, stop) if x.type.nbytes > INLINE_BYTES]
        is_small = len(snapshot.tasks) <= FEW_TASKS
        if self._connection.shares_memory(device):
            # The engine computes on the client's own arrays. So storing only lets it write in
            # place, which short indices and masks don't need.
            worth_keeping = [
                x
                for x in worth_keeping
                if not (x in wanted or (is_small and _is_short_index_or_mask(x)))
            ]
        else:
            # A model's small weights are stored too, or every call would carry them.
            least = INLINE_BYTES if is_small else 0
            worth_keeping += [x for x in self._outlasting(sent, stop) if x.type.nbytes > least]
        keep = {}
        if worth_keeping:
            ledger, prefix = self._connection.ledger, new_id()
            fitting = enumerate(self._fitting(worth_keeping))
            keep = {value: ServerCopy(ledger, prefix, f"-{number}") for number, value in fitting}
        fetch = [value for value in results if value in wanted or value not in keep]
        fetch += [x for x in program.inputs if x in wanted and x not in snapshot.arrays]
        return fetch, keep

    def _choose_donations(self, program: Program, stop: int) -> list[LazyValue]:
        """The stored inputs that this program is the last to need. None is a hashed upload."""
        snapshot = self._snapshot
        dropped = [x for x in program.inputs if x in snapshot.dropped and snapshot.stored[x].prefix]
        outlasting = set(self._outlasting(dropped, stop, snapshot.wanted))
        return [value for value in dropped if value not in outlasting]

    def _note_ahead(self, value: LazyValue, copy: ServerCopy) -> None:
        self._note_sent([value], crosses=True)
        self._note_stored(value, copy)

    def _note_sent(self, sent: Sequence[LazyValue], crosses: bool) -> None:
        for value in sent:
            if not value.was_sent:
                note_sent(value)
            elif crosses and value.type.nbytes >= HASHED_BYTES:
                self._connection.resent += value.type.nbytes

    def _note_stored(self, value: LazyValue, copy: ServerCopy) -> None:
        self._snapshot.stored[value] = copy
        self.room -= value.type.nbytes
        if not value.handles:
            self._snapshot.dropped.add(value)
        elif not value.args:
            value.stored = copy
            # Only a read releases dropped values, and the thread that made it may never read.
            value.backlog = this_thread.backlog

    def _commit(
        self,
        program: Program,
        results: list[LazyValue],
        fetched: dict[LazyValue, Array],
        seconds: float,
        embedded: Connection | None,
    ) -> None:
        snapshot = self._snapshot
        lasting = {
            value: array
            for value, array in fetched.items()
            if value.handles or value in snapshot.wanted or array.nbytes <= INLINE_BYTES
        }
        slots = {value: program.slots[value] for value in results}
        call = commit(program.recipe, program.inputs, slots, lasting, seconds, embedded)
        self.newest = call or self.newest
        for value in results:
            if value.handles and value in snapshot.stored:
                value.stored = snapshot.stored[value]

    def _forget(self, values: Sequence[LazyValue], stop: int) -> None:
        """Free what the programs of a split read have passed on, once no later task needs it."""
        snapshot = self._snapshot
        for value in values:
            if snapshot.last_use.get(value, -1) < stop:
                snapshot.arrays.pop(value, None)
                if snapshot.stored.pop(value, None) and not value.stored:
                    self.room += value.type.nbytes


def _is_short_index_or_mask(value: LazyValue) -> bool:
    """Any integers or bools count as one."""
    return not value.type.dtype.inexact and value.type.nbytes <= CHEAP_COPY_BYTES
