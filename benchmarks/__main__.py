"""Run the benchmarks that are named, or all of them. Exits 1 if a target is missed."""

import argparse
import dataclasses
import importlib
import json
import os
import sys
from pathlib import Path

from rich.console import Console

from benchmarks.measure import Row

SELECTIVE = (
    "models",
    "link",
    "kernels",
    "fusion",
    "latency",
    "primitives",
    "products",
    "layers",
    "memory",
    "sharing",
)
DEFAULT = (*SELECTIVE, "scaling", "wire", "transport", "bridges", "sdk", "residency", "operations")
ON_DEMAND = "peers", "proxies", "checker", "shapes"


def line(row: Row) -> str:
    target = "" if row.at_least is None else f">= {row.at_least:g}"
    target = target if row.at_most is None else f"<= {row.at_most:g}"
    verdict = "MISSED" if row.missed else "ok" if target else ""
    figure = f"{row.value:.{2 if abs(row.value) < 100 else 0}f} {row.unit}"
    return f"{row.name:<58} {figure:>12}  {target:<8} {verdict:<6}  {row.note}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join((*DEFAULT, *ON_DEMAND)))
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    parser.add_argument(
        "--rows",
        action="append",
        default=[],
        metavar="TEXT",
        help=f"of {', '.join(SELECTIVE)} and shapes: run only the rows with every such text",
    )
    options = parser.parse_args()
    os.environ["BENCH_ROWS"] = "\n".join(options.rows)
    if unknown := set(options.names) - {*DEFAULT, *ON_DEMAND}:
        parser.error(f"no benchmark is called {', '.join(unknown)}")

    console = Console(markup=False, highlight=False, soft_wrap=True)
    results: dict[str, list[Row]] = {}
    for name in options.names or (SELECTIVE if options.rows else DEFAULT):
        module = importlib.import_module(f"benchmarks.{name}")
        console.print(f"\n{name}: {str(module.__doc__).splitlines()[0]}", style="bold")
        for row in module.rows():
            results.setdefault(name, []).append(row)
            console.print(line(row), style="red" if row.missed else None)
    if not results:
        parser.error("no row has such a name")
    if options.json:
        options.json.write_text(json.dumps(results, default=dataclasses.asdict, indent=1))
    return any(row.missed for rows in results.values() for row in rows)


if __name__ == "__main__":
    sys.exit(main())
