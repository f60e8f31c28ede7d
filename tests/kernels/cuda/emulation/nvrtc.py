"""NVRTC from NVIDIA's wheels, loaded without CuPy, so that two versions can stand side by side."""

import ctypes
import hashlib
import sys
import tempfile
from functools import cache
from pathlib import Path

from tests.kernels.cuda.emulation.interpreter import CACHE

VERSIONS = {13: "nvidia-cuda-nvrtc", 12: "nvidia-cuda-nvrtc-cu12"}
"""Of CUDA, each with its package."""


class CompileError(Exception):
    pass


@cache
def library_path(version):
    """None if it is not installed."""
    pattern = f"nvidia/*/lib/libnvrtc.so.{version}"
    return next((path for folder in sys.path for path in Path(folder).glob(pattern)), None)


def ptx(version, source, headers, options):
    """What NVRTC makes on its way to machine code. It is kept on disk for the next run."""
    options = [option.replace("=sm_", "=compute_") for option in options]
    build = version, library_path(version).stat().st_size
    key = hashlib.sha256(repr((build, source, sorted(headers.items()), options)).encode())
    path = CACHE / f"{key.hexdigest()[:24]}.ptx"
    if not path.exists():
        text = _compile(_library(version), source, headers, options)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=CACHE, delete=False) as file:
            file.write(text)
        Path(file.name).replace(path)
    return path.read_text()


@cache
def _library(version):
    path = library_path(version)
    for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(path))


def _compile(library, source, headers, options):
    def strings(texts):
        return (ctypes.c_char_p * len(texts))(*map(str.encode, texts))

    def fetch(what):
        size = ctypes.c_size_t()
        getattr(library, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(library, f"nvrtcGet{what}")(program, text)
        return text.value

    program = ctypes.c_void_p()
    included = len(headers), strings(headers.values()), strings(headers)
    library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"opwire.cu", *included)
    try:
        if library.nvrtcCompileProgram(program, len(options), strings(options)):
            raise CompileError(fetch("ProgramLog").decode())
        return fetch("PTX")
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))
