"""Building kernel source with g++, and running it on fibers.

Starting g++ costs more than compiling a kernel, so kernels are built in batches. Each is kept on
disk under a hash of all that went into it.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
CACHE = HERE.parents[3] / ".pytest_cache" / "emulated-kernels"
FLAGS = ["-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", "-U_FORTIFY_SOURCE", "-w", "-pipe"]
BATCH = 150

_INCLUDE = re.compile(r'^#include "(.*)"\n|^#pragma once\n', re.MULTILINE)
_KERNEL = re.compile(r'extern "C" (__global__ void (?:__launch_bounds__\(.*?\) )?(\w+))\(')


class LaunchError(Exception):
    """What a GPU would report, or hang on."""


class _Entry(ctypes.Structure):
    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("call", ctypes.c_void_p),
        ("sizes", ctypes.POINTER(ctypes.c_int)),
    )


class HostCompiler:
    def __init__(self, headers):
        """`headers` maps names to text."""
        self._prelude = (HERE / "cuda.h").read_text() + _joined({**headers, "ptx.cuh": ""})
        self._prelude_key = _key(self._prelude, *FLAGS)
        self._entries = {}

    def build(self, sources):
        missing = [each for each in dict.fromkeys(sources) if not self._path(each).exists()]
        for start in range(0, len(missing), BATCH):
            batch = missing[start : start + BATCH]
            # Hidden symbols keep libraries that were built from different headers apart.
            text = self._prelude + "".join(map(self._unit, batch))
            _compile(text, ["-O0", "-fvisibility=hidden"], map(self._path, batch))

    def launch(self, source, name, blocks, threads, arguments, order=0):
        """Run a range of blocks. Each argument is the bytes of one parameter."""
        entry = self._entry(source, name)
        sizes = list(iter(iter(entry.sizes).__next__, 0))
        if sizes != list(map(len, arguments)) or sum(-(-size // 16) * 16 for size in sizes) > 4096:
            raise LaunchError(f"{name} takes {sizes} bytes, got {list(map(len, arguments))}")
        values = [np.frombuffer(each, np.uint8).copy() for each in arguments]
        pointers = (ctypes.c_void_p * len(values))(*(each.ctypes.data for each in values))
        error = _runtime().emulation_launch(
            ctypes.byref(entry), pointers, blocks.start, blocks.stop, threads, order
        )
        if error:
            raise LaunchError(error.decode())

    def _entry(self, source, name):
        if (source, name) not in self._entries:
            self.build([source])
            _runtime()
            library = ctypes.CDLL(str(self._path(source)))
            self._entries[source, name] = _Entry.in_dll(library, f"{self._name(source)}_{name}")
        return self._entries[source, name]

    def _name(self, source):
        return f"k{_key(self._prelude_key, source)}"

    def _path(self, source):
        return CACHE / f"{self._name(source)}.so"

    def _unit(self, source):
        space = self._name(source)
        body = _KERNEL.sub(r"\1(", _INCLUDE.sub("", source))
        entries = "".join(
            f'[[gnu::visibility("default")]] Entry {space}_{name} = entry_of({space}::{name});\n'
            for name in kernel_names(source)
        )
        return f"namespace {space} {{\n{body}\n}}\n{entries}"


def kernel_names(source):
    return [name for _, name in _KERNEL.findall(source)]


def _joined(headers):
    """All of them, each after those that it includes."""
    left = dict(headers)

    def take(name):
        return _INCLUDE.sub(lambda match: take(match[1]), left.pop(name, ""))

    return "".join(map(take, sorted(headers)))


def _key(*texts):
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:24]


def _compile(text, flags, paths):
    """Build one library, under each of these paths. Other processes may be doing the same."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        library, link = Path(folder, "library.so"), Path(folder, "link.so")
        command = ["g++", *FLAGS, *flags, "-s", "-x", "c++", "-", "-o", library]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr[:4000])
        for path in paths:
            os.link(library, link)
            link.replace(path)


@cache
def _runtime():
    text = (HERE / "maths.cpp").read_text() + (HERE / "fibers.cpp").read_text()
    path = CACHE / f"runtime-{_key(text, *FLAGS)}.so"
    if not path.exists():
        _compile(text, ["-O1"], [path])
    # As a `PyDLL` it holds the GIL, which lets one thread in at a time.
    runtime = ctypes.PyDLL(str(path), ctypes.RTLD_GLOBAL)
    runtime.emulation_launch.restype = ctypes.c_char_p
    return runtime
