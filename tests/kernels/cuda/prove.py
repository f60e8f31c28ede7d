"""Prove the CUDA back end on this machine's first GPU. Exits 1 if any stage fails.

It runs from a bare checkout, with nothing of ours installed and no web stack. It needs CuPy, NumPy,
ml_dtypes, Numba, mpmath, pytest and rich, and for the benchmark PyTorch.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
SOURCES = [str(ROOT / folder) for folder in ("", "core", "kernels", "client")]

# What each stage runs: the test files that take the `target` fixture.
TESTS = {
    "records": ["test_records.py", "test_op_statements.py"],
    "kernels": ["test_regions.py", "test_rolls.py", "test_scans.py", "test_backend.py"],
    "large": ["test_large_tensors.py"],
}
STAGES = [*TESTS, "sanitizer", "benchmark"]
SANITIZED = "layout or broadcast or every_width or division_by_zero"
TOOLS = ["memcheck", "racecheck", "synccheck", "initcheck"]


def pytest_command(files, emulate, *options):
    # The conftest.py above this folder starts servers, and so needs the web stack.
    return [
        *(sys.executable, "-m", "pytest", "-q", f"--confcutdir={HERE}"),
        *(str(HERE / file) for file in files),
        *(f"--only-on={'emulation' if emulate else 'hardware'}", *options),
    ]


def succeeds(command, **variables):
    path = os.pathsep.join(filter(None, [*SOURCES, os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path} | variables
    return subprocess.run(command, cwd=ROOT, env=environment).returncode == 0


def sanitize():
    if not shutil.which("compute-sanitizer"):
        print("compute-sanitizer is not on the PATH; it comes with the CUDA toolkit")
        return False
    tests = pytest_command(TESTS["kernels"], False, "-k", SANITIZED)
    # A failed API call that matters fails its test. CuPy's probes for features do not matter.
    sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
    outcomes = [succeeds([*sanitizer, "--tool", tool, *tests], WITHOUT_POOL="1") for tool in TOOLS]
    return all(outcomes)


def benchmark(emulate):
    from benchmarks import gpu
    from benchmarks.__main__ import line
    from tests.kernels.cuda.targets import EmulatedTarget

    if emulate:
        print("Emulated times mean nothing, so only the rows on memory are shown.")
        every = gpu.rows(EmulatedTarget().backend, "cpu", shape=(48, 64), repeats=1)
        rows = (row for row in every if "memory" in row.name)
    else:
        rows = gpu.rows()
    missed = False
    for row in rows:
        print(line(row), flush=True)
        missed |= row.missed
    return not missed


def run_stage(stage, emulate):
    if emulate and stage in ("large", "sanitizer"):
        return "not run: it needs a GPU"
    if stage in TESTS:
        thorough = {} if emulate else {"FULL_SWEEP": "1"}
        passed = succeeds(pytest_command(TESTS[stage], emulate), **thorough)
    else:
        passed = sanitize() if stage == "sanitizer" else benchmark(emulate)
    return "passed" if passed else "FAILED"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.kernels.cuda.prove", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    parser.add_argument("--emulate", action="store_true", help="run what can run with no GPU")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"no stage is called {', '.join(unknown)}")

    sys.path[:0] = SOURCES
    from opwire_core.errors import DeviceUnavailableError
    from opwire_kernels.cuda.discovery import open_gpu

    try:
        place = "the emulation, which is not a GPU" if options.emulate else open_gpu(0)[1]
    except DeviceUnavailableError as error:
        return f"This needs a GPU, but {error}. Try --emulate."
    outcomes = {}
    for stage in options.stages or STAGES:
        print(f"\n{stage}, on {place}", flush=True)
        outcomes[stage] = run_stage(stage, options.emulate)
    print(
        f"\nOn {place}:", *(f"  {stage:<10} {each}" for stage, each in outcomes.items()), sep="\n"
    )
    return int("FAILED" in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
