"""The kernels that reduce contiguous lines, whether those lie in memory or are being computed."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from opwire_core.dtypes import int64
from opwire_kernels.arithmetic.reductions import RUN, Accumulator
from opwire_kernels.cpu.elementwise import Arithmetic, Operands
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.reductions.orders import LANES
from opwire_kernels.cpu.reductions.passes import Item, Pass, PassIo
from opwire_kernels.cpu.tiles import Stage
from opwire_kernels.cpu.vectors import (
    AHEAD,
    WORD,
    ActiveLanes,
    active_mask,
    lane_numbers,
    shuffle,
    spill,
)
from opwire_kernels.language import (
    Value,
    Variable,
    constant,
    loop,
    minimum,
    tree_leaves,
    when,
    where,
)

BATCH = 32
"""The chunks whose lanes are folded together."""
SPILLED_LANES = LANES // 2
"""The lanes that a chunk has left when it joins a batch."""
_Reader = Callable[[Value, int, ActiveLanes | None], list[Sequence[Item]]]
"""From an element of one row on, gives so many vectors for each reduction."""


def along_short_rows(target: Target, kind: Pass, known_length: int | None) -> None:
    """Each row is taken in order. Rows of a known length go side by side, one to each lane."""
    stage = Stage()
    io = PassIo(stage, kind)
    count, length = stage.numbers(2)
    rows, first = stage.count // length, stage.start // length
    wide = target.vector_bytes // WORD
    whole = rows & -wide if known_length else 0
    for lanes, start, stop in [(wide, 0, whole), (1, whole, rows)][not known_length :]:
        assert isinstance(stop, Value)
        for row in loop(start, stop, lanes):
            accumulator = Variable(io.empty, lanes)
            for at in loop(0, length):
                item = io.read(row * length + at, lanes, step=known_length or 1)
                accumulator.value = io.in_order(accumulator.value, [item], at)
            io.write(first + row, accumulator.value, count, lanes)


def along_rows(target: Target, kind: Pass) -> None:
    stage = Stage()
    io = PassIo(stage, kind)
    unfolded, (length, chunk_length, count, gap) = stage.pointer(), stage.numbers(4)

    def reader_of(row: Value) -> _Reader:
        def read(at: Value, vectors: int, active: ActiveLanes | None) -> list[Sequence[Item]]:
            first = at - stage.start + row * gap
            if vectors == RUN:
                io.prefetch(first, RUN * LANES, AHEAD)
            return [[io.read(first + k * LANES, LANES, active) for k in range(vectors)]]

        return read

    _reduce_rows(stage, [io], reader_of, unfolded, length, chunk_length, count)


def along_computed_rows(target: Target, kinds: Sequence[Pass], arithmetic: Arithmetic) -> None:
    """As `along_rows`, for outputs of a formula, which then need not pass through memory."""
    stage = Stage()
    ios = [PassIo(stage, kind, has_source=False) for kind in kinds]
    unfolded, operands = stage.pointer(), Operands(target, stage, arithmetic)
    length, chunk_length, count = stage.numbers(3)

    def reader_of(row: Value) -> _Reader:
        sources = operands.in_row(row)

        def read(at: Value, vectors: int, active: ActiveLanes | None) -> list[Sequence[Item]]:
            turns = [
                operands.compute(sources, at + k * LANES, LANES, active) for k in range(vectors)
            ]
            return list(zip(*turns, strict=True))

        return read

    _reduce_rows(stage, ios, reader_of, unfolded, length, chunk_length, count)


def _reduce_rows(
    stage: Stage,
    ios: Sequence[PassIo],
    reader_of: Callable[[Value], _Reader],
    unfolded: Value,
    length: Value,
    chunk_length: Value,
    count: Value,
) -> None:
    """Each chunk goes into a vector of accumulators. A batch of those is then folded together."""
    numbers = lane_numbers(LANES, int64)
    *offsets, slot = accumulate(
        (SPILLED_LANES * WORD * len(tree_leaves(io.empty)) for io in ios), initial=0
    )
    # Only a line's last chunk can end within a vector, so one mask serves them all.
    ragged = ActiveLanes(0, length & (LANES - 1), is_partial=True)
    is_in_row = active_mask(ragged, LANES)

    def take_chunk(row: Value, position: Value, size: Value, place: Value) -> None:
        read, first = reader_of(row), row * length + position
        totals = [Variable(io.empty, LANES) for io in ios]

        def runs(
            at: Value, vectors: int, active: ActiveLanes | None = None
        ) -> Iterator[tuple[PassIo, Variable[Accumulator], Accumulator]]:
            positions = [position + at + k * LANES + numbers for k in range(vectors)]
            for io, total, items in zip(
                ios, totals, read(first + at, vectors, active), strict=True
            ):
                yield io, total, io.run(items, positions)

        in_runs, in_vectors = size & (-RUN * LANES), size & -LANES
        for at in loop(0, in_runs, RUN * LANES):
            for io, total, run in runs(at, RUN):
                total.value = io.reducer.combine(total.value, run)
        with when(in_runs < size):
            for at in loop(in_runs, in_vectors, LANES):
                for io, total, run in runs(at, 1):
                    total.value = io.reducer.extend(total.value, run)
            with when(in_vectors < size):
                for io, total, run in runs(in_vectors, 1, ragged):
                    total.value = io.reducer.extend(total.value, where(is_in_row, run, io.empty))
            for io, total in zip(ios, totals, strict=True):
                total.value = io.reducer.settle(total.value)
        halves = range(SPILLED_LANES), range(SPILLED_LANES, LANES)
        for io, total, offset in zip(ios, totals, offsets, strict=True):
            halved = io.reducer.extend(*(shuffle(total.value, half) for half in halves))
            spill(place + offset, halved, SPILLED_LANES)

    def chunks_before(element: Value) -> Value:
        in_line = (length + chunk_length - 1) // chunk_length
        return element // length * in_line + element % length // chunk_length

    progress = Variable((stage.start // length, stage.start % length))
    stop = chunks_before(stage.start + stage.count)
    for batch in loop(chunks_before(stage.start), stop, BATCH):
        chunks = minimum(stop - batch, BATCH)
        for chunk in loop(0, chunks):
            # A chunk that is a whole line has bounds that are worked out only once.
            row, position, size = batch + chunk, constant(0, int64), length
            if ios[0].kind.gives_accumulators:
                row, position = progress.value
                size = minimum(length - position, chunk_length)
                end = position + size
                progress.value = where(end == length, (row + 1, 0), (row, end))
            take_chunk(row, position, size, unfolded + chunk * slot)
        for first in loop(0, chunks, SPILLED_LANES):
            places = [
                unfolded + minimum(first + k, chunks - 1) * slot for k in range(SPILLED_LANES)
            ]
            for io, offset in zip(ios, offsets, strict=True):
                folded = io.fold_together([place + offset for place in places])
                io.write(
                    batch + first, folded, count, SPILLED_LANES, ActiveLanes(0, chunks - first)
                )
