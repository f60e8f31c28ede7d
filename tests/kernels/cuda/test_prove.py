"""The command for a real GPU, as far as it runs without one."""

import os
import subprocess
import sys

import pytest

from tests.kernels.cuda import prove
from tests.kernels.cuda.targets import FULL_SWEEP

WEB_STACK = ["fastapi", "httpx", "jiter", "orjson", "pydantic", "starlette", "uvicorn"]


@pytest.fixture
def bare(tmp_path):
    """Runs Python where the web stack can't be imported."""
    blocker = f"import sys\nsys.modules.update(dict.fromkeys({WEB_STACK}))\n"
    (tmp_path / "sitecustomize.py").write_text(blocker)
    variables = os.environ | {"PYTHONPATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    return lambda *command, **more: subprocess.run(
        command, capture_output=True, text=True, cwd=prove.ROOT, env=variables | more
    )


def test_with_no_gpu_it_says_so_and_fails(bare):
    done = bare(sys.executable, "-m", "tests.kernels.cuda.prove")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("This needs a GPU, but ")


def test_it_finds_its_tests_without_the_web_stack(bare):
    files = [file for stage in prove.TESTS.values() for file in stage]
    done = bare(*prove.pytest_command(files, False, "--collect-only"), FULL_SWEEP="1")
    assert done.returncode == 0, done.stdout
    assert all(f"{file}::" in done.stdout for file in files)
    assert "emulation" not in done.stdout


@pytest.mark.skipif(not FULL_SWEEP, reason="it is slow; set FULL_SWEEP=1")
def test_the_benchmark_agrees_with_pytorch_and_meets_its_targets_for_memory(bare, emulated):
    pytest.importorskip("torch", reason="PyTorch is not installed")
    done = bare(sys.executable, "-m", "tests.kernels.cuda.prove", "--emulate", "benchmark", "large")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "chain f+b, memory over inputs and outputs" in done.stdout
    assert "not run: it needs a GPU" in done.stdout
    assert " ms" not in done.stdout
