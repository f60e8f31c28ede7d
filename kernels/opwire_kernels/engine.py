"""The engine: check a program, plan it for a device, and hand back a job to run."""

import math
from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np

from opwire_core import __version__
from opwire_core.errors import DeviceUnavailableError, LimitExceededError
from opwire_core.graph import TensorType
from opwire_core.limits import fixed_limits
from opwire_core.program import ParsedProgram, StoredId
from opwire_kernels.backend import Backend
from opwire_kernels.job import Job
from opwire_kernels.machine import usable_memory
from opwire_kernels.plan_cache import PlanCache
from opwire_kernels.readers import Readers
from opwire_kernels.store import Store


class Engine:
    """Runs programs on the first of its back ends, or on the one that a program names.

    With `isolate`, results and stored tensors share no memory with the caller's arrays, nor results
    with each other. A server, whose arrays nobody changes, can save those copies. A result that is
    also kept is read-only.
    """

    def __init__(
        self,
        backends: Sequence[Backend],
        max_memory: int | None = None,
        store: Store | None = None,
        isolate: bool = True,
    ) -> None:
        self.backends = tuple(backends)
        self.max_memory = usable_memory() if max_memory is None else max_memory
        self.store = Store(usable_memory() // 4) if store is None else store
        self._isolate = isolate
        self._plans, self._readers = PlanCache(), Readers()

    def info(self) -> dict[str, Any]:
        ttl = self.store.ttl if math.isfinite(self.store.ttl) else None
        sizes = {"max_memory": self.max_memory, "store_size": self.store.size, "store_ttl": ttl}
        return {
            "version": __version__,
            "device": self.backends[0].device,
            "devices": [backend.device for backend in self.backends],
            "limits": {**sizes, **fixed_limits()},
        }

    def stored_types(self, refs: list[StoredId], owner: str = "") -> list[TensorType]:
        return [stored.type for stored in self.store.get(owner, [ref.id for ref in refs])]

    @overload
    def prepare(self, program: ParsedProgram, owner: str = "") -> Job: ...
    @overload
    def prepare(
        self, program: ParsedProgram, owner: str, *, if_planned: Literal[True]
    ) -> Job | None: ...

    def prepare(
        self, program: ParsedProgram, owner: str = "", *, if_planned: bool = False
    ) -> Job | None:
        """Check and plan a program, and refuse it if it could never fit. No data is read.

        Planning can take long. With `if_planned`, it gives None rather than plan at length.
        """
        backend = self._backend(program.device)
        refs, peak_bytes = {}, 0
        for name, value in program.inputs.items():
            if isinstance(value, np.ndarray):
                peak_bytes += value.nbytes
            elif isinstance(value, StoredId):
                refs[name] = value.id
        stored, types, reading = {}, {}, None
        if refs:
            reading = self._readers.begin(owner, ids := list(refs.values()))
            stored = dict(zip(refs, self.store.get(owner, ids), strict=True))
            types = {name: each.type for name, each in stored.items()}
        executable = self._plans.executable(program, types, backend, if_ready=if_planned)
        if executable is None:
            return None

        peak_bytes += executable.peak_bytes
        if peak_bytes > self.max_memory:
            raise LimitExceededError.past(
                "max_memory",
                f"this needs {peak_bytes} bytes at its peak, past the limit of {self.max_memory}",
                "send smaller tensors, or check what they broadcast to",
            )
        if program.keep:
            kept = zip(program.keep, executable.plan.outputs[len(program.fetch) :], strict=True)
            self.store.check_fits({id: type for (_, id), (_, type) in kept})
        return Job(
            program, executable, stored, peak_bytes, self.store, owner, self._isolate, reading
        )

    def _backend(self, device: str | None) -> Backend:
        for backend in self.backends:
            if device in (None, backend.device) or device == backend.device.partition(":")[0]:
                return backend
        devices = " and ".join(backend.device for backend in self.backends)
        raise DeviceUnavailableError(f"device: there is no {device} here, only {devices}")
