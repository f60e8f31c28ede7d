"""What is installed serves on its own, from outside the checkout, and says what it needs."""

import ast
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import opwire
from tests.servers import Server

ROOT = Path(__file__).parents[1]
PACKAGES = "opwire", "opwire_core", "opwire_kernels", "opwire_service", "opwire_cli"
PIP = sys.executable, "-m", "pip", "--quiet"
OFFLINE = "--no-deps", "--no-build-isolation", "--no-index"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DEPENDENCIES = PROJECT["project"]["dependencies"]
EXTRAS = PROJECT["project"]["optional-dependencies"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the sources as they are now."""
    if not shutil.which("git"):
        pytest.skip("git is not on PATH")
    folder = tmp_path_factory.mktemp("repository")
    for name in "core", "kernels", "client", "service", "cli":
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(ROOT / name, folder)
    git = "git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"
    for command in ["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=Sources"]:
        subprocess.run([*git, *command], check=True)
    return folder


def wheel(repository, folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, repository], check=True)
    (path,) = folder.glob("*.whl")
    names = set(zipfile.ZipFile(path).namelist())
    assert {f"{package}/py.typed" for package in PACKAGES} <= names
    kernels = (ROOT / "kernels").rglob("*.cu*")
    assert {str(path.relative_to(ROOT / "kernels")) for path in kernels} <= names
    return path


def git_url(repository, folder):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_serves(repository, tmp_path, source, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    # It borrows the dependencies. A path in a .pth file does not bring in the editable install.
    (site,) = venv.glob("lib/*/site-packages")
    install = (
        "install",
        *OFFLINE,
        "--ignore-installed",
        "--prefix",
        venv,
        "--no-warn-script-location",
    )
    subprocess.run([*PIP, *install, source(repository, tmp_path)], check=True)
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python = venv / "bin" / "python"
    where = f"import {', '.join(PACKAGES)}; print({', '.join(f'{p}.__file__' for p in PACKAGES)})"
    found = subprocess.check_output([python, "-c", where], cwd=tmp_path, text=True).split()
    assert all(Path(path).is_relative_to(site) for path in found)

    with Server(command=(python, venv / "bin" / "opwire"), cwd=tmp_path) as server:
        gradient = opwire.Client(server.url).backward("cumprod", [3.0, 0.0, 5.0])
    assert gradient["x"].tolist() == [1, 18, 0]


def imported_packages():
    for folder in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield node.module.partition(".")[0]


def test_all_that_we_import_is_declared_with_a_floor():
    declared = {
        canonicalize_name(each.name)
        for each in map(Requirement, DEPENDENCIES + EXTRAS["torch"])
        if any(bound.operator == ">=" for bound in each.specifier)
    }
    providers = packages_distributions()
    outside = set(imported_packages()) - sys.stdlib_module_names - set(PACKAGES)
    assert "numpy" in outside
    assert {canonicalize_name(providers.get(name, [name])[0]) for name in outside} <= declared


@pytest.mark.parametrize("image", ["cpu", "cuda12", "cuda13"])
def test_the_pins_of_the_images_fit_what_is_declared(image):
    """If this fails, run `make pins`."""
    lines = (ROOT / "docker" / "pins" / f"{image}.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines)
    for each in map(Requirement, DEPENDENCIES + EXTRAS.get(image, [])):
        assert pins[canonicalize_name(each.name)] in each.specifier
