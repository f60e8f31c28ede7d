"""Compiling with NVRTC, which needs no driver. CuPy's own way to it would flush subnormals."""

from typing import Any

from opwire_kernels.cuda.sources import headers

OPTIONS = (
    "--std=c++17",
    "--device-as-default-execution-space",
    "--ftz=false",
    "--prec-div=true",
    "--prec-sqrt=true",
    "--fmad=false",  # or a result would depend on which steps were fused
)


def compile_cubin(nvrtc: Any, source: str, architecture: int) -> bytes:
    """Machine code for `sm_{architecture}`."""
    included = headers()
    texts, names = [text.encode() for text in included.values()], list(map(str.encode, included))
    program = nvrtc.createProgram(source, "opwire.cu", texts, names)
    try:
        nvrtc.compileProgram(program, [*OPTIONS, f"--gpu-architecture=sm_{architecture}"])
        # CuPy takes the last byte for a terminator and drops it, but it is part of the ELF file.
        return bytes(nvrtc.getCUBIN(program)) + b"\0"
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"{error}\n{nvrtc.getProgramLog(program)}") from None
    finally:
        nvrtc.destroyProgram(program)
