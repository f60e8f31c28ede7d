"""`opwire check`: a server's answers, or a kernel's, against exact arithmetic."""

import importlib
import json
import os
import sys
from contextlib import redirect_stdout
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.progress import track
from rich.table import Table

import opwire
from opwire_cli.connection import ApiKey, AsJson, Device, Proxy, Url, open_client
from opwire_cli.failure import fail, one_line_errors, usage_errors
from opwire_core import ops

if TYPE_CHECKING:
    from opwire.testing import Report
    from opwire_checker.report import Row

_FAILURES_SHOWN = 20
_BAD_USAGE = 2


def check(
    only: Annotated[
        list[str] | None, typer.Argument(metavar="[OP]...", help="With none, every op.")
    ] = None,
    url: Url = None,
    api_key: ApiKey = None,
    device: Device = None,
    proxy: Proxy = None,
    full: Annotated[
        bool, typer.Option("--full", help="Try more layouts and mixes of dtypes.")
    ] = False,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Processes to use. With none, it goes by the cores.")
    ] = None,
    as_json: AsJson = False,
    kernel: Annotated[
        str | None, typer.Option(metavar="MODULE:FUNCTION", help="Check this kernel of yours.")
    ] = None,
    backward: Annotated[
        str | None, typer.Option(metavar="MODULE:FUNCTION", help="The kernel's gradient.")
    ] = None,
    arrays: Annotated[
        str | None, typer.Option(help="What the kernel takes: numpy, torch, jax or paddle.")
    ] = None,
    library: Annotated[
        str | None, typer.Option(help="Check the five ops of numpy, torch, jax, paddle or opwire.")
    ] = None,
    dtypes: Annotated[
        list[str] | None, typer.Option("--dtype", help="For a kernel or library. May be repeated.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail a kernel or library on any finding.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="Of a kernel's or library's cases.")] = 0,
) -> None:
    """Run every op and dtype, forward and backward, against an exact reference.

    Exits with 1 if an error is past its bound, or a kernel or library is wrong.
    """
    if kernel is None and (backward or arrays):
        fail("--backward and --arrays go with --kernel", _BAD_USAGE)
    server = {"url": url, "api_key": api_key, "proxy": proxy}
    if kernel is None and library is None:
        if dtypes or strict or seed:
            fail("--dtype, --strict and --seed go with --kernel or --library", _BAD_USAGE)
        about, rows = _check_server(only, server | {"device": device}, full, jobs)
        passed, results = not any(row.failed for row in rows), [row.document() for row in rows]
        if not as_json:
            _print_table(rows, about)
    else:
        if full or jobs:
            fail("--full and --jobs are for checking a server", _BAD_USAGE)
        if kernel is not None and (library is not None or len(only or ()) != 1):
            fail("--kernel takes one op, and no --library", _BAD_USAGE)
        options: dict[str, Any] = {"device": device, "strict": strict, "seed": seed}
        options |= {"dtypes": dtypes} if dtypes else {}
        # What a kernel prints must not spoil the JSON.
        with redirect_stdout(sys.stderr):
            if kernel is not None:
                options |= {"kernel": _imported(kernel), "arrays": arrays or "numpy"}
                options |= {"backward": _imported(backward)} if backward else {}
            about, reports = _check_kernels(only, server, library, options)
        passed = all(reports.values())
        results = [{"op": op, **report.document()} for op, report in reports.items() if as_json]
        if not as_json:
            parts = *map(str, reports.values()), " ".join(about.values())
            typer.echo("\n\n".join(filter(None, parts)))
    if as_json:
        typer.echo(json.dumps({"passed": passed, **about, "results": results}, indent=2))
    if not passed:
        raise typer.Exit(1)


def _imported(path: str) -> Any:
    module, _, name = path.rpartition(":")
    if not module or not name:
        fail(f"expected MODULE:FUNCTION, got {path!r}", _BAD_USAGE)
    folder = ""
    if module.endswith(".py"):
        folder, module = os.path.split(module.removesuffix(".py"))
    sys.path.insert(0, os.path.abspath(folder))  # as `python -m` has it
    try:
        return reduce(getattr, name.split("."), importlib.import_module(module))
    except (Exception, SystemExit) as error:
        fail(f"can't load {path}: {type(error).__name__}: {error}", _BAD_USAGE)


def _check_kernels(
    only: list[str] | None, server: dict[str, Any], library: str | None, options: dict[str, Any]
) -> "tuple[dict[str, Any], dict[str, Report]]":
    """The library's name and version, and a report for each op."""
    # The checker is imported late, so that the other commands do not wait for mpmath.
    from opwire import testing
    from opwire_checker.search import libraries

    names = only or [op.name for op in ops.FIVE]
    device = options.pop("device") if library == "opwire" else None
    with one_line_errors(), usage_errors(), opwire.connect(**server, device=device):
        if library is None:
            return {}, {op: testing.check(spec=op, **options) for op in names}
        checks = {op: libraries.options(library, op) | options for op in names}
        reports = {op: testing.check(**arguments) for op, arguments in checks.items()}
    return {"library": library, "version": libraries.version(library)}, reports


def _check_server(
    only: list[str] | None, server: dict[str, Any], full: bool, jobs: int | None
) -> "tuple[dict[str, Any], list[Row]]":
    """The server's URL and device, and the rows of every op."""
    from opwire_checker.report import check_ops

    with usage_errors():
        names = list(dict.fromkeys(ops.lookup(name).name for name in only or ops.OPS))
    rows: list[Row] = []
    with one_line_errors(), open_client(**server) as client:
        client.run("detach", 0.0)  # a wrong address, key or device fails here, and only once
        where = {"url": server["url"], "device": server["device"] or client.info()["device"]}
        checks, console = check_ops(client, names, quick=not full, jobs=jobs), Console(stderr=True)
        for finished in track(checks, "Checking ops", len(names), console=console, transient=True):
            rows += finished
            if not console.is_terminal:
                typer.echo(f"checked {finished[0].op}", err=True)
    return where, sorted(rows, key=lambda row: names.index(row.op))


def _print_table(rows: "list[Row]", where: dict[str, Any]) -> None:
    caption = "Worst error / its bound, in units in the last place"
    table = Table("op", "dtype", box=None, caption=caption)
    for heading in ("cases", "forward", "backward"):
        table.add_column(heading, justify="right")
    for op in dict.fromkeys(row.op for row in rows):
        groups: dict[tuple[str, ...], list[Row]] = {}
        for dtype in dict.fromkeys(row.dtype for row in rows):
            own = {row.direction: row for row in rows if (row.op, row.dtype) == (op, dtype)}
            if own:
                cells = tuple(_cell(own.get(direction)) for direction in ("forward", "backward"))
                groups.setdefault(cells, []).extend(own.values())
        for cells, alike in groups.items():  # Dtypes with the same figures share a line.
            names = " ".join(dict.fromkeys(row.dtype for row in alike))
            table.add_row(op, names, str(sum(row.cases for row in alike)), *cells)
    Console().print(table)

    failures = [row for row in rows if row.failed]
    for row in failures[:_FAILURES_SHOWN]:
        typer.echo(f"FAILED {row.worst}")
    if len(failures) > _FAILURES_SHOWN:
        typer.echo(f"and {len(failures) - _FAILURES_SHOWN} more; --json lists them all")
    count, failed = sum(row.cases for row in rows), sum(row.failed for row in rows)
    outcome = f"{failed} of {count} cases are past" if failed else f"All {count} cases are within"
    typer.echo(f"{outcome} their bounds on {where['device']}, {where['url'] or 'embedded'}.")


def _cell(row: "Row | None") -> str:
    if row is None or not row.worst.error:
        return "exact" if row and row.compared else "none"
    figures = f"{row.worst.error:.3g} / {row.worst.bound:.3g}"
    return figures if row.worst.passed else f"[bold red]{figures}[/]"
