"""`--device`, with CuPy and the driver there, missing or broken."""

import importlib.machinery
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from opwire_core.errors import DeviceUnavailableError, InvalidArgumentError
from opwire_kernels.cuda import discovery
from opwire_kernels.devices import open_devices
from tests.kernels.cuda.emulation.stand_in import Machine, Nvrtc


@pytest.fixture
def install(monkeypatch):
    def install(machine, driver=True):
        spec = importlib.machinery.ModuleSpec("cupy", None)
        cupy = machine and SimpleNamespace(cuda=machine.cuda, __spec__=spec)
        monkeypatch.setitem(sys.modules, "cupy", cupy)
        monkeypatch.setattr(discovery, "has_driver", lambda: driver)
        monkeypatch.setattr(discovery, "load_cublas", lambda: machine.cublas)
        return machine

    return install


def names(devices):
    return [backend.device for backend in devices.backends]


@pytest.mark.parametrize(
    ("device", "expected", "why"),
    [
        ("auto", ["cuda:0", "cpu"], "it is the first GPU: Emulation, sm_90, 4 GiB"),
        ("cuda", ["cuda:0", "cpu"], "it was asked for: Emulation, sm_90, 4 GiB"),
        ("cuda:1", ["cuda:1", "cpu"], "it was asked for: Emulation, sm_90, 4 GiB"),
        ("cpu", ["cpu"], "it was asked for"),
    ],
)
def test_the_cpu_comes_after_the_device_that_was_taken(install, device, expected, why):
    install(Machine(devices=2))
    devices = open_devices(device)
    assert (names(devices), devices.reason) == (expected, why)


@pytest.mark.parametrize(
    ("machine", "driver", "missing"),
    [
        (None, True, r"CuPy is not installed \(install opwire with the extra cuda12 or cuda13"),
        (None, False, "there is no NVIDIA driver .*, and CuPy is not installed"),
        ({}, False, r"there is no NVIDIA driver \(libcuda.so.1\)$"),
        ({"devices": 0}, True, "the NVIDIA driver gives no GPU"),
        ({"capacity": 100}, True, "Emulation can't start; it may be full"),
        ({"capability": (7, 0)}, True, "Emulation is sm_70, but this NVRTC compiles only for"),
    ],
)
def test_auto_says_what_is_missing_and_cuda_refuses(install, machine, driver, missing):
    install(None if machine is None else Machine(**machine), driver)
    with pytest.raises(DeviceUnavailableError, match=f"^device cuda: {missing}") as raised:
        open_devices("cuda")
    devices = open_devices("auto")
    assert names(devices) == ["cpu"]
    assert str(raised.value).endswith(devices.reason)


@pytest.mark.parametrize(
    ("call", "missing"),
    [("getSupportedArchs", "NVRTC does not load"), ("compileProgram", "can't load a kernel")],
)
def test_a_broken_nvrtc_is_named_at_the_start_in_one_line(install, monkeypatch, call, missing):
    def fail(*_):
        raise RuntimeError("libnvrtc:\n  cannot open shared object file")

    install(Machine())
    monkeypatch.setattr(Nvrtc, call, fail)
    with pytest.raises(DeviceUnavailableError, match=f"{missing} .*libnvrtc: cannot open"):
        open_devices("cuda")


def test_a_number_past_the_last_gpu_lists_those_that_there_are(install):
    install(Machine(devices=2))
    with pytest.raises(DeviceUnavailableError, match="no cuda:2; the driver finds cuda:0, cuda:1"):
        open_devices("cuda:2")


def test_a_later_minor_version_runs_the_code_of_an_earlier_one(install):
    machine = install(Machine(capability=(8, 7)))
    open_devices("cuda")
    assert "--gpu-architecture=sm_86" in machine.options


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:-1", "CUDA", "cpu:0", ""])
def test_an_unknown_device_is_refused(device):
    with pytest.raises(InvalidArgumentError, match="expected 'auto', 'cpu', 'cuda' or 'cuda:N'"):
        open_devices(device)


def test_the_image_finds_the_driver_where_gke_mounts_it(tmp_path):
    dockerfile = (Path(__file__).parents[3] / "docker" / "Dockerfile").read_text()
    stage = dockerfile.partition(" AS cuda\n")[2].partition("\nFROM ")[0]
    variables = dict(re.findall(r"(\w+)=(\S+)", "\n".join(re.findall(r"(?m)^ENV .*", stage))))
    assert variables["NVIDIA_VISIBLE_DEVICES"] == "all"
    assert "compute" in variables["NVIDIA_DRIVER_CAPABILITIES"].split(",")

    mount = tmp_path / "usr/local/nvidia/lib64"
    mount.mkdir(parents=True)
    (mount / "libcuda.so.1").symlink_to(np._core._multiarray_umath.__file__)  # any library will do
    folders = ":".join(f"{tmp_path}{each}" for each in variables["LD_LIBRARY_PATH"].split(":"))
    script = "from opwire_kernels.cuda.discovery import has_driver; exit(not has_driver())"
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"LD_LIBRARY_PATH": folders}, check=True
    )


def test_auto_does_not_import_cupy_where_there_is_no_driver():
    script = """if True:
        import sys
        from opwire_kernels import devices
        from opwire_kernels.cuda import discovery
        discovery.has_driver = lambda: False
        print(devices.open_devices().backends[0].device, "cupy" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "cpu False\n"
