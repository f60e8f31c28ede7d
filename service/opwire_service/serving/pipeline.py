"""The way of every request that computes: admit, decode, plan, run, encode."""

import asyncio
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import TypeVar

from opwire_core import pacing
from opwire_core.errors import LimitExceededError, OutOfMemoryError, OverloadedError
from opwire_core.program import ParsedProgram
from opwire_core.requests import Document
from opwire_core.wire.pieces import freed_in_pieces
from opwire_kernels.engine import Engine
from opwire_kernels.job import Job
from opwire_service.serving import allocator, footprints
from opwire_service.serving.admission import Admission, Ticket
from opwire_service.serving.bodies import Body
from opwire_service.serving.callers import Caller
from opwire_service.serving.formats import Decoded, Format, Reply
from opwire_service.serving.stopping import Stop
from opwire_service.serving.threads import RequestThreads
from opwire_service.settings import Settings

T = TypeVar("T")

QUICK_TEXT = 16 << 10
"""Bytes of JSON below which parsing is too quick to be worth a thread."""
QUICK_NUMBERS = 4 << 10
"""The same, for the numbers in a JSON reply."""
QUICK_TENSORS = 128
"""The same, for the tensors in any reply."""
QUICK_SURVEY = 1 << 20
"""The same, for the bytes of JSON that are only looked over."""
MANY_OBJECTS = 32 << 20
"""Bytes of Python objects that would take the garbage collector tens of milliseconds."""
PYTHON_THREADS = 2
"""Only one runs at a time anyway, and each makes the event loop wait longer for Python's lock."""


class Pipeline:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine, self.settings = engine, settings
        self.admission = Admission(settings.capacity, settings.max_memory)
        self.for_python = RequestThreads(PYTHON_THREADS, settings.capacity)
        self.for_jobs = RequestThreads(settings.threads + 1, settings.capacity)

    @property
    def waiting_for_threads(self) -> int:
        return self.for_python.waiting + self.for_jobs.waiting

    def check_ready(self) -> None:
        """Raise if a balancer should send its work elsewhere. Being busy is no reason."""
        self.admission.check_open()
        for backend in self.engine.backends:
            if not backend.healthy:
                raise OverloadedError(f"{backend.device} has failed; the server needs a restart")

    async def serve(self, caller: Caller, format: Format) -> Reply:
        """The reply, which counts against the limits until it is closed. Raises `OpwireError`."""
        stop = Stop(self.settings.timeout, caller)
        ticket, reply = self.admission.enter(caller.party, stop), None
        try:
            reply = await _RequestInHand(self, caller, format, ticket).reply()
            self._hand_over(reply, ticket, caller)
            return reply
        except MemoryError:
            raise OutOfMemoryError("the host has no room for this request just now") from None
        finally:
            if reply is None:
                ticket.release()

    def _hand_over(self, reply: Reply, ticket: Ticket, caller: Caller) -> None:
        size = reply.size

        def expect_read(count: int) -> None:
            ticket.due = time.monotonic() + self.settings.timeout * count / size

        self.admission.keep_for_reply(ticket, size)
        ticket.give_way = lambda reason: caller.hang_up()
        reply.when_written, reply.when_gone = expect_read, ticket.release


class _OutOfRoomError(Exception):
    """Planning has made more nodes than it has memory set aside for."""


class _RequestInHand:
    """One request. Each step has its memory set aside before it begins.

    Tiny work stays on the event loop. All else leaves it, so that probes answer under load.
    """

    def __init__(self, pipeline: Pipeline, caller: Caller, format: Format, ticket: Ticket) -> None:
        self._pipeline, self._engine = pipeline, pipeline.engine
        self._caller, self._format, self._ticket, self._stop = caller, format, ticket, ticket.stop
        self._body = Body(caller, pipeline.settings, ticket)

    async def reply(self) -> Reply:
        request, buffers, check_filled = await self._decode()
        job = await self._plan(request.program)
        fetched = dict(zip(request.program.fetch, job.fetched_types, strict=True))
        numbers = footprints.json_numbers(self._format.written_as_json(fetched))
        await self._admit(job, numbers)  # before the data is read, so a refusal is quick
        self._stop.check()
        await self._body.read_into(buffers)

        def run() -> Document:
            check_filled()
            return request.reply(job.run(pacing.check))

        if job.is_instant:
            document = run()
        else:
            document = await self._pipeline.for_jobs.run(run, self._ticket.party, self._stop)
        if numbers < QUICK_NUMBERS and len(fetched) < QUICK_TENSORS:
            return self._format.encode(document)
        # The store may have changed by now, so only the caller's leaving may still fail it.
        self._stop = Stop(self._pipeline.settings.timeout, self._caller)
        return await self._in_python(partial(self._format.encode, document))

    async def _in_python(self, work: Callable[[], T]) -> T:
        with allocator.many_objects() if self._ticket.held > MANY_OBJECTS else nullcontext():
            return await self._pipeline.for_python.run(work, self._ticket.party, self._stop)

    async def _decode(self) -> Decoded:
        text = await self._format.read_text(self._body)
        survey = partial(footprints.of_parsing, text)
        size = survey() if len(text) < QUICK_SURVEY else await self._in_python(survey)
        await self._ticket.hold(size, "parsing this JSON")
        decode = partial(self._format.decode, text, self._body)
        if len(text) < QUICK_TEXT:
            return decode()
        return await self._in_python(freed_in_pieces()(decode))

    async def _plan(self, program: ParsedProgram) -> Job:
        """Planning that can't have more memory at once lets go of its nodes, and waits for it."""
        if job := self._engine.prepare(program, self._caller.owner, if_planned=True):
            return job
        parsed, room = self._ticket.held, footprints.of_planning(program)
        loop = asyncio.get_running_loop()
        while True:
            await self._ticket.hold(parsed, "planning", room)
            plan = partial(self._plan_within, self._ticket.held - parsed, program, loop)
            if job := await self._in_python(plan):
                return job
            if self._ticket.held == self._pipeline.admission.memory:
                raise LimitExceededError.past(
                    "max_memory",
                    f"planning this program needs more than the limit of {self._ticket.held} bytes",
                    "split the program",
                )
            room = 2 * self._ticket.held - parsed

    def _plan_within(
        self, room: int, program: ParsedProgram, loop: asyncio.AbstractEventLoop
    ) -> Job | None:
        def count(size: int) -> None:
            nonlocal room
            room -= size
            if room < 0:
                room += asyncio.run_coroutine_threadsafe(self._ticket.double(), loop).result()
            if room < 0:
                raise _OutOfRoomError
            pacing.check()

        with suppress(_OutOfRoomError), pacing.counted_by(count):
            return self._engine.prepare(program, self._caller.owner)
        return None

    async def _admit(self, job: Job, numbers: int) -> None:
        # Stored inputs and the plan count too: if they are evicted, this request keeps them alive.
        stored = sum(each.type.nbytes for each in job.stored.values())
        reading = footprints.of_reading(self._body.remaining)
        await self._ticket.hold(
            job.peak_bytes + footprints.of_writing(numbers),
            "the work with its reply in JSON",
            extra=stored + reading + job.executable.nbytes,
        )
