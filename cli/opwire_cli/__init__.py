"""The `opwire` command."""

from typing import Annotated

import typer

from opwire._installation import has_engine, require_full_package
from opwire_cli import about, run
from opwire_cli.bench import bench
from opwire_cli.check import check
from opwire_cli.failure import one_line_errors
from opwire_core import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

if has_engine():
    from opwire_cli.serve import serve

    app.command()(serve)
else:

    @app.command(
        "serve", context_settings={"ignore_unknown_options": True, "allow_extra_args": True}
    )
    def refuse_to_serve() -> None:
        """Serve the ops over HTTP. It needs the full package, opwire; this is opwire-client."""
        with one_line_errors():
            require_full_package("serving")


app.command(cls=run.Command, context_settings=run.PARSER_SETTINGS, epilog=run.EPILOG)(run.run)
app.command()(about.ops)
app.command()(about.info)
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
