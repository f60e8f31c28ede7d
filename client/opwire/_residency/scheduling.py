"""Cutting a read's tasks into as few programs as the server's limits allow."""

import sys
import time
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from operator import attrgetter

from opwire._graph.server_copies import INLINE_BYTES
from opwire._graph.values import LazyValue, this_thread
from opwire._residency.connection import IS_OPTIONAL, Connection, Limits
from opwire._residency.history import Call
from opwire._residency.placement import Placement
from opwire._residency.programs import FEW_TASKS, Program
from opwire._residency.snapshot import Snapshot
from opwire_core.errors import DeadlineExceededError, LimitExceededError, OpwireError

_steps_of, _device_of = attrgetter("op.steps"), attrgetter("type.device")


class Schedule:
    """One attempt at a snapshot's tasks. A program that the server refuses is split and sent again.

    Args:
        is_replay: Whether the tasks have each finished in time before.
    """

    def __init__(self, connection: Connection, snapshot: Snapshot, is_replay: bool = False) -> None:
        self._connection, self._snapshot, self._is_replay = connection, snapshot, is_replay
        self._tasks = snapshot.tasks
        self._limits = Limits() if self._is_tiny() else connection.limits
        self._placement = Placement(connection, snapshot, self._limits)
        computed = self._tasks[: snapshot.computed]
        self._steps = list(accumulate(map(len, map(_steps_of, computed)), initial=0))
        """The number of steps before each task that computes."""
        self._devices: list[str | None] = list(map(_device_of, computed))
        self._is_mixed = len(set(self._devices)) > 1
        if self._is_mixed:  # A program runs on one device, so None must be resolved to its name.
            self._devices = [each or connection.default_device for each in self._devices]

    def run(self) -> Call | None:
        """It gives the last call that left a result in the store."""
        tasks = self._tasks
        start, max_tasks = 0, len(tasks)
        while start < len(tasks):
            stop = self._end(start, min(start + max_tasks, len(tasks)))
            sent_at = time.monotonic()
            try:
                start = self._send(start, stop)
            except LimitExceededError as error:
                # Only the engine knows a program's peak memory, or this key's share of the store.
                self._connection.known_info = None
                if self._placement.room > 0 and error.limit == "store_size":
                    self._placement.room = -sys.maxsize
                elif stop - start > 1:
                    max_tasks = (stop - start) // 2
                else:
                    raise _located(error, tasks[start]) from None
            except DeadlineExceededError:
                if stop - start == 1 or not self._is_worth_splitting(time.monotonic() - sent_at):
                    raise
                max_tasks = (stop - start) // 2
        return self._placement.newest

    def _is_tiny(self) -> bool:
        """Whether to send the read without first asking the server for its limits."""
        snapshot = self._snapshot
        if self._connection.known_info or len(self._tasks) > FEW_TASKS:
            return False
        args = (x for each in snapshot.args.values() for x in each if isinstance(x, LazyValue))
        inputs = (value for value in args if value not in snapshot.args)
        return all(value.type.nbytes <= INLINE_BYTES for value in (*self._tasks, *inputs))

    def _is_worth_splitting(self, seconds: float) -> bool:
        """Whether to halve a program that has missed a deadline.

        The server's timeout is a limit like any other. The client's timeout stops new work, as the
        user asked, but not a replay, whose steps have each finished in time before.
        """
        is_clients_timeout = seconds >= self._connection.timeout
        may_go_on = not IS_OPTIONAL.get() and (self._is_replay or not is_clients_timeout)
        return may_go_on and self._connection.answers()

    def _end(self, start: int, stop: int) -> int:
        """Where a program from `start` must end, for its count of steps and its device."""
        steps, devices, computed = self._steps, self._devices, self._snapshot.computed
        if start >= computed:
            return min(stop, start + self._limits.max_steps)
        fitting = bisect_right(steps, steps[start] + self._limits.max_steps) - 1
        if fitting < computed:
            stop = min(stop, max(fitting, start + 1))
        if self._is_mixed:
            later = range(start, min(stop, computed))
            stop = next((at for at in later if devices[at] != devices[start]), stop)
        return stop

    def _send(self, start: int, stop: int) -> int:
        """Run the tasks from `start` to `stop`, or the first of them. It gives where it stopped."""
        snapshot, middle = self._snapshot, max(start, min(stop, self._snapshot.computed))
        values, generated = self._tasks[start:middle], snapshot.generated
        if generated and stop - start < len(self._tasks):
            used = {arg for value in values for arg in snapshot.args[value]}
            generated = [value for value in generated if value in used]
        program = Program(generated, values, snapshot.args, self._tasks[middle:stop])
        if program.is_new and start < (views := _views_that_start_caches(snapshot)) < stop:
            return self._send(start, views)
        steps = self._steps[middle] - self._steps[start] if values else 0
        steps += sum(map(len, map(_steps_of, generated)))
        if on_send := this_thread.backlog.on_send:
            on_send(values)
        try:
            self._placement.send(program, steps, stop, self._devices[start] if values else None)
        finally:
            if on_send:
                on_send(())
        return stop


def _views_that_start_caches(snapshot: Snapshot) -> int:
    """How many of the first tasks are views that an earlier read left, and that `concat` extends.

    A cache often starts as a view, such as the heads of a projection. With those views computed
    apart, a loop's first step is the same program as its later ones, and needs no plan of its own.
    """
    stored_at = max([value.origin.serial for value in snapshot.dropped if value.origin], default=0)
    tasks = snapshot.tasks[: snapshot.computed]
    older = {value for value in tasks if value.serial < stored_at}
    readers = [value for value in tasks[len(older) :] if not older.isdisjoint(snapshot.args[value])]
    are_views = _ops_in(older) <= {"reshape", "slice", "transpose"}
    return len(older) if are_views and _ops_in(readers) == {"concat"} else 0


def _ops_in(values: Iterable[LazyValue]) -> set[str]:
    return {step.op for value in values for step in _steps_of(value)}


def _located(error: OpwireError, value: LazyValue) -> OpwireError:
    return value.site.locate(error) if value.site else error
