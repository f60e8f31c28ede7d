"""From a kernel's spec to its LLVM IR, which is kept on disk, as recording it takes long."""

import hashlib
import io
import json
import pickle
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import opwire_core
import opwire_kernels
from opwire_kernels import disk_cache
from opwire_kernels.cpu import llvm_ir
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.language import Function, recording

KernelSpec = tuple[Any, ...]
"""A function that records a kernel, and the arguments that it takes after the `Target`."""


class Module(NamedTuple):
    source: str
    parameters: int
    callees: tuple[tuple[str, "Module"], ...]
    """The subroutines that it calls, by name."""


def _digest_of_source() -> str:
    digest = hashlib.sha256(opwire_core.__version__.encode())
    for package in opwire_core, opwire_kernels:
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


_OWN_SOURCE = _digest_of_source()
"""Stands for all the code that records kernels. It is read now, before an upgrade can change it."""


def module_for(spec: KernelSpec, target: Target) -> Module:
    record, *args = spec
    is_ours = record.__module__.startswith(f"{opwire_kernels.__name__}.")
    key = _key(spec, target) if is_ours else None
    if key and (stored := disk_cache.read(key)):
        return _from_json(*json.loads(zlib.decompress(stored)))
    with recording(record.__name__, target.converts_halves) as function:
        record(target, *args)
    module = _rendered(function)
    if key:
        disk_cache.write(key, zlib.compress(json.dumps(module).encode(), 1))
    return module


def _key(spec: KernelSpec, target: Target) -> str:
    """A pickle names each function and class in full. It is never loaded."""
    pickler = pickle.Pickler(text := io.BytesIO())
    pickler.fast = True  # so that the bytes don't depend on which equal objects are the same one
    pickler.dump((_OWN_SOURCE, target, spec))
    return text.getvalue().hex()


def _rendered(function: Function) -> Module:
    source, subroutines = llvm_ir.render(function)
    callees = tuple((name, _subroutine(each)) for name, each in subroutines.items())
    return Module(source, len(function.parameters), callees)


_subroutine = lru_cache(maxsize=128)(_rendered)


def _from_json(source: str, parameters: int, callees: list[Any]) -> Module:
    return Module(source, parameters, tuple((name, _from_json(*each)) for name, each in callees))
