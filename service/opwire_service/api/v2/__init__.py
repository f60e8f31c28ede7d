"""The Open Inference Protocol, with Triton's binary extension, over the same pipeline as `/v1`."""
