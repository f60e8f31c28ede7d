"""The stage that does a formula's arithmetic on a tile."""

from collections.abc import Sequence
from typing import NamedTuple

from opwire_core.dtypes import Kind, int64
from opwire_core.ops.random_bits import threefry
from opwire_kernels.arithmetic import calls_subroutine, cost_of, evaluate
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.cpu.addresses import CACHE_LINE
from opwire_kernels.cpu.llvm_ir import MAX_LANES
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.tiles import Stage
from opwire_kernels.cpu.vectors import WORD, ActiveLanes, active_mask, load, prefetch_ahead, store
from opwire_kernels.formulas import Formula
from opwire_kernels.language import (
    Value,
    Variable,
    any_lane,
    break_if,
    constant,
    loop,
    minimum,
    repeat,
    tree_map,
    when,
    where,
)

CHEAP = 40
"""A formula that costs less is recorded twice, so that its main loop need not check for its end."""
LONG = 24
"""The cost from which an op's own steps, and not memory, set its speed."""


def vectors_for(formula: Formula) -> int:
    """How many vectors a large region takes through a formula at once.

    A long formula on real numbers is one chain of dependent steps, and several such chains keep a
    CPU busier. Formulas in 64 bits need more registers, so only the longest get as many. A complex
    number is two chains already, so it needs half as many.
    """
    long = [each for each in formula.instructions if cost_of(each) >= LONG]
    if not long:
        return 1
    vectors = 4 if any(each.work.itemsize < 8 or cost_of(each) >= 4 * LONG for each in long) else 2
    return vectors // 2 if any(each.work.kind is Kind.COMPLEX for each in long) else vectors


def lanes_allowed(vectors: int, width: int) -> int:
    """The most elements of a turn of the loop.

    Short rows get fewer, since the lanes past a row's end are wasted. So do formulas of one vector,
    which need no more, and then have the same kernel at every width.
    """
    return MAX_LANES if vectors > 1 and width >= 8 * MAX_LANES else MAX_LANES // 2


class Arithmetic(NamedTuple):
    """What a stage of arithmetic is compiled for."""

    formula: Formula
    vectors: int
    most_lanes: int
    """A turn of the loop takes so many `vectors`, but no more elements than this."""
    stacks: tuple[int, ...]
    """The inputs that are stacks of matrices."""
    reduced: int = 0
    """How many of the last outputs go into a reduction, and are not stored."""


