"""Paddle 3.3 and opwire run the same lines, and agree in dtypes, shapes, values and gradients."""

import os
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.client.paddle.peer import evaluation, lines

ROOT = Path(__file__).parents[3]
PYTHON = Path(os.environ.get("PADDLE_PYTHON") or ROOT / ".peers/paddle/bin/python")
TOLERANCES = {"float64": 1e-11, "float16": 8e-3, "bfloat16": 6e-2, "complex128": 1e-11}
HALVES = "float16", "bfloat16"
"""Paddle has few CPU kernels for these, so they are held to its float32 results."""


def case(line, dtypes, is_quick=True):
    marks = [] if is_quick else pytest.mark.full_sweep
    return pytest.param(line, tuple(dtypes), marks=marks, id=f"{line} {' '.join(dtypes)}")


def name_cases():
    """A short run takes each line in its first dtype, and in one other."""
    for turn, (line, dtypes) in enumerate(lines.NAMES.items()):
        chosen = dict.fromkeys([dtypes[0], dtypes[turn % len(dtypes)]])
        yield case(line, chosen)
        if rest := [dtype for dtype in dtypes if dtype not in chosen]:
            yield case(line, rest, is_quick=False)


def function_cases():
    for line, dtypes in lines.FUNCTIONS.items():
        yield from (case(line, [dtype], is_quick=dtype == dtypes[0]) for dtype in dtypes)


def index_cases():
    seeds = {line: seed for seed in reversed(range(600)) for line in lines.random_index(seed)}
    return [case(line, ["float32"], is_quick=seed < 60) for line, seed in seeds.items()]


def in_paddle(dtype):
    return "float32" if dtype in HALVES else dtype


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """What Paddle gives for each case that was selected."""
    if not PYTHON.exists():
        pytest.skip(f"Paddle is the peer that this compares with, and {PYTHON} is missing")
    selected = [x.callspec.params for x in request.session.items if "outcomes" in x.fixturenames]
    jobs = sorted({(x["line"], in_paddle(dtype)) for x in selected for dtype in x["dtypes"]})
    given, found = (tmp_path_factory.mktemp("paddle") / name for name in ("jobs", "outcomes"))
    given.write_bytes(pickle.dumps(jobs))
    subprocess.run([PYTHON, "-I", evaluation.__file__, given, found], check=True)
    return pickle.loads(found.read_bytes())


def assert_agree(got, expected, dtype, tolerance, where):
    if isinstance(expected, list):
        assert len(got) == len(expected), where
        for pair in zip(got, expected, strict=True):
            assert_agree(*pair, dtype, tolerance, where)
    elif isinstance(expected, dict):
        assert got["shape"] == expected["shape"], where
        stands_in = dtype in HALVES and expected["dtype"] == "float32"
        assert got["dtype"] in (expected["dtype"], dtype if stands_in else None), where
        if expected["data"].dtype.kind in "biu":
            np.testing.assert_array_equal(got["data"], expected["data"], where)
        else:
            allowed = max(tolerance, TOLERANCES.get(got["dtype"], 2e-5))
            finite = expected["data"][np.isfinite(expected["data"])]
            scale = min(np.abs(finite).max(initial=0), 100)
            data = got["data"].astype(expected["data"].dtype)
            np.testing.assert_allclose(
                data, expected["data"], allowed, allowed * scale, True, where
            )
    else:
        assert got == expected, where


def compare(line, dtypes, outcomes, least_tolerance=0):
    """Paddle must take the first dtype. For the rest it may lack a kernel, but opwire may not."""
    for dtype in dtypes:
        got, expected = evaluation.evaluate("opwire", line, dtype), outcomes[line, in_paddle(dtype)]
        if isinstance(expected, str):
            assert dtype != next(iter(dtypes)), expected
            continue
        assert got.keys() == expected.keys()
        tolerance = max(TOLERANCES.get(dtype, 2e-5), least_tolerance)
        for part in expected:
            assert_agree(got[part], expected[part], dtype, tolerance, f"{part} in {dtype}")


@pytest.mark.parametrize(("line", "dtypes"), list(name_cases()))
def test_each_name_agrees_in_each_form(line, dtypes, outcomes):
    compare(line, dtypes, outcomes)


@pytest.mark.parametrize(("line", "dtypes"), index_cases())
def test_random_indices_agree(line, dtypes, outcomes):
    compare(line, dtypes, outcomes)


@pytest.mark.parametrize(("line", "dtypes"), list(function_cases()))
def test_users_functions_agree(line, dtypes, outcomes, connected):
    """Some make tables in float32, whatever the dtype of their inputs."""
    compare(line, dtypes, outcomes, least_tolerance=1e-6)
