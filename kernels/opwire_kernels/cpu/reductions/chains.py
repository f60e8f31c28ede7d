"""The chain of passes that one reduction takes, and the buffers between them."""

from collections.abc import Callable, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

from opwire_core.dtypes import DType
from opwire_kernels.arithmetic.reductions import accumulator_dtypes
from opwire_kernels.cpu.copies import reordering_loop
from opwire_kernels.cpu.elementwise import Arithmetic
from opwire_kernels.cpu.kernel import Loop
from opwire_kernels.cpu.reductions.orders import CHUNK, layouts_of_passes, order_of
from opwire_kernels.cpu.reductions.passes import Pass
from opwire_kernels.cpu.reductions.rows import along_computed_rows
from opwire_kernels.cpu.reductions.stages import add_reduction, tiling_for, unfolded_scratch
from opwire_kernels.cpu.reductions.strided import StridedLines
from opwire_kernels.cpu.tiles import Pointer, TileLoop
from opwire_kernels.cpu.vectors import WORD
from opwire_kernels.tasks import AxisLayout, Reduce

_LATER_TILE = 2 * CHUNK


class _Link(NamedTuple):
    kind: Pass
    layout: AxisLayout
    targets: list[Pointer]


class Chain:
    """A long line takes several passes: each reduces the accumulators of the last one's chunks.

    The first is a stage of `tiles`. So are the others, if the lines are fused rows, which
    `is_in_rows` allows. Otherwise each is one of the `later_loops`, on buffers from `allocate`.
    """

    def __init__(
        self,
        reduce: Reduce,
        source: DType,
        result: Pointer,
        tiles: TileLoop,
        allocate: Callable[[DType, int], Pointer],
        is_in_rows: bool,
    ) -> None:
        self.later_loops: list[Loop] = []
        self._tiles, self._allocate, self._count = tiles, allocate, reduce.layout.length
        self._leaves, layouts = accumulator_dtypes(reduce.op, source), layouts_of_passes(reduce)
        self._is_local = is_in_rows and layouts[0].inner == 1
        self._links: list[_Link] = []
        for layout, chunks in zip_longest(layouts, layouts[1:]):
            kind = Pass(reduce.op, source, reduce.dtype, bool(self._links), chunks is not None)
            targets = self._accumulators(chunks) if chunks else [result]
            self._links.append(_Link(kind, layout, targets))

    def _accumulators(self, chunks: AxisLayout) -> list[Pointer]:
        if self._is_local:
            return [self._tiles.temporary(leaf.itemsize, chunks.length) for leaf in self._leaves]
        return [self._allocate(leaf, chunks.size) for leaf in self._leaves]

    def add_first_pass(self, source: Pointer) -> None:
        kind, layout, targets = self._links[0]
        order = order_of(kind.op, kind.source, layout)
        add_reduction(self._tiles, kind, layout, self._count, [source, *targets], order)

    def add_strided_first_pass(self, source: Pointer, lines: StridedLines) -> None:
        """If it writes in another order than a row-major operand's pass, copies then mend that."""
        kind, _, targets = self._links[0]
        if not lines.written.is_contiguous:
            dtypes = self._leaves if kind.gives_accumulators else [kind.dtype]
            in_order, targets = targets, [self._allocate(own, lines.written.size) for own in dtypes]
            self.later_loops += [
                reordering_loop(dtype, written.buffer, lines.written, target.buffer)
                for dtype, written, target in zip(dtypes, targets, in_order, strict=True)
            ]
        lines.add_reduction(self._tiles, kind, self._count, [source, *targets])

    @staticmethod
    def add_computed_first_passes(
        chains: Sequence["Chain"],
        arithmetic: Arithmetic,
        pointers: Sequence[Pointer],
        numbers: Sequence[int],
    ) -> None:
        """Add one stage for the rows of all these, and for the arithmetic that makes them."""
        first, links = chains[0], [each._links[0] for each in chains]
        kinds = tuple(link.kind for link in links)
        targets = [target for link in links for target in link.targets]
        first._tiles.add(
            (along_computed_rows, kinds, arithmetic),
            [*targets, unfolded_scratch(first._tiles, kinds), *pointers],
            [*numbers, links[0].layout.length, CHUNK, first._count],
        )

    def add_later_passes(self) -> None:
        for last, (kind, layout, targets) in pairwise(self._links):
            order, pointers = order_of(kind.op, None, layout), last.targets + targets
            if self._is_local:
                scale, self._tiles.scale = self._tiles.scale, layout.length
                add_reduction(self._tiles, kind, layout, self._count, pointers, order)
                self._tiles.scale = scale
            else:
                tiles = TileLoop(tiling_for(layout, _LATER_TILE, order, only_reduces=True))
                add_reduction(tiles, kind, layout, self._count, pointers, order)
                self.later_loops.append(tiles.finish(layout.size * WORD * len(self._leaves)))
