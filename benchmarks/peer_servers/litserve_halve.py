"""`x / 2` on LitServe, with raw bodies, on either of its queues."""

import sys
from typing import Annotated

import numpy as np
from fastapi import Depends, Request, Response
from litserve import LitAPI, LitServer


class Payload:
    """LitServe formats each request for its debug log, which is slow for bare bytes."""

    def __init__(self, body: bytes) -> None:
        self.body = body


async def read_body(request: Request) -> Payload:
    return Payload(await request.body())


class Halve(LitAPI):
    def decode_request(self, request: Annotated[Payload, Depends(read_body)]) -> np.ndarray:
        return np.frombuffer(request.body, np.float32)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return x / 2

    def encode_response(self, output: np.ndarray) -> Response:
        return Response(output.tobytes(), media_type="application/octet-stream")


if __name__ == "__main__":
    server = LitServer(
        Halve(), accelerator="cpu", fast_queue="--fast-queue" in sys.argv, timeout=False
    )
    server.run("127.0.0.1", int(sys.argv[1]), log_level="warning", generate_client_file=False)
