"""The kernel language as LLVM IR, with explicit vectors."""

import struct
from collections.abc import Iterable, Sequence
from functools import cache

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_kernels.language.recording import Function, Statement

ENTRY = "kernel"
MAX_LANES = 64
_SLOT = 8 * MAX_LANES
"""The bytes of a stack slot. A subroutine reads each argument from one, and writes each result."""

_FLOATS = {dtypes.float32: "float", dtypes.float64: "double"}
_UNSIGNED = (dtypes.bool_, dtypes.uint8)

# For floats, signed integers and unsigned ones.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "", ""),
    "negate": ("fneg", "", ""),
    "quotient": ("", "sdiv", ""),
    "remainder": ("", "srem", ""),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "unsigned_less": ("", "icmp ult", ""),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {name: name for name in ("fma", "sqrt", "floor", "trunc", "rint")} | {"abs": "fabs"}


def render(function: Function) -> tuple[str, dict[str, Function]]:
    """The IR of a module, and by name the subroutines that it calls.

    The text holds no address, so it is the same in every process.
    """
    renderer = _Renderer()
    return renderer.module(function), {name: each for each, name in renderer.callees.items()}


def _element(dtype: DType) -> str:
    return _FLOATS.get(dtype) or ("i1" if dtype is dtypes.bool_ else f"i{8 * dtype.itemsize}")


def _vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _type(x: Statement, lanes: int | None = None) -> str:
    return _vector_type(x.dtype, lanes or x.lanes)


@cache
def _vector_type(dtype: DType, lanes: int) -> str:
    return _vector(_element(dtype), lanes)


def _suffix(x: Statement) -> str:
    element = f"f{8 * x.dtype.itemsize}" if x.dtype in _FLOATS else _element(x.dtype)
    return element if x.lanes == 1 else f"v{x.lanes}{element}"


def _name(x: Statement, lanes: int = 1) -> str:
    if x.op != "constant":
        return f"%v{x.number}"
    if x.dtype in _FLOATS:
        literal = "0x" + struct.pack(">d", x.attr).hex()
    else:
        literal = str(int.from_bytes(x.attr.tobytes(), "little", signed=True))
    return literal if lanes == 1 else f"splat ({_element(x.dtype)} {literal})"


def _typed(x: Statement, lanes: int = 1) -> str:
    """An operand with its type. A constant is splatted to `lanes` lanes."""
    return f"{_type(x, max(lanes, x.lanes))} {_name(x, lanes)}"


def _listed(element: str, numbers: Iterable[object]) -> str:
    return ", ".join(f"{element} {number}" for number in numbers)


