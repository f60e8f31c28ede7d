"""Running calls in this process, through the same readers and the same engine as a server."""

import os
import threading
import time
from collections.abc import Sequence
from typing import Any, cast

from opwire._transport.calls import (
    ON_REQUEST,
    Deadline,
    Holdings,
    Pattern,
    Repeat,
    Route,
    Timed,
    Topic,
)
from opwire_core.calls import TABLE_BYTES, ParsedTemplate
from opwire_core.catalog import describe_ops
from opwire_core.dtypes import Array
from opwire_core.errors import InvalidArgumentError, show
from opwire_core.forks import at_fork
from opwire_core.recycling import CLIENT_MEMORY
from opwire_core.requests import Document, Reply
from opwire_core.wire.timing import Stopwatch
from opwire_kernels.cpu import CpuBackend
from opwire_kernels.devices import open_devices
from opwire_kernels.engine import Engine
from opwire_kernels.job import Job, JobFunction
from opwire_kernels.lru import Lru

_engine: Engine | None = None
_templates: Lru[ParsedTemplate] = Lru(TABLE_BYTES)
_lock = threading.Lock()


def _shared_engine() -> Engine:
    """One engine serves every embedded client, so they share its threads, plans and store."""
    global _engine
    with _lock:
        if _engine is None:
            threads = os.environ.get("OPWIRE_THREADS", "").strip()
            if threads and not (threads.isdecimal() and int(threads)):
                raise InvalidArgumentError(
                    f"OPWIRE_THREADS: expected 1 or more, got {show(threads)}"
                )
            devices = open_devices("auto", int(threads) if threads else None, CLIENT_MEMORY)
            _engine = Engine(devices.backends)
        return _engine


def _forget_engine() -> None:
    """In a forked child, any of the engine's locks may be held by a thread that is not there."""
    global _engine, _templates, _lock
    _engine, _templates, _lock = None, Lru(TABLE_BYTES), threading.Lock()


at_fork(after_in_child=_forget_engine)


def _prepare(engine: Engine, route: Route, body: Document) -> tuple[Job, Reply]:
    request = route.read(body, Holdings(engine.stored_types, _templates))
    job = engine.prepare(request.program)
    if job.executable.successor:
        job.executable.backend.meanwhile(job.executable.plan_ahead)
    return job, request.reply


class Embedded:
    def send(self, route: Route, body: Document | None, deadline: Deadline) -> Document:
        engine, started, watch = _engine or _shared_engine(), time.perf_counter(), None
        if on_request := ON_REQUEST.get():
            watch = Stopwatch()
        try:
            job, reply = _prepare(engine, route, body or {})
            if watch:
                watch.lap("plan")
                job.executable.compiled(deadline.check)
                watch.lap("compile")
            return reply(job.run(deadline.check))
        finally:
            if on_request and watch:
                watch.lap("run" if watch.seconds["compile"] else "plan")
                on_request(Timed(f"{route.method} {route.path}", started, watch.seconds))

    def repeat(self, pattern: Pattern) -> Repeat:
        prepared: dict[Engine | None, tuple[JobFunction, Reply]] = {}  # A fork gets a new engine.

        def send(values: Sequence[Any], deadline: Deadline) -> Document:
            if ON_REQUEST.get():
                return self.send(pattern.route, pattern.body(values), deadline)
            if (known := prepared.get(_engine)) is None:
                engine = _shared_engine()
                job, reply = _prepare(engine, pattern.route, pattern.body(values))
                known = prepared[engine] = job.as_function(pattern.names, deadline.check), reply
            run, reply = known
            outputs = run(values, deadline.check)
            return outputs if reply is dict else reply(outputs)  # `dict` would only copy them

        return send

    def describe(self, topic: Topic, deadline: Deadline) -> dict[str, Any]:
        return _shared_engine().info() if topic == "info" else describe_ops()

    def copy(self, array: Array) -> Array:
        return (cast(CpuBackend, _engine.backends[-1]) if _engine else CLIENT_MEMORY).copy(array)

    def close(self) -> None:
        """The engine outlives its clients."""
