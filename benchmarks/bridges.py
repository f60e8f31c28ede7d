"""What the other ways in cost beside our own, for a 64 MiB `x / 2`, and what `vmap` costs."""

import http.client
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import opwire
import opwire.jax
import opwire.torch
from benchmarks.measure import MiB, Row, interleaved, ms
from benchmarks.wire import tensor
from opwire._arrays import as_array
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


def against_client(server: Server, x: np.ndarray) -> Iterator[Row]:
    client, on_jax = partial(opwire.Client(server.url).divide, x, 2), jnp.asarray(x)
    jitted = jax.jit(lambda x: opwire.jax.divide(x, 2))
    ways = {
        "PyTorch bridge": (
            partial(opwire.torch.divide, torch.from_numpy(x).requires_grad_(), 2),
            1.2,
        ),
        "JAX bridge": (lambda: opwire.jax.divide(on_jax, 2).block_until_ready(), 1.3),
        "JAX bridge under jit": (lambda: jitted(on_jax).block_until_ready(), 1.3),
    }
    for name, (way, target) in ways.items():
        assert np.array_equal(as_array(way()), x / 2)
        bridge, own = interleaved(way, client, rounds=15)
        note = f"bridge {ms(bridge)}, Client {ms(own)}"
        yield Row(f"the {name} against Client", bridge / own, note, at_most=target)


def vmap_cost(bridge: ModuleType, vmap: Callable[..., Any], x: Any) -> Row:
    """The worst of the five ops over the rows of `x`, against the same op on all of it."""
    ops = {
        "divide": lambda x: bridge.divide(x, 2),
        "pow": lambda x: bridge.pow(x, 1.5),
        "cumprod": lambda x: bridge.cumprod(x, -1),
        "sgn": bridge.sgn,
        "roll": lambda x: bridge.roll(x, 1, -1),
    }
    times = {}
    for name, op in ops.items():
        ways = [lambda f=f: as_array(f(x)) for f in (vmap(op), op)]
        assert np.array_equal(ways[0](), ways[1]())
        times[name] = interleaved(*ways, rounds=15)
    worst = max(times, key=lambda name: times[name][0] / times[name][1])
    mapped, whole = times[worst]
    name = f"{bridge.__name__}: vmap over {len(x):,} rows against the whole array"
    return Row(name, mapped / whole, f"{worst}: {ms(mapped)} against {ms(whole)}", at_most=1.3)


def rows() -> Iterator[Row]:
    x = tensor(64 * MiB)
    near_one = np.random.default_rng(0).uniform(0.99, 1.01, (1000, 1024)).astype(np.float32)
    with Server("--device", "cpu") as server, opwire.connect(server.url):
        yield protocol_cost(server, x)
        yield from against_client(server, x)
        yield vmap_cost(opwire.torch, torch.vmap, torch.from_numpy(near_one))
        yield vmap_cost(opwire.jax, jax.vmap, jnp.asarray(near_one))
