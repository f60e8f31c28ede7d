"""`/docs`: Swagger UI, from files that are installed with us, so it needs no internet.

These routes need no key, so each reply is made once, and none holds a file open.
"""

from functools import cache
from importlib.resources import files

import orjson
from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from opwire_core.errors import NotFoundError, show
from opwire_core.wire import JSON
from opwire_service.api import openapi

_ASSETS = {"swagger-ui-bundle.js": "text/javascript", "swagger-ui.css": "text/css"}


@cache
def _asset(name: str) -> bytes:
    return (files("fastapi_offline") / "static" / name).read_bytes()


def add_docs(app: FastAPI) -> None:
    """The links are relative, so the page also works under a proxy's path prefix."""
    described = cache(lambda: orjson.dumps(openapi.document()))

    async def page(http: Request) -> Response:
        return get_swagger_ui_html(
            title="opwire",
            openapi_url="openapi.json",
            swagger_js_url="docs/static/swagger-ui-bundle.js",
            swagger_css_url="docs/static/swagger-ui.css",
            swagger_favicon_url="data:,",
            swagger_ui_parameters={"validatorUrl": None},
        )

    async def home(http: Request) -> Response:
        return RedirectResponse("docs" if http.scope["path"] == "/" else "../docs")

    async def document(http: Request) -> Response:
        return Response(described(), media_type=JSON)

    async def asset(http: Request) -> Response:
        if (name := http.path_params["name"]) not in _ASSETS:
            raise NotFoundError(f"the page has no file {show(name)}")
        return Response(_asset(name), 200, {"Cache-Control": "max-age=3600"}, _ASSETS[name])

    app.router.add_route("/", home, ["GET"])
    app.router.add_route("/docs/", home, ["GET"])
    app.router.add_route("/docs", page, ["GET"])
    app.router.add_route("/docs/static/{name}", asset, ["GET"])
    app.router.add_route("/openapi.json", document, ["GET"])
