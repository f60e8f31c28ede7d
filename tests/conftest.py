import gc
import os

import httpx
import pytest

import opwire
from opwire_kernels.cpu import CpuBackend, executor
from tests.servers import Server
from tests.targets import EngineTarget

for variable in ("OPWIRE_URL", "OPWIRE_API_KEY"):
    os.environ.pop(variable, None)
executor.WAKING_WORK >>= 2  # so that tensors of a size that tests can afford are shared by threads


@pytest.fixture(scope="session")
def server():
    """A server with the default limits, which the tests share."""
    with Server() as running:
        yield running
        assert "Traceback" not in running.log


@pytest.fixture(scope="session")
def http(server):
    with httpx.Client(base_url=server.url, timeout=60) as client:
        yield client


@pytest.fixture(params=["embedded", "remote"])
def url(request):
    """Each way to connect: no URL, and that of the shared server."""
    return "" if request.param == "embedded" else request.getfixturevalue("server").url


@pytest.fixture
def client(url):
    with opwire.Client(url) as connected:
        yield connected


@pytest.fixture(scope="session")
def cpu():
    return EngineTarget(CpuBackend(threads=2))


def pytest_collection_finish():
    gc.freeze()  # So that a full collection passes over the tests, PyTorch and JAX.


def pytest_sessionfinish():
    gc.unfreeze()  # Or Triton reports its own objects as leaks at exit.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


def _refuse_skip(report):
    """CI installs every peer and program, so there a skip is a failure, but for want of a GPU."""
    strict = os.environ.get("NO_SKIPS")
    if strict and report.skipped and "needs a GPU" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report
