"""Scans. A unit of work is one contiguous line, or a panel of lines that lie side by side.

Each goes in blocks of `STEPS` vectors, between which its state is tidied and put aside. The
gradient needs the products last to first, so it keeps the state at the start of every block, and
makes the products again a block at a time.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opwire_core.dtypes import Array, DType, Kind, int64
from opwire_core.ops import scans
from opwire_kernels.arithmetic.conversions import number
from opwire_kernels.arithmetic.scans import SCANNERS, Scanner, State, round_scaled
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.threads import Compile, SharedLoop, Workers
from opwire_kernels.cpu.vectors import WORD, reload, spill, words
from opwire_kernels.cpu.walks import LINE_LANES, Across, Along, Walk, read, write
from opwire_kernels.language import Value, Variable, constant, loop, minimum, parameter, when, where
from opwire_kernels.tasks import Scan

STEPS = 16
PANEL_WIDTH = 512
_PARTS = 4
"""The most that a state has."""


class _Kind(NamedTuple):
    op: str
    dtype: DType
    is_line: bool
    is_reversed_line: bool

    @property
    def state_bytes(self) -> int:
        """For each lane."""
        return WORD * (_PARTS if self.dtype.kind is Kind.COMPLEX else _PARTS // 2)


class ScanKernel:
    def __init__(self, task: Scan) -> None:
        outer, length, inner = task.layout
        is_line, is_gradient = inner == 1, task.op == scans.cumprod_gradient.name
        kind = _Kind(task.op, task.dtype, is_line, is_line and task.reverse)
        self._recipe = _gradient if is_gradient else _sweep, kind
        lag = task.exclusive or task.op == scans.recurrence.name
        self._table = [length, inner, int(lag), int(task.reverse)]

        columns = -(-min(inner, PANEL_WIDTH) // LINE_LANES) * LINE_LANES
        blocks = -(-length // (STEPS * (LINE_LANES if is_line else 1)))
        states = columns * (blocks + 1) + STEPS * LINE_LANES if is_gradient else columns
        work = task.layout.size * task.dtype.itemsize * (24 if is_gradient else 6)
        self._loop = SharedLoop(outer * -(-inner // PANEL_WIDTH), work, states * kind.state_bytes)

    def workspace(self, threads: int) -> int:
        return self._loop.workspace(threads)

    def compile(self, compile: Compile) -> None:
        self._loop.bind(compile, compile(self._recipe), self._table)

    def __call__(self, workers: Workers, inputs: Sequence[Array]) -> Sequence[Array]:
        out = workers.memory.empty(inputs[0].size, inputs[0].dtype)
        self._loop(workers, [out, *inputs])
        return [out]


class _Units:
    """The arguments of a scan that is being recorded, and the loops that all scans have."""

    def __init__(self, target: Target, kind: _Kind, operands: int) -> None:
        table, frame, self.scratch, self._first, self._stop = (parameter(int64) for _ in range(5))
        self.length, self._inner, self.lag, self._reverse = words(table, 4)
        self.out, *self.inputs = words(frame, 1 + operands)
        self.count = self.length - self.lag
        """The positions that take part: an exclusive scan leaves out the last."""
        self._kind = kind
        self.lanes = LINE_LANES if kind.is_line else target.vector_bytes // WORD
        self.block = STEPS * (LINE_LANES if kind.is_line else 1)
        self.row_bytes = (
            (minimum(self._inner, PANEL_WIDTH) + LINE_LANES - 1) & -LINE_LANES
        ) * kind.state_bytes
        """Of a state for every line of a unit."""

    def __iter__(self) -> Iterator[Value]:
        return loop(self._first, self._stop)

    def walks(self, unit: Value) -> Iterator[tuple[Walk, Value]]:
        """Loop over the vectors of a unit's width. With each comes the offset of its state."""
        length, inner = self.length, self._inner
        if self._kind.is_line:
            reverse = self._kind.is_reversed_line
            yield Along(unit * length + (length - 1 if reverse else 0), reverse), constant(0, int64)
            return
        panels = (inner + PANEL_WIDTH - 1) // PANEL_WIDTH
        first = unit % panels * PANEL_WIDTH
        origin = (unit // panels * length + self._reverse * (length - 1)) * inner + first
        pitch, width = where(self._reverse == 0, inner, -inner), minimum(inner - first, PANEL_WIDTH)
        for column in loop(0, width, self.lanes):
            walk = Across(self.lanes, origin + column, pitch, width - column)
            yield walk, column * self._kind.state_bytes

    def steps(self, walk: Walk, start: Value) -> Iterator[Value]:
        return loop(start, minimum(start + self.block, self.count), walk.stride)

    def resume(self, scanner: Scanner, is_first: Value, address: Value) -> Variable[State]:
        first = scanner.first(self._kind.dtype)
        state = Variable(first, self.lanes)
        with when(~is_first):
            state.value = scanner.tidy(reload(address, first, self.lanes))
        return state


def _sweep(target: Target, kind: _Kind) -> None:
    scanner, dtype, is_recurrence = SCANNERS[kind.op], kind.dtype, kind.op == scans.recurrence.name
    units = _Units(target, kind, 1 + is_recurrence)
    zero, one = constant(0, int64), constant(1, int64)
    for unit in units:
        with when(units.lag == 1):
            for walk, _ in units.walks(unit):
                write(
                    walk, dtype, units.out, zero, one, scanner.result(scanner.first(dtype), dtype)
                )
        for start in loop(0, units.count, units.block):
            for walk, offset in units.walks(unit):
                state = units.resume(scanner, start == 0, units.scratch + offset)
                for at in units.steps(walk, start):
                    # The first factor of a recurrence has no part in it, even if it is NaN.
                    starts = [one, None] if is_recurrence else [None]
                    pairs = zip(units.inputs, starts, strict=True)
                    step = scanner.step(
                        *(read(walk, dtype, x, at, own, units.count) for x, own in pairs)
                    )
                    after, state.value = walk.advance(scanner, state.value, step)
                    write(
                        walk,
                        dtype,
                        units.out,
                        at + units.lag,
                        units.length,
                        scanner.result(after, dtype),
                    )
                spill(units.scratch + offset, state.value, units.lanes)


def _gradient(target: Target, kind: _Kind) -> None:
    """`P[j] * S[j]`, where `P[j] = x[j-1] * P[j-1]` and `S[j] = g[j] + x[j+1] * S[j+1]`."""
    product, recurrence = SCANNERS[scans.cumprod.name], SCANNERS[scans.recurrence.name]
    units, dtype = _Units(target, kind, 2), kind.dtype
    (x, g), count, lanes = units.inputs, units.count, units.lanes
    products, slot = units.scratch, lanes * kind.state_bytes
    sums = products + STEPS * LINE_LANES * kind.state_bytes
    blocks = (count + units.block - 1) // units.block

    def mark(block: Value) -> Value:
        """Where `P` is kept for the start of a block after the first."""
        return sums + block * units.row_bytes

    def forward(walk: Walk, block: Value, offset: Value, keeps: bool) -> State:
        state = units.resume(product, block == 0, mark(block) + offset)
        for at in units.steps(walk, start := block * units.block):
            before = read(walk, dtype, x, at - 1, constant(0, int64), count)
            step = product.step(where(walk.positions(at) == 0, number(1, dtype), before))
            after, state.value = walk.advance(product, state.value, step)
            if keeps:
                spill(products + (at - start) * (slot // walk.stride), after, lanes)
        return state.value

    for unit in units:
        with when(units.lag == 1):
            for walk, _ in units.walks(unit):
                write(walk, dtype, units.out, count, units.length, number(0, dtype))
        for block in loop(0, blocks - 1):
            for walk, offset in units.walks(unit):
                spill(mark(block + 1) + offset, forward(walk, block, offset, keeps=False), lanes)
        for done in loop(0, blocks):
            start = (block := blocks - 1 - done) * units.block
            last = (minimum(start + units.block, count) - 1) & -(units.block // STEPS)
            for walk, offset in units.walks(unit):
                like = forward(walk, block, offset, keeps=True)
                state = units.resume(recurrence, done == 0, sums + offset)
                for mirrored in units.steps(walk, start):
                    at = last + start - mirrored
                    following = read(walk, dtype, x, at + 1, None, count)
                    weight = read(walk, dtype, g, at + units.lag, None, units.length)
                    step = recurrence.step(following, weight)
                    s, state.value = walk.advance(recurrence, state.value, step, backward=True)
                    p = reload(products + (at - start) * (slot // walk.stride), like, lanes)
                    write(walk, dtype, units.out, at, count, round_scaled(p * s, dtype))
                spill(sums + offset, state.value, lanes)
