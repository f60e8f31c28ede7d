"""Letting a caller hear a refusal that comes while it is still sending."""

import asyncio
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

LINGER = 10.0
"""Seconds for which the rest of a refused body is read and dropped."""


class EarlyReplies:
    """Sends such a reply at once, but closes the connection only when the caller has finished.

    Closing a socket with unread data resets it, and most clients then report that, not the reply.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread = scope["type"] == "http" and any(
            name == b"transfer-encoding" or (name == b"content-length" and value != b"0")
            for name, value in scope["headers"]
        )
        if not unread:
            await self._app(scope, receive, send)
            return
        lingering = False

        async def watch_receive() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def linger_send(message: Message) -> None:
            nonlocal lingering
            if unread and message["type"] == "http.response.start":
                message = {**message, "headers": [*message["headers"], (b"connection", b"close")]}
            elif unread and not message.get("more_body", False):
                lingering, message = True, {**message, "more_body": True}
            await send(message)

        await self._app(scope, watch_receive, linger_send)
        if lingering:  # only now, when the request has let go of all that it held
            with suppress(TimeoutError):
                async with asyncio.timeout(LINGER):
                    while unread:
                        await watch_receive()
            await send({"type": "http.response.body"})
