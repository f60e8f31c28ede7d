"""A region with reductions, as a kernel that loops along their lines.

`teams.py` says which thread takes which elements. If that leaves a line with several partial
results, those go to buffers, which another pass reduces.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from opwire_core.dtypes import DType, int64
from opwire_kernels.access import Access
from opwire_kernels.arithmetic.reductions import accumulator_dtypes
from opwire_kernels.cuda.addressing import Sizes
from opwire_kernels.cuda.commands import CommandList, Placeholder
from opwire_kernels.cuda.grids import Grid
from opwire_kernels.cuda.intrinsics import Buffer, thread_number
from opwire_kernels.cuda.packs import Form, Operands, PackWork, pack_length
from opwire_kernels.cuda.sizes import WARP, ceil_div
from opwire_kernels.cuda.teams import RUN, Accumulators, Reduction, Sharing, share_of_row
from opwire_kernels.formulas import Formula, Input
from opwire_kernels.language import Value, loop, parameter, tree_leaves, when, where
from opwire_kernels.tasks import AxisLayout, Reduce, Region


class _Kind(NamedTuple):
    """What the source of a pass depends on, beside its region's `Form`."""

    reductions: tuple[Reduction, ...]
    in_rows: bool
    spans_warps: bool
    takes_partials: bool
    """If so, the formula's outputs are the leaves of the accumulators of one reduction."""
    gives_partials: bool


def write_reduction(
    commands: CommandList,
    region: Region,
    inputs: Sequence[Placeholder],
    outputs: Sequence[Placeholder],
    is_aligned: bool = True,
    continues: tuple[Reduction, int] | None = None,
) -> None:
    """A region as one kernel, and the later passes that its reductions need.

    A later pass `continues` a reduction, whose whole line had that many elements.
    """
    formula = region.formula
    outer, length, inner = layout = next(r.layout for r in region.reductions if r)
    if continues:
        reductions, count, stored, results = [continues[0]], continues[1], [], outputs
    else:
        made = list(zip(formula.outputs, region.reductions, outputs, strict=True))
        reductions = [Reduction(r.op, formula.dtype_of(x), r.dtype) for x, r, _ in made if r]
        stored, results = [out for _, r, out in made if not r], [out for _, r, out in made if r]
        count = length
    ways, team = Sharing.of(layout)
    partials = layout._replace(length=ways // team)
    kind = _Kind(tuple(reductions), inner == 1, team > WARP, bool(continues), partials.length > 1)

    pack = math.gcd(pack_length(region), RUN if inner == 1 else inner)
    is_aligned &= inner > 1 or outer == 1 or length % pack == 0
    operands = Operands(region, pack, is_aligned)
    table, across = operands.table, ceil_div(inner, pack)
    table.name(**layout._asdict())
    table.name_divisors(ways=ways, packs_across=across, team=team)
    grid = Grid(outer * ways * across, table, _reduce, operands.form, kind)

    parts = [accumulator_dtypes(op, source) for op, source, _ in reductions if kind.gives_partials]
    buffers = [[commands.temporary(partials.size * x.itemsize) for x in each] for each in parts]
    written = [buffer for each in buffers for buffer in each] or results
    given = operands.arguments(commands, inputs)
    commands.add(grid.launch(int64.numpy.type(count), *given, *stored, *written))
    for each, dtypes, read, result in zip(reductions, parts, buffers, results, strict=False):
        later = _of_partials(each, dtypes, partials)
        write_reduction(commands, later, read, [result], continues=(each, count))


def _of_partials(reduction: Reduction, parts: Sequence[DType], layout: AxisLayout) -> Region:
    formula = Formula(tuple(map(Input, parts)), (), tuple(range(len(parts))))
    accesses = (Access.dense((layout.size,)),) * len(parts)
    reductions = (Reduce(reduction.op, layout, reduction.dtype),) * len(parts)
    return Region(layout.size, formula, accesses, reductions)


def _reduce(sizes: Sizes, form: Form, kind: _Kind) -> None:
    count, work = parameter(int64), PackWork(form, sizes)
    targets = [
        Buffer(dtype, is_written=True)
        for each in kind.reductions
        for dtype in (
            accumulator_dtypes(each.op, each.source) if kind.gives_partials else [each.dtype]
        )
    ]
    along = _along_rows if kind.in_rows else _down_columns
    is_writer, place, accumulators = along(work, sizes, kind)
    with when(is_writer):
        written = [
            tree_leaves(each.held.value) if kind.gives_partials else each.results(count)
            for each in accumulators
        ]
        for target, pack in zip(targets, zip(*written, strict=True), strict=True):
            target.store(place, pack)


_Outcome = tuple[Value, Value, list[Accumulators]]
"""Whether a thread is to write, where, and what it has for that place and those that follow."""


def _along_rows(work: PackWork, sizes: Sizes, kind: _Kind) -> _Outcome:
    thread, length = thread_number(sizes.index), sizes["length"]
    row, way = sizes.divide(thread, "ways")
    exists, start = row < sizes["outer"], row * length
    own = Accumulators(kind.reductions, kind.takes_partials)
    own.take(share_of_row(work, start, where(exists, length, 0), way, sizes["ways"]))
    own.combine_in_team(sizes["team"], kind.spans_warps)
    team, member = sizes.divide(thread, "team")
    return exists & (member == 0), team, [own]


def _down_columns(work: PackWork, sizes: Sizes, kind: _Kind) -> _Outcome:
    thread, length, inner = thread_number(sizes.index), sizes["length"], sizes["inner"]
    rest, across = sizes.divide(thread, "packs_across")
    plane, way = sizes.divide(rest, "ways")
    exists, pack = plane < sizes["outer"], work.form.pack
    columns = [Accumulators(kind.reductions, kind.takes_partials) for _ in range(pack)]
    for position in loop(way, where(exists, length, 0), sizes["ways"]):
        first = (plane * length + position) * inner + across * pack
        for own, outputs in zip(columns, work(first, first + (pack - 1)), strict=True):
            own.held.value = own.with_element(outputs, position)
    return exists, thread * pack, columns
