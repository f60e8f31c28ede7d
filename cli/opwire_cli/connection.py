"""The options of the commands that talk to a server."""

from typing import Annotated

import typer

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
