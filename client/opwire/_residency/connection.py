"""The connection that tensors are computed on."""

import atexit
import logging
import math
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Unpack

from opwire._client import Client, ClientOptions
from opwire._graph.server_copies import Ledger, ledger_of
from opwire._repeats import Repeats
from opwire._transport import calls
from opwire_core.dtypes import Array
from opwire_core.errors import (
    LimitExceededError,
    OpwireError,
    TensorNotFoundError,
)
from opwire_core.forks import at_fork
from opwire_core.limits import MAX_STEPS
from opwire_core.program import StoredId
from opwire_core.requests import Document

IS_OPTIONAL = ContextVar("is_optional", default=False)
"""Whether a request holds work that no read needs. It then gets one try, and little time."""
OPTIONAL_SHARE = 0.25
"""The share of the client's timeout that such a request gets."""
HASHES_UPLOADS = ContextVar("hashes_uploads", default=True)
"""Whether a read may ask which uploads the server has. A bridge's call is always one request."""
ASSUMED_RATE = 100e6 / 8
"""Bytes a second, until a transfer of `MEASURED_BYTES` has been timed."""
MEASURED_BYTES = 1 << 20
READS_BEFORE_WARNING = 3
EXIT_SECONDS = 1.0

LOG = logging.getLogger("opwire")


class Limits(NamedTuple):
    """The server's limits that bear on a read."""

    max_steps: int = MAX_STEPS
    max_body: int = sys.maxsize
    max_memory: int = sys.maxsize
    store_size: int = 0
    timeout: float = math.inf


_NO_LIMITS = Limits()


class Connection:
    """A client, and what is known of its server."""

    def __init__(self, client: Client) -> None:
        self.client, self.is_remote = client, bool(client._url)
        self.known_info: dict[str, Any] | None = None
        self.rate = ASSUMED_RATE
        """The bytes that the link carries in a second."""
        self.resent = 0
        """The bytes that the current read has sent, and that had been sent before."""
        self.vain_questions = 0
        """How many times in a row the server has had none of the hashes that it was asked about."""
        self.repeats = Repeats[Any]()
        """Its `small_reads` that have come more than once."""
        self._reads_resending, self._has_warned = 0, False

    @property
    def info(self) -> dict[str, Any]:
        info = self.known_info = self.known_info or self._ask_info(IS_OPTIONAL.get())
        return info

    @property
    def limits(self) -> Limits:
        return Limits._make(map(self.info["limits"].get, Limits._fields, _NO_LIMITS))

    @property
    def timeout(self) -> float:
        return self.client._timeout or math.inf

    @property
    def ledger(self) -> Ledger:
        return ledger_of((self.client._url, self.client._options["api_key"]))

    @property
    def default_device(self) -> str:
        return str(self.client._device or self.info["device"]).partition(":")[0]

    def shares_memory(self, device: str | None) -> bool:
        """Whether that device computes on this process's own arrays."""
        return not self.is_remote and (device or self.default_device) == "cpu"

    def call(self, body: Document) -> Document:
        """Send a call of a template."""
        return self._send(calls.CALLS, body)

    def repeat(self, pattern: calls.Pattern) -> Callable[[Sequence[Any]], Document]:
        """A function that sends calls of this pattern, given their values."""
        send, deadline = self.client._repeat(pattern), self._deadline
        return lambda values: send(values, deadline(IS_OPTIONAL.get()))

    def store(self, arrays: Mapping[str, Array], device: str | None) -> None:
        """Store arrays under these IDs."""
        body: Document = {"inputs": dict(arrays), "keep": {id: id for id in arrays}}
        started = time.monotonic()
        self._send(calls.PROGRAMS, body | {"device": device} if device else body)
        self.note_transfer(sum(x.nbytes for x in arrays.values()), time.monotonic() - started)

    def missing(self, ids: Iterable[str]) -> set[str]:
        """Those of the IDs that the store lacks. A program that only names them finds out."""
        missing, remaining = set[str](), iter(ids)
        while batch := list(islice(remaining, MAX_STEPS)):
            try:
                inputs = {str(number): StoredId(id) for number, id in enumerate(batch)}
                self._send(calls.PROGRAMS, {"inputs": inputs, "fetch": []})
            except TensorNotFoundError as error:
                missing.update(error.missing)
            except LimitExceededError:  # A server looks for tensors before it checks limits.
                pass
        return missing

    def note_transfer(self, nbytes: int, seconds: float) -> None:
        """Take the link's rate from a request that computed nothing, if it was large enough."""
        if nbytes >= MEASURED_BYTES and seconds > 0:
            self.rate = nbytes / seconds

    def end_read(self) -> None:
        """Warn, once, if read after read has had to send the same data."""
        self._reads_resending = self._reads_resending + 1 if self.resent else 0
        if self._reads_resending == READS_BEFORE_WARNING and not self._has_warned:
            self._has_warned = True
            LOG.warning(
                "%s: the same %.1f MB are sent again at each read, since its store of %.1f MB "
                "can't keep them; give the server a larger --store-size",
                *(self.client, self.resent / 1e6, self.limits.store_size / 1e6),
            )
        self.resent = 0

    def _send(self, route: calls.Route, body: Document) -> Document:
        if self.is_remote:
            _used[self.ledger] = self.client
        return self.client._send(route, body, self._deadline(IS_OPTIONAL.get()))

    def answers(self) -> bool:
        """Whether the server is alive, which a missed deadline leaves in doubt."""
        try:
            return bool(self._ask_info(is_optional=True))
        except OpwireError:
            return False

    def _ask_info(self, is_optional: bool) -> dict[str, Any]:
        return self.client._transport.describe("info", self._deadline(is_optional))

    def _deadline(self, is_optional: bool) -> calls.Deadline:
        if not is_optional:
            return self.client._deadline()
        timeout = self.client._timeout and self.client._timeout * OPTIONAL_SHARE
        return calls.Deadline(timeout, self.client._clock, may_retry=False)


