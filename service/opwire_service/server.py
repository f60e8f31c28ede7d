"""The server process: one uvicorn, since several would split the store."""

import socket

import uvicorn

from opwire_kernels.devices import open_devices
from opwire_service.app import create_app, create_engine
from opwire_service.settings import Settings


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=2048)


def run(listener: socket.socket, settings: Settings) -> None:
    devices = open_devices(settings.device, settings.threads)
    config = uvicorn.Config(
        create_app(settings, create_engine(settings, devices)),
        loop="uvloop",
        http="httptools",
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,
    )
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    print(f"opwire serves {url} on {devices.backends[0].device} ({devices.reason})", flush=True)
    uvicorn.Server(config).run([listener])
