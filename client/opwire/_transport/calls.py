"""A call: what a transport is asked to do, and how long it may take."""

import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol

from opwire_core import ops, requests
from opwire_core.calls import TemplateTable, read_call
from opwire_core.dtypes import Array
from opwire_core.errors import DeadlineExceededError
from opwire_core.graph import TensorType
from opwire_core.program import StoredId
from opwire_core.requests import Document, Request

StoredTypes = Callable[[list[StoredId]], Sequence[TensorType]]
Topic = Literal["info", "ops"]
"""What an engine can say of itself, as at `/v1/info` and `/v1/ops`."""


class Holdings(NamedTuple):
    """What an engine has of one caller's, which some bodies refer to."""

    stored_types: StoredTypes
    templates: TemplateTable


class Route(NamedTuple):
    method: str
    path: str
    result_field: str | None
    """The field that the reply must have, or None if the reply has no body."""
    read: Callable[[Document, Holdings], Request]
    """Parses a body as the server does on this route. The embedded transport calls it."""


class Pattern(NamedTuple):
    """Calls that are alike but for the data in their arrays, and that don't use the store."""

    route: Route
    names: tuple[str, ...]
    """The name of each value that such a call is given."""
    fixed: Document
    """The other fields of its body, and those that are sent in place of a value."""
    values_field: str | None = None
    """The field that has the values by name. None if the body itself has them."""

    def body(self, values: Sequence[Any]) -> Document:
        named = dict(zip(self.names, values, strict=True))
        return ({self.values_field: named} if self.values_field else named) | self.fixed


PROGRAMS = Route("POST", "/v1/programs", "outputs", lambda body, _: requests.read_program(body))
CALLS = Route("POST", "/v1/calls", "outputs", lambda body, held: read_call(held.templates, body))


def op_route(op: str, is_backward: bool = False) -> Route:
    """The server may have ops that this client lacks, so any identifier passes.

    Any other name is refused here, and never reaches a URL.
    """
    is_plain = isinstance(op, str) and op.isascii() and op.isidentifier()
    return _op_route(op if is_plain else ops.lookup(op).name, is_backward)


@lru_cache(maxsize=256)
def _op_route(op: str, is_backward: bool) -> Route:
    def backward(body: Document, held: Holdings) -> Request:
        return requests.read_backward(op, body, held.stored_types)

    if is_backward:
        return Route("POST", f"/v1/ops/{op}/backward", "grads", backward)
    return Route("POST", f"/v1/ops/{op}", "out", lambda body, _: requests.read_forward(op, body))


def put_route(id: str) -> Route:
    return Route("PUT", f"/v1/tensors/{id}", None, lambda body, _: requests.read_put(id, body))


def get_route(id: str) -> Route:
    return Route("GET", f"/v1/tensors/{id}", "tensor", lambda *_: requests.read_get(id))


def delete_route(id: str) -> Route:
    return Route("DELETE", f"/v1/tensors/{id}", None, lambda *_: requests.read_delete(id))


CANCELLATION: ContextVar[threading.Event | None] = ContextVar("cancellation", default=None)
"""An event that another thread sets to cancel the calls that are made in this context."""


class Timed(NamedTuple):
    """A request that has just ended, with its retries, whether or not it succeeded."""

    name: str
    started: float
    """By `time.perf_counter`."""
    phases: dict[str, float]
    """The seconds that the engine gave to each phase."""
    sent: int = 0
    received: int = 0


ON_REQUEST: ContextVar[Callable[[Timed], None] | None] = ContextVar("on_request", default=None)
"""A profile sets this, to be told of each request that is made in its context."""


class Clock(NamedTuple):
    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], object] = time.sleep


class Deadline:
    """The time that one call has, retries included."""

    def __init__(self, timeout: float | None, clock: Clock, may_retry: bool = True) -> None:
        self.may_retry = may_retry
        self._cancelled = CANCELLATION.get()
        self.timeout, self._clock, self._start = timeout, clock, clock.now()

    def remaining(self) -> float | None:
        """The seconds left, if they are limited. Raises if there are none."""
        if self._cancelled and self._cancelled.is_set():
            raise DeadlineExceededError("the call was cancelled")
        if self.timeout is None:
            return None
        left = self._start + self.timeout - self._clock.now()
        if left <= 0:
            raise self.exceeded()
        return left

    def check(self) -> None:
        if self._cancelled or self.timeout:
            self.remaining()

    def exceeded(self) -> DeadlineExceededError:
        return DeadlineExceededError(f"no result within the client's timeout of {self.timeout} s")

    def sleep(self, seconds: float) -> None:
        (self._cancelled.wait if self._cancelled else self._clock.sleep)(seconds)


Repeat = Callable[[Sequence[Any], Deadline], Document]
"""Sends a call of a known `Pattern`, given its values."""


class Transport(Protocol):
    """Carries calls to an engine, in this process or another. Safe for threads and forks."""

    def send(self, route: Route, body: Document | None, deadline: Deadline) -> Document: ...

    def repeat(self, pattern: Pattern) -> Repeat: ...

    def describe(self, topic: Topic, deadline: Deadline) -> dict[str, Any]: ...

    def copy(self, array: Array) -> Array:
        """A row-major copy of a result, made in this process."""

    def close(self) -> None: ...
