"""Every error leaves as an RFC 9457 problem document, or under `/v2` in that protocol's shape."""

from collections.abc import Mapping

import orjson
from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from opwire_core.errors import MethodNotAllowedError, NotFoundError, OpwireError, show
from opwire_core.wire import JSON, PROBLEM

_CODE = "opwire.code"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def problem_response(
    error: OpwireError, path: str, headers: Mapping[str, str] | None = None
) -> Response:
    """The one place where an error becomes a reply. `path` is the request's."""
    if path == "/v2" or path.startswith("/v2/"):
        status = 400 if error.status == 422 else error.status
        return _Problem(error, {"error": str(error)}, status, JSON, headers)
    return _Problem(error, error.problem(), error.status, PROBLEM, headers)


def code_of(scope: Scope) -> str | None:
    """The code of the error that this request was answered with."""
    return scope.get(_CODE)


class _Problem(Response):
    def __init__(
        self,
        error: OpwireError,
        document: Mapping[str, object],
        status: int,
        media_type: str,
        headers: Mapping[str, str] | None,
    ) -> None:
        headers = {**_HEADERS.get(error.status, {}), **(headers or {})}
        super().__init__(orjson.dumps(document), status, headers, media_type)
        self._code = error.code

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[_CODE] = self._code
        await super().__call__(scope, receive, send)


def handle_misses(app: FastAPI) -> None:
    """Answer the requests that match no route."""

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        path = request.scope["path"]
        if error.status_code == 405:
            allowed = (error.headers or {}).get("Allow")
            detail = f"{show(path)} does not take {request.method}; use {allowed}"
            return problem_response(MethodNotAllowedError(detail), path, error.headers)
        return problem_response(NotFoundError(f"there is no route {show(path)}; see /docs"), path)
