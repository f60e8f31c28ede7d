"""Middleware that decides who may call, before any of a request's body is read."""

import ipaddress
import re
from collections.abc import Iterator
from functools import lru_cache

from starlette.types import ASGIApp, Receive, Scope, Send

from opwire_core.errors import UnauthorizedError, show
from opwire_service.api.extensions import KEY, address_of, route_path
from opwire_service.api.keys import Keys
from opwire_service.api.problems import problem_response

_HEALTH = frozenset({"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"})
_DOCS = frozenset({"/", "/docs", "/openapi.json"})
_PROVENANCE = frozenset({b"origin", b"host", b"x-forwarded-for", b"forwarded"})
_FORWARDED_NAME = re.compile(r'(?:^|[;,])\s*(?:for|by|host)\s*=\s*"?([^";,]*)', re.IGNORECASE)
_HOST_AND_PORT = re.compile(r"\[([^]]*)](?::\w*)?|([^:]*)(?::\w*)?")

_Fields = tuple[tuple[bytes, bytes], ...]


class ForbiddenError(UnauthorizedError):
    """The server has no keys, and the request may not be from a program on its own machine."""

    code, status = "forbidden", 403


class AccessControl:
    """With keys, a request must show one. With none, it must be local, unless `no_auth` is set."""

    def __init__(self, app: ASGIApp, keys: Keys, no_auth: bool) -> None:
        self._app, self._keys, self._no_auth = app, keys, no_auth

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and (path := route_path(scope)) not in _HEALTH:
            try:
                if not self._keys.owners:
                    _check_local(scope, self._no_auth)
                elif path not in _DOCS and not path.startswith("/docs/"):
                    scope[KEY] = self._identify(dict(scope["headers"]).get(b"authorization", b""))
            except UnauthorizedError as error:
                app = problem_response(error, scope)
        await app(scope, receive, send)

    def _identify(self, authorization: bytes) -> str | int:
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            raise UnauthorizedError(
                "this server needs a key: send the header Authorization: Bearer KEY, "
                "or give the client api_key or OPWIRE_API_KEY"
            )
        if name := self._keys.name_of(key.strip()):
            return name
        raise UnauthorizedError("the key is not one of this server's")


def _check_local(scope: Scope, no_auth: bool) -> None:
    """Refuse another site's page, a name that DNS has rebound to us, and an outsider."""
    fields = tuple([(name, value) for name, value in scope["headers"] if name in _PROVENANCE])
    _check_provenance(fields, address_of(scope), no_auth)


@lru_cache(16)
def _check_provenance(fields: _Fields, address: str, no_auth: bool) -> None:
    """It is cached, since a caller repeats its headers. A refusal raises, and so is not kept."""
    for header, value in fields:
        if header == b"origin" and not _is_own(value, dict(fields).get(b"host", b"")):
            origin = show(value.decode("latin-1"))
            raise ForbiddenError(f"a page of {origin} may not use a server that has no key")
    for source, name in () if no_auth else _names(fields, address):
        if len(name) > 256 or not _is_loopback(name):
            raise ForbiddenError(
                f"{source} is {show(name)}, but a server that has no key serves only loopback; "
                "start it with a key, or with --no-auth"
            )


def _is_own(origin: bytes, host: bytes) -> bool:
    """Either scheme will do, since a proxy may have ended TLS."""
    scheme, _, authority = origin.lower().partition(b"://")
    port = {b"http": b":80", b"https": b":443"}.get(scheme, b"")
    return bool(port and host) and host.lower() in (authority, authority + port)


def _names(fields: _Fields, address: str) -> Iterator[tuple[str, str]]:
    """Each host or address that a request says it is for or from, with where it says so."""
    for header, value in fields:
        if header == b"host" and value:
            yield "Host", value.decode("latin-1")
        elif header == b"x-forwarded-for":
            yield from (("X-Forwarded-For", each) for each in value.decode("latin-1").split(","))
        elif header == b"forwarded":
            found = _FORWARDED_NAME.findall(value.decode("latin-1"))
            yield from (("Forwarded", each) for each in found)
    # `opwire serve` would not listen beyond loopback, but a server that mounts this app may.
    if "." in address or ":" in address:
        yield "the caller's address", address


def _is_loopback(name: str) -> bool:
    name = name.strip().lower()
    if found := _HOST_AND_PORT.fullmatch(name):
        name = found[1] or found[2] or ""
    try:
        return ipaddress.ip_address(name.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return f".{name.removesuffix('.')}".endswith(".localhost")
