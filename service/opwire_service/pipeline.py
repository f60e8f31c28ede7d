"""The way of every request that computes: decode, check, plan, run, encode."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from opwire_core.requests import Document, Request
from opwire_core.wire import FRAME, JSON, frames, json_tensors
from opwire_kernels.engine import Engine
from opwire_kernels.job import Job
from opwire_service.bodies import Body
from opwire_service.replies import PiecesResponse, json_numbers, reply_format, request_format
from opwire_service.settings import Settings

T = TypeVar("T")

QUICK_TEXT = 16 << 10
QUICK_NUMBERS = 4 << 10


class Pipeline:
    """Tiny work stays on the event loop. All else leaves it, so that probes answer under load."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine, self.settings = engine, settings
        self._threads = ThreadPoolExecutor(thread_name_prefix="opwire-request")

    async def serve(self, http: HttpRequest, read: Callable[[Document], Request]) -> Response:
        """Answer a request that has a body, which `read` turns into a program."""
        body = Body(http, self.settings.max_body)
        if request_format(http.headers) == JSON:
            text = await body.read_json()
            request = await self._do(
                len(text) < QUICK_TEXT, lambda: read(json_tensors.decode(text))
            )
            return await self.answer(http, request)

        text = await body.read(frames.header_size(await body.read(frames.PREFIX), body.size))
        quick = len(text) < QUICK_TEXT
        frame = await self._do(quick, lambda: frames.Frame(text, body.remaining, body.room))
        request = await self._do(quick, lambda: read(frame.document))
        buffers = frame.buffers()
        job = await self._plan(http, request)  # before the data is read, so a refusal is quick
        await body.read_into(buffers)
        frame.check_filled()
        return await self._run(http, request, job)

    async def answer(self, http: HttpRequest, request: Request) -> Response:
        return await self._run(http, request, await self._plan(http, request))

    async def _plan(self, http: HttpRequest, request: Request) -> Job:
        job = self.engine.prepare(request.program, "", if_planned=True)
        job = job or await self._do(False, lambda: self.engine.prepare(request.program))
        if reply_format(http.headers) == JSON:
            json_numbers(job.fetched_types)
        return job

    async def _run(self, http: HttpRequest, request: Request, job: Job) -> Response:
        reply = request.reply(await self._do(job.is_instant, job.run))
        if not reply:
            return Response(status_code=204)
        if reply_format(http.headers) == FRAME:
            return PiecesResponse(frames.encode(reply), FRAME)
        quick = json_numbers(job.fetched_types) < QUICK_NUMBERS
        return PiecesResponse([await self._do(quick, lambda: json_tensors.encode(reply))], JSON)

    async def _do(self, quick: bool, work: Callable[[], T]) -> T:
        if quick:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)
