"""Scans. A unit of work is one long row, a panel of columns, or a few rows transposed to columns.

A unit runs in blocks of `STEPS` vectors, and its state is spilled to memory between blocks. The
gradient needs the prefix products from last to first. So it checkpoints the state at the start of
every block, and recomputes the products one block at a time.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal, NamedTuple

from opwire_core.dtypes import DType, Kind, float64, int64
from opwire_core.ops import scans
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.arithmetic.conversions import number
from opwire_kernels.arithmetic.scans import PRODUCT, RECURRENCE, SCAN_RULES, ScanRule, State
from opwire_kernels.cpu.kernel import Kernel, Loop
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.scan_blocks import Runner, Start, carried, rounded, run_block
from opwire_kernels.cpu.traversals import LANES, Columns, Line, Traversal, transpose_rows
from opwire_kernels.cpu.vectors import WORD, prefetch_ahead, reload, spill, words
from opwire_kernels.language import (
    Value,
    Variable,
    constant,
    loop,
    maximum,
    minimum,
    parameter,
    when,
    where,
)
from opwire_kernels.tasks import FUSED_SIZE, Scan

STEPS = 16
PANEL_WIDTH = 512
LONG_ROW = 32 << 10
"""The bytes past which a row goes across the lanes, and is not transposed into one lane.

It is an eighth of this for float64 and int64, which cost more to move and less to scan.
"""


class _Variant(NamedTuple):
    op: str
    dtype: DType
    lines: Literal["columns", "rows", "long rows"]
    lag: int
    """1 if each result leaves out its own element."""
    is_reversed_line: bool
    known_size: int | None
    """A size that a large scan is compiled for: of "columns" their number, of "rows" a length."""

    @property
    def stride(self) -> int:
        """The positions in one vector."""
        return LANES if self.lines == "long rows" else 1

    @property
    def state_bytes(self) -> int:
        """The bytes of one lane's state: a mantissa and an exponent."""
        return WORD * (3 if self.dtype.kind is Kind.COMPLEX else 2)


