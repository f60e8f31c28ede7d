"""PTX as the tables of `thread.h`. Anything in it that is not understood is an error."""

import re
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

GARBAGE = 0x7B7B7B7B7B7B7B7B
VARIABLE, VARIABLE_BITS = 1 << 62, 20
MOST_OPERANDS = 9
MOST_SHARED_BYTES = 48 << 10
SPACES = [None, "global", "const", "shared", "local", "param"]
SPECIAL_REGISTERS = ["%tid.x", "%ctaid.x", "%ntid.x", "%nctaid.x", "%laneid", "_"]
ROUNDINGS = ["rn", "rz", "rm", "rp"]
HINTS = {"nc", "uni", "volatile", "relaxed", "gpu", "func", "v2", "v4", "v8"}
"""Modifiers that change nothing here. The length of a vector shows in its operands."""

_IGNORED = re.compile(r"//.*|^\s*\.(?:version|target|address_size)\b.*", re.MULTILINE)
_FUNCTION = re.compile(
    r"\s*(?:\.(?:visible|weak)\s+)?\.(entry|func)\s*(\(.*?\))?\s*([\w$]+)\s*(\(.*?\))?([^{;]*)([{;])",
    re.DOTALL,
)
_STATEMENT = re.compile(r"\s*(?:([{}])|([\w$]+):(?!:)|([^;]+);)")
_VARIABLE = re.compile(
    r"(?:\.(?:visible|weak)\s+)?\.(global|const|shared|local|param)\s+(?:\.align \d+\s+)?"
    r"\.[usbf](\d+)\s+(?:\.ptr\s+(?:\.global\s+)?\.align \d+\s+)?([\w$]+)(?:\[(\d+)\])?"
    r"\s*(?:=\s*\{?([^{}]*)\}?)?"
)
_INSTRUCTION = re.compile(r"(?:@(!?)(\S+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"\[[^\]]*\]|[^\s,{}|]+")


class UnknownPtxError(Exception):
    pass


class Variable(NamedTuple):
    space: int
    size: int
    offset: int
    """In the shared memory, the constants or a thread's frame."""
    address: int


@dataclass
class Function:
    """A kernel, or a function that kernels call."""

    is_kernel: bool
    parameters: list[Variable]
    """A function's result comes first."""
    most_threads: int
    entry: int | None = None
    labels: dict[str, int] = field(default_factory=dict)


