"""The routes of `/v2`."""

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from opwire_core import __version__
from opwire_service.api.exchange import answer
from opwire_service.api.v2 import models
from opwire_service.api.v2.inference import Inference
from opwire_service.serving.pipeline import Pipeline


def add_v2_routes(app: FastAPI, pipeline: Pipeline) -> None:
    async def server_metadata(http: Request) -> Response:
        extensions = ["binary_tensor_data", "model_configuration", "parameters"]
        return JSONResponse({"name": "opwire", "version": __version__, "extensions": extensions})

    async def live(http: Request) -> Response:
        return JSONResponse({"live": True})

    async def ready(http: Request) -> Response:
        pipeline.check_ready()
        return JSONResponse({"live": True, "ready": True})

    async def model_metadata(http: Request) -> Response:
        return JSONResponse(models.lookup(**http.path_params).metadata())

    async def model_config(http: Request) -> Response:
        return JSONResponse(models.lookup(**http.path_params).config())

    async def model_ready(http: Request) -> Response:
        model = models.lookup(**http.path_params)
        pipeline.check_ready()
        return JSONResponse({"name": model.name, "ready": True})

    async def infer(http: Request) -> Response:
        model = models.lookup(**http.path_params)
        return await answer(pipeline, http, Inference(model, http.headers))

    app.router.add_route("/v2", server_metadata, ["GET"])
    app.router.add_route("/v2/health/live", live, ["GET"])
    app.router.add_route("/v2/health/ready", ready, ["GET"])
    for model in "/v2/models/{name}", "/v2/models/{name}/versions/{version}":
        app.router.add_route(model, model_metadata, ["GET"])
        app.router.add_route(f"{model}/config", model_config, ["GET"])
        app.router.add_route(f"{model}/ready", model_ready, ["GET"])
        app.router.add_route(f"{model}/infer", infer, ["POST"])
