"""`opwire bench`."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, NamedTuple

import numpy as np
import typer
from rich.console import Console
from rich.progress import track
from rich.table import Table

import opwire
from opwire_cli.connection import ApiKey, AsJson, Device, Proxy, Url, open_client
from opwire_cli.failure import fail, one_line_errors

DEFAULT_SIZES = ["16B", "1MiB", "64MiB"]


class Timing(NamedTuple):
    bytes: int
    requests: int
    median_ms: float
    p99_ms: float
    requests_per_second: float
    mib_per_second: float
    """Sent and received together."""


def bench(
    sizes: Annotated[
        list[str] | None,
        typer.Option(
            "--size",
            metavar="SIZE",
            help="A tensor's size; repeatable.",
            show_default=" ".join(DEFAULT_SIZES),
        ),
    ] = None,
    callers: Annotated[int, typer.Option(min=1, max=1024, help="Threads that call at once.")] = 1,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="Time for each size.")] = 2.0,
    as_json: AsJson = False,
    url: Url = None,
    api_key: ApiKey = None,
    device: Device = None,
    proxy: Proxy = None,
) -> None:
    """Measure latency and throughput from here, with float32 x / 2, array to array."""
    from pydantic import ByteSize, TypeAdapter, ValidationError

    from opwire_core.sizes import Size

    try:
        wanted = TypeAdapter(list[Size]).validate_python(sizes or DEFAULT_SIZES)
    except ValidationError as invalid:
        fail(f"--size: got {invalid.errors()[0]['input']!r}, expected one like 1MiB", status=2)
    console = Console(stderr=True)
    with one_line_errors(), open_client(url, api_key, proxy, device) as client:
        info = client.info()
        most = info["limits"].get("max_body", info["limits"]["max_memory"])
        if not sizes:
            wanted = [size for size in wanted if size < most]
        if max(wanted, default=0) > most:
            fail(f"--size: {max(wanted)} bytes are past the server's limit of {most}")
        steps = track(
            wanted, "Measuring", console=console, transient=True, disable=not console.is_terminal
        )
        results = [_measure(client, max(size // 4, 1), callers, seconds) for size in steps]

    about = {"url": url, "device": device or info["device"], "callers": callers}
    if as_json:
        typer.echo(json.dumps({**about, "results": [each._asdict() for each in results]}))
        return
    table = Table(title=f"{url or 'embedded'} on {about['device']}, {callers} at once", box=None)
    for heading in "tensor", "requests", "median ms", "p99 ms", "requests/s", "MiB/s":
        table.add_column(heading, justify="right")
    for size, requests, *figures in results:
        table.add_row(
            ByteSize(size).human_readable(), str(requests), *(f"{x:.2f}" for x in figures)
        )
    Console(markup=False).print(table)


def _measure(client: opwire.Client, elements: int, callers: int, seconds: float) -> Timing:
    x = np.random.default_rng(0).random(elements, np.float32)
    if not np.array_equal(client.divide(x, 2), x / 2):  # which also warms the server up
        fail(f"the server's answer for {elements} elements is wrong")
    start = time.perf_counter()

    def call(_: int) -> list[float]:
        times = [time.perf_counter()]
        while len(times) < 2 or times[-1] < start + seconds:
            client.divide(x, 2)
            times.append(time.perf_counter())
        return list(np.diff(times))

    with ThreadPoolExecutor(callers) as threads:
        durations = np.concatenate(list(threads.map(call, range(callers))))
    rate = len(durations) / (time.perf_counter() - start)
    median, p99 = map(float, np.percentile(durations, [50, 99]) * 1e3)
    return Timing(x.nbytes, len(durations), median, p99, rate, rate * 2 * x.nbytes / 2**20)