def scan_kernel(task: Scan) -> Kernel:
    (outer, length, inner), size = task.layout, task.dtype.itemsize
    is_gradient = task.op == scans.cumprod_gradient.name
    kernel = Kernel(2 if is_gradient else len(SCAN_RULES[task.op].roles))
    kernel.allocate(task.dtype, task.layout.size, is_output=True)

    lag = int(task.exclusive or task.op == scans.recurrence.name)
    kind = _Variant(task.op, task.dtype, "rows", lag, is_reversed_line=False, known_size=None)
    is_large = task.layout.size >= FUSED_SIZE
    lines, width, transposed_bytes = outer, LANES, 0
    if inner > 1:
        kind = kind._replace(
            lines="columns", known_size=inner if is_large and inner < LANES else None
        )
        lines, width = inner, -(-min(inner, PANEL_WIDTH) // LANES) * LANES
        units = outer * -(-inner // PANEL_WIDTH)
    elif length * size > LONG_ROW // (8 if task.dtype in (float64, int64) else 1):
        kind, units = kind._replace(lines="long rows", is_reversed_line=task.reverse), outer
    else:
        kind = kind._replace(known_size=length if is_large and length <= STEPS else None)
        units = -(-outer // LANES)
        transposed_bytes = (kernel.inputs * length + STEPS) * LANES * size

    table = [length, lines, -1 if task.reverse else 1, width * kind.state_bytes]
    blocks = -(-length // (STEPS * kind.stride))
    states = width * (blocks + 1) + STEPS * LANES if is_gradient else width
    work = task.layout.size * size * (16 if is_gradient else 4)
    spec = _gradient if is_gradient else _sweep, kind
    kernel.loops.append(
        Loop(spec, table, units, work, transposed_bytes + states * kind.state_bytes)
    )
    return kernel


class _Units:
    """The arguments of a scan that is being recorded, and the loops that all scans have."""

    def __init__(self, target: Target, kind: _Variant, operands: int) -> None:
        table, frame, self.scratch, self._first, self._stop = (parameter(int64) for _ in range(5))
        self.length, self._lines, self._direction, self.row_bytes = words(table, 4)
        """`row_bytes` is the size of the states of all the lines in a unit."""
        self._kind, self.block = kind, STEPS * kind.stride
        self._transpose = partial(transpose_rows, target, kind.dtype)
        self.is_one_block = kind.lines == "rows" and bool(kind.known_size)
        if self.is_one_block:
            self.length = constant(kind.known_size, int64)
        *self.inputs, self._out = self._buffers = words(frame, 1 + operands)
        self._pitch = LANES * kind.dtype.itemsize
        if kind.lines == "rows":  # Its scratch starts with transposed inputs, then results.
            each = self.length * self._pitch
            *self.inputs, self._out = (self.scratch + each * k for k in range(operands + 1))
            self.scratch = self._out + STEPS * self._pitch

    def __iter__(self) -> Iterator[Value]:
        for unit in loop(self._first, self._stop):
            if self._kind.lines == "rows":
                for buffer, copy in zip(self._buffers, self.inputs, strict=False):
                    self._transpose(self._rows(unit, buffer), copy, self.length)
            yield unit

    @contextmanager
    def output(self, unit: Value, first: Value) -> Iterator[Value]:
        """The buffer to write the results to, for the block that starts at `first`."""
        if self._kind.lines != "rows":
            yield self._out
            return
        count = minimum(self.length - first, STEPS)
        lowest = where(self._direction < 0, self.length - first - count, first)
        yield self._out - lowest * self._pitch
        rows = self._rows(unit, self._buffers[-1] + lowest * self._kind.dtype.itemsize)
        self._transpose(rows, self._out, count, back=True)

    def _rows(self, unit: Value, buffer: Value) -> list[Value]:
        """The addresses of a unit's rows. If the scan has too few, the last is repeated.

        The last unit overlaps the one before it. Two threads may then store the same results, which
        is safe as long as no scan writes over its input.
        """
        lines, pitch = self._lines, self.length * self._kind.dtype.itemsize
        first = buffer + maximum(minimum(unit * LANES, lines - LANES), 0) * pitch
        numbers = [k if self.is_one_block else minimum(lines - 1, k) for k in range(LANES)]
        return [first + number * pitch for number in numbers]

    def prefetch_next(self, unit: Value, at: Value) -> None:
        """At each position, fetch a part of the next unit's rows, or transposing would wait."""
        for buffer in self._buffers if self._kind.lines == "rows" else ():
            part = buffer + ((unit + 1) * self.length + at) * self._pitch
            prefetch_ahead(part, self._pitch, ahead=0)

    def traversals(self, unit: Value) -> Iterator[tuple[Traversal, Value]]:
        """Loop over the vectors across a unit. Yields a traversal and the offset of its state."""
        kind, length, lines, direction = self._kind, self.length, self._lines, self._direction
        start = where(direction < 0, length - 1, 0)
        if kind.lines == "long rows":
            yield Line(unit * length + start, length, kind.is_reversed_line), constant(0, int64)
        elif kind.lines == "rows":
            yield Columns(start * LANES, direction * LANES, LANES), constant(0, int64)
        else:
            panels = (lines + PANEL_WIDTH - 1) // PANEL_WIDTH
            plane, first = unit // panels, unit % panels * PANEL_WIDTH
            width = minimum(lines - first, PANEL_WIDTH)
            for line in loop(0, width, LANES):
                origin = (plane * length + start) * lines + first + line
                columns = Columns(origin, direction * lines, kind.known_size or width - line)
                yield columns, line * kind.state_bytes

    def steps(self, start: Value) -> Iterator[Value]:
        return loop(start, minimum(start + self.block, self.length), self._kind.stride)

    def resume(self, rule: ScanRule, is_first: Value, address: Value) -> State:
        dtype = self._kind.dtype
        first = carried(number(rule.first, dtype), dtype)
        if self.is_one_block:
            return first
        state = Variable(first, LANES)
        with when(~is_first):
            kept = reload(address, first, LANES)
            state.value = kept.normalize() if dtype.inexact else kept
        return state.value


def _sweep(target: Target, kind: _Variant) -> None:
    rule, dtype = SCAN_RULES[kind.op], kind.dtype
    units = _Units(target, kind, len(rule.roles))

    def read(traversal: Traversal, x: Value, at: Value) -> Element:
        # The first factor of a recurrence has no part in it, even if it is NaN.
        start = int(rule is RECURRENCE and x is units.inputs[0])
        if kind.lag:
            return traversal.read(dtype, x, at - 1, start, None, rule.first)
        return traversal.read(dtype, x, at, None, None)

    def block(traversal: Traversal, out: Value, first: Value, state: State, start: Start) -> Runner:
        runner = start(rule, state, False)
        for at in units.steps(first):
            units.prefetch_next(unit, at)
            after = runner.advance(*(read(traversal, x, at) for x in units.inputs))
            traversal.write(dtype, out, at, rounded(runner.whole(after), dtype))
        return runner

    for unit in units:
        for first in loop(0, units.length, units.block):
            for traversal, offset in units.traversals(unit):
                state = units.resume(rule, first == 0, units.scratch + offset)
                with units.output(unit, first) as out:
                    own = partial(block, traversal, out, first, state)
                    state = run_block(traversal, dtype, own, only_rule=rule)
                if not units.is_one_block:
                    spill(units.scratch + offset, state, LANES)


def _gradient(target: Target, kind: _Variant) -> None:
    """`P[j] * S[j]`, where `P[j] = x[j-1] * P[j-1]` and `S[j] = g[j] + x[j+1] * S[j+1]`.

    The exclusive gradient is the inclusive one of `x[:-1]` and `g[1:]`, and then a zero.
    """
    units, dtype = _Units(target, kind, 2), kind.dtype
    (x, g), length = units.inputs, units.length
    products, sums = units.scratch, units.scratch + STEPS * LANES * kind.state_bytes
    slot = LANES * kind.state_bytes // kind.stride
    blocks = (length + units.block - 1) // units.block

    def mark(block: Value) -> Value:
        """Where `P` is kept for the start of each block after the first."""
        return sums + block * units.row_bytes

    def forward(
        traversal: Traversal, first: Value, p: State, start: Start, keeps: bool = False
    ) -> Runner:
        runner = start(PRODUCT, p, False)
        for at in units.steps(first):
            after = runner.advance(traversal.read(dtype, x, at - 1, 0, None, fill=1))
            if keeps:
                spill(products + (at - first) * slot, after, LANES)
        return runner

    def both_ways(
        traversal: Traversal, out: Value, first: Value, p: State, s: State, start: Start
    ) -> Runner:
        prefixes = forward(traversal, first, p, start, keeps=True)
        runner = start(RECURRENCE, s, True)
        last = (minimum(first + units.block, length) - 1) & -kind.stride
        for mirrored in units.steps(first):
            at = last + first - mirrored
            units.prefetch_next(unit, at)
            following = traversal.read(dtype, x, at + 1, None, length - kind.lag)
            weight = traversal.read(dtype, g, at + kind.lag, None, length if kind.lag else None)
            s = runner.whole(runner.advance(following, weight))
            p = prefixes.whole(reload(products + (at - first) * slot, prefixes.current(), LANES))
            result = rounded(p * s, dtype)
            if kind.lag:
                result = where(traversal.positions(at) == length - 1, 0, result)
            traversal.write(dtype, out, at, result)
        return runner

    for unit in units:
        for block in loop(0, blocks - 1):
            for traversal, offset in units.traversals(unit):
                p = units.resume(PRODUCT, block == 0, mark(block) + offset)
                p = run_block(traversal, dtype, partial(forward, traversal, block * units.block, p))
                spill(mark(block + 1) + offset, p, LANES)
        for done in loop(0, blocks):
            block = blocks - 1 - done
            for traversal, offset in units.traversals(unit):
                p = units.resume(PRODUCT, block == 0, mark(block) + offset)
                s = units.resume(RECURRENCE, done == 0, sums + offset)
                with units.output(unit, first := block * units.block) as out:
                    s = run_block(traversal, dtype, partial(both_ways, traversal, out, first, p, s))
                spill(sums + offset, s, LANES)
