import json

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
    rows = {line.split()[0]: line for line in result.stdout.splitlines()}
    assert " / 4 " in rows["sgn"]
    assert "exact" in rows["roll"]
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
    ("args", "message"),
    [(["divde"], "did you mean 'divide'"), (["--device", "cuda:999"], "no cuda:999")],
)
def test_a_run_that_cannot_start_ends_in_one_line(args, message):
    result = check(*args)
    assert result.exit_code == 1
    (line,) = result.output.splitlines()
    assert message in line
