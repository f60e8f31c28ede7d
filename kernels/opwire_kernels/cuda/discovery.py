"""Finding a GPU, or saying what is missing."""

import ctypes
import importlib
import importlib.util
from typing import Any

from opwire_core.errors import DeviceUnavailableError, OpwireError
from opwire_kernels.cuda.gpu import Gpu

_INSTALL = "install opwire with the extra cuda12 or cuda13, whichever matches the driver"


def open_gpu(index: int) -> tuple[Gpu, str]:
    """A GPU that has loaded a kernel of ours, and its description."""
    cuda = import_cuda()
    try:
        count = cuda.runtime.getDeviceCount()
        if index >= count:
            found = ", ".join(f"cuda:{each}" for each in range(count)) or "no GPU"
            raise DeviceUnavailableError(f"there is no cuda:{index}; the driver finds {found}")
        properties = cuda.runtime.getDeviceProperties(index)
        model = properties["name"].decode()
        architecture = _architecture(cuda, model, properties["major"], properties["minor"])
        try:
            gpu = Gpu(cuda, load_cublas(), index, architecture)
        except OpwireError as error:
            raise DeviceUnavailableError(f"{model} can't start; it may be full ({error})") from None
    except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError) as error:
        raise DeviceUnavailableError(f"the NVIDIA driver gives no GPU ({error})") from None
    try:
        with gpu.in_use():
            gpu.modules.load('extern "C" __global__ void nothing() {}')
    except Exception as error:
        raise DeviceUnavailableError(f"{model} can't load a kernel ({_brief(error)})") from None
    return gpu, f"{model}, sm_{architecture}, {gpu.capacity / 2**30:.0f} GiB"


def import_cuda() -> Any:
    """`cupy.cuda`. It is slow to import, so that is tried only if it could be of use."""
    missing = []
    if not has_driver():
        missing.append("there is no NVIDIA driver (libcuda.so.1)")
    if importlib.util.find_spec("cupy") is None:
        missing.append(f"CuPy is not installed ({_INSTALL})")
    if missing:
        raise DeviceUnavailableError(", and ".join(missing))
    try:
        return importlib.import_module("cupy").cuda
    except Exception as error:
        raise DeviceUnavailableError(f"CuPy does not load ({_brief(error)}); {_INSTALL}") from None


def load_cublas() -> ctypes.CDLL | None:
    """The cuBLAS that CuPy would use. NVIDIA's pathfinder, which CuPy needs, finds it for both."""
    pathfinder = importlib.import_module("cuda.pathfinder")
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        return None


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def _architecture(cuda: Any, model: str, major: int, minor: int) -> int:
    """Machine code runs on GPUs of its own major version, and the same minor one or a later."""
    try:
        supported: tuple[int, ...] = cuda.nvrtc.getSupportedArchs()
    except Exception as error:
        raise DeviceUnavailableError(f"NVRTC does not load ({_brief(error)}); {_INSTALL}") from None
    usable = [each for each in supported if each // 10 == major and each % 10 <= minor]
    if not usable:
        raise DeviceUnavailableError(
            f"{model} is sm_{major}{minor}, but this NVRTC compiles only for sm_{min(supported)} "
            f"to sm_{max(supported)}; install opwire with its other CUDA extra"
        )
    return max(usable)


def _brief(error: Exception) -> str:
    """CuPy's messages run to many lines."""
    return " ".join(str(error).replace("=", "").split())[:300]
