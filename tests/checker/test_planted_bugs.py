"""Every planted bug is `wrong`, and no honest kernel is. A quick run tries some of each."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from opwire.testing import assert_correct, check
from tests.sweep import sampled

pytest.importorskip("torch", reason="PyTorch is not installed")

from benchmarks.checked import layers, softmaxes
from tests.checker.kernels import BUGS, HONEST


@pytest.mark.parametrize("name", sampled(BUGS, 7))
def test_a_planted_bug_is_wrong(name):
    subject = BUGS[name]
    report = check(subject.kernel, subject.spec, **subject.options)
    assert report.findings[0].kind == "wrong"
    assert "raised" not in report.findings[0].message


@pytest.mark.parametrize("name", sampled(HONEST, 10))
def test_an_honest_kernel_passes(name):
    subject = HONEST[name]
    assert_correct(subject.kernel, subject.spec, **subject.options)


FAMILIES = softmaxes.FAMILIES | layers.FAMILIES


def authored(kind):
    names = [(name, each) for name, family in FAMILIES.items() for each in getattr(family, kind)]
    return sampled([(*each, dtype) for each in names for dtype in ("float32", "bfloat16")], 19)


@pytest.mark.parametrize(("family", "name", "dtype"), authored("bugs"))
def test_a_planted_bug_is_wrong_beside_its_authors_reference(family, name, dtype):
    report = FAMILIES[family].check(FAMILIES[family].bugs[name], dtype, seed=100)
    assert report.findings[0].kind == "wrong"
    assert "raised" not in report.findings[0].message


@pytest.mark.parametrize(("family", "name", "dtype"), authored("honest"))
def test_an_honest_kernel_passes_beside_its_authors_reference(family, name, dtype):
    report = FAMILIES[family].check(FAMILIES[family].honest[name], dtype, seed=100)
    assert report.ok, report


@pytest.mark.full_sweep
@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
def test_a_triton_kernel_is_checked_under_its_interpreter():
    script = """
from benchmarks.checked.in_triton import FAMILIES
(family,) = FAMILIES.values()
print(*(family.check(x, "float32").ok for x in [*family.honest.values(), *family.bugs.values()]))
"""
    options = {"env": os.environ | {"TRITON_INTERPRET": "1"}, "cwd": Path(__file__).parents[2]}
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, **options)
    assert printed.split() == ["True", "False", "False", "False"]
