"""`opwire check`: a server's answers against exact arithmetic."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from opwire_cli.connection import ApiKey, AsJson, Device, Proxy, Url, open_client
from opwire_cli.failure import one_line_errors, usage_errors
from opwire_core import ops

if TYPE_CHECKING:
    from opwire.testing._report import Row

_FAILURES_SHOWN = 20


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
) -> None:
    """Run every op and dtype, forward and backward, against an exact reference.

    Exits with 1 if an error is past its bound.
    """
    # Imported here, so that the other commands do not wait for mpmath.
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

    from opwire.testing._report import check_ops

    with usage_errors():
        names = list(dict.fromkeys(ops.lookup(name).name for name in only or ops.OPS))
    columns = SpinnerColumn(), "{task.description}", MofNCompleteColumn(), TimeElapsedColumn()
    progress = Progress(*columns, console=Console(stderr=True), transient=True)
    with one_line_errors(), open_client(url, api_key, proxy, device) as client:
        client.run("detach", 0.0)  # a wrong address, key or device fails here, and only once
        where = {"url": url, "device": device or client.info()["device"]}
        rows: list[Row] = []
        with progress:
            task = progress.add_task("Checking ops", total=len(names))
            for finished in check_ops(client, names, quick=not full, jobs=jobs):
                rows += finished
                progress.advance(task)
                if not progress.console.is_terminal:
                    typer.echo(f"checked {finished[0].op}", err=True)
    rows.sort(key=lambda row: names.index(row.op))
    (_print_json if as_json else _print_table)(rows, where)
    if any(row.failed for row in rows):
        raise typer.Exit(1)


def _print_json(rows: "list[Row]", where: dict[str, Any]) -> None:
    import orjson

    passed = not any(row.failed for row in rows)
    report = {"passed": passed, **where, "results": [row.document() for row in rows]}
    typer.echo(orjson.dumps(report, option=orjson.OPT_INDENT_2).decode())


def _print_table(rows: "list[Row]", where: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table("op", box=None, caption="Worst error / its bound, in units in the last place")
    for heading in ("cases", "forward", "", "backward", ""):
        table.add_column(heading, justify="right" if heading else "left")
    for op in dict.fromkeys(row.op for row in rows):
        own = [row for row in rows if row.op == op]
        cells = [
            cell
            for direction in ("forward", "backward")
            for cell in _cells([row for row in own if row.direction == direction])
        ]
        table.add_row(op, str(sum(row.cases for row in own)), *cells)
    Console().print(table)

    failures = [row for row in rows if row.failed]
    for row in failures[:_FAILURES_SHOWN]:
        typer.echo(f"FAILED {row.worst}")
    if len(failures) > _FAILURES_SHOWN:
        typer.echo(f"and {len(failures) - _FAILURES_SHOWN} more; --json lists them all")
    count, failed = sum(row.cases for row in rows), sum(row.failed for row in rows)
    outcome = f"{failed} of {count} cases are past" if failed else f"All {count} cases are within"
    typer.echo(f"{outcome} their bounds on {where['device']}, {where['url'] or 'embedded'}.")


def _cells(rows: "list[Row]") -> tuple[str, str]:
    """The worst of these rows, and the dtype that it came from."""
    row = max(rows, key=lambda row: row.worst.share)
    verdict = row.worst
    if not verdict.error:
        return ("exact" if any(each.compared for each in rows) else "none"), ""
    figures = f"{verdict.error:.3g} / {verdict.bound:.3g}"
    return (figures if verdict.passed else f"[bold red]{figures}[/]"), row.dtype
