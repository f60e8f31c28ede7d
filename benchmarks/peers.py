"""Round trips of float32 `x / 2` against model servers, each on every fast path that it has.

`make bench-peers` installs each in an environment of its own, under `.peers/`.
"""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import httpx
import numpy as np
from tritonclient import grpc
from tritonclient import http as rest

import opwire
from benchmarks.measure import Row, interleaved, ms
from benchmarks.wire import SIZES, tensor
from tests.servers import Server

HERE = Path(__file__).parent
BEHIND = 4


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def peer(name: str, ready: str, *arguments: str) -> Iterator[tuple[int, int]]:
    """Start a server, and give its HTTP and gRPC ports."""
    ports = free_port(), free_port()
    python = HERE.parent / ".peers" / name / "bin" / "python"
    script = HERE / "peer_servers" / f"{name}_halve.py"
    command = [python, script, *(each.format(*ports) for each in arguments)]
    with tempfile.TemporaryDirectory() as folder, open(Path(folder, "log"), "w+") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, process_group=0)
        try:
            for _ in range(600):
                if process.poll() is not None or _answers(f"http://127.0.0.1:{ports[0]}{ready}"):
                    break
                time.sleep(0.2)
            if process.poll() is not None:
                raise RuntimeError(f"{name} did not start:\n{Path(log.name).read_text()}")
            yield ports
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # the group that we made, with its workers
            process.wait()


def _answers(url: str) -> bool:
    try:
        return httpx.get(url).is_success
    except httpx.TransportError:
        return False


def typed(api: ModuleType, client: Any, x: np.ndarray) -> np.ndarray:
    given = api.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)
    reply = client.infer("halve", [given], outputs=[api.InferRequestedOutput("out")])
    return reply.as_numpy("out").reshape(-1)


def opaque(client: Any, x: np.ndarray) -> np.ndarray:
    given = grpc.InferInput("x", [1], "BYTES").set_data_from_numpy(np.array([x.tobytes()], object))
    return np.frombuffer(client.infer("halve", [given]).as_numpy("out")[0], np.float32)


def raw(client: httpx.Client, x: np.ndarray) -> np.ndarray:
    return np.frombuffer(client.post("/predict", content=x.tobytes()).content, np.float32)


def start_all(stack: ExitStack) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    ready = "/v2/models/halve/ready"
    _, mlserver = stack.enter_context(peer("mlserver", ready, "{0}", "{1}"))
    flags = "--http_port={0} --grpc_port={1} --enable_latency_logging=false "
    flags += (
        "--grpc_max_send_message_length=1073741824 --grpc_max_receive_message_length=1073741824"
    )
    kserve = stack.enter_context(peer("kserve", ready, *flags.split(), "--timeout-keep-alive=600"))

    def connect(api: ModuleType, port: int) -> Any:
        return stack.enter_context(api.InferenceServerClient(f"127.0.0.1:{port}"))

    def litserve(*flags: str) -> httpx.Client:
        port, _ = stack.enter_context(peer("litserve", "/health", "{0}", *flags))
        # LitServe would gzip each reply, which takes most of its time.
        headers = {"Content-Type": "application/octet-stream", "Accept-Encoding": "identity"}
        return httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120)

    return {
        "MLServer gRPC": partial(typed, grpc, connect(grpc, mlserver)),
        "MLServer gRPC, opaque bytes": partial(opaque, connect(grpc, mlserver)),
        "KServe gRPC": partial(typed, grpc, connect(grpc, kserve[1])),
        "KServe binary REST": partial(typed, rest, connect(rest, kserve[0])),
        "LitServe raw": partial(raw, litserve()),
        "LitServe raw, fast queue": partial(raw, litserve("--fast-queue")),
    }


def rows() -> Iterator[Row]:
    with ExitStack() as stack:
        client = opwire.Client(stack.enter_context(Server("--device", "cpu")).url)
        rivals = start_all(stack)
        for (name, (size, burst)), target in zip(SIZES.items(), (1.2, 3, 10), strict=True):
            x = tensor(size)
            ways = [partial(client.divide, x, 2), *(partial(halve, x) for halve in rivals.values())]
            for way in ways:
                np.testing.assert_array_equal(way(), x / 2)
            ours, *durations = interleaved(*ways, rounds=3, burst=max(burst, 3))
            theirs = dict(zip(rivals, durations, strict=True))
            for rival, duration in theirs.items():
                yield Row(f"{name}, against {rival}", duration / ours, ms(duration))
            best = min(durations)
            note = f"opwire {ms(ours)}, the best {ms(best)}"
            yield Row(f"{name}, against the best", best / ours, note, at_least=target)
            # A path that is far behind at 1 MiB only falls further, and takes minutes.
            if size > 16:
                rivals = {each: rivals[each] for each in rivals if theirs[each] < BEHIND * best}
