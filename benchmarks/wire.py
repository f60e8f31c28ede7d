"""Round trips of float32 `x / 2` over loopback, array to array."""

import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import numpy as np

import opwire
from benchmarks.baselines import Baselines, baselines
from benchmarks.measure import (
    MiB,
    Row,
    interleaved,
    ms,
    peak_resident,
    reset_peak,
    resident,
    seconds,
)
from tests.callers import metric
from tests.servers import Server

SIZES = {"4 elements": (16, 200), "1 MiB": (MiB, 20), "64 MiB": (64 * MiB, 1)}
"""The bytes of each tensor, and the calls in one turn of timing."""

WITHOUT_DIRECT_READS = """
import opwire_cli as cli
from opwire_service.server import connections, process
process.BufferedConnection = connections.Connection
cli.app()
"""
"""`opwire serve` with uvicorn's own way of reading a socket, which no flag can ask for."""


def tensor(size: int) -> np.ndarray:
    return np.random.default_rng(0).random(size // 4, np.float32)


def rows() -> Iterator[Row]:
    with Server("--device", "cpu") as server, opwire.Client(server.url) as client:
        yield from memory(server, client)
        with baselines() as baseline:
            yield from round_trips(client, baseline)
            yield json_cost(server.url, baseline)
            yield from throughput(client, baseline)
    yield from direct_reads()
    yield first_answer()


def round_trips(client: opwire.Client, baseline: Baselines) -> Iterator[Row]:
    for (name, (size, burst)), target in zip(SIZES.items(), (1.3, 3, 6), strict=True):
        x = tensor(size)
        ways = partial(client.divide, x, 2), partial(baseline.plain, x), partial(baseline.echo, x)
        for way, expected in zip(ways, (x / 2, x / 2, x), strict=True):
            np.testing.assert_array_equal(way(), expected)
        ours, plain, echo = interleaved(*ways, burst=burst)
        note = f"opwire {ms(ours)}, baseline {ms(plain)}, TCP echo {ms(echo)}"
        yield Row(f"{name}, against the plain baseline", plain / ours, note, at_least=target)


def memory(server: Server, client: opwire.Client) -> Iterator[Row]:
    client.divide(tensor(16), 2)
    ctypes.CDLL(None).malloc_trim(
        0
    )  # or the heap that earlier benchmarks freed would pass for idle
    idle = {"server": resident(server.process.pid), "client": resident()}
    processes = {"server": server.process.pid, "client": "self"}
    for size in 64, 640:
        for process in processes.values():
            reset_peak(process)
        x = tensor(size * MiB)
        for _ in range(3):
            client.divide(x, 2)
        for side, process in processes.items():
            peak = peak_resident(process) - idle[side]
            note = f"{peak // MiB} MiB" + (", the input included" if side == "client" else "")
            yield Row(
                f"{side}'s peak memory over idle, {size} MiB", peak / x.nbytes, note, at_most=2.5
            )
        np.testing.assert_array_equal(client.divide(x, 2)[::97], x[::97] / 2)
        del x
    tensors = [tensor(size * MiB) for size in (64, 640)]
    short, long = interleaved(*(partial(client.divide, x, 2) for x in tensors), rounds=5)
    yield Row("time from 64 to 640 MiB", long / short, f"{ms(short)} to {ms(long)}", at_most=13)


def json_cost(url: str, baseline: Baselines) -> Row:
    """The caller's own encoding and parsing is the same for both servers, and is left out."""
    x = tensor(MiB)
    data = x.tolist()
    headers = {"Content-Type": "application/json"}
    body = json.dumps({"x": {"dtype": "float32", "data": data}, "y": 2}).encode()
    with httpx.Client(headers=headers) as http:
        ours = partial(http.post, f"{url}/v1/ops/divide", content=body)
        theirs = partial(
            http.post, f"{baseline.url}/json", content=json.dumps({"data": data}).encode()
        )
        assert ours().json()["out"]["data"] == theirs().json()["data"] == (x / 2).tolist()
        fast, slow = interleaved(ours, theirs)
    note = f"opwire {ms(fast)}, pydantic lists {ms(slow)}"
    return Row("1 MiB as JSON, against pydantic list[float]", slow / fast, note, at_least=3)


def throughput(client: opwire.Client, baseline: Baselines) -> Iterator[Row]:
    def rate(halve: Callable[[np.ndarray], np.ndarray], x: np.ndarray, calls: int) -> float:
        def caller(_: int) -> bool:
            return all(halve(x)[-1] == x[-1] / 2 for _ in range(calls))

        with ThreadPoolExecutor(16) as callers:
            start = time.perf_counter()
            assert all(callers.map(caller, range(16)))
            return 16 * calls / (time.perf_counter() - start)

    for name in "4 elements", "1 MiB":
        x, calls = tensor(SIZES[name][0]), SIZES[name][1]
        ours, plain = rate(lambda x: client.divide(x, 2), x, calls), rate(baseline.plain, x, calls)
        yield Row(f"16 callers, {name}", ours, f"baseline {plain:.0f} /s", unit="/s")


def direct_reads() -> Iterator[Row]:
    """What they save. The server's CPU time is the steadier figure on a busy machine."""

    def turn(server: Server, x: np.ndarray, calls: int) -> tuple[float, float]:
        with opwire.Client(server.url) as client, httpx.Client(base_url=server.url) as http:
            np.testing.assert_array_equal(client.divide(x, 2), x / 2)
            before = metric(http, "process_cpu_seconds_total")
            wall = statistics.median(seconds(partial(client.divide, x, 2)) for _ in range(calls))
            return wall, (metric(http, "process_cpu_seconds_total") - before) / calls

    plain = sys.executable, "-c", WITHOUT_DIRECT_READS
    with Server("--device", "cpu") as on, Server("--device", "cpu", command=plain) as off:
        for name, calls in zip(SIZES, (1000, 300, 6), strict=True):
            x = tensor(SIZES[name][0])
            turns = [[turn(server, x, calls) for server in (on, off)] for _ in range(9)]
            for measure, (direct, copied) in zip(
                ("round trip", "server's CPU time"), np.median(turns, axis=0).T, strict=True
            ):
                note = f"on {ms(direct)}, off {ms(copied)}"
                yield Row(f"direct reads, {name}: {measure}", copied / direct, note)


def first_answer() -> Row:
    def start_and_ask() -> None:
        with Server("--device", "cpu") as server:
            gradient = opwire.Client(server.url).backward("cumprod", np.float32([3, 0, 5]))
            assert gradient["x"].tolist() == [1, 18, 0]

    return Row("from start to a cumprod gradient", seconds(start_and_ask), unit="s")
