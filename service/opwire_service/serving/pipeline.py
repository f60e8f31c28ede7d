"""The steps of every request that computes: admit, decode, plan, run, encode."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from functools import partial
from typing import TypeVar

import numpy as np

from opwire_core import content_ids, pacing
from opwire_core.calls import TABLE_BYTES, ParsedTemplate
from opwire_core.errors import LimitExceededError, OutOfMemoryError, OverloadedError
from opwire_core.program import ParsedProgram
from opwire_core.requests import Document
from opwire_core.wire.pieces import freed_in_pieces
from opwire_core.wire.timing import Stopwatch
from opwire_kernels.engine import Engine
from opwire_kernels.job import Job
from opwire_kernels.lru import Lru
from opwire_service.serving import allocator, footprints
from opwire_service.serving.admission import Admission
from opwire_service.serving.bodies import UNRESERVED_JSON, Body
from opwire_service.serving.callers import Caller
from opwire_service.serving.cancellation import Cancellation
from opwire_service.serving.formats import Decoded, Format, Reply
from opwire_service.serving.scheduler import Scheduler
from opwire_service.settings import Settings

T = TypeVar("T")

QUICK_TEXT = 16 << 10
"""Bytes of JSON below which parsing is too quick to be worth a thread."""
QUICK_NUMBERS = 4 << 10
"""The same, for the numbers in a JSON reply."""
QUICK_TENSORS = 128
"""The same, for the tensors in any reply."""
QUICK_SCAN = 1 << 20
"""The same, for the bytes of JSON that are only scanned, to estimate what parsing them takes."""
QUICK_JOB, QUICK_JOB_ALONE = 0.001, 0.01
"""The same, for the seconds of a job; and for that of a caller who has the server to itself.

Going to a thread and back adds about a tenth to such a job. While one runs on the event loop, any
new request waits for it.
"""
ALONE_AFTER = 1.0
"""The seconds for which no other connection must have sent work."""
MANY_OBJECTS = 32 << 20
"""Bytes of Python objects that would take the garbage collector tens of milliseconds."""
CHECK_EVERY = 16 << 10
"""The bytes of new nodes after which planning looks at its deadline and its turn."""
PYTHON_THREADS = 2
"""Threads for work that holds the GIL. Each one more makes the event loop wait longer for it."""


class Pipeline:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine, self.settings = engine, settings
        self.admission = Admission(settings.capacity, settings.max_memory, settings.host_memory)
        self.for_python = Scheduler(PYTHON_THREADS, settings.capacity)
        self.for_jobs = Scheduler(settings.threads + 1, settings.capacity)
        self.compute_seconds: defaultdict[str, float] = defaultdict(float)
        """The time that each owner's jobs have run for, less their waits and pauses."""
        self.templates: defaultdict[str, Lru[ParsedTemplate]] = defaultdict(
            partial(Lru, TABLE_BYTES)
        )
        """Each owner's templates."""
        self._last_connection: object = None
        self._last_switch = -math.inf

    def set_owners(self, owners: Collection[str]) -> None:
        """Drop the tensors and the templates of any other owner."""
        self.engine.store.set_owners(owners)
        for owner in self.templates.keys() - owners:
            del self.templates[owner]

    @property
    def queued(self) -> int:
        """The requests that wait for memory or a thread."""
        waiting = self.admission.pending, self.for_python.waiting, self.for_jobs.waiting
        return sum(map(len, waiting))

    def is_alone(self, caller: Caller) -> bool:
        """Whether all the work, now and of late, has come from this caller's connection."""
        is_latest = caller.connection is not None and caller.connection == self._last_connection
        is_only = is_latest and self.admission.in_flight == 1
        return is_only and time.monotonic() > self._last_switch + ALONE_AFTER

    def check_ready(self) -> None:
        """Raise if a balancer should send its work elsewhere. Being busy is no reason."""
        self.admission.check_open()
        for backend in self.engine.backends:
            if not backend.healthy:
                raise OverloadedError(f"{backend.device} has failed; the server needs a restart")

    async def serve(self, caller: Caller, format: Format) -> Reply:
        """The reply, which counts against the limits until it is closed. Raises `OpwireError`."""
        if caller.connection != self._last_connection:
            self._last_switch = time.monotonic() if self._last_connection else -math.inf
            self._last_connection = caller.connection
        try:
            return await _InFlight(self, caller, format).serve()
        except MemoryError:
            raise OutOfMemoryError("the host has no room for this request just now") from None


class _OverBudgetError(Exception):
    """Planning has made more nodes than it has memory set aside for."""


