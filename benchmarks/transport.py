"""What the client's own socket code earns: the same frames, sent by it and by urllib3."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import urllib3

import opwire
from benchmarks.measure import Row, interleaved, ms
from benchmarks.wire import SIZES, tensor
from opwire_core.wire import FRAME, frames
from tests.servers import Server


def by_urllib3(pool: urllib3.HTTPConnectionPool, x: np.ndarray) -> np.ndarray:
    """As well as urllib3 allows: the body is never joined, and is read a MiB at a time."""
    pieces = frames.encode({"x": x, "y": 2})
    headers = {"Content-Type": FRAME, "Content-Length": str(sum(map(len, pieces)))}
    body = b"".join(pieces) if x.nbytes < 1 << 16 else pieces
    reply = pool.urlopen("POST", "/v1/ops/divide", body, headers, preload_content=False)
    frame = frames.Frame(reply.read(frames.header_size(reply.read(8), None)), None, x.nbytes)
    for buffer in frame.buffers():
        while buffer:
            buffer = buffer[reply.readinto(buffer[: 1 << 20]) :]
    reply.release_conn()
    return frame.document["out"]


def cpu_seconds(call: Callable[[], object], calls: int) -> float:
    start = time.thread_time()
    for _ in range(calls):
        call()
    return (time.thread_time() - start) / calls


def rows() -> Iterator[Row]:
    with Server("--device", "cpu") as server, opwire.Client(server.url) as client:
        pool = urllib3.connection_from_url(server.url)
        for name, (size, burst) in SIZES.items():
            x = tensor(size)
            ways = partial(client.divide, x, 2), partial(by_urllib3, pool, x)
            for way in ways:
                np.testing.assert_array_equal(way(), x / 2)
            turns = [[cpu_seconds(way, burst) for way in ways] for _ in range(9)]
            measures = {
                "round trip": interleaved(*ways, burst=burst),
                "client's CPU time": np.median(turns, axis=0),
            }
            for measure, (ours, theirs) in measures.items():
                note = f"opwire {ms(ours)}, urllib3 {ms(theirs)}"
                yield Row(f"{name}, against urllib3: {measure}", theirs / ours, note)
