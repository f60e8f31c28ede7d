"""The way of every request that computes: admit, decode, plan, run, encode."""

from functools import partial

from opwire_core.errors import OutOfMemoryError, OverloadedError
from opwire_core.program import ParsedProgram
from opwire_kernels.engine import Engine
from opwire_kernels.job import Job
from opwire_service.serving import footprints
from opwire_service.serving.admission import Admission, Ticket
from opwire_service.serving.bodies import Body
from opwire_service.serving.callers import Caller
from opwire_service.serving.formats import Decoded, Format, Reply
from opwire_service.serving.stopping import RequestThreads, Stop
from opwire_service.settings import Settings

QUICK_TEXT = 16 << 10
"""Bytes of JSON below which parsing is too quick to be worth a thread."""
QUICK_NUMBERS = 4 << 10
"""The same, for the numbers in a JSON reply."""
SPARE_THREADS = 2
"""So that small requests get past long ones that fill every core."""


class Pipeline:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine, self.settings = engine, settings
        self.admission = Admission(settings.threads + settings.max_queue, settings.max_memory)
        self.threads = RequestThreads(settings.threads + SPARE_THREADS)

    def check_ready(self) -> None:
        """Raise if a balancer should send its work elsewhere. Being busy is no reason."""
        self.admission.check_open()
        for backend in self.engine.backends:
            if not backend.healthy:
                raise OverloadedError(f"{backend.device} has failed; the server needs a restart")

    async def serve(self, caller: Caller, format: Format) -> Reply:
        """The reply, which counts against the limits until it is closed. Raises `OpwireError`."""
        ticket, reply = self.admission.enter(), None
        try:
            reply = await _RequestInHand(self, caller, format, ticket).reply()
            ticket.shrink(reply.size)
            reply.when_gone = ticket.release
            return reply
        except MemoryError:
            raise OutOfMemoryError("the host has no room for this request just now") from None
        finally:
            if reply is None:
                ticket.release()


class _RequestInHand:
    """One request. Each step has its memory set aside before it begins.

    Tiny work stays on the event loop. All else leaves it, so that probes answer under load.
    """

    def __init__(self, pipeline: Pipeline, caller: Caller, format: Format, ticket: Ticket) -> None:
        self._engine, self._threads = pipeline.engine, pipeline.threads
        self._caller, self._format, self._ticket = caller, format, ticket
        self._stop = Stop(pipeline.settings.timeout)
        self._body = Body(caller, pipeline.settings, ticket, self._stop)

    async def reply(self) -> Reply:
        request, buffers, check_filled = await self._decode()
        job = await self._plan(request.program)
        fetched = dict(zip(request.program.fetch, job.fetched_types, strict=True))
        numbers = footprints.json_numbers(self._format.written_as_json(fetched))
        await self._admit(job, numbers)  # before the data is read, so a refusal is quick
        self._stop.check()
        await self._body.read_into(buffers)

        def finish() -> Reply:
            check_filled()
            return self._format.encode(request.reply(job.run(self._stop.check)))

        if job.is_instant and numbers < QUICK_NUMBERS:
            return finish()
        return await self._threads.run(finish, self._stop, self._caller)

    async def _decode(self) -> Decoded:
        text = await self._format.read_text(self._body)
        await self._ticket.hold(footprints.of_parsing(text), "parsing this JSON")
        decode = partial(self._format.decode, text, self._body)
        return decode() if len(text) < QUICK_TEXT else await self._threads.run(decode, self._stop)

    async def _plan(self, program: ParsedProgram) -> Job:
        owner = self._caller.owner
        if job := self._engine.prepare(program, owner, if_planned=True):
            return job
        await self._ticket.hold(self._ticket.held, "planning", footprints.of_planning(program))
        return await self._threads.run(lambda: self._engine.prepare(program, owner), self._stop)

    async def _admit(self, job: Job, numbers: int) -> None:
        # Stored inputs and the plan count too: if they are evicted, this request keeps them alive.
        stored = sum(each.type.nbytes for each in job.stored.values())
        reading = footprints.of_reading(self._body.remaining)
        await self._ticket.hold(
            job.peak_bytes + footprints.of_writing(numbers),
            "the work with its reply in JSON",
            extra=stored + reading + job.executable.nbytes,
        )
