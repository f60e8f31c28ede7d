"""`AsyncClient`: the calls of `Client`, awaited."""

import asyncio
import contextvars
import os
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from opwire._client import Client
from opwire._transport.calls import CANCELLATION, Cancellation
from opwire._transport.retries import DEFAULT_RETRIES

if TYPE_CHECKING:
    from opwire._transport.connections import Verify

P = ParamSpec("P")
T = TypeVar("T")

MAX_CALLS = 64
"""Calls in flight at once, in a process. More wait their turn."""


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_CALLS, "opwire-call")


def _awaitable(
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        context, cancellation = contextvars.copy_context(), Cancellation()
        context.run(CANCELLATION.set, cancellation)
        work = partial(method, self._client, *args, **kwargs)
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(_threads(os.getpid()), context.run, work)
        except asyncio.CancelledError:
            cancellation.request()
            raise

    return call


class AsyncClient:
    """`Client` for asyncio, with the same options, results and exceptions.

    >>> import asyncio
    >>> async def main():
    ...     async with AsyncClient() as client:
    ...         return await client.divide([4.0, 9.0], 2)
    >>> asyncio.run(main())
    array([2. , 4.5])

    Each call runs on a thread, so neither a large copy nor an embedded op holds up the event loop.
    Cancelling a call stops it.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float | None = None,
        retries: int = DEFAULT_RETRIES,
        device: str | None = None,
        verify: "Verify" = True,
    ) -> None:
        self._client = Client(
            url, api_key=api_key, timeout=timeout, retries=retries, device=device, verify=verify
        )

    divide = _awaitable(Client.divide)
    pow = _awaitable(Client.pow)
    cumprod = _awaitable(Client.cumprod)
    sgn = _awaitable(Client.sgn)
    roll = _awaitable(Client.roll)
    run = _awaitable(Client.run)
    backward = _awaitable(Client.backward)
    execute = _awaitable(Client.execute)
    put = _awaitable(Client.put)
    get = _awaitable(Client.get)
    delete = _awaitable(Client.delete)
    info = _awaitable(Client.info)
    close = aclose = _awaitable(Client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._client.close()
