"""A stable merge sort of lines of *entries*, each a key and the position that it came from."""

from collections.abc import Sequence

from opwire_core.dtypes import DType, int64
from opwire_kernels.arithmetic.sort_keys import key_dtype, sort_key
from opwire_kernels.cuda.addressing import Sizes, Table
from opwire_kernels.cuda.commands import CommandList, Placeholder
from opwire_kernels.cuda.grids import Grid
from opwire_kernels.cuda.intrinsics import Buffer, thread_number
from opwire_kernels.language import (
    Value,
    Variable,
    break_if,
    minimum,
    parameter,
    repeat,
    when,
    where,
)
from opwire_kernels.tasks import Argsort


class Entries:
    """Two parameters: the keys and the positions."""

    def __init__(self, sizes: Sizes, key: DType, *, is_written: bool = False) -> None:
        self.keys = Buffer(key, is_written=is_written)
        self.positions = Buffer(sizes.index, is_written=is_written)

    def store(self, at: Value, key: Value, position: Value) -> None:
        self.keys[at], self.positions[at] = key, position


def new_entries(commands: CommandList, size: int, key: DType, index: DType) -> list[Placeholder]:
    return [commands.temporary(size * dtype.itemsize) for dtype in (key, index)]


def write_merges(
    commands: CommandList,
    entries: Sequence[Placeholder],
    size: int,
    length: int,
    key: DType,
    index: DType,
) -> Sequence[Placeholder]:
    """Sort each `length` of `size` entries. Gives the buffers in which they end up."""
    table = Table(size if index is not int64 else 2**62)
    table.name(size=size)
    table.name_divisors(length=length)
    merge = Grid(size, table, _merge, key)
    spare: Sequence[Placeholder] = new_entries(commands, size, key, index)
    for level in range((length - 1).bit_length()):
        commands.add(merge.launch(index.numpy.type(1 << level), *entries, *spare))
        entries, spare = spare, entries
    return entries


def _merge(sizes: Sizes, dtype: DType) -> None:
    """Merge sorted stretches of `width` entries in pairs.

    Each entry finds its place by a binary search of the other stretch.
    """
    width, entries = parameter(sizes.index), Entries(sizes, dtype)
    merged, n = Entries(sizes, dtype, is_written=True), thread_number(sizes.index)
    with when(n < sizes["size"]):
        at, count, key = sizes.divide(n, "length")[1], sizes["length"], entries.keys[n]
        line, own = n - at, at & -width
        other = minimum(own ^ width, count)
        bounds = Variable((other, minimum(other + width, count)))
        with repeat():
            low, high = bounds.value
            break_if(low == high)
            middle = low + ((high - low) >> 1)
            other_key = entries.keys[line + middle]
            is_before = (other_key < key) | ((other_key == key) & (other < own))
            bounds.value = where(is_before, (middle + 1, high), (low, middle))
        place = line + minimum(own, other) + (at - own) + (bounds.value[0] - other)
        merged.store(place, key, entries.positions[n])


def write_argsort(commands: CommandList, task: Argsort) -> None:
    (outer, length, inner), size, key = task.layout, task.layout.size, key_dtype(task.dtype)
    table, kept = Table(size), outer * task.count * inner
    table.name(size=size, kept=kept)
    table.name_divisors(length=length, ranks=task.count, inner=inner)
    entries = new_entries(commands, size, key, table.type.dtype)
    listing = Grid(size, table, _list, task.dtype, task.descending)
    commands.add(listing.launch(*commands.inputs(1), *entries))
    found = write_merges(commands, entries, size, length, key, table.type.dtype)
    commands.add(Grid(kept, table, _keep, key).launch(*found, commands.output(int64, kept)))


def _list(sizes: Sizes, dtype: DType, descending: bool) -> None:
    x, entries = Buffer(dtype), Entries(sizes, key_dtype(dtype), is_written=True)
    n = thread_number(sizes.index)
    with when(n < sizes["size"]):
        line, at = sizes.divide(n, "length")
        plane, column = sizes.divide(line, "inner")
        element = x[(plane * sizes["length"] + at) * sizes["inner"] + column]
        entries.store(n, sort_key(element, descending), at)


def _keep(sizes: Sizes, key: DType) -> None:
    entries, out = Entries(sizes, key), Buffer(int64, is_written=True)
    n = thread_number(sizes.index)
    with when(n < sizes["kept"]):
        row, column = sizes.divide(n, "inner")
        plane, rank = sizes.divide(row, "ranks")
        line = plane * sizes["inner"] + column
        out[n] = entries.positions[line * sizes["length"] + rank].to(int64)
