"""From LLVM IR to code that this process can call. Only the compiler's thread comes here."""

import itertools
from functools import cache
from typing import Any, NamedTuple

from opwire_kernels.cpu.llvm_ir import ENTRY


class Target(NamedTuple):
    """A CPU, as LLVM names it. Results do not depend on it."""

    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def converts_halves(self) -> bool:
        return self.has("f16c") or self.has("neon") or self.cpu.startswith("apple")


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
    library: Any
    """Closing it frees the code."""


class Linker:
    def __init__(self, target: Target) -> None:
        llvm = _llvm()
        self._machine = llvm.Target.from_default_triple().create_target_machine(
            target.cpu, target.features, opt=2, reloc="pic", codemodel="small", jit=True
        )
        self._passes = llvm.create_pass_builder(
            self._machine, llvm.create_pipeline_tuning_options()
        )
        self._jit = llvm.create_lljit_compiler(self._machine)
        self._names = map(str, itertools.count())

    def link(self, source: str) -> Linked:
        """The source is as short as it can be already, so its variables need only registers."""
        llvm = _llvm()
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            module.triple = self._machine.triple
            module.data_layout = str(self._machine.target_data)
            with llvm.create_new_module_pass_manager() as manager:
                manager.add_sroa_pass()
                manager.run(module, self._passes)
            image = self._machine.emit_object(module)
        builder = llvm.JITLibraryBuilder().add_object_img(image).export_symbol(ENTRY)
        library = builder.add_current_process().link(self._jit, next(self._names))
        return Linked(library[ENTRY], len(image), library)
