"""The stage that does a formula's arithmetic on a tile."""

from collections.abc import Sequence

from opwire_core.dtypes import Kind, int32, int64
from opwire_core.ops.random_bits import threefry
from opwire_kernels.arithmetic import calls_subroutine, cost_of, evaluate
from opwire_kernels.cpu.addresses import CACHE_LINE
from opwire_kernels.cpu.llvm_ir import MAX_LANES
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.tiles import Stage
from opwire_kernels.cpu.vectors import WORD, ActiveLanes, lane_numbers, load, prefetch_ahead, store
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


def arithmetic(
    target: Target,
    formula: Formula,
    vectors: int,
    most_lanes: int,
    stacks: Sequence[int],
    *stream_itemsizes: int,
) -> None:
    """Takes pointers to the inputs, the outputs and the faults; a row's width; and some jumps.

    The elements are seen as rows of that width. At the end of each row, an input's address moves
    on by its jump, in bytes. So a sliced or broadcast matrix is read where it lies. An input that
    is uniform is read once for each row. The inputs that are `stacks` of such matrices each take
    two more numbers: a matrix's height, and a further jump for its end.

    A turn of the loop takes so many `vectors`, but no more elements than `most_lanes`.

    Last come pointers to any *streams*: tensors that it prefetches as it goes, in place of its own.
    """
    stage = Stage()
    lanes = min(_lanes(target, formula) * vectors, most_lanes)
    is_cheap = sum(map(cost_of, formula.instructions)) < CHEAP
    is_cheap &= not any(map(calls_subroutine, formula.instructions))
    # A cheap loop streams memory best at one cache line a turn.
    cheap_turn = lanes if target.vector_bytes == CACHE_LINE else 2 * lanes
    origins = [stage.pointer() for _ in formula.inputs]
    targets = [stage.pointer() for _ in formula.outputs]
    faults, (width, *jumps) = stage.pointer(), stage.numbers(1 + len(origins))
    ends = {input: stage.numbers(2) for input in stacks}
    streams = [stage.pointer() for _ in stream_itemsizes]
    # A core fetches a cheap loop's inputs best when left alone, and with AVX-512 its outputs too.
    prefetches_outputs = not is_cheap or target.vector_bytes < CACHE_LINE
    sizes = [formula.dtype_of(value).itemsize for value in formula.outputs]
    written = [*zip(targets, sizes, strict=True)] if prefetches_outputs else []
    streamed = [*zip(streams, stream_itemsizes, strict=True)]

    def compute(sources: Sequence[Value], at: Value, lanes: int, left: Value | None) -> None:
        active = None if left is None else ActiveLanes(0, left)
        # The lanes past the end get 1, since 0 would send many ops down their slow, rare paths.
        inputs = [
            tree_map(lambda x: x.splat(lanes), source)
            if each.is_uniform
            else load(each.dtype, source + at * each.dtype.itemsize, lanes, active, fill=1)
            for source, each in zip(sources, formula.inputs, strict=True)
        ]
        read = [
            (source, each.dtype.itemsize)
            for source, each in zip(sources, formula.inputs, strict=True)
            if not (is_cheap or each.is_uniform)
        ]
        for address, size in streamed or read + written:
            prefetch_ahead(address + at * size, lanes * size)
        outputs, failed = evaluate(formula, inputs)
        for address, output, size in zip(targets, outputs, sizes, strict=True):
            store(address + at * size, output, lanes, active)
        for index, fault in enumerate(failed):
            if left is not None:
                fault &= lane_numbers(lanes) < minimum(left, lanes).to(int32)
            with when(any_lane(fault), is_rare=True):
                store(faults + index * WORD, constant(1, int64))

    end, top = stage.start + stage.count, stage.start // width
    progress = Variable((stage.start, top))
    # For each stack: the row after the current matrix, and the origin with the jumps so far.
    matrices = {
        input: Variable(((top // height + 1) * height, origins[input] + top // height * jump))
        for input, (height, jump) in ends.items()
    }
    with repeat():
        first, row = progress.value
        break_if(first >= end)
        stop = minimum((row + 1) * width, end)
        progress.value = stop, row + 1
        for input, (height, jump) in ends.items():
            bottom, origin = now = matrices[input].value
            matrices[input].value = where(row < bottom, now, (bottom + height, origin + jump))
            origins[input] = matrices[input].value[1]
        sources = [
            load(each.dtype, origin + row * jump) if each.is_uniform else origin + row * jump
            for origin, jump, each in zip(origins, jumps, formula.inputs, strict=True)
        ]
        if is_cheap:
            whole = first + ((stop - first) & -cheap_turn)
            for at in loop(first, whole, cheap_turn):
                compute(sources, at, cheap_turn, None)
            first = whole
        for at in loop(first, stop, lanes):
            compute(sources, at, lanes, stop - at)


def _lanes(target: Target, formula: Formula) -> int:
    """As many as fill a register with the type that most of the work is done in.

    A wider type then takes two registers. Threefry works on the halves of its int64 operands.
    """
    balance = 0
    for each in formula.instructions:
        is_wide = each.work.itemsize >= 8 and each.op != threefry.name
        balance += cost_of(each) if is_wide else -cost_of(each)
    return target.vector_bytes // (8 if balance > 0 else 4)
