"""A read: what it computes beside the values asked for, and what it does when that goes wrong."""

from collections.abc import Collection, Container, Sequence

import numpy as np

from opwire._graph.files import FileValue
from opwire._graph.on_host import host_array
from opwire._graph.tape import Handle
from opwire._graph.traversal import toposort
from opwire._graph.values import Generated, LazyValue, this_thread
from opwire._residency.connection import IS_OPTIONAL, current
from opwire._residency.hand_over import handed_over
from opwire._residency.recovery import compute_despite_losses
from opwire_core.contexts import assigned
from opwire_core.dtypes import Array
from opwire_core.errors import (
    ConnectionFailedError,
    DeadlineExceededError,
    InvalidArgumentError,
    OpwireError,
    OutOfMemoryError,
    OverloadedError,
    RequestTimeoutError,
    UnauthorizedError,
)

_LOCAL = Generated, FileValue
"""The kinds of value whose data the client can get for itself."""
_TRANSIENT = ConnectionFailedError, OutOfMemoryError, OverloadedError, UnauthorizedError
"""Failures that may be gone by the next read."""
_TOO_SLOW = DeadlineExceededError, RequestTimeoutError


def materialize(values: Sequence[LazyValue]) -> list[Array]:
    """The data of these values. The arrays are the values' own, and must not be changed.

    Whatever else this thread has recorded and still holds is computed along with them. Otherwise
    the state of a loop would drag an ever longer history behind it.
    """
    wanted = set()
    for value in values:
        if value.type.is_variable:
            raise InvalidArgumentError(
                "this tensor is a variable of a static graph, and has no data; "
                "get it with Executor().run(feed={...}, fetch_list=[tensor])"
            )
        if value.array is None and not isinstance(value, _LOCAL):
            if (view := host_array(value)) is None:
                wanted.add(value)
            else:  # A view of data that the client has needs no request.
                value.set_array(np.array(view, order="C"))
    try:
        if wanted:
            _read(wanted)
    except OpwireError as error:
        raise error.with_traceback(None) from None
    except KeyboardInterrupt as interrupt:
        # A notebook keeps the traceback, and with it every tensor of the interrupted cell.
        _abandon([*values, *this_thread.backlog.pending])
        raise interrupt.with_traceback(None) from None
    return list(map(_data, values))


def compute(values: Sequence[LazyValue]) -> None:
    """Compute just these values, and leave them wherever is best."""
    if lacking := list(filter(_lacks_data, values)):
        compute_despite_losses(current(), set(), lacking, release=False)


def compute_pending() -> None:
    """Compute what is pending. What fails is left for the read that needs it."""
    _compute_all_that_succeed(list(this_thread.backlog.pending), release=True)


def _read(wanted: set[LazyValue]) -> None:
    """Compute `wanted` with the other pending values, or if that fails, without them."""
    backlog = this_thread.backlog
    needed = _uncomputed(wanted) if backlog.abandoned or backlog.skipped else []
    if needed:
        backlog.abandoned.difference_update(needed)
    others = [value for value in list(backlog.pending) if value not in wanted]
    if others:
        others = _worth_computing(others)
    failure = _try_once(wanted, others, release=True) if others else None
    if others and failure is None:
        return
    if isinstance(failure, _TOO_SLOW):
        _abandon(others)
    elif isinstance(failure, _TRANSIENT):
        backlog.skipped.update(others)
    # Holding these keeps them on the server, or a loop would compute them again at every read.
    held = [Handle(value) for value in needed if value in backlog.skipped]
    try:
        compute_despite_losses(current(), wanted, (), release=not others)
    except OpwireError as error:
        if isinstance(error, _TOO_SLOW) or (len(wanted) == 1 and not isinstance(error, _TRANSIENT)):
            _abandon(wanted)
        raise
    finally:
        del held
    if needed:
        backlog.skipped.difference_update(needed)
    if others and not isinstance(failure, _TRANSIENT):
        _compute_all_that_succeed(others)


def _data(value: LazyValue) -> Array:
    if (array := handed_over(value)) is not None:
        return array
    if value.array is None and isinstance(value, FileValue):
        return value.read()
    array = value.make() if isinstance(value, Generated) else value.array
    assert array is not None
    return array


def _try_once(
    wanted: set[LazyValue], others: Sequence[LazyValue], release: bool
) -> OpwireError | None:
    """Compute values that no read needs, with one try and a short timeout. Give any failure."""
    try:
        with assigned(IS_OPTIONAL, True):
            compute_despite_losses(current(), wanted, others, release)
    except OpwireError as error:
        return error.with_traceback(None)
    return None


def _compute_all_that_succeed(values: list[LazyValue], release: bool = False) -> None:
    """Bisect to find and abandon the values that fail. A slow or absent server ends the search."""
    groups = [values]
    while groups:
        group = _worth_computing(groups.pop())
        failure = _try_once(set(), group, release) if group else None
        release = False
        if isinstance(failure, _TRANSIENT):
            return
        if isinstance(failure, _TOO_SLOW):
            _abandon(values)
        elif failure and len(group) == 1:
            _abandon(group)
        elif failure:
            groups += group[len(group) // 2 :], group[: len(group) // 2]


def _abandon(values: Collection[LazyValue]) -> None:
    backlog = this_thread.backlog
    for value in filter(_lacks_data, values):
        backlog.abandoned.add(value)
        backlog.skipped.add(value)
        value.backlog.pending.pop(value, None)


def _worth_computing(values: list[LazyValue]) -> list[LazyValue]:
    """The values that lack data, and depend on nothing abandoned. The others stop being pending."""
    blocked: set[LazyValue] = set()
    if abandoned := this_thread.backlog.abandoned:
        for value in _uncomputed(values, abandoned):
            if value in abandoned or not blocked.isdisjoint(value.args):
                blocked.add(value)
        _abandon(blocked.intersection(values))
    worthy = []
    for value in values:
        if _lacks_data(value) and value not in blocked:
            worthy.append(value)
        else:
            value.backlog.pending.pop(value, None)
    return worthy


def _uncomputed(values: Collection[LazyValue], ends: Container[LazyValue] = ()) -> list[LazyValue]:
    """What is still to be computed for these values, back to any that is among `ends`."""
    return toposort(values, lambda value: () if value in ends else value.args, _lacks_data)


def _lacks_data(value: LazyValue) -> bool:
    return value.array is None and value.stored is None and not isinstance(value, _LOCAL)
