"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.requests import Request
from starlette.routing import Match, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from opwire_core.errors import OpwireError
from opwire_kernels.devices import Devices, open_devices
from opwire_kernels.engine import Engine
from opwire_kernels.store import Store
from opwire_service.api.docs_page import add_docs
from opwire_service.api.early_replies import EarlyReplies
from opwire_service.api.keys import RequireKey
from opwire_service.api.observation import Observed
from opwire_service.api.problems import handle_misses, problem_response
from opwire_service.api.routes import add_routes
from opwire_service.api.v2.routes import add_v2_routes
from opwire_service.serving.pipeline import Pipeline
from opwire_service.settings import Settings
from opwire_service.telemetry.metrics import Metrics


class _App(FastAPI):
    entrance: ASGIApp
    """Our own layers, which stand outside FastAPI's."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.entrance(scope, receive, send)


def create_engine(settings: Settings, devices: Devices) -> Engine:
    store = Store(settings.store_size, settings.store_ttl, owners=len(settings.api_keys) or 1)
    return Engine(devices.backends, settings.max_memory, store, isolate=False)


def create_app(settings: Settings | None = None, engine: Engine | None = None) -> FastAPI:
    settings = settings or Settings()
    engine = engine or create_engine(settings, open_devices(settings.device, settings.threads))

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        sweeper = asyncio.create_task(_sweep(engine.store))
        yield
        sweeper.cancel()

    pipeline = Pipeline(engine, settings)
    metrics = Metrics(pipeline)
    app = _App(title="opwire", openapi_url=None, lifespan=lifespan)
    app.state.admission, app.state.metrics = pipeline.admission, metrics
    add_routes(app, pipeline, metrics)
    add_v2_routes(app, pipeline)
    add_docs(app)
    handle_misses(app)

    app.entrance = _dispatch(app)
    if settings.api_keys:
        app.entrance = RequireKey(app.entrance, settings.api_keys)
    app.entrance = EarlyReplies(Observed(app.entrance, metrics, app.routes))
    return app


def _dispatch(app: FastAPI) -> ASGIApp:
    """Call a route's endpoint directly. FastAPI's layers would double a small request's time.

    They are left the requests that match no route, and the server's start and end.
    """
    routes = [route for route in app.routes if isinstance(route, Route)]

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        for route in routes:
            match, found = route.matches(scope)
            if match is Match.FULL:
                scope.update(found)
                try:
                    response = await route.endpoint(Request(scope, receive))
                except OpwireError as error:
                    response = problem_response(error, scope["path"])
                await response(scope, receive, send)
                return
        await FastAPI.__call__(app, scope, receive, send)

    return dispatch


async def _sweep(store: Store) -> None:
    """Free expired tensors also while no request comes."""
    while True:
        await asyncio.sleep(1)
        store.expire()
