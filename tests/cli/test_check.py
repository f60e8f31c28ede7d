import json
import sys

import pytest
from typer.testing import CliRunner

from opwire._transport import embedded
from opwire_cli import app
from opwire_kernels.arithmetic.table import ARITHMETIC
from opwire_kernels.cpu import compiler
from opwire_kernels.language import Value


def check(*args):
    return CliRunner().invoke(app, ["check", *args])


@pytest.fixture
def reciprocal_division(monkeypatch):
    """A kernel that multiplies by the reciprocal, which is now and then one ulp off."""
    right = ARITHMETIC["divide"]
    monkeypatch.setitem(
        ARITHMETIC, "divide", lambda x, y: x * (1 / y) if isinstance(x, Value) else right(x, y)
    )
    monkeypatch.setattr(embedded, "_engine", None)  # with it goes its cache of plans
    monkeypatch.setattr(compiler, "_compiler", compiler._Compiler())


def test_it_shows_progress_and_the_worst_error_beside_its_bound(url):
    result = check("sgn", "roll", "--jobs", "1", "--url", url)
    assert result.exit_code == 0, result.output
    assert result.stderr.split("\n")[:2] == ["checked sgn", "checked roll"]
    rows = [line.split() for line in result.stdout.splitlines()]
    for dtype in ("complex64", "complex128"):
        (row,) = (row for row in rows if row[:2] == ["sgn", dtype])
        assert row[4:6] == ["/", "4"]
    assert all("exact" in row for row in rows if row[:1] == ["roll"])
    assert "within their bounds on cpu" in result.stdout


@pytest.mark.usefixtures("reciprocal_division")
def test_it_catches_a_wrong_kernel():
    result = check("divide", "--device", "cpu")
    assert result.exit_code == 1
    assert "FAILED divide(float32[" in result.stdout
    assert "past their bounds" in result.stdout

    report = json.loads(check("divide", "--device", "cpu", "--json").stdout)
    assert not report["passed"]
    failed = {row["dtype"] for row in report["results"] if row["failed"]}
    assert failed >= {"float32", "float64"}


def test_jobs_report_every_dtype_in_both_directions(server):
    result = check("conj", "abs", "--jobs", "2", "--json", "--url", server.url)
    report = json.loads(result.stdout)
    assert (result.exit_code, report["passed"], report["url"]) == (0, True, server.url)
    assert [row["op"] for row in report["results"]] == ["conj"] * 24 + ["abs"] * 24
    assert all(row["worst"]["error"] <= row["worst"]["bound"] for row in report["results"])


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [(["divde"], 2, "did you mean 'divide'"), (["--device", "cuda:999"], 1, "no cuda:999")],
)
def test_a_run_that_cannot_start_ends_in_one_line(args, status, message):
    result = check(*args)
    assert result.exit_code == status
    (line,) = result.output.splitlines()
    assert message in line


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    (tmp_path / "my_kernels.py").write_text(
        "import numpy as np\n"
        "print('loading')\n"
        "def right(x): return np.sign(x)\n"
        "def wrong(x): return x / abs(x)\n"
        "def passed_on(g, x): return g\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("my_kernels", None)


@pytest.mark.usefixtures("kernels")
def test_a_kernel_in_the_current_folder_is_checked():
    result = check("sgn", "--kernel", "my_kernels:wrong", "--dtype", "float32", "--json")
    (report,) = json.loads(result.stdout)["results"]
    assert (result.exit_code, report["ok"], report["findings"][0]["kind"]) == (1, False, "wrong")

    right = "sgn", "--kernel", "my_kernels.py:right", "--dtype", "float32"
    assert check(*right).exit_code == 0
    result = check(*right, "--backward", "my_kernels:passed_on")
    assert result.exit_code == 1
    assert "wrong, float32 backward" in result.stdout


def test_a_library_is_checked_and_its_version_named(url):
    result = check("roll", "--library", "numpy", "--dtype", "float16", "--json", "--url", url)
    report = json.loads(result.stdout)
    assert (result.exit_code, report["version"]) == (0, sys.modules["numpy"].__version__)
    assert report["results"][0]["worst"] == {"float16": {"forward": 0}}


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--kernel numpy:sign", "takes one op"),
        ("sgn --kernel numpy.sign", "expected MODULE:FUNCTION"),
        ("sgn --kernel numpy:sgn", "no attribute 'sgn'"),
        ("sgn --kernel numpy:pi", "expected a function"),
        ("sgn --kernel numpy:sign --arrays troch", "did you mean 'torch'"),
        ("sgn --arrays torch", "go with --kernel"),
        ("--library numpi", "did you mean 'numpy'"),
        ("exp --library numpy", "use --kernel"),
    ],
)
def test_bad_usage_of_a_kernel_or_library_exits_with_2(args, message):
    result = check(*args.split())
    assert result.exit_code == 2
    (line,) = result.output.splitlines()
    assert message in line
