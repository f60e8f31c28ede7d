"""The engine: check a program, plan it for a device, run it."""

import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwire_core import __version__, conversion
from opwire_core.dtypes import Array
from opwire_core.errors import DeviceUnavailableError, LimitExceededError, OutOfMemoryError
from opwire_core.limits import fixed_limits
from opwire_core.program import Program, type_of
from opwire_core.tracing import Signature, trace
from opwire_kernels.backend import Backend, Buffer, Checkpoint, Kernel
from opwire_kernels.planner import Plan, plan

CACHE_WEIGHT = 200_000
"""The plan cache holds about this many steps and operations in all."""


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@dataclass
class _Executable:
    plan: Plan
    weight: int
    kernels: list[Kernel] | None = None
    """Compiled on the first run."""


@dataclass(frozen=True)
class Job:
    """A checked and planned program. Its input arrays need hold their data only when it runs."""

    program: Program
    backend: Backend
    executable: _Executable
    peak_bytes: int
    """The most memory that it holds at once, inputs included."""

    @property
    def is_instant(self) -> bool:
        """Whether it will take less time than handing it to another thread would."""
        plan = self.executable.plan
        ready = self.backend.device == "cpu" and self.executable.kernels is not None
        return ready and plan.work + 1024 * plan.operations <= 1 << 19

    def run(self, checkpoint: Checkpoint = lambda: None) -> dict[str, Array]:
        """The fetched arrays, which belong to the caller."""
        try:
            return dict(zip(self.program.fetch, self._run(checkpoint), strict=True))
        except MemoryError:
            raise OutOfMemoryError(
                f"the host has no room just now for the {self.peak_bytes} bytes this program needs"
            ) from None

    def _run(self, checkpoint: Checkpoint) -> list[Array]:
        plan = self.executable.plan
        inputs: dict[str, Any] = dict(self.program.inputs)
        kernels = self._kernels(checkpoint)
        with self.backend.start(checkpoint) as run:
            values: dict[int, Buffer] = {
                slot: conversion.scalar(inputs[given] if isinstance(given, str) else given, dtype)
                for slot, (given, dtype) in plan.scalars.items()
            }
            for slot, name in plan.tensors.items():
                values[slot] = run.upload(inputs[name].reshape(-1))
            for kernel, launch in zip(kernels, plan.launches, strict=True):
                checkpoint()
                arguments = [values[slot] for slot in launch.inputs]
                values.update(zip(launch.outputs, run.launch(kernel, arguments), strict=True))
                for slot in launch.frees:
                    del values[slot]
            slots = list({slot for slot, _ in plan.outputs if slot is not None})
            fetched = dict(zip(slots, run.finish([values[slot] for slot in slots]), strict=True))

        arrays = []
        taken = set(plan.tensors)
        for output, type in plan.outputs:
            if output is None:
                arrays.append(np.empty(type.shape, type.dtype.numpy))
            else:
                array = fetched[output].reshape(type.shape)
                arrays.append(array.copy() if output in taken else array)
                taken.add(output)
        return arrays

    def _kernels(self, checkpoint: Checkpoint) -> list[Kernel]:
        if self.executable.kernels is None:
            kernels = []
            for launch in self.executable.plan.launches:
                checkpoint()
                kernels.append(self.backend.compile(launch.task))
            self.executable.kernels = kernels
        return self.executable.kernels


class Engine:
    """Runs programs on the first of its back ends, or on the one that a program names."""

    def __init__(self, backends: Sequence[Backend], max_memory: int | None = None) -> None:
        self.backends = tuple(backends)
        self.max_memory = physical_memory() if max_memory is None else max_memory
        self._cache: OrderedDict[object, _Executable] = OrderedDict()
        self._cache_weight = 0
        self._lock = threading.Lock()

    def info(self) -> dict[str, Any]:
        return {
            "version": __version__,
            "device": self.backends[0].device,
            "devices": [backend.device for backend in self.backends],
            "limits": {"max_memory": self.max_memory, **fixed_limits()},
        }

    def prepare(self, program: Program) -> Job:
        """Check and plan a program, and refuse it if it could never fit. No data is read."""
        backend = self._backend(program.device)
        signature: Signature = {
            name: type_of(value) if isinstance(value, np.ndarray) else value
            for name, value in program.inputs.items()
        }
        executable = self._executable(program, signature, backend)
        arrays = (value for value in program.inputs.values() if isinstance(value, np.ndarray))
        peak_bytes = executable.plan.peak_bytes + sum(array.nbytes for array in arrays)
        if peak_bytes > self.max_memory:
            raise LimitExceededError(
                f"this needs {peak_bytes} bytes at its peak, past the limit of {self.max_memory} "
                "(max_memory); send smaller tensors, or check what they broadcast to"
            )
        return Job(program, backend, executable, peak_bytes)

    def _backend(self, device: str | None) -> Backend:
        for backend in self.backends:
            if device in (None, backend.device, backend.device.partition(":")[0]):
                return backend
        devices = " and ".join(backend.device for backend in self.backends)
        raise DeviceUnavailableError(f"device: there is no {device} here, only {devices}")

    def _executable(self, program: Program, signature: Signature, backend: Backend) -> _Executable:
        # An integer's value decides whether it fits a dtype. A float's never changes a plan.
        inputs = tuple(
            (name, type(given), None if isinstance(given, float | complex) else given)
            for name, given in signature.items()
        )
        key = (backend.device, inputs, program.steps, program.fetch)
        with self._lock:
            if (cached := self._cache.get(key)) is not None:
                self._cache.move_to_end(key)
                return cached
        made = plan(trace(signature, program.steps, program.fetch), backend.workspace)
        weight = 16 + len(inputs) + len(program.steps) + len(program.fetch) + made.operations
        executable = _Executable(made, weight)
        with self._lock:
            if self._cache.setdefault(key, executable) is executable:
                self._cache_weight += weight
            while self._cache_weight > CACHE_WEIGHT:
                self._cache_weight -= self._cache.popitem(last=False)[1].weight
        return executable
