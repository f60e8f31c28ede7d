"""`x / 2` on KServe, with raw tensors each way. It reads its ports from the command line."""

from kserve import InferOutput, InferRequest, InferResponse, Model, ModelServer


class Halve(Model):
    def __init__(self) -> None:
        super().__init__("halve")
        self.ready = True

    async def predict(self, payload: InferRequest, headers: object = None) -> InferResponse:
        half = payload.inputs[0].as_numpy() / 2
        out = InferOutput("out", list(half.shape), "FP32")
        out.set_data_from_numpy(half, binary_data=True)
        return InferResponse(
            payload.id or "0",
            self.name,
            [out],
            use_binary_outputs=True,
            requested_outputs=payload.request_outputs,
        )


if __name__ == "__main__":
    ModelServer().start([Halve()])
