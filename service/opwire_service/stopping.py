"""Work off the event loop, which stops when its time is up or its caller has gone."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from starlette.types import Receive

from opwire_core.errors import DeadlineExceededError, OpwireError

T = TypeVar("T")


class CallerLeftError(OpwireError):
    """Nobody hears this one. It is for the log and the metrics, under the status of nginx."""

    code, status = "caller_left", 499


class Stop:
    """Whether a request should go on."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._left = False

    @property
    def remaining(self) -> float:
        return self._deadline - time.monotonic()

    def check(self) -> None:
        """Raise if it should not. The engine calls this now and then."""
        if self._left or time.monotonic() > self._deadline:
            raise self.error()

    def error(self) -> OpwireError:
        if self._left:
            return CallerLeftError("the caller left before the result was ready")
        return DeadlineExceededError(
            f"the request was not done within the server's limit of {self._timeout:g} s (timeout); "
            "split the work"
        )

    async def watch(self, receive: Receive) -> None:
        """Return when the caller leaves. The body must have been read."""
        while (await receive())["type"] != "http.disconnect":
            pass
        self._left = True


class Threads:
    def __init__(self, count: int) -> None:
        self._executor = ThreadPoolExecutor(count, "opwire-request")
        self._count = count
        self._given = 0

    @property
    def waiting(self) -> int:
        return max(self._given - self._count, 0)

    async def run(self, work: Callable[[], T], stop: Stop, receive: Receive | None = None) -> T:
        """Do the work when a thread is free. With `receive`, notice a caller that leaves.

        Work that has begun is always waited for, since it holds memory until it ends.
        """
        stop.check()
        queued = self._executor.submit(work)
        result = asyncio.wrap_future(queued)
        watchers: list[asyncio.Future[Any]] = []
        if receive:
            watchers.append(asyncio.create_task(stop.watch(receive)))
        self._given += 1
        try:
            await asyncio.wait(
                [result, *watchers], timeout=stop.remaining, return_when=asyncio.FIRST_COMPLETED
            )
            if queued.cancel():
                raise stop.error()
            return await result
        finally:
            self._given -= 1
            for watcher in watchers:
                watcher.cancel()
