"""Ranges and gathers, and how a kernel finds and checks the index of a pick."""

import math

from opwire_core.dtypes import DType, int64
from opwire_kernels.access import Access
from opwire_kernels.arithmetic.conversions import number
from opwire_kernels.cuda.addressing import Address, Sizes, Table, reach_of
from opwire_kernels.cuda.commands import CommandList
from opwire_kernels.cuda.copies import WORDS
from opwire_kernels.cuda.grids import Grid
from opwire_kernels.cuda.intrinsics import Buffer, Faults, thread_number
from opwire_kernels.cuda.sizes import WIDEST_ACCESS
from opwire_kernels.language import Value, Variable, when, where
from opwire_kernels.tasks import FUSED_SIZE, Arange, Gather, Picks


def write_arange(commands: CommandList, task: Arange) -> None:
    table = Table(task.size)
    table.name(size=task.size)
    commands.add(Grid(task.size, table, _count).launch(commands.output(int64, task.size)))


def _count(sizes: Sizes) -> None:
    out, n = Buffer(int64, is_written=True), thread_number(sizes.index)
    with when(n < sizes["size"]):
        out[n] = n.to(int64)


def table_for(picks: Picks, *others: Access) -> tuple[Table, Address]:
    """A table with the `length` of the picked axis, and the address of the indices in it."""
    index, table = (
        picks.index,
        Table(max(picks.layout.size, *map(reach_of, (picks.index, *others)))),
    )
    table.name(length=picks.layout.length)
    return table, table.address(index, 1) if index.size >= FUSED_SIZE else table.general_address(
        index
    )


def run_of(picks: Picks) -> int:
    """How many consecutive picks share an index, and so are adjacent in the tensor."""
    last = picks.index.axes[-1:]
    return math.gcd(last[0].length, picks.layout.inner) if last and not last[0].stride else 1


def position_of(sizes: Sizes, index: Value, faults: Faults) -> Value:
    """Where an index lies on the axis. A faulty one is noted, and gives `length`."""
    length = sizes["length"].to(int64)
    is_inside = (index >= -length) & (index < length)
    faults.note_index(~is_inside, index)
    position: Value = where(is_inside, where(index < 0, index + length, index), length)
    return position.to(sizes.index)


def write_gather(commands: CommandList, task: Gather) -> None:
    """A thread moves one word, which is as much of a run as one access takes."""
    picks, itemsize = task.picks, task.dtype.itemsize
    per_word = math.gcd(run_of(picks), WIDEST_ACCESS // itemsize)
    words, inner = picks.index.size // per_word, picks.layout.inner // per_word
    table, indices = table_for(picks)
    table.name(words=words, per_word=per_word)
    table.name_divisors(inner=inner, plane=picks.count * inner)  # Both count words.
    grid = Grid(words, table, _gather, WORDS[per_word * itemsize], indices)
    out = commands.output(task.dtype, picks.index.size)
    commands.add(grid.launch(*commands.watch([picks.out_of_range]), *commands.inputs(2), out))


def _gather(sizes: Sizes, word: DType, indices: Address) -> None:
    faults, x, index, out = Faults(), Buffer(word), Buffer(int64), Buffer(word, is_written=True)
    n, length = thread_number(sizes.index), sizes["length"]
    with when(n < sizes["words"]):
        position = position_of(sizes, index[sizes.locate(indices, n * sizes["per_word"])], faults)
        plane, column = sizes.divide(n, "plane")[0], sizes.divide(n, "inner")[1]
        picked = Variable(number(0, word))
        with when(position < length):
            picked.value = x[(plane * length + position) * sizes["inner"] + column]
        out[n] = picked.value
