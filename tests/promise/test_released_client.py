"""The released client, taken from the history, works against today's server."""

import io
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.servers import Server, clean_environment

ROOT = Path(__file__).parents[2]
RELEASE = "ac0fd6d67e933a3c2f53515c0c25c1cf4f83b13f"

PROGRAM = """
import os
import httpx, numpy as np, opwire, opwire_core, pytest

assert all(each.__file__.startswith(os.getcwd()) for each in (opwire, opwire_core))
client = opwire.Client()
x = np.float32([3, 0, 5, 2])
assert client.divide(x, 2).tolist() == [1.5, 0, 2.5, 1]
assert client.roll(x, 1).tolist() == [2, 3, 0, 5]
assert client.backward("cumprod", x, dim=0)["x"].tolist() == [1, 48, 0, 0]
steps = [{"op": "pow", "args": ["x", "p"], "out": "y"}]
steps += [{"op": "grad", "args": ["y", "x"], "out": "d"}]
assert client.execute(steps, {"x": x, "p": 2}, "d")["d"].tolist() == [6, 0, 10, 4]

ref = client.put(x)
httpx.delete(f"{os.environ['OPWIRE_URL']}/v1/tensors/{ref.id}").raise_for_status()
assert client.sgn(ref).tolist() == [1, 0, 1, 1]

with pytest.raises(opwire.InvalidShapeError):
    client.divide(x, x[:3])
with pytest.raises(opwire.LimitExceededError, match="store_size"):
    client.put(np.zeros(1 << 20))

# The larger does not fit the store, which this client learns from the error's message.
for size in 3, 1 << 20:
    t = opwire.to_tensor(np.full(size, 3.0), stop_gradient=False)
    square = t * t
    assert square.sum().item() == 9 * size
    square.sum().backward()
    assert (t.grad.numpy() == 6).all()
"""


def test_the_released_client_computes_stores_recovers_and_reads_errors(tmp_path):
    if not shutil.which("git"):
        pytest.skip("git is not on PATH")
    command = "git", "-C", ROOT, "archive", RELEASE, "client", "core"
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy has no history back to the release, {RELEASE[:7]}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as sources:
        sources.extractall(tmp_path, filter="data")
    with Server("--store-size=1MiB") as server:
        path = f"{tmp_path / 'client'}:{tmp_path / 'core'}"
        variables = clean_environment(PYTHONPATH=path, OPWIRE_URL=server.url)
        subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=variables, check=True)
        assert '"code":"limit_exceeded"' in server.log
