import pytest

from opwire_kernels import tasks
from opwire_kernels.cpu import CpuBackend
from opwire_kernels.cuda import teams
from opwire_kernels.cuda.scans import tiling as scan_tiling
from opwire_kernels.cuda.writers import commands_for
from tests.kernels.cuda.emulation import nvrtc
from tests.kernels.cuda.emulation.stand_in import Machine
from tests.kernels.cuda.targets import EmulatedTarget, GpuTarget
from tests.sweep import FULL_SWEEP
from tests.targets import EngineTarget

EMULATIONS = (
    {f"emulation{each}": each for each in nvrtc.VERSIONS} if FULL_SWEEP else {"emulation": None}
)
"""Each with its version of CUDA. A short run takes the newest that is installed."""


def pytest_addoption(parser):
    parser.addoption("--only-on", choices=["emulation", "hardware"], help="where kernels run")


def pytest_collection_modifyitems(config, items):
    if place := config.getoption("--only-on", None):
        items[:] = [item for item in items if _place_of(item).startswith(place)]


def _place_of(item):
    return item.callspec.params.get("target", "") if hasattr(item, "callspec") else ""


@pytest.fixture(autouse=True)
def cache_folder(request, monkeypatch, tmp_path_factory):
    """Where kernels are kept. A real GPU has the user's folder; the stand-in an empty one."""
    if _place_of(request.node) != "hardware":
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
        return folder / "opwire" / "kernels"
    return None


@pytest.fixture(params=[*EMULATIONS, "hardware"])
def target(request):
    """The CUDA back end, wherever its kernels can run."""
    if request.param == "hardware":
        return GpuTarget()
    return EmulatedTarget(Machine(version=EMULATIONS[request.param]))


@pytest.fixture
def emulated():
    """For tests that set or read the state of the stand-in, which is its `machine`."""
    return EmulatedTarget()


@pytest.fixture(scope="session")
def cpu():
    return EngineTarget(CpuBackend(threads=1))


@pytest.fixture
def small_machine(monkeypatch):
    """Tile for a device that few threads fill, so that small tensors take the paths of large."""
    for module in teams, scan_tiling:
        monkeypatch.setattr(module, "ENOUGH_THREADS", 512)
    monkeypatch.setattr(scan_tiling, "WAVES", 2)
    monkeypatch.setattr(teams, "LARGEST_TEAM", 64)
    commands_for.cache_clear()
    yield
    commands_for.cache_clear()


@pytest.fixture
def fused(monkeypatch):
    """Give even small work the kernels of its own that large work gets."""
    monkeypatch.setattr(tasks, "FUSED_SIZE", 1)
    commands_for.cache_clear()
    yield
    commands_for.cache_clear()


@pytest.fixture(params=["op by op", "fused"])
def either_way(request):
    if request.param == "fused":
        request.getfixturevalue("fused")
