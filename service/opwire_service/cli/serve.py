"""`opwire serve`."""

from typing import Annotated, Any

import typer

from opwire_service.cli.failure import fail, one_line_errors


def _option(name: str, help: str, metavar: str, default: str | bool = True) -> Any:
    variable = "OPWIRE_" + name.upper().replace("-", "_")
    return typer.Option(
        f"--{name}", envvar=variable, help=help, metavar=metavar, show_default=default
    )


def serve(
    host: Annotated[str, _option("host", "The address to listen on.", "HOST")] = "127.0.0.1",
    port: Annotated[int, _option("port", "The port; 0 takes a free one.", "PORT")] = 8000,
    device: Annotated[str, _option("device", "auto, cpu, cuda or cuda:N.", "DEVICE")] = "auto",
    threads: Annotated[
        int | None, _option("threads", "Threads for CPU kernels.", "N", "every core")
    ] = None,
    max_body: Annotated[
        str | None, _option("max-body", "The largest request body.", "SIZE", "2GiB")
    ] = None,
    max_memory: Annotated[
        str | None, _option("max-memory", "Memory for running work.", "SIZE", "half of all")
    ] = None,
    store_size: Annotated[
        str | None, _option("store-size", "Memory for stored tensors.", "SIZE", "a quarter of all")
    ] = None,
    store_ttl: Annotated[
        float | None, _option("store-ttl", "How long an unused tensor stays.", "SECONDS", "600")
    ] = None,
) -> None:
    """Serve the ops over HTTP. A SIZE is plain bytes, or reads like 512MiB."""
    given = {name: value for name, value in locals().items() if value is not None}
    del given["host"], given["port"]

    # Imported here, so that --help and the other commands need not wait for Numba and FastAPI.
    from pydantic import ValidationError

    from opwire_service import server
    from opwire_service.settings import Settings

    try:
        settings = Settings(**given)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        flag = str(error["loc"][0]).replace("_", "-")
        fail(f"--{flag}: got {error['input']!r}; {error['msg']}", status=2)
    try:
        listener = server.listen(host, port)
    except (OSError, OverflowError) as error:
        fail(f"can't listen on {host}:{port}: {error}")
    with one_line_errors():
        server.run(listener, settings)
