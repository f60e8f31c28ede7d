"""What the GPU's kernels add to the kernel language: arguments, memory, threads and faults."""

from collections.abc import Sequence
from typing import Any

from opwire_core import dtypes
from opwire_core.dtypes import DType, Kind, int32
from opwire_kernels.arithmetic.complexes import Complex, Element
from opwire_kernels.cuda.cpp import type_of
from opwire_kernels.language import Value, parameter, tree_leaves, tree_map, when
from opwire_kernels.language.recording import current
from opwire_kernels.language.values import add, apply


def expression(code: str, dtype: DType, *args: Value) -> Value:
    """C++ whose value depends on nothing but its arguments, and on memory that nothing writes."""
    return apply("expression", dtype, *args, attr=code)


def command(code: str, *args: Value) -> None:
    current().add(Value("command", dtypes.bool_, 1, args, code), has_effect=True)


def declared(type: str, dtype: DType) -> Value:
    """One more parameter, of a C++ type that holds or points to `dtype`."""
    value = parameter(dtype)
    value.attr = type
    return value


def thread_number(dtype: DType) -> Value:
    """The thread's number in the whole grid."""
    return add("expression", dtype, 1, attr=f"{dtype}({dtype}(blockIdx.x) * THREADS + threadIdx.x)")


def from_partner(compound: Any, distance: Value) -> Any:
    """The values of the thread whose number differs in that bit. The whole warp must come here."""

    def exchange(x: Value) -> Value:
        code = f"{type_of(x.dtype)}(__shfl_xor_sync(0xffffffff, {{0}}, {{1}}))"
        return add("expression", x.dtype, 1, x, distance, attr=code)

    return tree_map(exchange, compound)


def from_warps(compound: Any, warps: Value) -> Any:
    """Lane `n` gets what the first lane of warp `n % warps` holds, among that many adjacent warps.

    The whole block must come here.
    """

    def exchange(x: Value) -> Value:
        return add("expression", x.dtype, 1, x, warps, attr="from_warps({0}, {1})")

    return tree_map(exchange, compound)


def number_parameter(dtype: DType) -> Element:
    """A Python number, which is passed by value."""
    return _unpacked(declared(_pack_type(dtype, 1), dtype), dtype, 1)[0]


class Buffer:
    """A parameter that points to elements. Several are moved from a multiple of their count.

    `may_alias` says that the kernel may have another pointer to the same memory.
    """

    def __init__(self, dtype: DType, *, is_written: bool = False, may_alias: bool = False) -> None:
        self.dtype = dtype
        type = f"{'const ' * (not is_written)}{dtype}*{' __restrict__' * (not may_alias)}"
        self.pointer = declared(type, dtype)

    @property
    def is_given(self) -> Value:
        return expression("{0} != nullptr", dtypes.bool_, self.pointer)

    def __getitem__(self, at: Value) -> Any:
        return self.load(at, 1)[0]

    def __setitem__(self, at: Value, element: Element) -> None:
        self.store(at, [element])

    def load(self, at: Value, count: int) -> list[Element]:
        code = f"load<{_pack_type(self.dtype, count)}>({{0}} + {{1}})"
        return _unpacked(expression(code, self.dtype, self.pointer, at), self.dtype, count)

    def store(self, at: Value, elements: Sequence[Element]) -> None:
        parts = tree_leaves(tuple(elements))
        fields = ", ".join(f"{{{n}}}" for n in range(2, 2 + len(parts)))
        pack = _pack_type(self.dtype, len(elements)) + "{{" + fields + "}}"
        command(f"store({{0}} + {{1}}, {pack});", self.pointer, at, *parts)


class Faults:
    """The parameters that `CommandList.watch` gives the arguments for."""

    def __init__(self) -> None:
        self._place, self._first = declared("Fault*", int32), parameter(int32)

    @property
    def none_so_far(self) -> Value:
        """Whether no earlier kernel has noted a fault. This kernel must note none itself."""
        return expression("{0}->number == NO_FAULT", dtypes.bool_, self._place)

    def note(self, guard: int, condition: Value) -> None:
        with when(condition, is_rare=True):
            command("note_fault({0}, {1});", self._place, self._first + guard)

    def note_index(self, condition: Value, index: Value) -> None:
        """Note an index that is out of range. The kernel must have no other kind of fault."""
        with when(condition, is_rare=True):
            command("note_index({0}, {1}, {2});", self._place, self._first, index)


def _part(dtype: DType) -> DType:
    """A bool is any byte that is not 0."""
    return dtypes.uint8 if dtype is dtypes.bool_ else dtypes.real_part(dtype)


def _pack_type(dtype: DType, count: int) -> str:
    return f"Pack<{type_of(_part(dtype))}, {count * dtype.itemsize // _part(dtype).itemsize}>"


def _unpacked(pack: Value, dtype: DType, count: int) -> list[Element]:
    def part(n: int) -> Value:
        return expression(f"{{0}}.items[{n}]", _part(dtype), pack)

    if dtype.kind is Kind.COMPLEX:
        return [Complex(part(2 * n), part(2 * n + 1)) for n in range(count)]
    return [part(n) != 0 if dtype is dtypes.bool_ else part(n) for n in range(count)]
