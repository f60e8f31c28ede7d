"""`opwire serve`."""

import os
import sys
from typing import Annotated, Any

import typer

from opwire_cli.failure import fail, one_line_errors
from opwire_service import defaults


def _option(name: str, help: str, metavar: str, default: str | bool = True) -> Any:
    variable = "OPWIRE_" + name.upper().replace("-", "_")
    return typer.Option(
        f"--{name}", envvar=variable, help=help, metavar=metavar, show_default=default
    )


# `_read_keys` reads OPWIRE_API_KEY, because Typer would split it at spaces and not at commas.
_KEY = typer.Option(
    "--api-key",
    metavar="KEY",
    help="A key that callers must send; repeat it for several. Else OPWIRE_API_KEY, with commas.",
)
_NO_AUTH = typer.Option(
    "--no-auth", envvar="OPWIRE_NO_AUTH", help="Serve beyond loopback with no key."
)


def _part_of_memory(limit: str) -> str:
    return f"1/{defaults.MEMORY_DIVISORS[limit]} of memory"


_HOST = _option("host", "The address to listen on.", "HOST")
_PORT = _option("port", "The port; 0 takes a free one.", "PORT")
_DEVICE = _option("device", "auto, cpu, cuda or cuda:N.", "DEVICE")
_THREADS = _option("threads", "Threads for CPU kernels.", "N", "every usable core")
_MAX_BODY = _option(
    "max-body",
    "The largest request body.",
    "SIZE",
    f"{_part_of_memory('max_body')}, up to {defaults.MAX_BODY_GIB}GiB",
)
_MAX_MEMORY = _option(
    "max-memory", "Memory for requests in hand.", "SIZE", _part_of_memory("max_memory")
)
_MAX_QUEUE = _option("max-queue", "Requests in hand beyond one a thread.", "N")
_STORE_SIZE = _option(
    "store-size", "Memory for stored tensors.", "SIZE", _part_of_memory("store_size")
)
_STORE_TTL = _option("store-ttl", "How long an unused tensor stays.", "SECONDS")
_TIMEOUT = _option("timeout", "How long a request may take.", "SECONDS")


def serve(
    host: Annotated[str, _HOST] = defaults.HOST,
    port: Annotated[int, _PORT] = defaults.PORT,
    device: Annotated[str, _DEVICE] = defaults.DEVICE,
    threads: Annotated[int | None, _THREADS] = None,
    max_body: Annotated[str | None, _MAX_BODY] = None,
    max_memory: Annotated[str | None, _MAX_MEMORY] = None,
    max_queue: Annotated[int, _MAX_QUEUE] = defaults.MAX_QUEUE,
    store_size: Annotated[str | None, _STORE_SIZE] = None,
    store_ttl: Annotated[float, _STORE_TTL] = defaults.STORE_TTL,
    timeout: Annotated[float, _TIMEOUT] = defaults.TIMEOUT,
    api_key: Annotated[list[str] | None, _KEY] = None,
    no_auth: Annotated[bool, _NO_AUTH] = False,
) -> None:
    """Serve the ops over HTTP. A SIZE is plain bytes, or reads like 512MiB."""
    given = {name: value for name, value in locals().items() if value is not None}
    given["api_keys"] = _read_keys(api_key)

    if sys.platform == "win32":
        fail("the server needs Linux or macOS; on Windows, run it in WSL or Docker")

    # Imported here, so that --help and the other commands need not wait for the engine and FastAPI.
    from pydantic import ValidationError

    from opwire_service.server import process
    from opwire_service.settings import Settings

    try:
        settings = Settings(**{name: given[name] for name in given.keys() & Settings.model_fields})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        if error["loc"][0] == "api_keys":
            fail(f"--api-key: {error['ctx']['error']}", status=2)
        flag = str(error["loc"][0]).replace("_", "-")
        fail(f"--{flag}: got {error['input']!r}; {error['msg']}", status=2)
    if no_auth and settings.api_keys:
        fail("--no-auth contradicts --api-key or OPWIRE_API_KEY; drop one of them", status=2)
    try:
        address = process.resolve(host)
        if not (settings.api_keys or no_auth or process.is_loopback(address)):
            fail(
                f"anyone who can reach {address} could use this server; "
                "set --api-key or OPWIRE_API_KEY, or pass --no-auth",
                status=2,
            )
        listener = process.listen(address, port)
    except (OSError, OverflowError, ValueError) as error:
        fail(f"can't listen on {host}:{port}: {error}")
    with one_line_errors():
        process.run(listener, settings)


def _read_keys(flags: list[str] | None) -> list[str]:
    variable = os.environ.get("OPWIRE_API_KEY")
    lists = flags or ([variable] if variable else [])
    return [key.strip() for keys in lists for key in keys.split(",")]