class _Renderer:
    def __init__(self) -> None:
        self.callees: dict[Function, str] = {}
        self._tables: dict[int, str] = {}
        self._globals: dict[str, None] = {}
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._returned = "void"

    def module(self, function: Function) -> str:
        if function.results:
            signature = "ptr %slots"
            for index, x in enumerate(function.parameters):
                self._lines.append(f"{_name(x)} = {self._from_slot('%slots', index, x)}")
        else:
            signature = ", ".join(map(_typed, function.parameters))
        self._body(function.body)
        self._to_slots("%slots", function.results, max(x.lanes for x in function.parameters))
        head = f"define {self._returned.split()[0]} @{ENTRY}({signature})"
        head += " nounwind null_pointer_is_valid {"
        tail, unlikely = f"ret {self._returned} }}", '!0 = !{!"branch_weights", i32 1, i32 2000}'
        # Using the stack at once keeps LLVM from making the frame later, amid live registers.
        # On Windows a large frame calls `__chkstk`, which would overwrite two of them.
        stack = [*self._stack, "%early = alloca i8", "store volatile i8 0, ptr %early"]
        return "\n".join([*self._globals, head, *stack, *self._lines, tail, unlikely])

    def _body(self, body: Sequence[Statement]) -> None:
        for x in body:
            lanes = x.lanes
            if x.op in _INSTRUCTIONS:
                first = x.args[0].dtype
                instruction = _INSTRUCTIONS[x.op][
                    0 if first in _FLOATS else 1 + (first in _UNSIGNED)
                ]
                others = "".join(f", {_name(arg, lanes)}" for arg in x.args[1:])
                text = f"{instruction} {_typed(x.args[0], lanes)}{others}"
            elif x.op in _INTRINSICS:
                args = [_typed(arg, lanes) for arg in x.args]
                text = self._intrinsic(f"{_INTRINSICS[x.op]}.{_suffix(x)}", _type(x), *args)
            else:
                text = getattr(self, f"_{x.op}")(x)
            if text:
                self._lines.append(f"{_name(x)} = {text}")

    def _temporary(self, text: str) -> str:
        name = f"%t{len(self._lines)}"
        self._lines.append(f"{name} = {text}")
        return name

    def _intrinsic(self, name: str, result: str, *args: str) -> str:
        types = (arg[: arg.index(">") + 1] if arg[0] == "<" else arg.split()[0] for arg in args)
        self._globals[f"declare {result} @llvm.{name}({', '.join(types)})"] = None
        return f"call {result} @llvm.{name}({', '.join(args)})"

    # Each method below gives the instruction for the statement's value, if that is still to add.

    def _select(self, x: Statement) -> str:
        return "select " + ", ".join(_typed(arg, x.lanes) for arg in x.args)

    def _add_by_fma(self, x: Statement) -> str:
        first, second = (_typed(arg, x.lanes) for arg in x.args)
        return self._multiply_add(x, second, self._fenced(x, "1.0"), first)

    def _multiply_by_fma(self, x: Statement) -> str:
        factors = (_typed(arg, x.lanes) for arg in x.args)
        return self._multiply_add(x, *factors, self._fenced(x, "-0.0"))

    def _multiply_add(self, x: Statement, *args: str) -> str:
        """A CPU with no FMA multiplies and adds."""
        return self._intrinsic(f"fmuladd.{_suffix(x)}", _type(x), *args)

    def _fenced(self, x: Statement, number: str) -> str:
        """A constant of the statement's type, which LLVM can't fold away."""
        kind = _type(x)
        plain = number if x.lanes == 1 else f"splat ({_element(x.dtype)} {number})"
        fence = self._intrinsic(f"arithmetic.fence.{_suffix(x)}", kind, f"{kind} {plain}")
        return f"{kind} {self._temporary(fence)}"

    def _view(self, x: Statement) -> str:
        return f"bitcast {_typed(x.args[0])} to {_type(x)}"

    def _convert(self, x: Statement) -> str:
        source, target, halves = x.args[0].dtype, x.dtype, _vector("half", x.lanes)
        operand, is_unsigned = _typed(x.args[0]), source in _UNSIGNED
        if source is dtypes.float16:
            half = self._temporary(f"bitcast {operand} to {halves}")
            return f"fpext {halves} {half} to {_type(x)}"
        if target is dtypes.float16:
            half = self._temporary(f"fptrunc {operand} to {halves}")
            return f"bitcast {halves} {half} to {_type(x)}"
        if source.inexact and target.inexact:
            how = "fpext" if target.itemsize > source.itemsize else "fptrunc"
        elif source.inexact:
            how = "fptoui" if target in _UNSIGNED else "fptosi"
        elif target.inexact:
            how = "uitofp" if is_unsigned else "sitofp"
        elif target.itemsize > source.itemsize or source is dtypes.bool_:
            how = "zext" if is_unsigned else "sext"
        else:
            how = "trunc" if target.itemsize < source.itemsize else "bitcast"
        return f"{how} {operand} to {_type(x)}"

    def _lookup(self, x: Statement) -> str:
        table = self._tables.setdefault(id(x.attr), f"@table{len(self._tables)}")
        doubles = (f"0x{struct.pack('>d', n).hex()}" for n in x.attr)
        self._globals[
            f"{table} = private constant [{len(x.attr)} x double] [{_listed('double', doubles)}]"
        ] = None
        places = self._temporary(f"getelementptr double, ptr {table}, {_typed(x.args[0])}")
        if x.lanes == 1:
            return f"load double, ptr {places}"
        args = f"<{x.lanes} x ptr> {places}", "i32 8", f"<{x.lanes} x i1> splat (i1 1)"
        name = f"masked.gather.{_suffix(x)}.v{x.lanes}p0"
        return self._intrinsic(name, _type(x), *args, f"{_type(x)} poison")

    # Lanes

    def _splat(self, x: Statement) -> str:
        if x.lanes == 1:
            return self._view(x)
        single = self._temporary(f"insertelement {_type(x)} poison, {_typed(x.args[0])}, i32 0")
        firsts = f"<{x.lanes} x i32> zeroinitializer"
        return f"shufflevector {_type(x)} {single}, {_type(x)} poison, {firsts}"

    def _lane_numbers(self, x: Statement) -> str:
        return f"bitcast {_type(x)} <{_listed(_element(x.dtype), range(x.lanes))}> to {_type(x)}"

    def _shuffle(self, x: Statement) -> str:
        one, other = x.args
        if x.lanes == 1:
            return f"extractelement {_typed(one)}, i32 {x.attr[0]}"
        if one.lanes == 1:
            first = self._temporary(f"insertelement {_type(x)} poison, {_typed(one)}, i32 0")
            return f"insertelement {_type(x)} {first}, {_typed(other)}, i32 1"
        picks = f"<{x.lanes} x i32> <{_listed('i32', x.attr)}>"
        return f"shufflevector {_typed(one)}, {_typed(other)}, {picks}"

    def _any_lane(self, x: Statement) -> str:
        return self._intrinsic(f"vector.reduce.or.{_suffix(x.args[0])}", "i1", _typed(x.args[0]))

    # Memory

    def _pointer(self, x: Statement, operand: int = 0) -> str:
        """An offset from null. With `inttoptr`, LLVM gives each address its own loop counter."""
        return "ptr " + self._temporary(f"getelementptr i8, ptr null, {_typed(x.args[operand])}")

    def _load(self, x: Statement) -> str:
        if len(x.args) == 1:
            return f"load {_type(x)}, {self._pointer(x)}, align 1"
        args = self._pointer(x), "i32 1", _typed(x.args[1]), f"{_type(x)} zeroinitializer"
        return self._intrinsic(f"masked.load.{_suffix(x)}.p0", _type(x), *args)

    def _store(self, x: Statement) -> None:
        _, value, *mask = x.args
        args = _typed(value), self._pointer(x), "i32 1", *map(_typed, mask)
        if mask:
            self._lines.append(self._intrinsic(f"masked.store.{_suffix(value)}.p0", "void", *args))
        else:
            self._lines.append(f"store {args[0]}, {args[1]}, align 1")

    def _copy_bytes(self, x: Statement) -> None:
        args = self._pointer(x), self._pointer(x, 1), _typed(x.args[2]), "i1 false"
        self._lines.append(self._intrinsic("memmove.p0.p0.i64", "void", *args))

    def _atomic_add(self, x: Statement) -> str:
        return f"atomicrmw add {self._pointer(x)}, {_typed(x.args[1])} seq_cst"

    def _atomic_exchange(self, x: Statement) -> str:
        return f"atomicrmw xchg {self._pointer(x)}, {_typed(x.args[1])} seq_cst"

    def _atomic_compare_exchange(self, x: Statement) -> str:
        operands = ", ".join([self._pointer(x), *map(_typed, x.args[1:])])
        return (
            f"extractvalue {{i64, i1}} {self._temporary(f'cmpxchg {operands} seq_cst seq_cst')}, 0"
        )

    def _prefetch(self, x: Statement) -> None:
        for_reading_data = "i32 0", "i32 3", "i32 1"
        self._lines.append(
            self._intrinsic("prefetch.p0", "void", self._pointer(x), *for_reading_data)
        )

    def _x86_pause(self, x: Statement) -> None:
        self._lines.append(self._intrinsic("x86.sse2.pause", "void"))

    def _arm_pause(self, x: Statement) -> None:
        self._lines.append(self._intrinsic("aarch64.isb", "void", "i32 15"))  # `yield` doesn't wait

    def _x86_swap_float_mode(self, x: Statement) -> str:
        cell = f"%mode{x.number}"
        self._stack.append(f"{cell} = alloca i64")
        self._lines.append(f"store i64 0, ptr {cell}")
        self._lines.append(self._intrinsic("x86.sse.stmxcsr", "void", f"ptr {cell}"))
        old = self._temporary(f"load i64, ptr {cell}")
        self._lines.append(f"store {_typed(x.args[0])}, ptr {cell}")
        self._lines.append(self._intrinsic("x86.sse.ldmxcsr", "void", f"ptr {cell}"))
        return f"bitcast i64 {old} to i64"

    def _arm_swap_float_mode(self, x: Statement) -> str:
        old = self._temporary(self._intrinsic("aarch64.get.fpcr", "i64"))
        self._lines.append(self._intrinsic("aarch64.set.fpcr", "void", _typed(x.args[0])))
        return f"bitcast i64 {old} to i64"

    def _atomic_load(self, x: Statement) -> str:
        return f"load atomic i64, {self._pointer(x)} acquire, align 8"

    def _variable(self, x: Statement) -> None:
        self._stack.append(f"{_name(x)} = alloca {_type(x)}")

    def _get(self, x: Statement) -> str:
        return f"load {_type(x)}, ptr {_name(x.args[0])}"

    def _set(self, x: Statement) -> None:
        self._lines.append(f"store {_typed(x.args[1], x.lanes)}, ptr {_name(x.args[0])}")

    # Control

    def _when(self, x: Statement, weights: str = "") -> None:
        inside, other, after = (f"{label}{x.number}" for label in ("inside", "other", "after"))
        cut = next((at for at, each in enumerate(x.attr) if each.op == "otherwise"), len(x.attr))
        self._lines.append(f"br {_typed(x.args[0])}, label %{inside}, label %{other}{weights}")
        for label, body in (inside, x.attr[:cut]), (other, x.attr[cut + 1 :]):
            self._lines.append(f"{label}:")
            self._body(body)
            self._lines.append(f"br label %{after}")
        self._lines.append(f"{after}:")

    def _rarely(self, x: Statement) -> None:
        self._when(x, ", !prof !0")

    def _repeat(self, x: Statement) -> None:
        again = f"br label %inside{x.number}"
        self._lines += [again, f"inside{x.number}:"]
        self._body(x.attr)
        self._lines += [again, f"after{x.number}:"]

    def _break(self, x: Statement) -> None:
        branch = f"br {_typed(x.args[0])}, label %after{x.attr.number}, label %on{x.number}"
        self._lines += [branch, f"on{x.number}:"]

    def _invoke(self, x: Statement) -> None:
        self._lines.append(
            f"call void {self._pointer(x)[4:]}({', '.join(map(_typed, x.args[1:]))})"
        )

    def _call_python(self, x: Statement) -> str:
        """The linker finds the name in this process, as it does for an extension module."""
        self._globals[f"declare i64 @{x.attr}({', '.join(map(_type, x.args))})"] = None
        return f"call i64 @{x.attr}({', '.join(map(_typed, x.args))})"

    def _return(self, x: Statement) -> None:
        self._returned = _typed(x.args[0])

    def _call(self, x: Statement) -> None:
        count = max(len(x.args), len(x.attr.results))
        self._stack.append(f"{_name(x)} = alloca [{count * _SLOT} x i8], align 64")
        self._to_slots(_name(x), x.args, x.lanes)
        callee = self.callees.setdefault(x.attr, f"opwire_callee{len(self.callees)}")
        self._globals[f"declare void @{callee}(ptr)"] = None
        self._lines.append(f"call void @{callee}(ptr {_name(x)})")

    def _result(self, x: Statement) -> str:
        return self._from_slot(_name(x.args[0]), x.attr, x)

    def _slot(self, slots: str, index: int) -> str:
        return "ptr " + self._temporary(f"getelementptr i8, ptr {slots}, i64 {index * _SLOT}")

    def _from_slot(self, slots: str, index: int, x: Statement) -> str:
        return f"load {_type(x)}, {self._slot(slots, index)}, align 64"

    def _to_slots(self, slots: str, values: Sequence[Statement], lanes: int) -> None:
        for index, x in enumerate(values):
            self._lines.append(f"store {_typed(x, lanes)}, {self._slot(slots, index)}, align 64")
