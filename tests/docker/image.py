"""Build the CPU image and serve from it: `make test-image`, as root, with buildah.

It takes minutes, so the name keeps it out of `make test`. No container engine is needed.
BUILD_FLAGS go to `buildah build`, such as `--pull-never --build-arg BASE=localhost/debian`.
"""

import json
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

import opwire
from tests.servers import Server

ROOT = Path(__file__).parents[2]
IMAGE = "localhost/opwire:test"
KEY = "image-key"

# What `docker run --read-only` does, less the namespaces that don't matter here.
READ_ONLY = """
root=$1 user=$2 scratch=$3; shift 3
mount --bind "$root" "$root" && mount -o remount,bind,ro "$root" &&
mount --rbind /proc "$root/proc" && mount --rbind /dev "$root/dev" &&
mount -t tmpfs tmpfs "$root$scratch" &&
exec chroot --userspec="$user" "$root" "$@"
"""


def buildah(*args):
    command = ["buildah", "--storage-driver", "vfs", *args]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


@pytest.fixture(scope="module")
def image():
    """The folder of its files, and its configuration."""
    flags = shlex.split(os.environ.get("BUILD_FLAGS", ""))
    dockerfile = ROOT / "docker" / "Dockerfile"
    buildah(
        "build",
        "--isolation=chroot",
        "--format=docker",
        *flags,
        "-f",
        dockerfile,
        "-t",
        IMAGE,
        ROOT,
    )
    container = buildah("from", "--pull-never", IMAGE)
    yield (
        Path(buildah("mount", container)),
        json.loads(buildah("inspect", IMAGE))["Docker"]["config"],
    )
    buildah("rm", container)


def inside(image, *command, scratch="/tmp", **variables):
    root, config = image
    settings = [*config["Env"], *(f"{name}={value}" for name, value in variables.items())]
    mounts = ["unshare", "--mount", "sh", "-c", READ_ONLY, "sh", root, config["User"], scratch]
    return [*mounts, "env", "-i", *settings, *command]


def serve(image, **options):
    command = inside(image, *image[1]["Entrypoint"], OPWIRE_API_KEY=KEY, **options)
    return Server("--host", "127.0.0.1", command=command)


def assert_serves_the_five_ops(server):
    x = np.random.default_rng(0).uniform(0.5, 1.5, (64, 1024))
    calls = [("divide", [0.3], {"rounding_mode": "floor"}), ("pow", [1.7], {})]
    calls += [("cumprod", [], {"dim": 0}), ("sgn", [], {}), ("roll", [], {"shifts": 3})]
    with opwire.Client(server.url, api_key=KEY) as remote, opwire.Client("") as local:
        for dtype in (np.float16, np.float32, np.float64):
            for op, others, attrs in calls:
                got, expected = (
                    client.backward(op, x.astype(dtype), *others, return_out=True, **attrs)
                    for client in (remote, local)
                )
                for name in ("out", "x"):
                    np.testing.assert_array_equal(got[name], expected[name])


@pytest.mark.parametrize("scratch", ["/tmp", "/dev/shm"])
def test_it_serves_from_a_read_only_root(image, scratch):
    with serve(image, scratch=scratch) as server:
        assert_serves_the_five_ops(server)
        assert Path(f"/proc/{server.process.pid}").stat().st_uid == 10001
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_the_health_check_follows_the_server(image):
    _, *check = image[1]["Healthcheck"]["Test"]
    with serve(image) as server:
        command = inside(image, *check, OPWIRE_PORT=server.port)
        assert subprocess.run(command).returncode == 0
    assert subprocess.run(command, capture_output=True).returncode == 1


def test_it_does_not_start_without_a_key(image):
    command = inside(image, *image[1]["Entrypoint"], *image[1]["Cmd"])
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 2
    assert "OPWIRE_API_KEY" in result.stderr
