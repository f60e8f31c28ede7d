"""The other end of a request, as far as the pipeline needs to know it."""

from typing import Protocol

from opwire_core.errors import OpwireError

Party = tuple[str, ...]
"""Who asks, from the widest name to the narrowest: a key or an address, and then one client of it.

The server is shared equally among the first names, and each share among the names under it.
"""


def circles(party: Party) -> tuple[Party, Party]:
    """Those that a request's use counts against: its key or address, and its client."""
    return party[:1], party


def rivals(one: Party, other: Party) -> tuple[Party, Party]:
    """The widest circles that tell two parties apart. They are the same if none does."""
    return (one, other) if one[0] == other[0] else (one[:1], other[:1])


class CallerLeftError(OpwireError):
    """It is never delivered, only logged and counted. 499 is the status that nginx uses for it."""

    code, status = "caller_left", 499


class Caller(Protocol):
    owner: str
    """Whose stored tensors the request sees."""
    party: Party
    body_size: int | None
    """As the request declares it, if it does."""
    has_more: bool
    """Whether some of the body may be still to come."""

    @property
    def has_sent_all(self) -> bool:
        """Whether `receive` is sure not to wait."""

    async def receive(self, destination: memoryview) -> memoryview:
        """The next bytes of the body, perhaps none. Raises `CallerLeftError`.

        They may be read straight into `destination`, and are then a view of its start.
        """

    async def until_gone(self) -> None:
        """Return when the caller leaves. It takes nothing of the body."""

    def hang_up(self) -> None:
        """Cut the connection, and drop what is unsent."""
