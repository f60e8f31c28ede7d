"""Work off the event loop, which stops when its time is up or its caller has gone."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from opwire_core.errors import DeadlineExceededError, OpwireError
from opwire_service.serving.callers import Caller, CallerLeftError

T = TypeVar("T")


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

    async def watch(self, caller: Caller) -> None:
        await caller.until_gone()
        self._left = True


class RequestThreads:
    """The threads that requests decode, plan and run on. Kernels have a pool of their own."""

    def __init__(self, count: int) -> None:
        self._executor = ThreadPoolExecutor(count, "opwire-request")
        self._count = count
        self._submitted = 0

    @property
    def waiting(self) -> int:
        return max(self._submitted - self._count, 0)

    async def run(self, work: Callable[[], T], stop: Stop, caller: Caller | None = None) -> T:
        """Do the work when a thread is free. With a `caller`, stop it if they leave.

        Work that has begun is always waited for, since it holds memory until it ends.
        """
        stop.check()
        queued = self._executor.submit(work)
        result = asyncio.wrap_future(queued)
        watchers: list[asyncio.Future[Any]] = []
        if caller:
            watchers.append(asyncio.create_task(stop.watch(caller)))
        self._submitted += 1
        try:
            await asyncio.wait(
                [result, *watchers], timeout=stop.remaining, return_when=asyncio.FIRST_COMPLETED
            )
            if queued.cancel():
                raise stop.error()
            return await result
        finally:
            self._submitted -= 1
            for watcher in watchers:
                watcher.cancel()
