"""The `opwire` command."""

from typing import Annotated

import typer

from opwire_cli import run
from opwire_cli.bench import bench
from opwire_cli.check import check
from opwire_cli.serve import serve
from opwire_core import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(serve)
app.command(context_settings=run.PARSER_SETTINGS, epilog=run.EPILOG)(run.run)
app.command()(check)
app.command()(bench)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"opwire {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Exact tensor ops and their gradients, served over HTTP."""
