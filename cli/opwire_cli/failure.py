"""How a command ends when it can't do its job: one line, and no traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

from opwire_core.errors import OpwireError


def fail(message: str, status: int = 1) -> NoReturn:
    typer.echo(f"opwire: {message}", err=True)
    raise typer.Exit(status)


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except OpwireError as error:
        fail(str(error))
