"""Every CPU gives the same bits: other LLVM targets here, and other machines under QEMU."""

import itertools
import json
import os
import pickle
import platform
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from opwire_checker.formats import FORMATS
from opwire_checker.records import RECORDS, cases
from opwire_checker.samples import ordinary
from opwire_kernels.cpu import CpuBackend
from opwire_kernels.cpu.gemv import MAX_HEIGHT, SHORT_DEPTH
from opwire_kernels.cpu.machine_code import Target, host
from tests.kernels.cpu.fingerprints import fingerprints
from tests.programs import step
from tests.sweep import swept
from tests.targets import EngineTarget

ROOT = Path(__file__).parents[3]
ARM_PYTHON = ROOT / ".peers" / "arm64"
EXEMPT = {"matmul", "conv2d", "conv2d_transpose"}

X86_TARGETS = {
    "SSE2": Target("x86-64", "+sse2"),
    "AVX with no FMA": Target("x86-64", "+avx"),
    "AVX2 with no F16C": Target("x86-64", "+avx2,+fma"),
    "AVX2": Target("haswell", "+avx2,+fma,+f16c"),
}


@cache
def calls(ops, dtypes):
    """The largest forward and backward cases of each op, and layouts that cross vectors' ends."""
    found, rng = {}, np.random.default_rng(0)
    for dtype in dtypes:
        for op in sorted(set(ops) - EXEMPT):
            valid = [case for case in cases(op, dtype=dtype, quick=True) if not case.error]
            valid.sort(key=lambda case: -max(map(np.size, case.operands), default=0))
            for n, case in enumerate(valid[:6]):
                seed = {"grad_out": case.grad_out} if case.is_backward else {}
                method = "backward" if case.is_backward else "run"
                found[f"{case} {dtype} {n}"] = method, (op, *case.operands), {**case.attrs, **seed}
        # Products of small whole numbers are exact, so their order of additions doesn't matter.
        products = [(11, (71, 21), "F")] if FORMATS[dtype].inexact else []
        if dtype == "float32":
            products += itertools.product([1, 70], [(300, 301), (50, 37), (50, 3)], "CF")
            products += itertools.product([2, 11], [(6001, 13)], "C")  # split sums, and a high tile
            products += [(MAX_HEIGHT, (depth, 37), "F") for depth in (50, SHORT_DEPTH + 3)]
        for rows, (depth, columns), order in products:
            shapes = (rows, depth), (depth, columns)
            x, y = (rng.integers(-3, 4, shape).astype(dtype, order) for shape in shapes)
            found[f"matmul {dtype} {shapes} {order}"] = "run", ("matmul", x, y), {}
        for groups in [1, 6] if dtype == "float32" else ():
            shapes = (2, 6, 9, 21), (12, 6 // groups, 3, 3)
            x, y = (rng.integers(-3, 4, shape).astype(dtype) for shape in shapes)
            attrs = {"groups": groups, "stride": 2, "padding": 1, "return_out": True}
            found[f"conv2d {groups}"] = "backward", ("conv2d", x, y), attrs
        narrow = ordinary(rng, dtype, (320, 70, 3))
        found[f"narrow columns {dtype}"] = "run", ("prod", narrow), {"axis": 1}
        channels = ordinary(rng, dtype, (9, 5, 1501))
        found[f"short columns {dtype}"] = "run", ("prod", channels), {"axis": 1}
        found[f"channels last {dtype}"] = "run", ("transpose", channels), {"perm": [0, 2, 1]}
        every_third = {"axes": 0, "starts": 0, "stops": 700, "steps": 3}
        found[f"short steps {dtype}"] = "run", ("slice", narrow.ravel()), every_third
        if not FORMATS[dtype].inexact:
            continue
        turned = np.asfortranarray(ordinary(rng, dtype, (261, 277)))
        for axis in 0, 1, None:
            found[f"transposed sum {dtype} {axis}"] = "run", ("sum", turned), {"axis": axis}
        steps = [
            step("cumprod", "x", out="product", dim=1),
            step("sum", "product", out="sum", axis=1),
            step("grad", "sum", "x", out="dx"),
        ]
        for shape in (2, 8300), (9, 21), (9, 13), (2, 150, 19), (150, 150, 3):
            inputs = {"x": ordinary(rng, dtype, shape, spread=1.05)}
            found[f"scan {dtype} {shape}"] = (
                "execute",
                (steps, inputs, ["product", "sum", "dx"]),
                {},
            )
    return found


def chosen(everything):
    if everything:
        return calls(tuple(RECORDS), tuple(FORMATS))
    return calls(("divide", "pow", "sgn", "exp", "log"), ("float16", "float32", "complex128"))


def assert_same_as_here(cpu, found, given):
    expected = fingerprints(cpu, given)
    assert [name for name in expected if found[name] != expected[name]] == []


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these targets are x86-64")
@pytest.mark.parametrize(
    ("name", "everything"),
    [("SSE2", False), *swept((name, name in ("SSE2", "AVX2")) for name in X86_TARGETS)],
)
def test_code_for_a_lesser_x86_gives_the_same_bits(cpu, name, everything):
    target = X86_TARGETS[name]
    if not all(host().has(feature[1:]) for feature in target.features.split(",")):
        pytest.skip(f"this CPU lacks {name}")
    given = chosen(everything)
    assert_same_as_here(cpu, fingerprints(EngineTarget(CpuBackend(1, target=target)), given), given)


def emulator(machine):
    qemu = shutil.which(f"qemu-{machine}") or pytest.skip(f"qemu-{machine} is not on PATH")
    if machine == "x86_64":
        # Importing NumPy runs BLAS. If the environment fixes its kernels, the CPU must run those
        # too. `level` then hides AVX2 from LLVM, so that our vectors are still the narrow ones.
        for_blas = ",+xsave,+avx,+avx2,+fma,level=6" if "OPENBLAS_CORETYPE" in os.environ else ""
        return [qemu, "-cpu", f"Nehalem{for_blas}", os.path.realpath(sys.executable)], sys.path
    if not ARM_PYTHON.exists():
        pytest.skip("there is no Python for arm64 in .peers; .ci/run makes one")
    libraries = ARM_PYTHON / "aarch64-conda-linux-gnu" / "sysroot"
    sources = [str(ROOT / folder) for folder in ("core", "kernels", "client", "checker")]
    search = f"LD_LIBRARY_PATH={ARM_PYTHON / 'lib'}"
    return [
        qemu,
        "-cpu",
        "neoverse-n1",
        "-L",
        libraries,
        "-E",
        search,
        ARM_PYTHON / "bin" / "python3",
    ], sources


@pytest.mark.full_sweep
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_an_old_x86_and_an_arm_give_the_same_bits(cpu, tmp_path, machine):
    command, path = emulator(machine)
    given = calls(
        ("divide", "pow", "sgn", "exp", "log"),
        ("float16", "float32", "float64", "complex128"),
    )
    (tmp_path / "calls").write_bytes(pickle.dumps(given))
    printed = subprocess.check_output(
        [*command, "-m", "tests.kernels.cpu.fingerprints", tmp_path / "calls"],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
    )
    report = json.loads(printed)
    assert report["vector_bytes"] == 16
    assert_same_as_here(cpu, report["fingerprints"], given)


FLUSHING = """
import runpy, torch
assert torch.set_flush_denormal(True)
runpy.run_module("tests.kernels.cpu.fingerprints", run_name="__main__")
"""


@pytest.mark.parametrize("everything", [False, *swept([True])])
def test_a_process_that_flushes_subnormals_gives_the_same_bits(cpu, tmp_path, everything):
    """The workers and the compiler's thread inherit the mode too."""
    pytest.importorskip("torch", reason="PyTorch is not installed")
    shared = "run", ("multiply", np.full(1 << 22, 1e-40, np.float32), 0.5), {}
    given = chosen(everything) | {"shared among threads": shared}
    for dtype, number in ("float32", -1e-40), ("bfloat16", 3e-39), ("complex64", 1e-40 - 2e-42j):
        x = np.array([1, number], dtype)
        given[f"a subnormal factor, {dtype}"] = "run", ("multiply", x, number), {}
        given[f"a subnormal to compare with, {dtype}"] = "run", ("equal", x, number), {}
    (tmp_path / "calls").write_bytes(pickle.dumps(given))
    printed = subprocess.check_output(
        [sys.executable, "-c", FLUSHING, tmp_path / "calls"], cwd=ROOT
    )
    assert_same_as_here(cpu, json.loads(printed)["fingerprints"], given)