_used: dict[Ledger, Client] = {}
"""For each server that this process has used, the client that last did."""


@atexit.register
def _release_all() -> None:
    """Release all that this process has in any store. Each request gets one try, of a second."""
    for ledger, client in list(_used.items()):
        ids = [*ledger.held.copy(), *ledger.take_released(sys.maxsize)]
        ledger.held.clear()
        deadline = calls.Deadline(EXIT_SECONDS, calls.Clock(), may_retry=False)
        with suppress(OpwireError):
            for start in range(0, len(ids), MAX_STEPS):
                client._send(calls.PROGRAMS, {"release": ids[start : start + MAX_STEPS]}, deadline)


at_fork(after_in_child=partial(atexit.unregister, _release_all))

_current: Connection | None = None


def current() -> Connection:
    global _current
    if _current is None:
        _current = Connection(Client())
    return _current


def copy_out(array: Array) -> Array:
    """A copy of a value's data, for the caller to keep. This never opens a connection."""
    return _current.client._transport.copy(array) if _current else array.copy()


class _Switch(AbstractContextManager[Client, None]):
    """A change of connection. It takes effect at once, and a `with` block ends by undoing it."""

    def __init__(self, client: Client) -> None:
        global _current
        self._client, self._previous, _current = client, _current, Connection(client)

    def __enter__(self) -> Client:
        return self._client

    def __exit__(self, *exception: object) -> None:
        global _current
        _current = self._previous
        self._client.close()


def connect(
    url: str | None = None, **options: Unpack[ClientOptions]
) -> AbstractContextManager[Client, None]:
    """Compute tensors on this server from now on, in every thread. The options are `Client`'s.

    With no URL it is `OPWIRE_URL`, else this process. Nothing is sent until a tensor is read, and
    tensors made earlier stay usable. As a context manager it gives the `Client`, and restores the
    connection before it on leaving.

    >>> import opwire
    >>> with opwire.connect(timeout=60):
    ...     (opwire.to_tensor([4.0, 9.0]) / 2).tolist()
    [2.0, 4.5]
    """
    return _Switch(Client(url, **options))
