"""Windows' Python, under Wine. `.ci/platforms` installs it, and runs these tests."""

import io
import json
import os
import subprocess
import textwrap
from pathlib import Path

import numpy as np
import pytest

import opwire
from tests.servers import Server, clean_environment

WINDOWS = Path(os.environ["WINDOWS"])
PRELUDE = "import sys, numpy as np, opwire; assert sys.platform == 'win32'; url = sys.argv[1]\n"


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def python(package, *arguments, input=b""):
    command = "wine", WINDOWS / "python" / "python.exe", *arguments
    env = clean_environment(PYTHONPATH=f"Z:{WINDOWS / package}")
    return subprocess.run(command, input=input, capture_output=True, env=env, timeout=600)


def printed(package, script, url=""):
    done = python(package, "-c", PRELUDE + textwrap.dedent(script), url)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().splitlines()


def test_the_clients_and_tensors_work_against_a_server(server):
    script = """
        import asyncio
        x = np.arange(16 << 20, dtype=np.float32)
        with opwire.Client(url) as client:
            print(client.sgn([-2.0]), np.array_equal(client.divide(x, 2), x / 2))
        print(asyncio.run(opwire.AsyncClient(url).roll([1, 2, 3], 1)))
        opwire.connect(url)
        x = opwire.to_tensor([3.0, 0.0, 5.0], stop_gradient=False)
        opwire.cumprod(x, 0).sum().backward()
        print(x.grad.tolist())
    """
    assert printed("client", script, server.url) == ["[-1.] True", "[3 1 2]", "[1.0, 18.0, 0.0]"]


def test_an_early_refusal_is_heard():
    script = """
        client = opwire.Client(url, retries=0)
        try:
            client.sgn(np.ones(16 << 20, np.float32))
        except opwire.LimitExceededError as error:
            print(error.limit, client.sgn([-2.0]))
    """
    with Server("--max-body", "1MiB") as server:
        assert printed("client", script, server.url) == ["max_body [-1.]"]


def test_the_command_reads_and_writes_pipes_and_files(server):
    run = "client", "-m", "opwire_cli", "run", "--url", server.url
    piped = python(*run, "divide", "-", "2", "-o", "-", input=b"20,26\r\n")
    assert np.load(io.BytesIO(piped.stdout)).tolist() == [10, 13]
    np.savez("x.npz", a=[4.0], b=[8.0])
    path = "Z:" + str(Path("x.npz").resolve()).replace("/", "\\")
    assert python(*run, "divide", f"{path}:a", f"{path}:b", "-o", "y.csv").returncode == 0
    assert Path("y.csv").read_bytes() == b"0.5\n"


def test_the_full_package_runs_embedded_with_the_bits_that_linux_gives():
    x = np.random.default_rng(0).uniform(0.5, 1.5, (3, 100_000))
    np.save("x.npy", x)
    calls = [("pow", 2), ("divide", 2), ("cumprod", 1), ("sgn", 1), ("exp", 1), ("sum", 1)]
    calls.append(("concat", 2))  # which calls the C library
    dtypes = "float16", "float32", "float64", "complex128"
    script = f"""
        client, x, results = opwire.Client(), np.load("x.npy"), []
        for op, count in {calls}:
            for dtype in {dtypes}:
                results += client.backward(op, *x[:count].astype(dtype), return_out=True).values()
        np.savez("results.npz", *results)
    """
    printed("full", script)
    theirs, client = iter(np.load("results.npz").values()), opwire.Client("")
    for op, count in calls:
        for dtype in dtypes:
            for ours in client.backward(op, *x[:count].astype(dtype), return_out=True).values():
                np.testing.assert_array_equal(next(theirs), ours, f"{op} {dtype}", strict=True)
    assert (
        json.loads(python("full", "-m", "opwire_cli", "info", "--json").stdout)["device"] == "cpu"
    )
