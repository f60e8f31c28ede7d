"""Progress bars, as a script's user sees them on a terminal or in a pipe."""

import io
import os
import pty
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import pytest

from opwire._progress import NO_BAR, progress
from tests.servers import clean_environment

SCRIPT = """
import sys, numpy as np, opwire
from opwire import _progress
from opwire._residency.connection import current
_progress.DELAY = float(sys.argv[2])
with opwire.connect(sys.argv[1]) as client:
    x = opwire.to_tensor(np.ones(1 << 19))
    y = x * 2
    y.sum().item()
    client._send(opwire._transport.calls.PROGRAMS, {"release": list(current().ledger.held)})
    assert (y + 1).numpy()[0] == 3
print("done")
"""
BARS = b"Sending tensors", b"Sending 4.2 MB", b"Replaying lost work", b"Receiving 4.2 MB"


ONE_LONG_STEP = """
import time
from opwire import _progress
_progress.DELAY = 0.05
with _progress.progress("Replaying lost work", 1, has_long_steps=True):
    while not _progress._display:
        time.sleep(0.01)
print("done")
"""


def shown(server, delay, piped=(), script=SCRIPT):
    ours, theirs = pty.openpty()
    streams = {name: subprocess.PIPE if name in piped else theirs for name in ("stdout", "stderr")}
    command, text = (sys.executable, "-c", script, server.url, str(delay)), b""
    with subprocess.Popen(command, env=clean_environment(TERM="xterm"), **streams) as process:
        os.close(theirs)
        with suppress(OSError):  # how Linux ends a terminal's output
            while data := os.read(ours, 1 << 16):
                text += data
        text += b"".join(filter(None, process.communicate()))
    os.close(ours)
    assert (process.returncode, b"done" in text) == (0, True), text
    return [bar for bar in BARS if bar in text], b"\x1b" in text


def test_slow_transfers_and_replays_have_bars_on_a_terminal(server):
    assert shown(server, 0) == (list(BARS), True)


def test_a_bar_does_not_wait_for_the_end_of_a_long_step(server):
    assert shown(server, 0, script=ONE_LONG_STEP)[0] == [b"Replaying lost work"]


@pytest.mark.parametrize(("delay", "piped"), [(600, ()), (0, ["stdout"]), (0, ["stderr"])])
def test_there_is_none_for_quick_work_or_in_a_pipe(server, delay, piped):
    assert shown(server, delay, piped) == ([], False)


@pytest.mark.parametrize("name", ["stdout", "stderr"])
def test_there_is_none_where_a_stream_is_missing_closed_or_only_a_log(monkeypatch, name):
    closed, terminal = io.StringIO(), SimpleNamespace(isatty=lambda: True)
    closed.close()
    for stream in None, closed, SimpleNamespace(write=len):
        with monkeypatch.context() as patch:
            for each in "stdout", "stderr":
                patch.setattr(sys, each, stream if each == name else terminal)
            assert progress("Sending", 1) is NO_BAR
