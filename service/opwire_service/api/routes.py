"""The routes of `/v1`, the probes and `/metrics`. `openapi.py` describes them."""

from functools import partial

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from opwire_core import ops, requests
from opwire_core.catalog import describe_ops
from opwire_service.api.exchange import answer
from opwire_service.api.formats import Bodiless, JsonOrFrame
from opwire_service.api.keys import owner_of
from opwire_service.serving.pipeline import Pipeline
from opwire_service.telemetry.metrics import Metrics


def add_routes(app: FastAPI, pipeline: Pipeline, metrics: Metrics) -> None:
    """They are plain routes: FastAPI's own parsing would hold each body in memory several times."""
    engine = pipeline.engine

    async def forward(http: Request) -> Response:
        op = ops.lookup(http.path_params["op"])
        read = partial(requests.read_forward, op.name)
        return await answer(pipeline, http, JsonOrFrame(http.headers, read, op))

    async def backward(http: Request) -> Response:
        op = ops.lookup(http.path_params["op"])
        stored = partial(engine.stored_types, owner=owner_of(http.scope))
        read = partial(requests.read_backward, op.name, stored=stored)
        return await answer(pipeline, http, JsonOrFrame(http.headers, read, op))

    async def program(http: Request) -> Response:
        return await answer(pipeline, http, JsonOrFrame(http.headers, requests.read_program))

    async def tensor(http: Request) -> Response:
        id = http.path_params["id"]
        if http.method == "PUT":
            put = partial(requests.read_put, id)
            return await answer(pipeline, http, JsonOrFrame(http.headers, put))
        read = requests.read_delete if http.method == "DELETE" else requests.read_get
        return await answer(pipeline, http, Bodiless(http.headers, read(id)))

    async def list_ops(http: Request) -> Response:
        return JSONResponse(describe_ops())

    async def info(http: Request) -> Response:
        about = engine.info()
        names = "max_body", "max_headers", "max_queue", "timeout", "stall_timeout"
        about["limits"] |= {name: getattr(pipeline.settings, name) for name in names}
        return JSONResponse(about)

    async def healthz(http: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def readyz(http: Request) -> Response:
        pipeline.check_ready()
        return JSONResponse({"status": "ok"})

    async def scrape(http: Request) -> Response:
        return Response(metrics.text(), media_type=metrics.media_type)

    app.router.add_route("/v1/ops/{op}", forward, ["POST"])
    app.router.add_route("/v1/ops/{op}/backward", backward, ["POST"])
    app.router.add_route("/v1/programs", program, ["POST"])
    app.router.add_route("/v1/tensors/{id:path}", tensor, ["GET", "PUT", "DELETE"])
    app.router.add_route("/v1/ops", list_ops, ["GET"])
    app.router.add_route("/v1/info", info, ["GET"])
    app.router.add_route("/healthz", healthz, ["GET"])
    app.router.add_route("/readyz", readyz, ["GET"])
    app.router.add_route("/metrics", scrape, ["GET"])
