"""Computing tensors, on a read or when too much is pending, and finding the op that failed."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from opwire._captures import TRACING_FOR
from opwire._graph.on_host import check_indices
from opwire._graph.static_graph import BUILDING, bind
from opwire._graph.tape import Handle
from opwire._graph.traversal import is_variable, toposort
from opwire._graph.values import LazyValue, next_serial, this_thread
from opwire._residency.connection import HASHES_UPLOADS, copy_out
from opwire._residency.hand_over import FOR_CALLER, may_hand_over
from opwire._residency.materialize import compute, compute_pending, materialize
from opwire._tensor import undo
from opwire_core.contexts import assigned
from opwire_core.dtypes import Array
from opwire_core.errors import DivisionByZeroError, IndexOutOfRangeError, OpwireError

MAX_PENDING_OPS = 1 << 17
"""The most ops that wait for a read. A training step of 60 layers records about 20,000."""
MAX_PENDING_UPLOADS = 64 << 20
"""The most bytes of data that pending work may keep alive after their tensors are gone."""

_BAD_DATA = DivisionByZeroError, IndexOutOfRangeError
_MAX_FAULTS = 8
"""The most ops that one failed read looks for. Each search takes a few requests."""


def read(values: Sequence[LazyValue]) -> list[Array]:
    """The data of these values, in arrays that must not be changed.

    If an op fails on its data, the writes in place that depend on it are undone.
    """
    if any(map(is_variable, values)):
        values = bind(values)
    had_data = all(value.array is not None for value in values)
    try:
        arrays = materialize(values)
    except _BAD_DATA as error:
        failure: OpwireError = error
    else:
        if not had_data:
            undo.settle()
            if not this_thread.backlog.pending:
                _schedule_check(0, 0)
        return arrays
    faults = _find_faults(values, failure)
    undo.roll_back(lambda written: _with_dependents(_uncomputed(written), faults))
    for value, its_error in faults.items():
        failure = _quoting_ids(value) or its_error
        failure = value.site.locate(failure) if value.site else failure
        break
    raise failure.with_traceback(None)


def read_for_caller(values: Sequence[LazyValue]) -> list[Array]:
    """As `read`, in arrays that the caller may change: each is handed over, or else a copy."""
    handed: dict[LazyValue, Array | None] = dict.fromkeys(filter(may_hand_over, values))
    with assigned(FOR_CALLER, handed):
        arrays = zip(values, read(values), strict=True)
    return [
        array if handed.pop(value, None) is array else copy_out(array) for value, array in arrays
    ]


def read_in_one_request(values: Sequence[LazyValue]) -> list[Array]:
    """As `read`, for operands that come with each call, so that no server has them."""
    with assigned(HASHES_UPLOADS, False):
        return read(values)


def limit_pending() -> None:
    """Compute the pending work if it has grown large. Otherwise, set when to look again."""
    backlog = this_thread.backlog
    if next_serial() < backlog.measure_at:
        return
    _schedule_check(0, 0)
    if TRACING_FOR.get() or BUILDING.stand_ins is not None:
        return
    abandoned = set(backlog.abandoned)
    behind = toposort(
        [*backlog.pending, *undo.kept_values()],
        lambda value: () if undo.is_computed(value) else value.args,
        lambda value: value not in abandoned and not value.type.is_variable,
    )
    ops = sum(not undo.is_computed(value) for value in behind)
    uploads = sum(x.array.nbytes for x in behind if x.array is not None and not x.handles)
    del behind
    if ops < MAX_PENDING_OPS and uploads < MAX_PENDING_UPLOADS:
        _schedule_check(ops, uploads)
    else:
        compute_pending()
        undo.settle()


def _schedule_check(ops: int, uploads: int) -> None:
    """Set when `limit_pending` next checks, given the ops and bytes that are pending now.

    A check walks the graph, so it waits for a fraction of each limit at least.
    """
    backlog = this_thread.backlog
    backlog.measure_at = next_serial() + max(MAX_PENDING_OPS - ops, MAX_PENDING_OPS // 4)
    backlog.upload_allowance = max(MAX_PENDING_UPLOADS - uploads, MAX_PENDING_UPLOADS // 16)


def _find_faults(values: Sequence[LazyValue], error: OpwireError) -> dict[LazyValue, OpwireError]:
    """The ops behind `values` that fail by themselves, earliest first, found by bisection."""
    order = _uncomputed(values)
    suspects = [value for value in order if value.op and value.op.can_fail]
    if len({value.site or value for value in suspects}) == 1:
        return {suspects[0]: error}
    faults: dict[LazyValue, OpwireError] = {}
    groups, failed = _halves(suspects), set[LazyValue]()
    while groups and len(faults) < _MAX_FAULTS:
        group = [Handle(value) for value in groups.pop() if value not in failed]
        try:
            compute([each.value for each in group])
        except _BAD_DATA as found:
            if len(group) > 1:
                groups += _halves([each.value for each in group])
            else:
                faults[group[0].value] = found.with_traceback(None)
                failed = _with_dependents(order, faults)
        except OpwireError:
            break  # The server is gone or slow. The next read looks for the rest.
    return faults


def _quoting_ids(fault: LazyValue) -> OpwireError | None:
    """The client's error for an op that looks up ids. The server's misquotes a negative one."""
    if fault.op and any(check.least == 0 for check in fault.op.indices):
        operands = (arg for arg in fault.args if isinstance(arg, LazyValue))
        with suppress(OpwireError):
            materialize([each for each in operands if not each.type.dtype.inexact])
        try:
            check_indices(fault.op, fault.args)
        except IndexOutOfRangeError as error:
            return error
    return None


def _halves(values: list[LazyValue]) -> list[list[LazyValue]]:
    """The later half, and then the earlier, for a stack."""
    return [values[len(values) // 2 :], values[: len(values) // 2]]


def _with_dependents(order: Iterable[LazyValue], faults: Iterable[LazyValue]) -> set[LazyValue]:
    """The faults, their gradients, which read the same indices, and all that is made of those."""
    failed = set(faults)
    sites = {value.site for value in failed if value.site}
    for value in order:
        is_gradient = value.site in sites and value.op and value.op.can_fail
        if is_gradient or not failed.isdisjoint(value.args):
            failed.add(value)
    return failed


def _uncomputed(values: Iterable[LazyValue]) -> list[LazyValue]:
    return toposort(values, lambda value: value.args, lambda value: not undo.is_computed(value))