class Assembly:
    def __init__(self, ptx, find_handler):
        self._find_handler = find_handler
        self._functions: dict[str, Function] = {}
        self._variables = [Variable(0, 0, 0, 0)]  # so that none is at address 0
        self._declared = {}
        self._globals = self._names = {}
        self._slots = {name: slot for slot, name in enumerate(SPECIAL_REGISTERS)}
        self._frame, self._constants = [GARBAGE] * len(self._slots), bytearray()
        self._rows, self._jumps = [], []
        self.shared_bytes = 0
        self.statements = []
        """The text of each instruction."""

        self._read_module(_IGNORED.sub("", ptx).rstrip())
        for row, target in self._jumps:
            row[5] = target()
        self.kernels = {name: each for name, each in self._functions.items() if each.is_kernel}
        self.code = np.array(self._rows, np.int64)
        self.variables = np.array([each[:3] for each in self._variables], np.uint64)
        self.frame = np.array(self._frame, np.uint64)
        self.constants = np.frombuffer(self._constants, np.uint8)

    def _read_module(self, text):
        at = 0
        while at < len(text):
            if head := _FUNCTION.match(text, at):
                at = self._read_function(head, text)
            else:
                end = text.index(";", at)
                self._names, self._scope = self._globals, ""
                self._declare(text[at:end].strip())
                at = end + 1

    def _read_function(self, head, text):
        kind, result, name, parameters, directives, opening = head.groups("")
        self._names, self._scope = dict(self._globals), name
        declarations = re.findall(r"\.param[^,)]*", result + parameters)
        declared = [self._declare(each.strip()) for each in declarations]
        most_threads = re.search(r"\.maxntid (\d+)", directives)
        function = Function(
            kind == "entry", declared, int(most_threads[1]) if most_threads else 1024
        )
        self._function = function = self._functions.setdefault(name, function)
        if opening == ";":
            return head.end()
        at, function.entry = head.end(), len(self._rows)
        self._blocks = [set()]  # the registers of each pair of braces, which hide outer ones
        while self._blocks:
            match = _STATEMENT.match(text, at)
            (brace, label, statement), at = match.groups(), match.end()
            if brace:
                self._blocks = [*self._blocks, set()] if brace == "{" else self._blocks[:-1]
            elif label:
                function.labels[label] = len(self._rows)
            elif statement.startswith(".reg"):
                self._blocks[-1].update(re.findall(r"(?<![.<\w])[%\w$]+<?", statement))
            elif statement.startswith("."):
                if not statement.startswith(".pragma"):
                    self._declare(statement)
            else:
                self._statement = statement
                self._assemble(*_INSTRUCTION.match(statement).groups())
        self._statement, self._guard = f"the end of {name}", None
        self._emit("trap")
        return at

    def _declare(self, statement):
        if not (match := _VARIABLE.fullmatch(statement)):
            raise UnknownPtxError(statement)
        space, bits, name, length, values = match.groups()
        width = int(bits) // 8
        size = width * int(length or 1)
        # Every call declares its parameters anew, and they may as well share their places.
        if (key := (self._scope, name, size)) not in self._declared:
            numbers = map(_number, values.replace(",", " ").split()) if values else ()
            data = b"".join(each.to_bytes(8, "little")[:width] for each in numbers)
            offset = self._place(space, -(-size // 16) * 16, data)
            address = VARIABLE | len(self._variables) << VARIABLE_BITS
            self._declared[key] = Variable(SPACES.index(space), size, offset, address)
            self._variables.append(self._declared[key])
        self._names[name] = self._declared[key]
        return self._declared[key]

    def _place(self, space, size, data):
        if space == "shared":
            own = [each.size for key, each in self._declared.items() if self._is_own_shared(key)]
            if sum(own) + size > MOST_SHARED_BYTES:
                raise UnknownPtxError(f"{self._scope} has more shared memory than a block may")
            self.shared_bytes += size
            return self.shared_bytes - size
        if space in ("local", "param"):
            self._frame += [GARBAGE] * (size // 8)
            return 8 * len(self._frame) - size
        self._constants += data.ljust(size, b"\0")
        return len(self._constants) - size

    def _is_own_shared(self, key):
        return key[0] == self._scope != "" and SPACES[self._declared[key].space] == "shared"

    def _assemble(self, negated, guard, opcode, rest):
        name, rounding, space = _decoded(opcode)
        self._guard = (self._slot(guard), not negated) if guard else None
        function, family = self._function, name.partition(".")[0]
        if name == "bra":
            self._jumps.append((self._emit("bra"), lambda: function.labels[rest.strip()]))
        elif name == "call":
            self._call(rest)
        elif name == "ret":
            self._emit("exit" if function.is_kernel else "ret", [self._way_back(self._scope)])
        else:
            operands, offset = _OPERAND.findall(rest), 0
            for n, operand in enumerate(operands):
                if operand[0] == "[":
                    operands[n], _, added = operand[1:-1].replace(" ", "").partition("+")
                    offset = int(added or "0", 0)
            if family == "ld":
                operands.insert(0, operands.pop())
            elif family == "mov" and "{" in rest:
                name = name.replace("mov", "unpack" if rest[0] == "{" else "pack")
            elif family == "shfl" and "|" not in rest:
                operands.insert(1, "_")
            elif family != "shfl" and "|" in rest:
                raise UnknownPtxError(self._statement)
            self._emit(name, list(map(self._slot, operands)), offset, rounding, space)

    def _call(self, rest):
        before, name, after = re.match(r"(\(.*?\))?[\s,]*([\w$]+)(.*)", rest, re.DOTALL).groups("")
        if name not in self._functions:
            raise UnknownPtxError(self._statement)
        callee = self._functions[name]
        ours = [self._names[each] for each in re.findall(r"[\w$]+", before + after)]
        pairs, results = list(zip(ours, callee.parameters, strict=True)), int(bool(before))
        for argument, parameter in pairs[results:]:
            self._emit("pass", [parameter.offset, argument.offset], parameter.size)
        self._jumps.append((self._emit("call", [self._way_back(name)]), lambda: callee.entry))
        for result, given in pairs[:results]:
            self._emit("pass", [result.offset, given.offset], given.size)

    def _emit(self, name, operands=(), number=0, rounding=0, space=0):
        if not (handler := self._find_handler(name)) or len(operands) > MOST_OPERANDS:
            raise UnknownPtxError(self._statement)
        guard = self._guard or (self._slot("1"), True)
        row = [handler, *guard, rounding, space, number, len(operands), *operands]
        self._rows.append(row := row + [0] * (MOST_OPERANDS - len(operands)))
        self.statements.append(self._statement)
        return row

    def _slot(self, operand):
        """The register that holds it."""
        for depth, registers in reversed(list(enumerate(self._blocks))):
            if operand in registers or operand.rstrip("0123456789") + "<" in registers:
                return self._register((self._scope, depth, operand), GARBAGE)
        if operand in SPECIAL_REGISTERS:
            return self._slots[operand]
        if operand in self._names:
            return self._register(address := self._names[operand].address, address)
        if operand[0] in "-0123456789":
            return self._register(operand, _number(operand))
        raise UnknownPtxError(f"{operand} in {self._statement}")

    def _way_back(self, function):
        return self._register((function, "where it returns to"), GARBAGE)

    def _register(self, key, value):
        if key not in self._slots:
            self._slots[key] = len(self._frame)
            self._frame.append(value)
        return self._slots[key]


@cache
def _decoded(opcode):
    """The name of its handler, its rounding and its space."""
    parts, rounding, space = [], 0, 0
    for part in re.split(r"\.|::", opcode):
        if part.removesuffix("i") in ROUNDINGS:
            rounding = ROUNDINGS.index(part[:2])
            parts.append("whole" if part.endswith("i") else "round")
        elif part in SPACES:
            space = SPACES.index(part)
        elif part not in HINTS:
            parts.append(part)
    return ".".join(parts), rounding, space


def _number(text):
    """The bits of a constant."""
    is_float = text[:2].lower() in ("0f", "0d")
    return (int(text[2:], 16) if is_float else int(text.removesuffix("U"), 0)) % 2**64
