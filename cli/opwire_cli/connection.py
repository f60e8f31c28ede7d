"""The options of the commands that talk to a server."""

from typing import Annotated

import typer

import opwire
from opwire_cli.failure import usage_errors

Url = Annotated[
    str | None,
    typer.Option("--url", envvar="OPWIRE_URL", help="The server. With none, run embedded."),
]
ApiKey = Annotated[
    str | None, typer.Option("--api-key", help="The server's key; else OPWIRE_API_KEY's first.")
]
Device = Annotated[
    str | None, typer.Option("--device", help="cpu or cuda. With none, the server's default.")
]
Proxy = Annotated[
    str | None, typer.Option("--proxy", help="A proxy's URL, or env for HTTP_PROXY and its like.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def open_client(
    url: str | None, api_key: str | None, proxy: str | None, device: str | None = None
) -> opwire.Client:
    with usage_errors():
        return opwire.Client(url, api_key=api_key, proxy=proxy, device=device)