class Operands:
    """Reads a stage's arguments, and records its arithmetic on them.

    Those are pointers to the inputs, the stored outputs and the faults; a row's width; and some
    jumps. The elements are seen as rows of that width. At the end of each row, an input's address
    moves on by its jump, in bytes. So a sliced or broadcast matrix is read where it lies. An input
    that is uniform is read once for each row. The inputs that are stacks of such matrices each take
    two more numbers: a matrix's height, and a further jump for its end.

    Last come pointers to any *streams*: tensors that it prefetches as it goes, in place of its own.
    """

    def __init__(
        self, target: Target, stage: Stage, kind: Arithmetic, stream_itemsizes: Sequence[int] = ()
    ) -> None:
        formula = self._formula = kind.formula
        self.is_cheap = sum(map(cost_of, formula.instructions)) < CHEAP
        self.is_cheap &= not any(map(calls_subroutine, formula.instructions))
        self._origins = [stage.pointer() for _ in formula.inputs]
        stored = formula.outputs[: len(formula.outputs) - kind.reduced]
        self._targets = [(stage.pointer(), formula.dtype_of(each).itemsize) for each in stored]
        self._faults = stage.pointer()
        self.width, *self._jumps = stage.numbers(1 + len(formula.inputs))
        self._ends = {input: stage.numbers(2) for input in kind.stacks}
        self._streams = [(stage.pointer(), itemsize) for itemsize in stream_itemsizes]
        # A cheap loop's inputs come best when the core is left alone. With AVX-512, outputs do too.
        self._prefetches_outputs = not self.is_cheap or target.vector_bytes < CACHE_LINE
        top = stage.start // self.width
        self._matrices = {
            k: Variable(((top // height + 1) * height, self._origins[k] + top // height * jump))
            for k, (height, jump) in self._ends.items()
        }
        """For each stack: the row after this matrix, and the origin with the jumps so far."""

    def in_row(self, row: Value) -> list[Element]:
        """Each input's value if it is uniform, or else its address. No row may be skipped."""
        origins = list(self._origins)
        for input, (height, jump) in self._ends.items():
            bottom, origin = now = self._matrices[input].value
            self._matrices[input].value = where(row < bottom, now, (bottom + height, origin + jump))
            origins[input] = self._matrices[input].value[1]
        return [
            load(each.dtype, origin + row * jump) if each.is_uniform else origin + row * jump
            for origin, jump, each in zip(origins, self._jumps, self._formula.inputs, strict=True)
        ]

    def compute(
        self, row: Sequence[Element], at: Value, lanes: int, active: ActiveLanes | None = None
    ) -> list[Element]:
        """Do the elements from `at` on, in a row that `in_row` gave. Gives the reduced outputs."""
        sources = list(zip(row, self._formula.inputs, strict=True))
        # The lanes past the end get 1, since 0 would send many ops down their slow, rare paths.
        inputs = [
            tree_map(lambda x: x.splat(lanes), source)
            if each.is_uniform
            else load(each.dtype, source + at * each.dtype.itemsize, lanes, active, fill=1)
            for source, each in sources
        ]
        read = [
            (source, each.dtype.itemsize)
            for source, each in sources
            if not (self.is_cheap or each.is_uniform)
        ]
        written = self._targets if self._prefetches_outputs else []
        for address, size in self._streams or read + written:
            prefetch_ahead(address + at * size, lanes * size)
        outputs, failed = evaluate(self._formula, inputs)
        for (address, size), output in zip(self._targets, outputs, strict=False):
            store(address + at * size, output, lanes, active)
        for index, fault in enumerate(failed):
            with when(
                any_lane(fault & active_mask(active, lanes) if active else fault), is_rare=True
            ):
                store(self._faults + index * WORD, constant(1, int64))
        return [tree_map(lambda x: x.splat(lanes), each) for each in outputs[len(self._targets) :]]


def arithmetic(target: Target, kind: Arithmetic, *stream_itemsizes: int) -> None:
    stage = Stage()
    operands = Operands(target, stage, kind, stream_itemsizes)
    lanes = min(_lanes(target, kind.formula) * kind.vectors, kind.most_lanes)
    # A cheap loop streams memory best at one cache line a turn.
    cheap_turn = lanes if target.vector_bytes == CACHE_LINE else 2 * lanes
    end = stage.start + stage.count
    progress = Variable((stage.start, stage.start // operands.width))
    with repeat():
        first, number = progress.value
        break_if(first >= end)
        stop = minimum((number + 1) * operands.width, end)
        progress.value = stop, number + 1
        row = operands.in_row(number)
        if operands.is_cheap:
            whole = first + ((stop - first) & -cheap_turn)
            for at in loop(first, whole, cheap_turn):
                operands.compute(row, at, cheap_turn)
            first = whole
        for at in loop(first, stop, lanes):
            operands.compute(row, at, lanes, ActiveLanes(0, stop - at))


def _lanes(target: Target, formula: Formula) -> int:
    """As many as fill a register with the type that most of the work is done in.

    A wider type then takes two registers. Threefry works on the halves of its int64 operands.
    """
    balance = 0
    for each in formula.instructions:
        is_wide = each.work.itemsize >= 8 and each.op != threefry.name
        balance += cost_of(each) if is_wide else -cost_of(each)
    return target.vector_bytes // (8 if balance > 0 else 4)
