"""What a round trip is measured against: plain FastAPI routes for `x / 2`, and a raw TCP echo."""

import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
import numpy as np


def serve() -> None:
    import uvicorn
    from fastapi import FastAPI, Request, Response
    from pydantic import BaseModel

    class Numbers(BaseModel):
        data: list[float]

    app = FastAPI()

    @app.post("/raw")
    async def raw(request: Request) -> Response:
        return Response((np.frombuffer(await request.body(), np.float32) / 2).tobytes())

    @app.post("/json")
    async def lists(x: Numbers) -> Numbers:
        return Numbers(data=(np.array(x.data, np.float32) / 2).tolist())

    web, tcp = (socket.create_server(("127.0.0.1", 0)) for _ in range(2))
    threading.Thread(target=_echo, args=(tcp,), daemon=True).start()
    print(web.getsockname()[1], tcp.getsockname()[1], flush=True)
    config = uvicorn.Config(
        app, loop="uvloop", http="httptools", log_level="warning", timeout_keep_alive=600
    )
    uvicorn.Server(config).run([web])


def _echo(listener: socket.socket) -> None:
    connection, _ = listener.accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    memory = np.empty(64 << 20, np.uint8).data
    while size := int.from_bytes(connection.recv(8, socket.MSG_WAITALL), "little"):
        connection.recv_into(memory, size, socket.MSG_WAITALL)
        connection.sendall(memory[:size])


class Baselines:
    def __init__(self, web_port: int, tcp_port: int) -> None:
        self.url = f"http://127.0.0.1:{web_port}"
        self.http = httpx.Client(base_url=self.url, timeout=120)
        self._tcp = socket.create_connection(("127.0.0.1", tcp_port))
        self._tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._memory = np.empty(64 << 20, np.uint8)

    def plain(self, x: np.ndarray) -> np.ndarray:
        """`await request.body()` on one side, and httpx's `.content` on the other."""
        return np.frombuffer(self.http.post("/raw", content=x.tobytes()).content, np.float32)

    def echo(self, x: np.ndarray) -> np.ndarray:
        """The limit: the same bytes there and back, between buffers that are reused."""
        self._tcp.sendall(x.nbytes.to_bytes(8, "little"))
        self._tcp.sendall(x.data)
        self._tcp.recv_into(self._memory.data, x.nbytes, socket.MSG_WAITALL)
        return self._memory[: x.nbytes].view(x.dtype)


@contextmanager
def baselines() -> Iterator[Baselines]:
    command = [sys.executable, "-m", "benchmarks.baselines"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            yield Baselines(*map(int, process.stdout.readline().split()))
        finally:
            process.kill()


if __name__ == "__main__":
    serve()
