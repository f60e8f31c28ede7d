"""What the other ways in cost beside our own, for a 64 MiB `x / 2`."""

import http.client
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

import opwire
import opwire.torch
from benchmarks.measure import MiB, Row, interleaved, ms
from benchmarks.wire import tensor
from opwire_core.wire import FRAME, frames
from tests.servers import Server


def cpu_seconds(process: int) -> float:
    threads = Path(f"/proc/{process}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def protocol_cost(server: Server, x: np.ndarray) -> Row:
    """The server's own CPU time, with the same bare client sending each request."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    reply = np.empty(x.nbytes + 4096, np.uint8)
    given = {"name": "x", "datatype": "FP32", "shape": x.shape}
    inputs = [
        {**given, "parameters": {"binary_data_size": x.nbytes}},
        {"name": "y", "datatype": "FP32", "shape": [], "data": [2]},
    ]
    text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    requests = [
        ("/v2/models/divide/infer", text, {"Inference-Header-Content-Length": len(text)}),
        ("/v1/ops/divide", frames.encode({"x": x, "y": 2})[0], {"Content-Type": FRAME}),
    ]

    def cost(path: str, head: bytes, headers: dict[str, object]) -> float:
        before = cpu_seconds(server.process.pid)
        length = {"Content-Length": len(head) + x.nbytes}
        connection.request("POST", path, [head, frames.bytes_of(x)], {**headers, **length})
        end = connection.getresponse().readinto(reply.data)
        spent = cpu_seconds(server.process.pid) - before
        assert np.array_equal(reply[end - x.nbytes : end].view(np.float32), x / 2)
        return spent

    v2, frame = np.median([[cost(*request) for request in requests] for _ in range(15)], axis=0)
    note = f"/v2 {ms(v2)}, frame {ms(frame)}"
    return Row("server's CPU time, binary /v2 against a frame", v2 / frame, note, at_most=1.3)


def rows() -> Iterator[Row]:
    x = tensor(64 * MiB)
    with Server("--device", "cpu") as server, opwire.connect(server.url):
        yield protocol_cost(server, x)
        ways = (
            partial(opwire.torch.divide, torch.from_numpy(x).requires_grad_(), 2),
            partial(opwire.Client(server.url).divide, x, 2),
        )
        assert np.array_equal(ways[0]().detach().numpy(), x / 2)
        bridge, client = interleaved(*ways, rounds=15)
    note = f"opwire.torch {ms(bridge)}, Client {ms(client)}"
    yield Row("the PyTorch bridge against Client", bridge / client, note, at_most=1.2)
