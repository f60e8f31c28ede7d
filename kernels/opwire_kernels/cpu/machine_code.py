"""From LLVM IR to code that this process can call. Only the compiler's thread comes here."""

import platform
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from opwire_kernels import disk_cache
from opwire_kernels.cpu.llvm_ir import ENTRY

_OPTIONS = {"opt": 2, "jit": True}
"""A JIT's code model lets constants, subroutines and libm be at any distance."""


class Target(NamedTuple):
    """A CPU, as LLVM names it. Results do not depend on it."""

    cpu: str
    features: str
    most_vector_bytes: int = 64
    """A kernel for very short rows may keep to shorter vectors than the CPU has."""

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def vector_bytes(self) -> int:
        widest = 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16
        return min(widest, self.most_vector_bytes)

    @property
    def converts_halves(self) -> bool:
        return self.has("f16c") or self.is_arm

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or self.is_arm

    @property
    def vector_registers(self) -> int:
        return 32 if self.has("avx512bw") or self.is_arm else 16

    @property
    def is_arm(self) -> bool:
        return platform.machine().lower() in ("arm64", "aarch64")


@cache
def _llvm() -> Any:
    from llvmlite import binding  # here, since a process that only uses a GPU has no need of it

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@cache
def host() -> Target:
    return Target(_llvm().get_host_cpu_name(), _llvm().get_host_cpu_features().flatten())


class Linked(NamedTuple):
    address: int
    nbytes: int
    engine: Any
    """The LLVM engine that owns the code. Closing it frees the code."""


class Linker:
    def __init__(self, target: Target) -> None:
        self._target, self._machine = target, _machine_for(target)
        options = _llvm().create_pipeline_tuning_options()
        self._passes = _llvm().create_pass_builder(self._machine, options)

    def link(self, source: str, callees: Mapping[str, int]) -> Linked:
        """Load a module, given its subroutines' addresses. Compile it unless the disk has it."""
        llvm = _llvm()
        key = repr((llvm.llvm_version_info, self._machine.triple, self._target, _OPTIONS, source))
        if (image := disk_cache.read(key)) is None:
            disk_cache.write(key, image := self._compile(source))
        for name, address in callees.items():
            llvm.add_symbol(name, address)
        # An engine for each kernel, as LLVM frees all of that, and only part of an ORC library.
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine_for(self._target))
        engine.add_object_file(llvm.ObjectFileRef.from_data(image))
        engine.finalize_object()
        return Linked(engine.get_function_address(ENTRY), len(image), engine)

    def _compile(self, source: str) -> bytes:
        """An object file. Recording has optimised the module, so only SROA is run on it."""
        llvm = _llvm()
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            module.triple = self._machine.triple
            module.data_layout = str(self._machine.target_data)
            with llvm.create_new_module_pass_manager() as manager:
                manager.add_sroa_pass()
                manager.run(module, self._passes)
            return bytes(self._machine.emit_object(module))


def _machine_for(target: Target) -> Any:
    triple = _llvm().Target.from_default_triple()
    return triple.create_target_machine(target.cpu, target.features, **_OPTIONS)
