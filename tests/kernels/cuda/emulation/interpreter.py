"""Running PTX. g++ builds the interpreter once, and a kernel then costs only its assembly."""

import ctypes
import hashlib
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from tests.kernels.cuda.emulation.assembler import Assembly

HERE = Path(__file__).parent
CACHE = HERE.parents[3] / ".pytest_cache" / "emulation"
FLAGS = (
    "-std=c++20 -O1 -shared -fPIC -fwrapv -frounding-math -ffp-contract=off -fno-strict-aliasing"
)
MOST_PARAMETER_BYTES = 4096


class LaunchError(Exception):
    """What a GPU would report, hang on, or silently get wrong."""


class _Launch(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in (
            *("code", "variables", "buffers", "frame", "constants"),
            *("variable_count", "buffer_count", "frame_words", "shared_bytes"),
            *("entry", "first_block", "stop_block", "threads", "order", "stopped_at"),
        )
    )


class Program:
    """The kernels in one text of PTX."""

    def __init__(self, ptx):
        self._assembly = Assembly(ptx, _handler)
        self.kernels = self._assembly.kernels

    def launch(self, name, blocks, threads, arguments, buffers, order=0):
        """Run a range of blocks.

        Each argument is the bytes of one parameter. `buffers` are the arrays that it may touch.
        """
        assembly, kernel = self._assembly, self.kernels[name]
        sizes, given = [each.size for each in kernel.parameters], list(map(len, arguments))
        if sizes != given or sum(-(-size // 16) * 16 for size in sizes) > MOST_PARAMETER_BYTES:
            raise LaunchError(f"{name} takes {sizes} bytes, got {given}")
        if threads % 32 or threads > kernel.most_threads:
            raise LaunchError(f"{name} can't have {threads} threads in a block")
        frame = assembly.frame.copy()
        for parameter, argument in zip(kernel.parameters, arguments, strict=True):
            frame.view(np.uint8)[parameter.offset :][: parameter.size] = memoryview(argument)
        extents = np.array([(each.ctypes.data, each.nbytes) for each in buffers], np.uint64)
        tables = assembly.code, assembly.variables, extents, frame, assembly.constants
        launch = _Launch(
            *(table.ctypes.data for table in tables),
            *(len(assembly.variables), len(extents), len(frame), assembly.shared_bytes),
            *(kernel.entry, blocks.start, blocks.stop, threads, order),
        )
        if fault := _library().run_grid(ctypes.byref(launch)):
            statement = " ".join(assembly.statements[launch.stopped_at].split())
            raise LaunchError(f"{fault.decode()}, in {name} at `{statement}`")


@cache
def _handler(name):
    return _library().find_handler(name.encode())


@cache
def _library():
    sources = sorted([*HERE.glob("*.h"), *HERE.glob("*.cpp")])
    key = hashlib.sha256(b"".join([FLAGS.encode(), *map(Path.read_bytes, sources)])).hexdigest()
    path = CACHE / f"interpreter-{key[:24]}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:  # others may be building it too
            built = Path(folder, path.name)
            command = ["g++", *FLAGS.split(), HERE / "interpreter.cpp", "-o", built]
            subprocess.run(command, check=True)
            built.replace(path)
    library = ctypes.CDLL(str(path))
    library.find_handler.restype, library.run_grid.restype = ctypes.c_void_p, ctypes.c_char_p
    return library
