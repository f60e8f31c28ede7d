"""Scatters, with no two threads on one element, so that the result is that of a serial loop.

The picks of each line are sorted by their position, and keep their order where that is equal. One
thread then takes all those of a position. Lines that share their indices share the sorting.
"""

import math

from opwire_core.dtypes import DType, int64
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.cuda.addressing import Address, Sizes
from opwire_kernels.cuda.commands import CommandList
from opwire_kernels.cuda.copies import WORDS, write_copy
from opwire_kernels.cuda.grids import Grid
from opwire_kernels.cuda.indexing import position_of, run_of, table_for
from opwire_kernels.cuda.intrinsics import Buffer, Faults, thread_number
from opwire_kernels.cuda.sorting import Entries, new_entries, write_merges
from opwire_kernels.language import (
    Value,
    Variable,
    break_if,
    maximum,
    minimum,
    repeat,
    when,
)
from opwire_kernels.tasks import Scatter


def write_scatter(commands: CommandList, task: Scatter) -> None:
    picks, (outer, _, inner) = task.picks, task.picks.layout
    first, run = picks.index.axes[:1], run_of(picks)
    planes = outer // (math.gcd(first[0].length, outer) if first and not first[0].stride else 1)
    size = planes * picks.count * inner // run
    table, indices = table_for(picks, task.values)
    table.name(picks=picks.index.size, sorted_picks=size)
    # A line has `turns` picks. Each of the `runs` that lie side by side has a sorted line, in each
    # of the first `planes`. The other planes have the same indices.
    table.name_divisors(turns=picks.count, inner=inner, run=run, runs=inner // run, planes=planes)
    address = table.address(task.values, 1)
    dtype = task.dtype if task.adds else WORDS[task.dtype.itemsize]
    (_, index, values), out = commands.inputs(3), write_copy(commands, task.start)

    key = table.type.dtype
    listed = new_entries(commands, size, key, key)
    faults = commands.watch([picks.out_of_range])
    commands.add(Grid(size, table, _list, indices).launch(*faults, index, *listed))
    lines = write_merges(commands, listed, size, picks.count, key, key)
    write = Grid(picks.index.size, table, _write, dtype, task.adds, address)
    commands.add(write.launch(*faults, *lines, values, out))


def _list(sizes: Sizes, indices: Address) -> None:
    """An entry's key is where its pick lands, and its position is the pick's turn in the line."""
    faults, index, lines = Faults(), Buffer(int64), Entries(sizes, sizes.index, is_written=True)
    n = thread_number(sizes.index)
    with when(n < sizes["sorted_picks"]):
        line, turn = sizes.divide(n, "turns")
        plane, run = sizes.divide(line, "runs")
        pick = (plane * sizes["turns"] + turn) * sizes["inner"] + run * sizes["run"]
        lines.store(n, position_of(sizes, index[sizes.locate(indices, pick)], faults), turn)


def _write(sizes: Sizes, dtype: DType, adds: bool, address: Address) -> None:
    """Write each position from one thread.

    When adding, the thread of its first pick adds all its picks in order. Otherwise the thread of
    its last pick writes that one.
    """
    faults, lines = Faults(), Entries(sizes, sizes.index)
    values, out = Buffer(dtype), Buffer(dtype, is_written=True)
    n, count, inner = thread_number(sizes.index), sizes["turns"], sizes["inner"]
    with when(faults.none_so_far & (n < sizes["picks"])):
        row, column = sizes.divide(n, "inner")
        plane, at = sizes.divide(row, "turns")
        runs_before = sizes.divide(plane, "planes")[1] * sizes["runs"]
        line = (runs_before + sizes.divide(column, "run")[0]) * count
        position = lines.keys[line + at]
        place = (plane * sizes["length"] + position) * inner + column

        def value(at: Value) -> Element:
            pick = (plane * count + lines.positions[line + at]) * inner + column
            return values[sizes.locate(address, pick)]

        neighbour = maximum(at - 1, 0) if adds else minimum(at + 1, count - 1)
        is_at_end = (neighbour == at) | (lines.keys[line + neighbour] != position)
        with when(is_at_end):
            if not adds:
                out[place] = value(at)
                return
            progress = Variable((at, out[place]))
            with repeat():
                due, total = progress.value
                break_if(due == count)
                break_if(lines.keys[line + due] != position)
                progress.value = due + 1, total + value(due)
            out[place] = progress.value[1]
