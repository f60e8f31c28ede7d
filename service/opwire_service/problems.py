"""Every error leaves as an RFC 9457 problem document."""

from collections.abc import Mapping

import orjson
from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from opwire_core.errors import MethodNotAllowedError, NotFoundError, OpwireError, show
from opwire_core.wire import PROBLEM


def problem_response(error: OpwireError, headers: Mapping[str, str] | None = None) -> Response:
    retry = {"Retry-After": "1"} if error.status == 503 else {}
    return Response(
        orjson.dumps(error.problem()), error.status, {**retry, **(headers or {})}, PROBLEM
    )


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(OpwireError)
    async def refuse(request: Request, error: OpwireError) -> Response:
        return problem_response(error)

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        path = show(request.scope["path"])
        if error.status_code == 405:
            allowed = (error.headers or {}).get("Allow")
            detail = f"{path} does not take {request.method}; use {allowed}"
            return problem_response(MethodNotAllowedError(detail), error.headers)
        return problem_response(NotFoundError(f"there is no route {path}; see /docs"))

    @app.exception_handler(Exception)
    async def bug(request: Request, error: Exception) -> Response:
        detail = f"opwire has a bug ({type(error).__name__}); the server's log has the traceback"
        return problem_response(OpwireError(detail))