class _InFlight:
    """One request. Each step has its memory set aside before it begins.

    Tiny work stays on the event loop. All else leaves it, so that probes answer under load.
    """

    def __init__(self, pipeline: Pipeline, caller: Caller, format: Format) -> None:
        self._pipeline, self._engine = pipeline, pipeline.engine
        self._caller, self._format = caller, format
        self._cancellation = Cancellation(pipeline.settings.timeout, caller)
        self._watch = Stopwatch()
        self._memory = pipeline.admission.admit(caller.tenant, self._cancellation)
        self._plan_ahead: Callable[[], None] | None = None

    async def serve(self) -> Reply:
        try:
            reply = await self._reply()
        except BaseException:
            self._memory.release()
            raise
        finally:
            spent = self._watch.seconds
            self._pipeline.compute_seconds[self._caller.owner] += spent["compile"] + spent["run"]
        self._watch.lap("encode")
        reply.headers["Server-Timing"] = self._watch.header()
        memory, caller, size = self._memory, self._caller, reply.size
        timeout = self._pipeline.settings.timeout
        loop, plan_ahead = asyncio.get_running_loop(), self._plan_ahead

        def expect_read(count: int) -> None:
            memory.due = time.monotonic() + timeout * count / size

        def close() -> None:
            memory.release()
            if plan_ahead:  # while the caller records its next step
                loop.call_soon(plan_ahead)

        self._pipeline.admission.keep_for_reply(memory, size)
        memory.preempt = lambda reason: caller.abort()
        reply.on_write, reply.on_close = expect_read, close
        return reply

    async def _reply(self) -> Reply:
        self._body = Body(self._caller, self._pipeline.settings, self._memory)
        request, buffers, check_filled = await self._decode()
        self._watch.lap("decode")
        job = await self._plan(request.program)
        self._plan_ahead = job.executable.plan_ahead if job.executable.successor else None
        self._watch.lap("plan")
        fetched = dict(zip(request.program.fetch, job.fetched_types, strict=True))
        as_json = self._format.written_as_json(fetched)
        numbers = footprints.json_numbers(as_json) if as_json else 0
        await self._admit(job, numbers)  # before the data is read, so a refusal is quick
        self._cancellation.check()
        self._watch.lap("queue")
        await self._body.read_into(buffers)
        self._watch.lap("receive")

        has_claims = request.program.keep and content_ids.claimed(request.program)

        def run() -> Document:
            self._watch.lap("queue")
            check_filled()
            if has_claims:
                content_ids.check_claims(request.program)
                self._watch.lap("decode")
            if job.executable.last_duration == math.inf:  # else it is compiled
                self._timed("compile", job.executable.compiled)
            return request.reply(self._timed("run", job.run))

        is_quick = job.ends_within(QUICK_JOB) or (
            job.ends_within(QUICK_JOB_ALONE) and self._pipeline.is_alone(self._caller)
        )
        if is_quick and not has_claims:
            document = run()
        else:
            document = await self._pipeline.for_jobs.run(
                run, self._caller.tenant, self._cancellation
            )
        if numbers < QUICK_NUMBERS and len(fetched) < QUICK_TENSORS:
            return self._format.encode(document)
        # The job may have changed the store, so the request must not fail on its old deadline.
        self._cancellation = Cancellation(self._pipeline.settings.timeout, self._caller)
        return await self._in_python(partial(self._format.encode, document))

    def _timed(self, phase: str, step: Callable[[Callable[[], None]], T]) -> T:
        """The time for which the scheduler pauses a step counts as waiting."""
        before = self._cancellation.paused
        try:
            return step(pacing.check)
        finally:
            self._watch.lap(phase)
            if paused := self._cancellation.paused - before:
                self._watch.seconds[phase] -= paused
                self._watch.seconds["queue"] += paused

    async def _in_python(self, work: Callable[[], T]) -> T:
        with allocator.many_objects() if self._memory.host_bytes > MANY_OBJECTS else nullcontext():
            return await self._pipeline.for_python.run(
                work, self._caller.tenant, self._cancellation
            )

    async def _decode(self) -> Decoded:
        text = await self._format.read_text(self._body)
        self._watch.lap("receive")
        if len(text) > UNRESERVED_JSON:
            estimate = partial(footprints.of_parsing, text)
            size = estimate() if len(text) < QUICK_SCAN else await self._in_python(estimate)
            await self._memory.resize(size, "parsing this JSON")
        if len(text) < QUICK_TEXT:
            return self._format.decode(text, self._body)
        decode = partial(self._format.decode, text, self._body)
        return await self._in_python(freed_in_pieces()(decode))

    async def _plan(self, program: ParsedProgram) -> Job:
        """If planning runs out of reserved memory, it starts again once it is granted more."""
        if job := self._engine.prepare(program, self._caller.owner, if_planned=True):
            return job
        parsed, budget = self._memory.host_bytes, footprints.of_planning(program)
        loop = asyncio.get_running_loop()
        while True:
            await self._memory.resize(parsed, "planning", budget)
            plan = partial(self._plan_within, self._memory.host_bytes - parsed, program, loop)
            if job := await self._in_python(plan):
                return job
            if self._memory.held == self._pipeline.admission.memory:
                raise LimitExceededError.past(
                    "max_memory",
                    f"planning needs more than the limit of {self._memory.host_bytes} bytes",
                    "split the program",
                )
            budget = 2 * self._memory.host_bytes - parsed

    def _plan_within(
        self, budget: int, program: ParsedProgram, loop: asyncio.AbstractEventLoop
    ) -> Job | None:
        def count(size: int) -> None:
            nonlocal budget
            budget -= size
            if budget < 0:
                budget += asyncio.run_coroutine_threadsafe(self._memory.double(), loop).result()
            if budget < 0:
                raise _OverBudgetError
            if budget % CHECK_EVERY + size >= CHECK_EVERY:
                pacing.check()

        with suppress(_OverBudgetError), pacing.counted_by(count):
            return self._engine.prepare(program, self._caller.owner)
        return None

    async def _admit(self, job: Job, numbers: int) -> None:
        # Stored inputs and the plan count too: if they are evicted, this request keeps them alive.
        extra = footprints.of_reading(self._body.remaining) + job.executable.nbytes
        on_host, on_gpu = job.peak_bytes, 0
        if (backend := job.executable.backend).device != "cpu":
            uploads = [x for x in job.program.inputs.values() if isinstance(x, np.ndarray)]
            on_host = sum(x.nbytes for x in uploads) + sum(x.nbytes for x in job.fetched_types)
            on_gpu = max(job.peak_bytes - on_host, 0)
        for stored in job.stored.values():
            if stored.backend is backend and backend.device != "cpu":
                on_gpu += stored.type.nbytes
            else:
                extra += stored.type.nbytes
        need = on_host + footprints.of_writing(numbers)
        await self._memory.resize(need, "the work with its reply", extra, on_gpu)
