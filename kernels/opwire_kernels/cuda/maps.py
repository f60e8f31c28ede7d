"""A region with no reduction, as one kernel that gives each thread one pack."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from opwire_core.dtypes import bool_
from opwire_kernels.access import Access
from opwire_kernels.cuda.addressing import Sizes, Slot
from opwire_kernels.cuda.commands import CommandList, Placeholder
from opwire_kernels.cuda.grids import Grid
from opwire_kernels.cuda.intrinsics import Faults, thread_number
from opwire_kernels.cuda.packs import Form, Operands, PackWork, pack_length
from opwire_kernels.cuda.sizes import THREADS, ceil_div, power_of_two
from opwire_kernels.language import Value, constant, when
from opwire_kernels.tasks import Region

TILE_ROWS = 32
"""The most rows in a tile. A block takes a tile, so each row has `THREADS // TILE_ROWS` packs."""


class _Transposed(NamedTuple):
    """The elements as `[outer, rows, between, columns]`, where an operand is adjacent by rows."""

    outer: int
    rows: int
    between: int
    columns: int


def write_map(
    commands: CommandList,
    region: Region,
    inputs: Sequence[Placeholder],
    outputs: Sequence[Placeholder],
    target: Access | None = None,
) -> None:
    """The outputs are stored through `target`, or else in order."""
    pack, shape = pack_length(region), _transposed(region, target)
    overwrites = bool(commands.in_place)
    if shape is None:
        operands = Operands(region, pack, target=target, overwrites=overwrites)
        operands.table.name(last=region.size - 1)
        grid = Grid(ceil_div(region.size, pack), operands.table, _map, operands.form)
    else:
        outer, rows, between, columns = shape
        height = min(power_of_two(rows), TILE_ROWS)
        width = min(power_of_two(ceil_div(columns, pack)), THREADS // height)
        digits = width, height, ceil_div(columns, width * pack), between, ceil_div(rows, height)
        threads = outer * math.prod(digits)
        operands = Operands(region, pack, columns % pack == 0, target, threads, overwrites)
        table = operands.table
        table.name(**shape._asdict())
        grid = Grid(threads, table, _map_in_tiles, operands.form, tuple(map(table.divisor, digits)))
    faults = commands.watch([]) if overwrites else ()
    commands.add(grid.launch(*faults, *operands.arguments(commands, inputs), *outputs))


def _transposed(region: Region, target: Access | None) -> _Transposed | None:
    """The shape by which to tile, if threads that went in order would touch far-apart elements."""
    for access in filter(None, (*region.accesses, target) if region.is_fused else ()):
        lengths, strides = ([abs(axis[n]) for axis in access.axes] for n in (0, 1))
        if 1 in strides[:-1] and strides[-1] > 1 and lengths[-1] >= THREADS // TILE_ROWS:
            at = strides.index(1)
            between = math.prod(lengths[at + 1 : -1])
            return _Transposed(math.prod(lengths[:at]), lengths[at], between, lengths[-1])
    return None


def _may_write(form: Form) -> Value:
    return Faults().none_so_far if form.overwrites else constant(True, bool_)


def _map(sizes: Sizes, form: Form) -> None:
    may_write, work = _may_write(form), PackWork(form, sizes)
    first = thread_number(sizes.index) * form.pack
    with when(may_write & (first <= sizes["last"])):
        work(first, sizes["last"])


def _map_in_tiles(sizes: Sizes, form: Form, divisors: tuple[Slot, ...]) -> None:
    """A block takes a tile, so it uses all of each cache line that it touches in any operand."""
    may_write, work = _may_write(form), PackWork(form, sizes)
    rest, digits = thread_number(sizes.index), []  # The lowest digit of the number comes first.
    for slot in divisors:
        rest, digit = sizes.divide(rest, slot)
        digits.append(digit)
    across, down, tile_column, middle, tile_row = digits
    width, height, _, between, _ = (sizes[slot] for slot in divisors)
    row, column = tile_row * height + down, (tile_column * width + across) * form.pack
    outer, rows, columns = sizes["outer"], sizes["rows"], sizes["columns"]
    with when(may_write & (rest < outer) & (row < rows) & (column < columns)):
        start = ((rest * rows + row) * between + middle) * columns
        work(start + column, start + columns - 1)
