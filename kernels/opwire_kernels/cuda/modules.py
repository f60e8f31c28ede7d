"""The compiled modules that are loaded on a GPU."""

import threading
from collections import OrderedDict
from typing import Any, NamedTuple

from opwire_kernels.cuda.compiler import compile_cubin

CACHE_BYTES = 64 << 20
"""Of machine code. A module takes from ten to a few hundred kilobytes."""


class _Loaded(NamedTuple):
    module: Any
    nbytes: int
    functions: dict[str, Any]


class Modules:
    """Keeps those most recently used. One is unloaded when its last function is dropped.

    `cupy.RawModule` is of no use here, because it keeps every module for good.
    """

    def __init__(self, cuda: Any, architecture: int) -> None:
        self._cuda, self._architecture = cuda, architecture
        self._loaded: OrderedDict[str, _Loaded] = OrderedDict()
        self._nbytes = 0
        self._lock = threading.Lock()

    def function(self, source: str, name: str) -> Any:
        module, _, functions = self.load(source)
        if name not in functions:
            functions[name] = module.get_function(name)
        return functions[name]

    def load(self, source: str) -> _Loaded:
        with self._lock:
            if source in self._loaded:
                self._loaded.move_to_end(source)
                return self._loaded[source]
        # Outside the lock, so that programs whose kernels are ready do not wait.
        cubin = compile_cubin(self._cuda.nvrtc, source, self._architecture)
        loaded = _Loaded(self._cuda.Module(), len(cubin), {})
        loaded.module.load(cubin)
        evicted = []  # unloading may wait for the GPU, so that too is outside the lock
        with self._lock:
            if self._loaded.setdefault(source, loaded) is loaded:
                self._nbytes += loaded.nbytes
            while self._nbytes > CACHE_BYTES:
                evicted.append(self._loaded.popitem(last=False)[1])
                self._nbytes -= evicted[-1].nbytes
        return loaded
