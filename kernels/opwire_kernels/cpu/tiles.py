"""The loop of a region or a copy. It goes tile by tile, and takes each through a list of stages.

A tile is a run of elements in row-major order, short enough to stay in the cache. A stage is
machine code: one brings a strided operand into the tile, one does the arithmetic, one reduces. So
the arithmetic sees only flat memory, and its kernel serves every shape and layout.

A loop counts *items*, which are usually elements. In a `Rows` task they are rows, and each stage
has a `scale`: the number of its own elements in an item.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from opwire_core.dtypes import int64
from opwire_kernels.cpu.addresses import CACHE_LINE
from opwire_kernels.cpu.compiler import KernelSpec
from opwire_kernels.cpu.kernel import SCRATCH, Loop
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.vectors import WORD, invoke, load, words
from opwire_kernels.language import Value, Variable, loop, minimum, parameter, where

_HEAD_WORDS = 6
"""A loop's table starts with its `Tiling` but for `outer`, and the number of its stages."""


class Pointer(NamedTuple):
    """Where a tensor's element 0 is: `offset + first * step` bytes into a buffer.

    Here `first` is the first item of the current tile. The step is 0 for a tensor that is all in
    memory. It is negative for a temporary, of which only the current tile exists, in scratch
    memory. So a stage finds element `n` in the same way in both.
    """

    buffer: int
    """The buffer's place in the frame."""
    offset: int = 0
    step: int = 0

    def plus(self, nbytes: int) -> "Pointer":
        return Pointer(self.buffer, self.offset + nbytes, self.step) if nbytes else self


class Tiling(NamedTuple):
    """The items as `[outer, length, inner]`, cut into units of `band` rows and `width` columns.

    A unit is done `span` items at a time. If it has only some of the columns, `span` is a number of
    whole rows, and a tile runs from the unit's first item in those rows to its last. With several
    rows, other units' columns lie in between, and the stages must skip them.
    """

    outer: int
    length: int
    inner: int
    band: int
    width: int
    span: int

    @classmethod
    def flat(cls, size: int, tile: int) -> "Tiling":
        return cls(1, size, 1, tile, 1, tile)

    @property
    def units(self) -> int:
        return self.outer * -(-self.length // self.band) * -(-self.inner // self.width)


class TileLoop:
    """Builds a `Loop` from stages."""

    def __init__(self, tiling: Tiling) -> None:
        self.tiling = tiling
        self.scale = 1
        """The scale of the stages and temporaries that are added from now on."""
        outer, length, inner, _, width, span = tiling
        self._span = min(span - inner + width, outer * length * inner)
        self._stages: list[tuple[KernelSpec, int, list[int]]] = []
        """Each stage's code, scale and arguments."""
        self._scratch_bytes = 0
        self._released: defaultdict[int, list[Pointer]] = defaultdict(list)

    @property
    def stages(self) -> int:
        return len(self._stages)

    def scratch(self, nbytes: int) -> Pointer:
        """Memory that keeps its contents from one tile of a unit to the next."""
        pointer = Pointer(SCRATCH, self._scratch_bytes)
        self._scratch_bytes += -(-nbytes // CACHE_LINE) * CACHE_LINE
        return pointer

    def temporary(self, itemsize: int, scale: int | None = None) -> Pointer:
        step = -itemsize * (scale or self.scale)
        if self._released[step]:
            return self._released[step].pop()
        return Pointer(SCRATCH, self.scratch(self._span * -step).offset, step)

    def release(self, pointer: Pointer) -> None:
        """Let later stages reuse a temporary's memory. Any other pointer is ignored."""
        if pointer.buffer == SCRATCH and pointer not in self._released[pointer.step]:
            self._released[pointer.step].append(pointer)

    def add(
        self, spec: KernelSpec, pointers: Sequence[Pointer], numbers: Sequence[int] = ()
    ) -> None:
        """Add a stage, which reads the pointers and then the numbers through `Stage`."""
        self._stages.append((spec, self.scale, [*chain.from_iterable(pointers), *numbers]))

    def extend(self, stage: int, options: Sequence[object], pointers: Sequence[Pointer]) -> None:
        """Append to the spec and to the arguments of a stage that has been added."""
        spec, scale, own = self._stages[stage]
        self._stages[stage] = (*spec, *options), scale, [*own, *chain.from_iterable(pointers)]

    def finish(self, work: int) -> Loop:
        table, code = [*self.tiling[1:], self.stages], {}
        for spec, scale, own in self._stages:
            code[len(table)] = spec
            table += 0, scale, len(own), *own
        return Loop((_do_units,), table, self.tiling.units, work, self._scratch_bytes, code)


class Stage:
    """The arguments of a stage that is being recorded. It does `count` elements from `start`."""

    def __init__(self) -> None:
        self.table, self._frame, self._scratch = (parameter(int64) for _ in range(3))
        self._first_item, self.start, self.count = (parameter(int64) for _ in range(3))

    def numbers(self, count: int) -> list[Value]:
        found, self.table = words(self.table, count), self.table + count * WORD
        return found

    def pointer(self) -> Value:
        """The address of element 0 of the next pointer's tensor."""
        buffer, offset, step = self.numbers(3)
        base = where(buffer == SCRATCH, self._scratch, load(int64, self._frame + buffer * WORD))
        address: Value = base + offset + self._first_item * step
        return address

    def tile(self, itemsize: int) -> Value:
        """The address of element `start` of the next pointer's tensor."""
        return self.pointer() + self.start * itemsize

    def rectangle(self, width: Value) -> tuple[Value, Value, Value, Value]:
        """In a matrix this wide: the tile's first row and column, and how many of each it has."""
        last = self.count - 1  # The count runs across any columns that the tile skips.
        return self.start // width, self.start % width, last // width + 1, last % width + 1


def _do_units(target: Target) -> None:
    table, frame, scratch, first, stop = (parameter(int64) for _ in range(5))
    length, inner, band, width, span, stages = words(table, _HEAD_WORDS)
    bands, panels = (length + band - 1) // band, (inner + width - 1) // width
    for unit in loop(first, stop):
        column, row = unit % panels * width, unit // panels % bands * band
        origin = (unit // panels // bands * length + row) * inner + column
        extent = minimum(band, length - row) * inner
        skipped = inner - minimum(width, inner - column)
        for done in loop(0, extent, span):
            cursor = Variable(table + _HEAD_WORDS * WORD)
            item, items = origin + done, minimum(span, extent - done) - skipped
            for _ in loop(0, stages):
                code, scale, count = words(cursor.value, 3)
                numbers = cursor.value + 3 * WORD
                invoke(code, numbers, frame, scratch, item, item * scale, items * scale)
                cursor.value = numbers + count * WORD
