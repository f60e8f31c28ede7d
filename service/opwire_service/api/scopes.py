"""What our server and the app tell each other through a request's scope, beyond ASGI."""

from starlette.types import Scope

TRANSPORT = "opwire.transport"
"""The connection's `asyncio.Transport`."""
ARRIVED = "opwire.arrived"
"""It is there once the whole body has been read from the socket."""
DESTINATION = "opwire.destination"
"""Where the next bytes belong. The server may read them straight into it."""
IN_HAND = "opwire.in_hand"
"""It is there for as long as the request counts against the limits."""


def address_of(scope: Scope) -> str:
    """The caller's. An IPv4 address is the same whichever kind of socket it came by."""
    return str(scope["client"][0]).removeprefix("::ffff:") if scope.get("client") else ""
