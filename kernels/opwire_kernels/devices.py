"""Opening the back ends that a `--device` setting asks for."""

from typing import NamedTuple

from opwire_core.errors import DeviceUnavailableError
from opwire_kernels.backend import Backend
from opwire_kernels.cpu import CpuBackend


class Devices(NamedTuple):
    backends: tuple[Backend, ...]
    """The default first. The CPU is always among them."""
    reason: str
    """Why the first was taken."""


def open_devices(device: str = "auto", threads: int | None = None) -> Devices:
    if device not in ("auto", "cpu"):
        raise DeviceUnavailableError(f"device: there is no {device} here, only cpu")
    return Devices((CpuBackend(threads),), "it is the only back end")
