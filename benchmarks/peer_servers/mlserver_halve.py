"""`x / 2` on MLServer: in process, without metrics, compression or request logs."""

import asyncio
import sys

import numpy as np
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput


class Halve(MLModel):
    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        (x,) = payload.inputs
        if x.datatype == "BYTES":  # one opaque element, which MLServer need not turn into a list
            data = (np.frombuffer(x.data[0], np.float32) / 2).tobytes()
            out = ResponseOutput(name="out", shape=[1], datatype="BYTES", data=[data])
        else:
            out = NumpyCodec.encode_output("out", NumpyCodec.decode_input(x) / 2)
        return InferenceResponse(model_name=self.name, outputs=[out])


if __name__ == "__main__":
    import uvloop

    settings = Settings(
        host="127.0.0.1",
        http_port=int(sys.argv[1]),
        grpc_port=int(sys.argv[2]),
        grpc_max_message_length=1 << 30,
        parallel_workers=0,
        metrics_endpoint=None,
        gzip_enabled=False,
        debug=False,
    )

    async def serve() -> None:
        await MLServer(settings).start([ModelSettings(name="halve", implementation=Halve)])

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(serve())
