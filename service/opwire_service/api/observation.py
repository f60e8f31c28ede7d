"""What each request leaves behind: an ID, a line in the log, and its counts."""

import asyncio
import errno
import random
import re
import time
import traceback
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opwire_core.errors import OpwireError, OverloadedError
from opwire_core.ops import OPS
from opwire_service.api.keys import owner_of
from opwire_service.api.problems import code_of, problem_response
from opwire_service.api.scopes import address_of
from opwire_service.api.v2.models import MODELS
from opwire_service.telemetry import logs
from opwire_service.telemetry.metrics import Metrics

RECORD_DELAY = 0.05
"""Seconds for which requests are gathered. Recording each alone slows a small one by a tenth."""

_ID_HEADER = b"x-request-id"
_PLAIN_ID = re.compile(rb"[A-Za-z0-9_.:-]{1,128}")
_POLLED = frozenset({"/healthz", "/readyz", "/metrics", "/v2/health/live", "/v2/health/ready"})
"""Machines ask for these all day, so only their failures are logged."""


class _Ended(NamedTuple):
    scope: Scope
    id: str
    at: float
    status: int
    seconds: float
    received: int
    sent: int

    @property
    def is_worth_logging(self) -> bool:
        return self.status >= 400 or self.scope["path"] not in _POLLED

    def for_log(self) -> dict[str, object]:
        scope = self.scope
        return {
            "time": datetime.fromtimestamp(self.at, UTC),
            "level": "error" if self.status == 500 else "info",
            "event": "request",
            "request_id": self.id,
            "method": scope["method"],
            "path": scope["path"][:200],
            "status": self.status,
            "code": code_of(scope),
            "seconds": round(self.seconds, 6),
            "received_bytes": self.received,
            "sent_bytes": self.sent,
            "key": int(owner) if (owner := owner_of(scope)) else None,
            "client": address_of(scope) or None,
        }


class Observed:
    def __init__(self, app: ASGIApp, metrics: Metrics, routes: Sequence[BaseRoute]) -> None:
        self._app, self._metrics = app, metrics
        self._patterns: dict[object, str] = {
            route.endpoint: route.path_format
            for route in reversed(routes)
            if isinstance(route, Route)
        }
        self._ended: list[_Ended] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            self._record()  # the server is stopping, so record what is left
            return
        started, path, id = time.perf_counter(), scope["path"], _request_id(scope)
        status = received = sent = 0
        if path == "/metrics":
            self._record()

        async def count_receive() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            return message

        async def count_send(message: Message) -> None:
            nonlocal status, sent
            if message["type"] == "http.response.start":
                status = message["status"]
                message = {**message, "headers": [*message["headers"], (_ID_HEADER, id.encode())]}
            sent += len(message.get("body", b""))
            await send(message)

        try:
            await self._app(scope, count_receive, count_send)
        except Exception as fault:
            error = _explain(fault, id)
            if not status:
                await problem_response(error, path)(scope, receive, count_send)

        seconds = time.perf_counter() - started
        self._ended.append(_Ended(scope, id, time.time(), status, seconds, received, sent))
        if status == 500:
            self._record()
        elif len(self._ended) == 1:
            asyncio.get_running_loop().call_later(RECORD_DELAY, self._record)

    def _record(self) -> None:
        batch, self._ended = self._ended, []
        for scope, _, _, status, seconds, received, sent in batch:
            self._metrics.count(*self._labels(scope), status, seconds, received, sent)
        logs.write(ended.for_log() for ended in batch if ended.is_worth_logging)

    def _labels(self, scope: Scope) -> tuple[str, str]:
        """The route's pattern and the op. Each is empty unless it is one of ours."""
        route, given = self._patterns.get(scope.get("endpoint"), ""), scope.get("path_params", {})
        if route.startswith("/v2/") and (model := MODELS.get(given.get("name"))):
            return route, model.op.name
        return route, given["op"] if given.get("op") in OPS else ""


def _explain(fault: Exception, id: str) -> OpwireError:
    if isinstance(fault, OSError) and fault.errno in (errno.EMFILE, errno.ENFILE):
        return OverloadedError("the server is at its limit on open files; try again shortly")
    logs.log("error", "bug", request_id=id, traceback=traceback.format_exc())
    return OpwireError(f"opwire has a bug ({type(fault).__name__}); see {id} in the server's log")


def _request_id(scope: Scope) -> str:
    """The caller's or a proxy's, if it is plain enough to repeat. Else a new one."""
    for name, value in scope["headers"]:
        if name == _ID_HEADER and _PLAIN_ID.fullmatch(value):
            return str(value, "ascii")
    return random.randbytes(8).hex()  # it is no secret, so spare the system call
