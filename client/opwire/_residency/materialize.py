"""A read: what it computes beside the values asked for, and what it does when that goes wrong."""

import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from opwire._graph.values import Generated, LazyValue, by_serial, next_serial, this_thread
from opwire._residency import checkpoints
from opwire._residency.connection import current
from opwire._residency.scheduling import Schedule, Trust
from opwire_core.dtypes import Array
from opwire_core.errors import (
    ConnectionFailedError,
    InvalidArgumentError,
    OpwireError,
    OverloadedError,
    TensorNotFoundError,
    UnauthorizedError,
    UnknownOpError,
)

_UNREACHABLE = (ConnectionFailedError, OverloadedError, UnauthorizedError)
"""Failures that no value is to blame for."""

_failed: weakref.WeakSet[LazyValue] = weakref.WeakSet()
"""Values that could not be computed. They are tried again only by a read that needs them."""


def materialize(values: Sequence[LazyValue]) -> list[Array]:
    """The data of these values. The arrays are the values' own, and must not be changed.

    Whatever else this thread has recorded and still holds is computed along with them. Otherwise
    the state of a loop would drag an ever longer history behind it.
    """
    if any(value.type.is_variable for value in values):
        raise InvalidArgumentError(
            "this tensor is a variable of a static graph, and has no data; "
            "get it with Executor().run(feed={...}, fetch_list=[tensor])"
        )
    for value in values:
        _settle_on_host(value)
    if wanted := {value for value in values if value.array is None and not _is_generated(value)}:
        others = _worth_computing([v for v in list(this_thread.backlog.pending) if v not in wanted])
        if not (others and _succeeds(wanted, others, release=True)):
            _compute_alone(wanted, release=not others)
            with suppress(*_UNREACHABLE):
                _compute_what_can_be(others)
    elif _is_overdue():
        with suppress(*_UNREACHABLE):
            _compute_what_can_be(list(this_thread.backlog.pending), release=True)
    return [_data(value) for value in values]


def _settle_on_host(wanted: LazyValue) -> None:
    """A part of an array that is here already need not go to the server and back."""
    value, steps = wanted, []
    while (args := value.args) and value.op and (on_host := value.op.spelling.on_host):
        steps.append(partial(on_host, *value.op.spelling.parameters))
        assert isinstance(args[0], LazyValue)
        value = args[0]
    if steps and (array := value.array) is not None:
        for step in reversed(steps):
            array = step(array)
        wanted.settle(np.array(array, order="C"))


def _data(value: LazyValue) -> Array:
    array = value.make() if isinstance(value, Generated) else value.array
    assert array is not None
    return array


def _is_overdue() -> bool:
    """Whether so much is pending that even a read of data at hand should see to it."""
    backlog, now = this_thread.backlog, next_serial()
    if now - backlog.measured_at < checkpoints.MAX_OPS:
        return False
    backlog.measured_at = now
    return len(_history(list(backlog.pending))) >= checkpoints.MAX_OPS


def _compute(wanted: set[LazyValue], others: Sequence[LazyValue], release: bool) -> None:
    """Compute, and go round again if the server has lost a tensor or turns out to be old.

    `release` is safe only when these are all the pending values, so that no other needs what goes.
    """
    connection, trust = current(), Trust.FULL
    while True:
        schedule = Schedule(connection, wanted, others, trust)
        if release:
            _release_dropped(schedule)
        try:
            return schedule.run()
        except TensorNotFoundError:
            if trust is Trust.NONE:
                raise
            trust = Trust(trust - 1)
        except UnknownOpError as error:
            if schedule.uses_fallbacks:
                raise UnknownOpError(
                    f"the server of {connection.client} is older than this client, and lacks an op "
                    f"that this read needs; upgrade the server. It said: {error}"
                ) from None
            connection.lacks_new_ops = True


def _release_dropped(schedule: Schedule) -> None:
    """Free the stored values that are only history now. Those about to be read wait a turn."""
    dropped = this_thread.backlog.dropped
    for _ in range(len(dropped)):
        reference = dropped.popleft()
        if (value := reference()) and not value.handles:
            if schedule.reads_from_store(value):
                dropped.append(reference)
            else:
                value.stored = None


def _succeeds(wanted: set[LazyValue], others: Sequence[LazyValue], release: bool) -> bool:
    try:
        _compute(wanted, others, release)
    except _UNREACHABLE:
        raise
    except OpwireError:
        return False
    return True


def _compute_alone(wanted: set[LazyValue], release: bool) -> None:
    try:
        _compute(wanted, (), release)
    except OpwireError as error:
        if len(wanted) == 1 and not isinstance(error, _UNREACHABLE):
            _failed.update(wanted)
        raise


def _compute_what_can_be(values: list[LazyValue], release: bool = False) -> None:
    """Those that fail are found by halving."""
    values = _worth_computing(values)
    if not values or _succeeds(set(), values, release):
        return
    if len(values) == 1:
        _failed.update(values)
    else:
        _compute_what_can_be(values[: len(values) // 2])
        _compute_what_can_be(values[len(values) // 2 :])


def _worth_computing(values: list[LazyValue]) -> list[LazyValue]:
    """Those that still lack data and can get it. The rest leave the backlog."""
    if _failed:
        _spread_failures(values)
    worthy = []
    for value in values:
        if _lacks_data(value) and value not in _failed:
            worthy.append(value)
        else:
            value.backlog.pending.pop(value, None)
    return worthy


def _spread_failures(values: list[LazyValue]) -> None:
    history = _history(values)
    for value in sorted(history, key=by_serial):
        if any(
            isinstance(arg, LazyValue) and arg in history and arg in _failed for arg in value.args
        ):
            _failed.add(value)


def _history(values: list[LazyValue]) -> set[LazyValue]:
    """What is still to be computed for these values, back to any that has failed."""
    seen, stack = set(), list(values)
    while stack:
        value = stack.pop()
        if value not in seen and _lacks_data(value):
            seen.add(value)
            if value not in _failed:
                stack += [arg for arg in value.args if isinstance(arg, LazyValue)]
    return seen


def _lacks_data(value: LazyValue) -> bool:
    return value.array is None and value.stored is None and not _is_generated(value)


def _is_generated(value: LazyValue) -> bool:
    return isinstance(value, Generated)
