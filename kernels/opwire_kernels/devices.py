"""Opening the back ends that a `--device` setting asks for."""

import re
from typing import NamedTuple

from opwire_core.errors import DeviceUnavailableError, InvalidArgumentError, show
from opwire_core.recycling import Recycler
from opwire_kernels.backend import Backend
from opwire_kernels.cpu import CpuBackend
from opwire_kernels.cuda.discovery import open_gpu


class Devices(NamedTuple):
    backends: tuple[Backend, ...]
    """The default back end comes first. The CPU always comes last."""
    reason: str
    """Why the default back end was chosen."""


def open_devices(
    device: str = "auto", threads: int | None = None, memory: Recycler | None = None
) -> Devices:
    """`auto` takes the first GPU if it works. `cuda` and `cuda:N` never settle for the CPU."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", device):
        raise InvalidArgumentError(
            f"device: got {show(device)}, expected 'auto', 'cpu', 'cuda' or 'cuda:N'"
        )
    cpu = CpuBackend(threads, memory)
    if device == "cpu":
        return Devices((cpu,), "it was asked for")
    try:
        gpu, description = open_gpu(int(device.partition(":")[2] or 0))
    except DeviceUnavailableError as error:
        if device == "auto":
            return Devices((cpu,), str(error))
        raise error.at(f"device {device}") from None
    from opwire_kernels.cuda.backend import CudaBackend  # so that only a GPU pays for the import

    why = "it is the first GPU" if device == "auto" else "it was asked for"
    return Devices((CudaBackend(gpu), cpu), f"{why}: {description}")
