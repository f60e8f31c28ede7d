"""Checking a request's key, before any of its body is read."""

import hashlib
import hmac
from collections.abc import Sequence

from pydantic import SecretStr
from starlette.types import ASGIApp, Receive, Scope, Send

from opwire_core.errors import UnauthorizedError
from opwire_service.api.problems import problem_response

_OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/docs", "/openapi.json"})
_OPEN_FOLDERS = ("/docs/", "/v2/health/")
_OWNER = "opwire.owner"


def needs_key(path: str) -> bool:
    """All but the probes and the API's docs."""
    return path not in _OPEN_PATHS and not path.startswith(_OPEN_FOLDERS)


def owner_of(scope: Scope) -> str:
    """Whose request this is: the number of its key, counted from 1. Empty where there is none."""
    owner: str = scope.get(_OWNER, "")
    return owner


class RequireKey:
    def __init__(self, app: ASGIApp, keys: Sequence[SecretStr]) -> None:
        self._app = app
        self._digests = {
            str(number): _digest(key.get_secret_value().encode())
            for number, key in enumerate(keys, 1)
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and needs_key(scope["path"]):
            try:
                scope[_OWNER] = self._identify(dict(scope["headers"]).get(b"authorization", b""))
            except UnauthorizedError as error:
                app = problem_response(error, scope["path"])
        await app(scope, receive, send)

    def _identify(self, authorization: bytes) -> str:
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            raise UnauthorizedError(
                "this server needs a key: send the header Authorization: Bearer KEY, "
                "or give the client api_key or OPWIRE_API_KEY"
            )
        # Digests are of one length, and every one is compared, so the time taken tells nothing.
        given = _digest(key.strip())
        owners = [owner for owner, own in self._digests.items() if hmac.compare_digest(given, own)]
        if not owners:
            raise UnauthorizedError("the key is not one of this server's")
        return owners[0]


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
