"""Letting a caller hear a refusal that comes while it is still sending."""

import asyncio
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

LINGER = 10.0
"""Seconds for which the rest of a refused body is read and dropped."""
CROWD = 4
"""With more refused uploads than this under way, the server spends as little as it can on each."""
MOMENT = 0.5


class EarlyReplies:
    """Sends such a reply at once, but closes the connection only when the caller has finished.

    Closing a socket with unread data resets it, and most clients then report that, not the reply.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._lingering = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread = scope["type"] == "http" and any(
            name == b"transfer-encoding" or (name == b"content-length" and value != b"0")
            for name, value in scope["headers"]
        )
        if not unread:
            await self._app(scope, receive, send)
            return
        status, lingering = 0, False

        async def watch_receive() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def linger_send(message: Message) -> None:
            nonlocal status, lingering
            if unread and message["type"] == "http.response.start":
                status = message["status"]
                if self._is_crowded(status):  # this slows callers that ignore Retry-After
                    await asyncio.sleep(MOMENT)
                message = {**message, "headers": [*message["headers"], (b"connection", b"close")]}
            elif unread and not message.get("more_body", False):
                lingering, message = True, {**message, "more_body": True}
            await send(message)

        await self._app(scope, watch_receive, linger_send)
        if lingering:  # only now, when the request has let go of all that it held
            await self._linger(receive, status)
            await send({"type": "http.response.body"})

    def _is_crowded(self, status: int) -> bool:
        return status == 503 and self._lingering > CROWD

    async def _linger(self, receive: Receive, status: int) -> None:
        """Drop the rest of the body, unless so many are turned away that it would crowd out work.

        Then the caller only gets a moment to read the reply before the reset. Most look for one
        when their upload fails, and the others take a reset as they take a 503.
        """
        self._lingering += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(LINGER):
                    while (await receive()).get("more_body", False):
                        if self._is_crowded(status):
                            await asyncio.sleep(MOMENT)
                            break
        finally:
            self._lingering -= 1
