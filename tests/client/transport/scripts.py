"""A server that follows a script, and a client whose clock only pretends to wait."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

import opwire
from opwire._transport.calls import Clock
from opwire_core.wire import FRAME, PROBLEM, frames

ANSWER = b"".join(frames.encode({"out": np.float64([1]), "a_new_field": 1}))


def reply(status, media_type, body, headers="", cut=0):
    head = f"HTTP/1.1 {status} -\r\nContent-Type: {media_type}\r\nContent-Length: {len(body)}\r\n"
    return f"{head}{headers}\r\n".encode() + body[: len(body) - cut]


def problem(status, code, headers=""):
    return reply(status, PROBLEM, json.dumps({"code": code, "detail": "no"}).encode(), headers)


GOOD = reply(200, FRAME, ANSWER)
DROPPED = b""


@contextmanager
def scripted(script):
    """Answers each request with `script()`, and then closes the connection without warning."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append(self.headers)
            with suppress(OSError):
                self.wfile.write(script(self.connection))

        do_GET = do_PUT = do_DELETE = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        server.shutdown()


def in_turn(*replies):
    remaining = iter(replies)
    return scripted(lambda _: next(remaining))


def patient(url, **options):
    """A client, and the pauses that it has made."""
    pauses = []
    client = opwire.Client(url, **options)
    client._clock = Clock(lambda: sum(pauses), pauses.append)
    return client, pauses
