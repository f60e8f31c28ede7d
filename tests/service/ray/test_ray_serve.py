"""Runs the other files here with Ray's own Python, in a network namespace with no way out."""

import subprocess
from pathlib import Path

import pytest

from tests import ray_cluster


@pytest.mark.full_sweep
@pytest.mark.parametrize("name", ["on_two_nodes.py", "on_one_machine.py"])
def test_the_service_on_ray_serve(name):
    if missing := ray_cluster.what_is_missing():
        pytest.skip(missing)
    tests = Path(__file__).with_name(name)
    command = ray_cluster.isolated("-m", "pytest", "-q", "-p", "no:cacheprovider", tests)
    done = subprocess.run(
        command, cwd=ray_cluster.ROOT, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
