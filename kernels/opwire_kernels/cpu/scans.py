"""Scans. A unit of work is one long line, or a panel of lines that are short or side by side.

A unit runs in blocks of `STEPS` vectors, and its state is spilled to memory between blocks. The
gradient needs the prefix products from last to first. So it checkpoints the state at the start of
every block, and recomputes the products one block at a time.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from opwire_core.dtypes import DType, Kind, int64
from opwire_core.ops import scans
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.arithmetic.conversions import number
from opwire_kernels.arithmetic.scans import PRODUCT, RECURRENCE, SCAN_RULES, SUM, ScanRule, State
from opwire_kernels.cpu.kernel import Kernel, Loop
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.scan_blocks import Runner, Start, carried, rounded, run_block
from opwire_kernels.cpu.traversals import LANES, Columns, Line, Rows, Traversal
from opwire_kernels.cpu.vectors import WORD, reload, spill, words
from opwire_kernels.language import Value, Variable, constant, loop, minimum, parameter, when, where
from opwire_kernels.tasks import FUSED_SIZE, Scan

STEPS = 16
PANEL_WIDTH = 512
SHORT_ROW = 2 * LANES - 1
"""Up to this length, a row is quicker in one lane than across them all."""


class _Variant(NamedTuple):
    op: str
    dtype: DType
    traversal: type
    lag: int
    """1 if each result leaves out its own element."""
    is_reversed_line: bool
    known_width: int | None
    """In a large scan: the length of its short rows, or the number of its few columns."""

    @property
    def stride(self) -> int:
        """The positions in one vector."""
        return LANES if self.traversal is Line else 1

    @property
    def state_bytes(self) -> int:
        """The bytes of one lane's state: a mantissa and an exponent."""
        return WORD * (3 if self.dtype.kind is Kind.COMPLEX else 2)


