"""The examples in the README, the manual and the docstrings run, and print what they say."""

import doctest
import importlib
import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import opwire
from tests.servers import clean_environment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [module.name for module in pkgutil.walk_packages(opwire.__path__, "opwire.")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@pytest.fixture
def run(server, tmp_path):
    """Runs an example against the shared server, in place of the one on port 8000."""

    def output(*command, script):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        script = script.replace("127.0.0.1:8000", f"127.0.0.1:{server.port}")
        options = {"cwd": tmp_path, "env": clean_environment(PATH=path), "text": True}
        return subprocess.check_output([*command, script], **options)

    return output


@pages_with("python")
def test_the_python_of_a_page_runs_from_top_to_bottom(page, run):
    """A line such as `print(x)  # 3` says what it prints."""
    script = "\n".join(blocks(page, "python"))
    if "import torch" in script:
        pytest.importorskip("torch", reason="PyTorch is not installed")
    if "import jax" in script:
        pytest.importorskip("jax", reason="JAX is not installed")
    if "tritonclient" in script:
        pytest.importorskip("tritonclient.http", reason="tritonclient[http] is not installed")
    printed = run(sys.executable, "-c", script=script).splitlines()
    for promised in re.findall(r"^\s*print\(.*\)  # (.*)$", script, re.MULTILINE):
        assert promised in printed


@pages_with("console")
@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_each_shell_command_prints_what_follows_it(page, run):
    session = "".join(blocks(page, "console"))
    for example in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
        command, expected = re.fullmatch(r"((?:[^'\n]|'[^']*')*)\n((?s:.*))", example).groups()
        assert run("bash", "-ec", script=command).split() == expected.split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_within_the_project_leads_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_examples_in_docstrings():
    pytest.importorskip("torch", reason="PyTorch is not installed")
    pytest.importorskip("jax", reason="JAX is not installed")
    modules = map(importlib.import_module, ["opwire", *MODULES])
    results = [doctest.testmod(module, extraglobs={"opwire": opwire}) for module in modules]
    assert sum(result.attempted for result in results) > 10
    assert sum(result.failed for result in results) == 0


@pytest.mark.skipif(not shutil.which("node"), reason="node is not on PATH")
def test_the_node_client_speaks_frames(server):
    command = "node", ROOT / "examples" / "frame_client.mjs"
    printed = subprocess.check_output(command, env=clean_environment(OPWIRE_URL=server.url))
    assert json.loads(printed) == {"out": [3, 0, 0, 0], "gradient": [1, 48, 0, 0]}
