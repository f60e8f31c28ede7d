"""Computing values whatever the store loses: replays before a read, and checkpoints after it."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from opwire._graph.server_copies import Ledger
from opwire._graph.tape import Handle
from opwire._graph.values import LazyValue, this_thread
from opwire._progress import progress
from opwire._residency import checkpoints, history, uploads
from opwire._residency.connection import IS_OPTIONAL, LOG, Connection
from opwire._residency.scheduling import Schedule
from opwire._residency.small_reads import SmallRead
from opwire._residency.snapshot import Snapshot, has_data
from opwire_core.collector import fewer_collections
from opwire_core.contexts import assigned
from opwire_core.errors import NotFoundError, OpwireError, TensorNotFoundError, UnknownOpError

TRIES_WITH_STORE = 3
"""After this many losses, a read sends and fetches everything, so that no loss can stop it."""


def compute_despite_losses(
    connection: Connection,
    wanted: Collection[LazyValue],
    others: Collection[LazyValue],
    release: bool,
) -> None:
    """Fetch `wanted`, and leave `others` wherever is best.

    `release` frees the dropped values too. That is safe only if these are all the pending values,
    since another one might still need what is freed.
    """
    small = SmallRead.of(connection, wanted, others)
    if small and small.repeat(connection):
        due = checkpoints.MEMORY_BOUND.due()
    else:
        with fewer_collections():
            due = _compute(connection, wanted, others, release, small)
    if due:
        del small  # It would keep alive the values that the checkpoint is to free.
        _download(connection, list(dict.fromkeys(due)))


def _compute(
    connection: Connection,
    wanted: Collection[LazyValue],
    others: Collection[LazyValue],
    release: bool,
    small: SmallRead | None,
) -> list[LazyValue]:
    """Schedule the read, again after each loss. It gives the values then due for a checkpoint."""
    replayed, losses = 0.0, 0
    while True:
        ledger = connection.ledger if losses < TRIES_WITH_STORE else None
        try:
            while (snapshot := Snapshot(wanted, others, ledger)).lost:
                started = time.monotonic()
                _replay(connection, snapshot.lost, ledger, tells=losses > 0)
                replayed += time.monotonic() - started if losses else 0
            if release:
                _release_dropped(snapshot)
            snapshot.small = small
            newest = Schedule(connection, snapshot).run()
            break
        except TensorNotFoundError as error:
            if ledger is None:
                raise
            losses += 1
            ledger.held.difference_update(error.missing)
            ledger.held -= connection.missing(ledger.held.copy())
            LOG.info("%s has lost %d tensors; recovering", connection.client, len(error.missing))
        except (NotFoundError, UnknownOpError) as error:
            raise UnknownOpError(
                f"the server of {connection.client} is older than this client, and lacks an op or "
                f"a route that this read needs; upgrade the server. It said: {error}"
            ) from None
    connection.end_read()

    due = checkpoints.MEMORY_BOUND.due()
    if newest:
        due += checkpoints.due_for_work(newest, connection.rate)
        # A store that has just lost a tensor is likely to lose another, and cost this replay again.
        carried = checkpoints.carried_by(newest) if replayed else []
        if checkpoints.size_of(carried) <= replayed * connection.rate:
            due += carried
    return due


def _release_dropped(snapshot: Snapshot) -> None:
    """Free the stored values that have no handle. This read donates those that it needs."""
    dropped = this_thread.backlog.dropped
    for _ in range(len(dropped)):
        reference = dropped.popleft()
        if (value := reference()) and value.stored and not value.handles:
            if value in snapshot.stored:
                snapshot.dropped.add(value)
                dropped.append(reference)  # The read may fail, or be unable to donate it.
            else:
                value.stored = None


def _replay(
    connection: Connection, lost: Sequence[LazyValue], ledger: Ledger | None, tells: bool
) -> None:
    """Make these values again, call by call, so that each call finds its template and its plan."""
    order = history.replay_order(lost, partial(has_data, ledger))
    if tells and order:
        work = order[0][0].work
        LOG.warning(
            "%s has lost tensors; replaying %d calls, about %.1f s of work",
            *(connection.client, len(order), work),
        )
    held: dict[LazyValue, Handle] = {}
    with progress("Replaying lost work", len(order), has_long_steps=True) as advance:
        while order:
            call, results, last_used = order.pop()
            # A pinned call runs on another connection, and starts only from the client's own data.
            own_ledger = None if call.pinned_to else ledger
            stand_ins = call.record_again(results, partial(has_data, own_ledger))
            handles = list(map(Handle, stand_ins.values()))
            snapshot = Snapshot((), [each for each in stand_ins.values() if each.args], own_ledger)
            if snapshot.lost:  # Another thread has released an input meanwhile.
                return
            for value in last_used:
                held.pop(value, None)
            snapshot.dropped.update(snapshot.stored.keys() & last_used)
            Schedule(call.pinned_to or connection, snapshot, is_replay=True).run()
            for value, stand_in in stand_ins.items():
                held[value] = Handle(value)
                value.stored, value.backlog = stand_in.stored, this_thread.backlog
                if stand_in.array is not None:
                    value.set_array(stand_in.array)
            del handles
            advance(1)


def _download(connection: Connection, values: Sequence[LazyValue]) -> None:
    """Take a checkpoint. If that fails, the history is still there, and so is the read's result."""
    LOG.debug("checkpoint: downloading %d bytes", checkpoints.size_of(values))
    bar = progress("Taking a checkpoint", checkpoints.size_of(values))
    with assigned(IS_OPTIONAL, False), suppress(OpwireError), bar as advance:
        for batch in uploads.batches(values, connection.limits):
            Schedule(connection, Snapshot(set(batch), (), connection.ledger)).run()
            advance(checkpoints.size_of(batch))
