"""The routes of `/v1`, the probes and `/metrics`."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, cast

from fastapi import FastAPI, Path, Request, Response
from fastapi.responses import PlainTextResponse
from fastapi.routing import APIRoute
from starlette.routing import request_response

from opwire_core import calls, ops, requests
from opwire_core.catalog import describe_ops
from opwire_core.program import ID_PATTERN
from opwire_service.api import schemas
from opwire_service.api.exchange import answer
from opwire_service.api.extensions import owner_of
from opwire_service.api.formats import Bodiless, JsonOrFrame
from opwire_service.serving.pipeline import Pipeline
from opwire_service.telemetry.metrics import Metrics

_Id = Annotated[str, Path(json_schema_extra={"pattern": ID_PATTERN, "example": "w"})]
_PROGRAM_EXAMPLE = {
    "inputs": {"x": [0.5, 0, 2], "p": 2},
    "steps": [
        {"op": "pow", "args": ["x", "p"], "out": "a"},
        {"op": "sum", "args": ["a"], "attrs": {"axis": 0}, "out": "loss"},
        {"op": "grad", "args": ["loss", "x"], "out": "dx"},
    ],
    "fetch": ["loss", "dx"],
}
_CALL_EXAMPLE = {
    "template": {
        "steps": [{"op": "roll", "args": ["x"], "attrs": {"shifts": "{n}"}, "out": "y"}],
        "fetch": ["y"],
    },
    "inputs": {"x": [1, 2, 3]},
    "parameters": {"n": 1},
}


def add_routes(app: FastAPI, pipeline: Pipeline, metrics: Metrics) -> None:
    def raw_post(path: str, **options: Any) -> Callable[[Any], None]:
        """A route with no dependencies to solve. FastAPI's step for them adds a tenth to a call."""

        def add(endpoint: Any) -> None:
            app.post(path, **options)(endpoint)
            cast(APIRoute, app.routes[-1]).app = request_response(endpoint)

        return add

    @raw_post("/v1/ops/{op}", include_in_schema=False)  # `docs.py` describes each op
    async def forward(http: Request) -> Response:
        op = ops.lookup(http.path_params["op"])
        read = partial(requests.read_forward, op.name)
        return await answer(pipeline, http, JsonOrFrame(http.scope, read, op))

    @raw_post("/v1/ops/{op}/backward", include_in_schema=False)
    async def backward(http: Request) -> Response:
        op = ops.lookup(http.path_params["op"])
        stored = partial(pipeline.engine.stored_types, owner=owner_of(http.scope))
        read = partial(requests.read_backward, op.name, stored=stored)
        return await answer(pipeline, http, JsonOrFrame(http.scope, read, op))

    @raw_post(
        "/v1/programs",
        tags=["Programs"],
        responses=schemas.gives(schemas.ProgramReply),
        openapi_extra=schemas.takes("ProgramRequest", _PROGRAM_EXAMPLE),
    )
    async def program(http: Request) -> Response:
        """Run many steps, forward and backward, in one request.

        Each name is assigned once, before its use. `grad` takes an output, any earlier value and an
        optional seed. `fetch` is required, unless something is kept or released.
        """
        return await answer(pipeline, http, JsonOrFrame(http.scope, requests.read_program))

    @raw_post(
        "/v1/calls",
        tags=["Programs"],
        responses=schemas.gives(schemas.CallReply),
        openapi_extra=schemas.takes("CallRequest", _CALL_EXAMPLE),
    )
    async def call(http: Request) -> Response:
        """Run a template: a program without its data, its numbers and its varying lengths.

        Give it whole the first time, and after `template_not_found`. The reply has its name, which
        later calls give in its place.
        """
        read = partial(calls.read_call, pipeline.templates[owner_of(http.scope)])
        return await answer(pipeline, http, JsonOrFrame(http.scope, read))

    tensor = partial(app.api_route, "/v1/tensors/{id:path}", tags=["Stored tensors"])
    put_body = schemas.takes("PutRequest", {"tensor": [1, 2, 3]})

    @tensor(methods=["PUT"], status_code=204, openapi_extra=put_body)
    async def put(http: Request, id: _Id) -> Response:
        """Store a tensor, or replace one."""
        read = partial(requests.read_put, id)
        return await answer(pipeline, http, JsonOrFrame(http.scope, read))

    @tensor(methods=["GET"], responses=schemas.gives(schemas.GetReply))
    async def get(http: Request, id: _Id) -> Response:
        """Read a stored tensor."""
        return await answer(pipeline, http, Bodiless(http.scope, requests.read_get(id)))

    @tensor(methods=["DELETE"], status_code=204)
    async def delete(http: Request, id: _Id) -> Response:
        """Release a tensor, if it is there."""
        return await answer(pipeline, http, Bodiless(http.scope, requests.read_delete(id)))

    about = partial(app.get, tags=["Server"])

    @about("/v1/ops", name="ops", response_model=schemas.OpList)
    async def list_ops() -> Any:
        """The ops, with operands, attributes and dtypes."""
        return describe_ops()

    @about("/v1/info", response_model=schemas.Info)
    async def info() -> Any:
        """The version, the devices and the limits."""
        engine = pipeline.engine.info()
        return engine | {"limits": engine["limits"] | pipeline.settings.server_limits}

    @about("/healthz", openapi_extra={"security": []})
    async def healthz() -> schemas.Health:
        """Whether the process is alive."""
        return schemas.Health(status="ok")

    @about("/readyz", openapi_extra={"security": []})
    async def readyz() -> schemas.Health:
        """Whether the server can take work."""
        pipeline.check_ready()
        return schemas.Health(status="ok")

    @about("/metrics", name="metrics", response_class=PlainTextResponse)
    async def scrape() -> Response:
        """Prometheus metrics."""
        return Response(metrics.text(), media_type=metrics.media_type)