def scan_kernel(task: Scan) -> Kernel:
    outer, length, inner = task.layout
    traversal = Columns if inner > 1 else Rows if length <= SHORT_ROW else Line
    lag = int(task.exclusive or task.op == scans.recurrence.name)
    is_reversed_line = traversal is Line and task.reverse
    across = length if traversal is Rows else inner if 1 < inner < LANES else None
    known_width = across if task.layout.size >= FUSED_SIZE else None
    kind = _Variant(task.op, task.dtype, traversal, lag, is_reversed_line, known_width)
    is_gradient = task.op == scans.cumprod_gradient.name

    planes, lines = (1, outer) if traversal is Rows else (outer, inner)
    width = -(-min(lines, PANEL_WIDTH) // LANES) * LANES
    table = [length, lines, -1 if task.reverse else 1, width * kind.state_bytes]
    blocks = -(-length // (STEPS * kind.stride))
    states = width * (blocks + 1) + STEPS * LANES if is_gradient else width
    work = task.layout.size * task.dtype.itemsize * (16 if is_gradient else 4)
    units, spec = planes * -(-lines // PANEL_WIDTH), (_gradient if is_gradient else _sweep, kind)

    kernel = Kernel(2 if is_gradient else len(SCAN_RULES[task.op].roles))
    kernel.allocate(task.dtype, task.layout.size, is_output=True)
    kernel.loops.append(Loop(spec, table, units, work, states * kind.state_bytes))
    return kernel


class _Units:
    """The arguments of a scan that is being recorded, and the loops that all scans have."""

    def __init__(self, kind: _Variant, operands: int) -> None:
        table, frame, self.scratch, self._first, self._stop = (parameter(int64) for _ in range(5))
        self.length, self._lines, self._direction, self.row_bytes = words(table, 4)
        """`row_bytes` is the size of the states of all the lines in a unit."""
        if kind.traversal is Rows and kind.known_width:
            self.length = constant(kind.known_width, int64)
        *self.inputs, self.out = words(frame, 1 + operands)
        self._kind, self.block = kind, STEPS * kind.stride

    def __iter__(self) -> Iterator[Value]:
        return loop(self._first, self._stop)

    def traversals(self, unit: Value) -> Iterator[tuple[Traversal, Value]]:
        """Loop over the vectors across a unit. Yields a traversal and the offset of its state."""
        kind, length, lines, direction = self._kind, self.length, self._lines, self._direction
        start = where(direction < 0, length - 1, 0)
        if kind.traversal is Line:
            yield Line(unit * length + start, length, kind.is_reversed_line), constant(0, int64)
            return
        panels = (lines + PANEL_WIDTH - 1) // PANEL_WIDTH
        plane, first = unit // panels, unit % panels * PANEL_WIDTH
        width = minimum(lines - first, PANEL_WIDTH)
        for line in loop(0, width, LANES):
            if kind.traversal is Rows:
                row, rows = first + line, width - line
                if kind.known_width:  # The last rows overlap those before, so no offset varies.
                    row, rows = minimum(row, lines - LANES), constant(LANES, int64)
                traversal: Traversal = Rows(row * length + start, direction, rows, length)
            else:
                origin = (plane * length + start) * lines + first + line
                traversal = Columns(origin, direction * lines, kind.known_width or width - line)
            yield traversal, line * kind.state_bytes

    def steps(self, start: Value) -> Iterator[Value]:
        return loop(start, minimum(start + self.block, self.length), self._kind.stride)

    def resume(self, rule: ScanRule, is_first: Value, address: Value) -> State:
        dtype = self._kind.dtype
        first = carried(number(rule.first, dtype), dtype)
        if self._kind.traversal is Rows:  # a short row is one block
            return first
        state = Variable(first, LANES)
        with when(~is_first):
            kept = reload(address, first, LANES)
            state.value = kept.normalize() if dtype.inexact else kept
        return state.value


def _sweep(target: Target, kind: _Variant) -> None:
    rule, dtype = SCAN_RULES[kind.op], kind.dtype
    units = _Units(kind, len(rule.roles))

    def read(traversal: Traversal, x: Value, at: Value) -> Element:
        # The first factor of a recurrence has no part in it, even if it is NaN.
        start = int(rule is RECURRENCE and x is units.inputs[0])
        if kind.lag:
            return traversal.read(dtype, x, at - 1, start, None, rule.first)
        return traversal.read(dtype, x, at, None, None)

    def block(traversal: Traversal, first: Value, state: State, start: Start) -> Runner:
        runner = start(rule, state, False)
        for at in units.steps(first):
            after = runner.advance(*(read(traversal, x, at) for x in units.inputs))
            traversal.write(dtype, units.out, at, rounded(runner.whole(after), dtype))
        return runner

    for unit in units:
        for first in loop(0, units.length, units.block):
            for traversal, offset in units.traversals(unit):
                state = units.resume(rule, first == 0, units.scratch + offset)
                own = partial(block, traversal, first, state)
                state = run_block(traversal, dtype, own, only_adds=rule is SUM)
                if kind.traversal is not Rows:
                    spill(units.scratch + offset, state, LANES)


def _gradient(target: Target, kind: _Variant) -> None:
    """`P[j] * S[j]`, where `P[j] = x[j-1] * P[j-1]` and `S[j] = g[j] + x[j+1] * S[j+1]`.

    The exclusive gradient is the inclusive one of `x[:-1]` and `g[1:]`, and then a zero.
    """
    units, dtype = _Units(kind, 2), kind.dtype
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

    def both_ways(traversal: Traversal, first: Value, p: State, s: State, start: Start) -> Runner:
        prefixes = forward(traversal, first, p, start, keeps=True)
        runner = start(RECURRENCE, s, True)
        last = (minimum(first + units.block, length) - 1) & -kind.stride
        for mirrored in units.steps(first):
            at = last + first - mirrored
            following = traversal.read(dtype, x, at + 1, None, length - kind.lag)
            weight = traversal.read(dtype, g, at + kind.lag, None, length if kind.lag else None)
            s = runner.whole(runner.advance(following, weight))
            p = prefixes.whole(reload(products + (at - first) * slot, prefixes.current(), LANES))
            result = rounded(p * s, dtype)
            if kind.lag:
                result = where(traversal.positions(at) == length - 1, 0, result)
            traversal.write(dtype, units.out, at, result)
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
                s = run_block(
                    traversal, dtype, partial(both_ways, traversal, block * units.block, p, s)
                )
                spill(sums + offset, s, LANES)
