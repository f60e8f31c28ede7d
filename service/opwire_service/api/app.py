"""The FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

from fastapi import FastAPI

from opwire_kernels.devices import Devices, open_devices
from opwire_kernels.engine import Engine
from opwire_kernels.store import Store
from opwire_service.api import openapi
from opwire_service.api.docs_page import add_docs
from opwire_service.api.early_replies import EarlyReplies
from opwire_service.api.keys import RequireKey
from opwire_service.api.observation import Observed
from opwire_service.api.problems import handle_errors
from opwire_service.api.routes import add_routes
from opwire_service.api.v2.routes import add_v2_routes
from opwire_service.serving.pipeline import Pipeline
from opwire_service.settings import Settings
from opwire_service.telemetry.metrics import Metrics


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
    app = FastAPI(title="opwire", docs_url=None, redoc_url=None, lifespan=lifespan)
    app.openapi = cache(openapi.document)  # type: ignore[method-assign]
    app.state.admission = pipeline.admission
    add_routes(app, pipeline, metrics)
    add_v2_routes(app, pipeline)
    add_docs(app)
    handle_errors(app)

    # The last to be added is the first to see a request.
    if settings.api_keys:
        app.add_middleware(RequireKey, settings.api_keys)
    app.add_middleware(Observed, metrics, app.routes)
    app.add_middleware(EarlyReplies)
    return app


async def _sweep(store: Store) -> None:
    """Free expired tensors also while no request comes."""
    while True:
        await asyncio.sleep(1)
        store.expire()
