"""The command for a real GPU, as far as it runs without one."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks import gpu
from tests.kernels.cuda import prove

WEB_STACK = ["fastapi", "httpx", "jiter", "orjson", "pydantic", "starlette", "uvicorn"]


@pytest.fixture
def bare(tmp_path):
    """Runs Python where the web stack can't be imported."""
    blocker = f"import sys\nsys.modules.update(dict.fromkeys({WEB_STACK}))\n"
    (tmp_path / "sitecustomize.py").write_text(blocker)
    path = os.pathsep.join([str(tmp_path), *prove.SOURCES])
    variables = os.environ | {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": ""}
    return lambda *command, **more: subprocess.run(
        command, capture_output=True, text=True, cwd=prove.ROOT, env=variables | more
    )


def test_with_no_gpu_it_says_so_and_fails(bare):
    done = bare(sys.executable, "-m", "tests.kernels.cuda.prove")
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("This needs a GPU, but ")


@pytest.mark.full_sweep
def test_it_finds_every_test_of_hardware_without_the_web_stack(bare):
    names = [name for stage in prove.TESTS.values() for name in stage]
    command = prove.pytest_command(names, False, "--collect-only")
    done = bare(*command, FULL_SWEEP="1")
    assert done.returncode == 0, done.stdout
    assert all(f"test_{name}.py::" in done.stdout for name in names)
    assert "emulation" not in done.stdout
    for path in prove.HERE.glob("test_*.py"):
        if re.search(r"^def test_\w+\([^)]*\btarget\b", path.read_text(), re.MULTILINE):
            assert path.stem.removeprefix("test_") in names


@pytest.fixture
def log(tmp_path):
    with (tmp_path / "log").open("w") as file:
        yield file


@pytest.mark.full_sweep
def test_a_stage_whose_tests_are_skipped_has_failed(monkeypatch, log):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setitem(prove.TESTS, "kernels", ["pool"])
    assert prove.Proof(log, 5, emulate=False).run_stage("kernels") == "FAILED"
    assert re.search(r"FAILED +test_pool.py::.*\nSkipped: needs a GPU", Path(log.name).read_text())


def test_results_are_saved_as_they_come_and_time_runs_out(monkeypatch, tmp_path, log):
    tests = """if True:
        import pytest, time
        pytestmark = pytest.mark.parametrize("target", ["hardware"])
        def test_good(target): pass
        def test_bad(target): assert 2 + 2 == 5
        def test_endless(target): time.sleep(1000)"""
    (tmp_path / "test_made_up.py").write_text(tests)
    (tmp_path / "conftest.py").write_text("from tests.kernels.cuda.conftest import *")
    monkeypatch.setattr(prove, "HERE", tmp_path)
    monkeypatch.setitem(prove.TESTS, "large", ["made_up"])
    proof = prove.Proof(log, 2, emulate=False)
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(proof.run_stage, "large")
        while "2 + 2" not in (saved := Path(log.name).read_text()) and not outcome.done():
            time.sleep(0.05)
        assert not outcome.done(), saved
        proof.stop()
    assert re.search(r"passed .*test_good.*\nFAILED .*test_bad", saved)
    assert outcome.result() == "FAILED"

    hurried = prove.Proof(log, 0.01, emulate=False)
    assert hurried.run_stage("large") == "FAILED: it ran out of time"
    assert hurried.run_stage("large") == "FAILED: no time was left to start it"


def test_pytorch_is_made_to_write_the_gradient_of_a_real_sgn():
    pytest.importorskip("torch", reason="PyTorch is not installed")
    (contest,) = (each for each in gpu.contests((128, 128)) if each.name == "sgn f+b")
    _, gradient = gpu.in_pytorch(contest, "cpu")()
    assert gradient.data_ptr()
    assert not gradient.any()
