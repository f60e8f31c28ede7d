"""Compiling needs no disk, survives Ctrl-C and forks, stops on time, and holds bounded memory."""

import ctypes
import gc
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

from opwire_core.dtypes import int64
from opwire_core.errors import DeadlineExceededError
from opwire_kernels.cpu import CpuBackend, compiler, elementwise
from opwire_kernels.cpu.vectors import store
from opwire_kernels.language import constant, parameter
from opwire_kernels.lru import Lru
from opwire_kernels.tasks import FUSED_SIZE
from tests.programs import step
from tests.servers import clean_environment
from tests.targets import EngineTarget

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import opwire
from opwire_kernels.cpu.machine_code import Linker

client = opwire.Client(device="cpu")

def check():
    assert client.backward("pow", [3.0], [2.0])["x"].tolist() == [6]
    assert client.backward("cumprod", [3.0, 0.0, 5.0])["x"].tolist() == [1, 18, 0]

def during_first_compile(action):
    link = Linker.link
    def first(*args):
        Linker.link = link
        action()
        time.sleep(0.3)
        return link(*args)
    Linker.link = first
"""


def run_script(script, **variables):
    command = [sys.executable, "-B", "-c", PRELUDE + script]
    done = subprocess.run(
        command, env=clean_environment(**variables), capture_output=True, timeout=120
    )
    assert (done.returncode, done.stderr.decode()) == (0, "")


def test_it_works_where_no_file_can_be_written(tmp_path):
    (damaged := tmp_path / "damaged").write_text("not a folder")
    folders = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME"], str(damaged))
    run_script(
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); check()", **folders
    )


def test_the_next_process_compiles_nothing(tmp_path):
    """Both runs call subroutines, whose addresses differ between processes."""
    script = """
check()
assert client.pow([0.0, -2.0], [-1.5, 5.0]).tolist() == [np.inf, -32]
"""
    run_script(script, XDG_CACHE_HOME=str(tmp_path))
    run_script("del Linker._compile" + script, XDG_CACHE_HOME=str(tmp_path))


def test_ctrl_c_in_a_first_call_leaves_the_process_whole():
    run_script("""
signal.signal(signal.SIGINT, signal.default_int_handler)
during_first_compile(lambda: os.kill(os.getpid(), signal.SIGINT))
try:
    check()
except KeyboardInterrupt:
    check()
else:
    sys.exit("there was no interrupt")
""")


def test_a_child_that_is_forked_during_a_compile_compiles_for_itself():
    run_script("""
import warnings; warnings.simplefilter("ignore", DeprecationWarning)
compiling = threading.Event()
during_first_compile(compiling.set)
(thread := threading.Thread(target=check)).start()
compiling.wait()
if not (child := os.fork()):
    signal.alarm(60)
    check()
    os._exit(0)
thread.join()
check()
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
""")


def storing(target, number):
    store(parameter(int64), constant(number, int64))


def test_a_caller_stops_waiting_at_its_deadline_and_its_order_is_dropped():
    recorded, looks = [], iter(range(3))

    def check_stop():
        if next(looks, None) is None:
            raise DeadlineExceededError("time is up")

    with compiler._compiler.busy, pytest.raises(DeadlineExceededError):
        compiler.compiled((recorded.append,), None, check_stop)
    compiler.compiled((storing, -1), None, lambda: None)  # which comes after it
    assert recorded == []


def test_only_recent_code_is_kept_and_code_in_use_outlives_the_cache(monkeypatch):
    monkeypatch.setattr(compiler._compiler, "cache", Lru(200_000))
    held, *others = (compiler.compiled((storing, n), None, lambda: None) for n in range(12))
    alive = weakref.WeakSet(others)
    del others
    gc.collect()
    assert 0 < sum(code.nbytes for code in alive) <= 200_000
    compiler.compiled((storing, 12), None, lambda: None)
    assert len(compiler._dropped) <= 1  # the one that this last evicted

    out = np.full(1, -1, np.int64)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(held.address)(out.ctypes.data)
    assert out[0] == 0


def chain(length):
    return [step("pow", f"v{n}", "y", out=f"v{n + 1}") for n in range(length)]


@pytest.fixture
def formulas(monkeypatch):
    """Those that the back end has asked code for."""
    asked, compiled = [], compiler.compiled

    def noting(recipe, *args):
        asked.extend([recipe[1].formula] if recipe[0] is elementwise.arithmetic else [])
        return compiled(recipe, *args)

    monkeypatch.setattr("opwire_kernels.cpu.executor.compiled", noting)
    return asked


def test_small_work_runs_on_kernels_that_all_programs_share(formulas):
    x = np.ones(FUSED_SIZE - 1)
    EngineTarget(CpuBackend(1)).execute(chain(20), {"v0": x, "y": 1.5}, ["v20"])
    assert [len(formula.instructions) for formula in set(formulas)] == [1]


def test_small_work_goes_on_while_a_kernel_compiles(cpu):
    cpu.run("divide", np.ones(3), 2.0)
    answers = []
    with compiler._compiler.busy:
        thread = threading.Thread(
            target=lambda: answers.append(cpu.run("divide", np.ones(77), 4.0))
        )
        thread.start()
        thread.join(60)
        assert answers[0].tolist() == [0.25] * 77


def test_one_fused_kernel_serves_every_shape_and_number(formulas):
    target = EngineTarget(CpuBackend(1))
    for shape, y in ((FUSED_SIZE,), 1.5), ((300, 301), -0.7):
        target.execute(chain(2), {"v0": np.ones(shape), "y": y}, ["v2"])
    assert [len(formula.instructions) for formula in set(formulas)] == [2]


def test_a_long_chain_is_compiled_in_parts(formulas):
    x = np.full(FUSED_SIZE, 2.0)
    outs = EngineTarget(CpuBackend(1)).execute(chain(60), {"v0": x, "y": x / 2}, ["v60"])
    assert (outs["v60"] == 2).all()
    assert 1 < max(len(formula.instructions) for formula in formulas) < 20
