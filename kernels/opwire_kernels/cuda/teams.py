"""How threads share the lines of a reduction, and how a team of them reduces a row.

The elements of a line are dealt out in turn to `ways` threads, and each keeps an accumulator:

    rows (inner == 1)   in runs of `RUN`; then a team of up to a block combines its accumulators
    columns             one by one; adjacent threads take adjacent columns

All this depends on the layout alone, so results repeat to the bit, however the steps were fused.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from opwire_core.dtypes import DType, bool_, int32, int64
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.arithmetic.conversions import convert
from opwire_kernels.arithmetic.reductions import REDUCERS, Accumulator
from opwire_kernels.cuda.intrinsics import from_partner, from_warps
from opwire_kernels.cuda.packs import PackWork
from opwire_kernels.cuda.sizes import THREADS, WARP, ceil_div
from opwire_kernels.language import (
    Value,
    Variable,
    break_if,
    constant,
    loop,
    minimum,
    repeat,
    tree_map,
    where,
)
from opwire_kernels.tasks import AxisLayout

RUN = 4
"""How many adjacent elements of a row go to one thread."""
ENOUGH_THREADS = 1 << 20
"""This many threads fill a large GPU. Lines are then not cut, since that costs a pass."""
LEAST_TURNS = 16
"""A line is cut only if each thread still has this many turns, so that partial results are few."""
SECTOR_THREADS = 8
"""A short row gets at least this many threads, so that its accesses fill whole sectors."""
LARGEST_TEAM = THREADS


class Sharing(NamedTuple):
    """A line has `ways` threads, in teams of `team`. Each team leaves one partial result."""

    ways: int
    team: int

    @staticmethod
    def of(layout: AxisLayout) -> "Sharing":
        outer, length, inner = layout
        wanted = ceil_div(ENOUGH_THREADS, outer * inner)
        if inner > 1:
            most = length // (2 * LEAST_TURNS)
            return Sharing(max(min(max(wanted, WARP // inner), most), 1), 1)
        runs = ceil_div(length, RUN)
        team = 1 << min(max(min(runs, SECTOR_THREADS), runs // 4), LARGEST_TEAM).bit_length() - 1
        return Sharing(max(min(wanted, runs // LEAST_TURNS) // team, 1) * team, team)


class Reduction(NamedTuple):
    op: str
    source: DType
    dtype: DType


class RowElement(NamedTuple):
    position: Value
    is_live: Value
    """False for the padding of a pack that passes the end of its row."""
    outputs: Sequence[Element]


def share_of_row(
    work: PackWork, start: Value, length: Value, way: Value, ways: Value, *in_registers: Element
) -> Iterator[RowElement]:
    """Record a loop over one thread's share of the row that begins at element `start`."""
    pack = work.form.pack
    for run in loop(way * RUN, length, ways * RUN):
        for first in [run] if pack == RUN else loop(run, minimum(run + RUN, length), pack):
            for n, outputs in enumerate(work(start + first, start + length - 1, *in_registers)):
                is_live = first + n < length if n else constant(True, bool_)
                yield RowElement(first + n, is_live, outputs)


class Accumulators:
    """A thread's accumulator for each reduction, in a kernel that is being recorded.

    With `takes_partials`, what it is given for an element is the leaves of an accumulator.
    """

    def __init__(self, reductions: Sequence[Reduction], takes_partials: bool = False) -> None:
        self._reductions, self._takes_partials = reductions, takes_partials
        self._reducers = [REDUCERS[each.op] for each in reductions]
        self.held = Variable(tuple(REDUCERS[op].empty(source) for op, source, _ in reductions))

    def combined(self, later: Sequence[Accumulator]) -> tuple[Accumulator, ...]:
        triples = zip(self._reducers, self.held.value, later, strict=True)
        return tuple(reducer.combine(a, b) for reducer, a, b in triples)

    def with_element(self, outputs: Sequence[Element], position: Value) -> tuple[Accumulator, ...]:
        if self._takes_partials:
            leaves = iter(outputs)
            return self.combined(tree_map(lambda _: next(leaves), self.held.value))
        pairs = zip(self._reducers, outputs, strict=True)
        return self.combined([reducer.single(x, position.to(int64)) for reducer, x in pairs])

    def results(self, count: Value) -> list[Element]:
        triples = zip(self._reducers, self.held.value, self._reductions, strict=True)
        return [convert(reducer.result(held, count), each.dtype) for reducer, held, each in triples]

    def take(self, elements: Iterable[RowElement]) -> None:
        for position, is_live, outputs in elements:
            self.held.value = where(is_live, self.with_element(outputs, position), self.held.value)

    def combine_in_team(self, team: Value, spans_warps: bool) -> None:
        """Leave every member with the team's total. The whole block must come here."""
        members = team.to(int32)
        self._combine_lanes(minimum(members, WARP))
        if spans_warps:
            warps = members >> WARP.bit_length() - 1
            self.held.value = from_warps(self.held.value, warps)
            self._combine_lanes(warps)

    def _combine_lanes(self, lanes: Value) -> None:
        distance = Variable(lanes >> 1)
        with repeat():
            break_if(distance.value == 0)
            self.held.value = self.combined(from_partner(self.held.value, distance.value))
            distance.value >>= 1
