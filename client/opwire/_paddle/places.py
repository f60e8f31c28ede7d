"""Places: the server's devices, under Paddle's names."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from opwire._residency.connection import current
from opwire_core.errors import DeviceUnavailableError, InvalidArgumentError, show


class Place:
    """A device of the server."""

    def __init__(self, name: str) -> None:
        self._name = name

    def is_cpu_place(self) -> bool:
        return self._name == "cpu"

    def is_gpu_place(self) -> bool:
        return self._name != "cpu"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Place) and other._name == self._name

    def __hash__(self) -> int:
        return hash(self._name)

    def __repr__(self) -> str:
        return f"Place({self._name})"


class CPUPlace(Place):
    """The server's CPU.

    >>> CPUPlace()
    Place(cpu)
    """

    def __init__(self) -> None:
        super().__init__("cpu")


class CUDAPlace(Place):
    """The server's GPU. A server has one at most, and its number is 0.

    >>> CUDAPlace(0)
    Place(gpu:0)
    """

    def __init__(self, id: int = 0) -> None:
        super().__init__(f"gpu:{id}")


PlaceLike = Place | str

_chosen: str | None = None


def device_for(place: PlaceLike | None) -> str | None:
    """A place as a program names it; for None, the one that `set_device` chose, if any."""
    if place is None:
        return _chosen
    name = place._name if isinstance(place, Place) else place
    found = isinstance(name, str) and re.fullmatch(r"cpu|(?:gpu|cuda)(?::(\d+))?", name.lower())
    if not found:
        raise InvalidArgumentError(
            f"place: got {show(place)}, expected 'cpu', 'gpu', 'gpu:0', CPUPlace() or CUDAPlace(0)"
        )
    if found[0] == "cpu":
        return "cpu"
    if int(found[1] or 0):
        raise DeviceUnavailableError(f"place: there is no {name}; a server's one GPU is gpu:0")
    if not is_compiled_with_cuda():
        raise DeviceUnavailableError(
            f"place: {current().client} has no GPU; use 'cpu', or connect to a server with one"
        )
    return "cuda"


def place_of(device: str | None) -> Place:
    return CPUPlace() if (device or current().default_device) == "cpu" else CUDAPlace(0)


def is_compiled_with_cuda() -> bool:
    """Whether the server has a GPU.

    >>> is_compiled_with_cuda() or get_device() == "cpu"
    True
    """
    return any(device.startswith("cuda") for device in current().info["devices"])


def is_compiled_with_rocm() -> bool:
    """No server has such a device.

    >>> is_compiled_with_rocm()
    False
    """
    return False


def is_compiled_with_xpu() -> bool:
    """No server has such a device.

    >>> is_compiled_with_xpu()
    False
    """
    return False


def get_all_custom_device_type() -> list[str]:
    """No server has a device from a plug-in.

    >>> get_all_custom_device_type()
    []
    """
    return []


def get_device() -> str:
    """Where new tensors go, `"cpu"` or `"gpu:0"`. Until `set_device`, that is the server's choice.

    >>> get_device() in ("cpu", "gpu:0")
    True
    """
    return place_of(_chosen)._name


def set_device(device: PlaceLike) -> Place:
    """Put new tensors on this device. An op runs where its operands are.

    >>> with device.device_guard("cpu"):
    ...     set_device("cpu")
    Place(cpu)
    """
    global _chosen
    _chosen = device_for(device)
    return place_of(_chosen)


@contextmanager
def device_guard(device: PlaceLike) -> Iterator[None]:
    """`set_device`, for the length of a `with` block.

    >>> with device_guard("cpu"):
    ...     get_device()
    'cpu'
    """
    global _chosen
    before, _chosen = _chosen, device_for(device)
    try:
        yield
    finally:
        _chosen = before
