"""The other end of a request, as far as the pipeline needs to know it."""

from typing import Protocol

from opwire_core.errors import OpwireError
from opwire_service.serving.fairness import Tenant

CHUNK = 64 << 10
"""The most bytes that a caller hands over at once, unless it reads them into their destination."""
NO_BYTES = memoryview(b"")


class CallerLeftError(OpwireError):
    """The caller disconnected. This is only logged and counted, under nginx's status for it."""

    code, status = "caller_left", 499


class Source(Protocol):
    """Where a body's bytes come from."""

    has_more: bool
    """Whether some of the body may be still to come."""

    @property
    def has_sent_all(self) -> bool:
        """Whether `receive` is sure not to wait."""

    async def receive(self, destination: memoryview) -> memoryview:
        """The next bytes of the body, perhaps none. Raises `CallerLeftError`.

        They may be read straight into `destination`, and are then a view of its start.
        """


class Caller(Source, Protocol):
    owner: str
    """Whose stored tensors the request sees."""
    tenant: Tenant
    connection: object
    """Tells its connection from the others. It is None under a server that is not ours."""
    body_size: int | None
    """As the request declares it, if it does."""

    async def wait_for_disconnect(self) -> None:
        """Return when the caller leaves. It takes nothing of the body."""

    def abort(self) -> None:
        """Cut the connection, and drop what is unsent."""
