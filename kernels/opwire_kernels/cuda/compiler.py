"""Compiling with NVRTC, which needs no driver. CuPy's own way to it would flush subnormals."""

from typing import Any

from opwire_kernels import disk_cache
from opwire_kernels.cuda.sources import headers

OPTIONS = (
    "--std=c++17",
    "--device-as-default-execution-space",
    "--ftz=false",
    "--prec-div=true",
    "--prec-sqrt=true",
    "--fmad=false",  # or a result would depend on which steps were fused
)


def cached_cubin(nvrtc: Any, source: str, architecture: int) -> bytes:
    """As `compile_cubin`, but from the disk if any process has compiled the same before."""
    key = repr((nvrtc.getVersion(), _options(nvrtc, architecture), source, headers()))
    if (cubin := disk_cache.read(key)) is None:
        cubin = compile_cubin(nvrtc, source, architecture)
        disk_cache.write(key, cubin)
    return cubin


def compile_cubin(nvrtc: Any, source: str, architecture: int) -> bytes:
    """Machine code for `sm_{architecture}`."""
    included = headers()
    texts, names = [text.encode() for text in included.values()], list(map(str.encode, included))
    program = nvrtc.createProgram(source, "opwire.cu", texts, names)
    try:
        nvrtc.compileProgram(program, _options(nvrtc, architecture))
        # CuPy takes the last byte for a terminator and drops it, but it is part of the ELF file.
        return bytes(nvrtc.getCUBIN(program)) + b"\0"
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"{error}\n{nvrtc.getProgramLog(program)}") from None
    finally:
        nvrtc.destroyProgram(program)


def _options(nvrtc: Any, architecture: int) -> list[str]:
    # Leaving out textures and the device's runtime saves about 15 ms on each kernel.
    minimal = ["--minimal"] if nvrtc.getVersion() >= (12, 4) else []
    return [*OPTIONS, *minimal, f"--gpu-architecture=sm_{architecture}"]
