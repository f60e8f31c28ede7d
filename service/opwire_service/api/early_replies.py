"""Letting a caller hear a refusal that comes while it is still sending."""

import asyncio
import math
import time
from collections import deque
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opwire_service.serving.admission import PATIENCE

LINGER = 10.0
"""Seconds for which the rest of a refused body is read and dropped."""
CROWD = 8
"""More uploads than this that get 503 within a second are a crowd, and are drained slowly."""
CROWD_READ_INTERVAL = 0.002
"""Seconds between reads, for all of a crowd together. That drains about 128 MiB a second."""


class EarlyReplies:
    """Sends a refusal at once, but closes the connection only when the upload has ended.

    Closing a socket with unread data resets it, and most clients then report that, not the reply.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._turned_away = deque([-math.inf], CROWD)
        self._lingering = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread = scope["type"] == "http" and any(
            name == b"transfer-encoding" or (name == b"content-length" and value != b"0")
            for name, value in scope["headers"]
        )
        if not unread:
            await self._app(scope, receive, send)
            return
        started, in_crowd, lingering = time.monotonic(), False, False

        async def watch_receive() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def linger_send(message: Message) -> None:
            nonlocal in_crowd, lingering
            if unread and message["type"] == "http.response.start":
                in_crowd = message["status"] == 503 and self._turn_away()
                if in_crowd:  # this slows callers that ignore Retry-After
                    await asyncio.sleep(started + PATIENCE - time.monotonic())
                message = {**message, "headers": [*message["headers"], (b"connection", b"close")]}
            elif unread and not message.get("more_body", False):
                lingering, message = True, {**message, "more_body": True}
            await send(message)

        await self._app(scope, watch_receive, linger_send)
        if lingering:  # only now, when the request has let go of all that it held
            await self._linger(receive, in_crowd)
            await send({"type": "http.response.body"})

    def _turn_away(self) -> bool:
        """Count one more 503, and tell whether it is one of a crowd."""
        earliest, now = self._turned_away[0], time.monotonic()
        self._turned_away.append(now)
        return now - earliest < 1

    async def _linger(self, receive: Receive, slowly: bool) -> None:
        self._lingering += slowly
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(LINGER):
                    while (await receive()).get("more_body", False):
                        if slowly:
                            await asyncio.sleep(CROWD_READ_INTERVAL * self._lingering)
        finally:
            self._lingering -= slowly
