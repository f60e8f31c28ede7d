"""The server process: one uvicorn, since several would split the store."""

import ipaddress
import os
import signal
import socket
from functools import partial
from types import FrameType
from typing import Any

import uvicorn

from opwire_kernels.devices import open_devices
from opwire_service.api.app import create_app, create_engine
from opwire_service.server.direct_reads import BufferedConnection
from opwire_service.serving import allocator
from opwire_service.serving.admission import Admission
from opwire_service.settings import Settings
from opwire_service.telemetry import logs


def resolve(host: str) -> str:
    """The address that a host stands for. An empty one stands for all."""
    return host if ":" in host else socket.gethostbyname(host or "0.0.0.0")


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family, backlog=2048)


def run(listener: socket.socket, settings: Settings) -> None:
    allocator.tune()
    logs.capture_libraries()
    devices = open_devices(settings.device, settings.threads)
    settings = settings.fitted_to(devices.backends[0].capacity)
    app = create_app(settings, create_engine(settings, devices))
    protocol: Any = partial(BufferedConnection, settings=settings)
    config = uvicorn.Config(
        app,
        loop="uvloop",
        http=protocol,
        ws="none",
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,
    )
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    print(f"opwire serves {url} on {devices.backends[0].device} ({devices.reason})", flush=True)
    _DrainingServer(config, app.state.admission).run([listener])
    logs.log("info", "stopped")


class _DrainingServer(uvicorn.Server):
    """After a signal, `/readyz` and new work get 503, and it exits once no request is in hand."""

    def __init__(self, config: uvicorn.Config, admission: Admission) -> None:
        super().__init__(config)
        self._admission = admission

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self._admission.draining and sig == signal.SIGINT:  # a second Ctrl-C
            os._exit(128 + sig)
        self._admission.draining = True

    async def on_tick(self, counter: int) -> bool:
        drained = self._admission.draining and not self._admission.requests
        return await super().on_tick(counter) or drained
