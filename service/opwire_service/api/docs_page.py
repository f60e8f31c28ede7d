"""`/docs`: Swagger UI, from files that are installed with us, so it needs no internet."""

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles


def add_docs(app: FastAPI) -> None:
    """The links are relative, so the page also works under a proxy's path prefix."""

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

    app.router.add_route("/", home, ["GET"])
    app.router.add_route("/docs/", home, ["GET"])
    app.router.add_route("/docs", page, ["GET"])
    app.mount("/docs/static", StaticFiles(packages=[("fastapi_offline", "static")]))
