"""A region as one loop over tiles: bring the operands, do the arithmetic, store or reduce.

The stages of a `Rows` task share one such loop, whose tiles are a few whole rows.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

from opwire_core.dtypes import DType
from opwire_kernels.access import Access, Axis
from opwire_kernels.arithmetic import cost_of, partition
from opwire_kernels.backend import RECENT_KERNELS
from opwire_kernels.cpu import copies, moves
from opwire_kernels.cpu.elementwise import Arithmetic, arithmetic, lanes_allowed, vectors_for
from opwire_kernels.cpu.kernel import FAULTS, InPlace, Kernel, Loop
from opwire_kernels.cpu.reductions import any_order
from opwire_kernels.cpu.reductions.chains import Chain
from opwire_kernels.cpu.reductions.orders import CHUNK, LANES, chunk_length, order_of
from opwire_kernels.cpu.reductions.stages import in_whole_runs, tiling_for
from opwire_kernels.cpu.reductions.strided import StridedLines
from opwire_kernels.cpu.tiles import Pointer, TileLoop, Tiling
from opwire_kernels.cpu.vectors import WIDEST_LANES, WORD
from opwire_kernels.formulas import Formula
from opwire_kernels.tasks import FUSED_SIZE, Copy, Guard, Region, Rows

TILE = 2 * CHUNK
"""The elements of a tile, where tiles pass through scratch memory."""
LONG_TILE = 8 * TILE
"""The elements of a tile, where a region has one stage and so needs no scratch memory."""
COLUMNS_TILE = 4 * TILE
"""Columns' accumulators are saved and loaded once for each tile, so it needs several rows."""
ROWS_TILE, ROWS_TILE_PER_STAGE = 4 * TILE, TILE // 2
"""The most elements in a tile of fused rows: in all, and for each stage.

A short tile keeps to the fastest cache, but each stage takes a while to start.
"""
LONG_ROW = 16
"""From this length of row, a broadcast or sliced operand may be read in place."""
SHORT_ROW = 256
"""Below this length, the ends of rows take much of the time, if they fall within a vector."""
USUAL_LANES, MIN_RAGGED_TURNS = 8, 4
"""The float32s in a vector on most CPUs, and the turns that a row needs to be worth a mask."""
MAX_FUSED_ROW = 1 << 17
MIN_FUSED_UNITS = 4
"""Rows are fused only if that leaves this many units for threads to share, or fewer if small."""
MAX_STREAMS = 6
"""The most tensors that one stage prefetches for the others. Each takes a register."""
KERNEL_COST = 1500
"""A costlier formula becomes several kernels, so that none takes long to compile."""
REDUCING_COST = 200
"""A formula up to this cost may share its kernel with its reductions, which record it six times."""


class _Part(NamedTuple):
    """A stage of a formula's arithmetic, apart from any length or place in memory."""

    formula: Formula
    vectors: int
    reads: tuple[int, ...]
    makes: tuple[int, ...]
    last_reads: tuple[int, ...]
    """The values that no later stage needs."""
    earlier_guards: int
    """How many guarded instructions the stages before it have."""
    cost: int


# A plan at new lengths has the same formulas, so these two are cached.
_elementary = lru_cache(RECENT_KERNELS)(Formula.elementary)


@lru_cache(RECENT_KERNELS)
def _parts(formula: Formula, is_large: bool, is_in_rows: bool = False) -> list[_Part]:
    """A large region has its own kernel. So has a small one in rows, as it starts in each tile."""
    subformulas = partition(formula, KERNEL_COST if is_large or is_in_rows else 0)
    last = {value: each for each in subformulas for value in each.reads}
    guards = (sum(own.is_guarded for own in each.formula.instructions) for each in subformulas)
    return [
        _Part(
            each.formula,
            vectors_for(each.formula) if is_large else 1,
            each.reads,
            each.makes,
            tuple(x for x in sorted(each.reads) if last[x] is each and x not in formula.outputs),
            earlier_guards,
            sum(map(cost_of, each.formula.instructions)),
        )
        for each, earlier_guards in zip(subformulas, accumulate(guards, initial=0), strict=False)
    ]


def region_kernel(region: Region) -> Kernel:
    _write_loops(kernel := Kernel(len(region.accesses)), region)
    if trial := any_order.trial_of(region):
        in_order = kernel.loops
        _write_loops(kernel, trial)
        promised, tried = filter(None, region.reductions + trial.reductions)
        any_order.add_fallback(kernel, in_order, promised, tried)
    return kernel


def _write_loops(kernel: Kernel, region: Region) -> None:
    """They replace any loops that the kernel has. Its buffers stay."""
    tile = _tile(region)
    if strided := StridedLines.of(region):
        flat = (own and own.with_axes([Axis(region.size, 1)]) for own in region.accesses)
        region, tiling = replace(region, accesses=tuple(flat)), strided.tiling
    elif first := next(filter(None, region.reductions), None):
        layout = first.layout_of_parts
        lone = region.lone_reduction
        only_reduces = lone is not None and lone[1].is_contiguous
        source = region.formula.inputs[0].dtype if only_reduces else None
        order = order_of(first.op, source, layout)
        tiling = tiling_for(layout, tile, order, only_reduces=only_reduces)
    else:
        tiling = Tiling.flat(region.size, tile)
    builder = _KernelBuilder(kernel, tiling, strided=strided)
    sources = list(map(Pointer, range(len(region.accesses))))
    builder.add(region, sources, [True] * len(region.reductions))
    builder.finish()


def is_worth_fusing(task: Rows) -> bool:
    size = max(stage.task.size for stage in task.stages)
    return (
        size >= FUSED_SIZE
        and LONG_ROW <= task.length <= MAX_FUSED_ROW
        and _rows_tiling(task).units >= min(MIN_FUSED_UNITS, size // FUSED_SIZE + 1)
        and not any(_transposed_tile(stage.task) for stage in task.stages)
    )


def rows_kernel(task: Rows) -> Kernel:
    builder = _KernelBuilder(Kernel(task.inputs), _rows_tiling(task), rows=task.rows)
    values = list(map(Pointer, range(task.inputs)))
    last_read = {value: index for index, stage in enumerate(task.stages) for value in stage.inputs}
    for index, (own, inputs) in enumerate(task.stages):
        is_stored = [len(values) + k in task.outputs for k in range(len(own.outputs))]
        spent = {values[value] for value in inputs if last_read[value] == index}
        values += builder.add(own, [values[value] for value in inputs], is_stored, spent)
    builder.prefetch_next_tile(task.length)
    return builder.finish()


def _rows_tiling(task: Rows) -> Tiling:
    """Where columns are reduced too, a unit is the band of rows that makes one chunk of those."""
    span = band = max(min(ROWS_TILE, ROWS_TILE_PER_STAGE * len(task.stages)) // task.length, 1)
    for own, _ in task.stages:
        for reduce in own.reductions if isinstance(own, Region) else ():
            if reduce and reduce.layout.inner > 1:
                band = chunk_length(reduce.op, reduce.layout)
                span = in_whole_runs(span) if reduce.layout.is_narrow else span
    return Tiling(1, task.rows, 1, band, 1, min(span, band))


@dataclass
class _Values:
    """Where the values of one region's formula are, while its stages are being added."""

    formula: Formula
    width: int
    """The width of the rows, at whose ends some inputs make `jumps`. See `Operands`."""
    jumps: defaultdict[int, int] = field(default_factory=partial(defaultdict, int))
    stacks: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each input that is a stack of matrices: their height, and the jump at the end of one."""
    places: dict[int, Pointer] = field(default_factory=dict)
    temporaries: set[int] = field(default_factory=set)
    """The values in scratch memory that no later region reads."""


class _KernelBuilder:
    """Adds tasks to one loop over tiles. Its items are elements, or else so many `rows`.

    If it reduces `strided` lines, its elements are in their order in memory.
    """

    def __init__(
        self,
        kernel: Kernel,
        tiling: Tiling,
        rows: int | None = None,
        strided: StridedLines | None = None,
    ) -> None:
        self.tiles, self._strided = TileLoop(tiling), strided
        self._kernel, self._rows, self._work = kernel, rows, 0
        self._later_loops: list[Loop] = []
        self._slow_stages: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        """By scale, the cost and the number of each stage that has a long op."""
        # These find the outputs that may overwrite an input.
        self._reads: defaultdict[int, set[tuple[Access, int]]] = defaultdict(set)
        self._last_reading_stage: dict[int, int] = {}
        self._writing_stage: dict[int, int] = {}

    def add(
        self,
        task: Region | Copy,
        sources: Sequence[Pointer],
        is_stored: Sequence[bool],
        spent: Collection[Pointer] = (),
    ) -> list[Pointer]:
        """Add a task's stages. Gives its outputs, each in a buffer if it `is_stored`.

        No later task reads the sources that are `spent`.
        """
        items = self._rows or task.size
        results = [
            self._allocate(dtype, size)
            if stored
            else self.tiles.temporary(dtype.itemsize, size // items)
            for (dtype, size), stored in zip(task.outputs, is_stored, strict=True)
        ]
        if isinstance(task, Region):
            self.tiles.scale = task.size // items
            self._add_region(task, self._bring_inputs(task, sources, spent), results)
        else:
            for source, move in zip(sources, task.moves, strict=True):
                self.tiles.scale = move.source.size // items
                copies.add_copy(self.tiles, task.dtype, move, source, *results)
                self._reads[source.buffer].add((move.source, task.dtype.itemsize))
                self._last_reading_stage[source.buffer] = self.tiles.stages
                self._work += move.source.size * task.dtype.itemsize
        for source in sorted(spent):
            self.tiles.release(source)
        return results

    def _add_region(self, region: Region, values: _Values, results: Sequence[Pointer]) -> None:
        tiles, formula = self.tiles, values.formula
        allocate, is_in_rows = partial(self._allocate, is_output=False), self._rows is not None
        chains: list[tuple[int, Chain]] = []
        for value, reduce, result in zip(formula.outputs, region.reductions, results, strict=True):
            if reduce:
                chain = Chain(reduce, formula.dtype_of(value), result, tiles, allocate, is_in_rows)
                chains.append((value, chain))
                self._work += 2 * region.size
            else:
                values.places[value] = result

        parts, begun = _parts(formula, region.is_fused, is_in_rows), []
        for part in parts:
            if part is parts[-1] and _may_reduce_too(region, part, values.width):
                begun = [(value, chain) for value, chain in chains if value in part.makes]
            self._add_arithmetic(region, values, part, begun)
        self._kernel.errors += [partial(_division_by_zero, guard) for guard in region.guards]

        for value, chain in chains:
            if (value, chain) not in begun:
                source = values.places[value]
                if self._strided:
                    chain.add_strided_first_pass(source, self._strided)
                else:
                    chain.add_first_pass(source)
                self._last_reading_stage[source.buffer] = tiles.stages
            chain.add_later_passes()
            self._later_loops += chain.later_loops
        for value in values.temporaries:
            tiles.release(values.places[value])

    def prefetch_next_tile(self, length: int) -> None:
        """Have the slowest stage fetch the next tile of each tensor whose rows have this length.

        Otherwise memory would idle during that stage, and the other stages would wait for it.
        """
        if not (slow_stages := self._slow_stages[length]):
            return
        kernel, tiling = self._kernel, self.tiles.tiling
        size, ahead = tiling.length * length, tiling.span * length
        streams = [
            (buffer, access.offset, itemsize)
            for buffer in range(kernel.inputs)
            for access, itemsize in sorted(self._reads[buffer])
            if access.is_contiguous and access.size == size
        ]
        streams += [
            (buffer, 0, dtype.itemsize)
            for buffer, (dtype, count) in enumerate(kernel.buffers, kernel.inputs)
            if count == size
        ]
        del streams[MAX_STREAMS:]
        pointers = [Pointer(buffer, (start + ahead) * each) for buffer, start, each in streams]
        self.tiles.extend(max(slow_stages)[1], [itemsize for *_, itemsize in streams], pointers)

    def finish(self) -> Kernel:
        kernel = self._kernel
        kernel.loops = [self.tiles.finish(self._work), *self._later_loops]
        for output, (dtype, size) in enumerate(kernel.buffers, kernel.inputs):
            element_for_element = {(Access((Axis(size, 1),)), dtype.itemsize)}
            kernel.in_place += [
                InPlace(output, input)
                for input in range(kernel.inputs)
                if self._reads[input] == element_for_element
                and self._last_reading_stage[input] <= self._writing_stage.get(output, -1)
            ]
        return kernel

    def _allocate(self, dtype: DType, size: int, *, is_output: bool = True) -> Pointer:
        self._work += size * dtype.itemsize
        return Pointer(self._kernel.allocate(dtype, size, is_output=is_output))

    def _bring_inputs(
        self, region: Region, sources: Sequence[Pointer], spent: Collection[Pointer]
    ) -> _Values:
        """Add a stage for each input that the arithmetic can't read where it lies."""
        formula = region.formula if region.is_fused or self._rows else _elementary(region.formula)
        width, matrices = _matrices(region)
        values, inputs = _Values(formula, width), list(formula.inputs)
        for value, (source, input) in enumerate(zip(sources, inputs, strict=True)):
            access = region.accesses[value] or Access((Axis(region.size, 0),))
            size, is_reduced = input.dtype.itemsize, value in formula.outputs
            values.places[value] = source.plus(access.offset * size)
            if value in matrices:
                *outer, rows, columns = matrices[value]
                for stack in outer:
                    jump = (stack.stride - rows.length * rows.stride) * size
                    values.stacks[value] = rows.length, jump
                values.jumps[value] = (rows.stride - width * columns.stride) * size
                inputs[value] = input._replace(is_uniform=not columns.stride)
            elif not access.is_contiguous and (is_reduced or not input.is_uniform):
                values.places[value] = self.tiles.temporary(size)
                values.temporaries.add(value)
                moves.add_move(self.tiles, input.dtype, values.places[value], source, access)
            elif source in spent and sources.count(source) == 1 and not input.is_uniform:
                values.temporaries.add(value)
            self._reads[source.buffer].add((access, size))
            self._work += region.size * size
        values.formula = formula._replace(inputs=tuple(inputs))
        return values

    def _add_arithmetic(
        self, region: Region, values: _Values, part: _Part, chains: Sequence[tuple[int, Chain]]
    ) -> None:
        """Add a stage for the part. It also does the first pass of these values' reductions."""
        tiles, places, reduced = self.tiles, values.places, [value for value, _ in chains]
        stored = [value for value in part.makes if value in places or value not in reduced]
        self._place(region, values, part, stored)
        if part.vectors > 1:
            self._slow_stages[tiles.scale].append((part.cost, tiles.stages))
        faults = Pointer(FAULTS, (len(self._kernel.errors) + part.earlier_guards) * WORD)
        pointers = [*map(places.__getitem__, [*part.reads, *stored]), faults]
        numbers = [values.width, *map(values.jumps.__getitem__, part.reads)]
        stacks = tuple(k for k, value in enumerate(part.reads) if value in values.stacks)
        numbers += [number for k in stacks for number in values.stacks[part.reads[k]]]
        outputs = (part.formula.outputs[part.makes.index(value)] for value in stored + reduced)
        formula = part.formula._replace(outputs=tuple(outputs))
        most_lanes = lanes_allowed(part.vectors, values.width)
        kind = Arithmetic(formula, part.vectors, most_lanes, stacks, len(reduced))
        if chains:
            Chain.add_computed_first_passes([own for _, own in chains], kind, pointers, numbers)
        else:
            tiles.add((arithmetic, kind), pointers, numbers)
        self._work += region.size * part.cost

    def _place(self, region: Region, values: _Values, part: _Part, stored: Sequence[int]) -> None:
        """Find room for what the next stage stores, and note what it reads and writes."""
        tiles, places = self.tiles, values.places
        for value in part.reads:
            self._last_reading_stage[places[value].buffer] = tiles.stages
        # A stage loads before it stores, so its results can take these places, which are warm.
        # But the masked store that ends a row mid-vector would then stall the next row's loads.
        is_ragged = region.is_fused and values.width < SHORT_ROW and values.width % WIDEST_LANES > 0
        for value in () if is_ragged else part.last_reads:
            if value in values.temporaries:
                values.temporaries.remove(value)
                tiles.release(places[value])
        for value in stored:
            if value not in places:
                places[value] = tiles.temporary(values.formula.dtype_of(value).itemsize)
                values.temporaries.add(value)
            self._writing_stage[places[value].buffer] = tiles.stages


def _may_reduce_too(region: Region, part: _Part, width: int) -> bool:
    """Whether a stage of arithmetic, whose rows have this width, can take the region's lines.

    A long op is better off without: it needs all the registers, and turns that span short rows.
    """
    first = next(filter(None, region.reductions), None)
    if not (first and region.is_fused and part.vectors == 1 and part.cost <= REDUCING_COST):
        return False
    _, length, inner = first.layout_of_parts
    return inner == 1 and length >= LANES and width in (length, region.size)


def _division_by_zero(guard: Guard, fault: int) -> Exception:
    return guard.division_by_zero()


def _matrices(region: Region) -> tuple[int, dict[int, tuple[Axis, ...]]]:
    """A width of row, and the inputs that the arithmetic can read in place as rows that wide."""
    # Most small regions share their kernels, which serve no stacks and no uniform rows.
    ranks, steps = ((2, 3), (0, 1)) if region.is_fused else ((2,), (1,))
    views = {
        value: access
        for value, access in enumerate(region.accesses)
        if access
        and len(access.axes) in ranks
        and value not in region.formula.outputs
        and _may_go_by_rows(region, access.axes[-1].length)
        and access.axes[-1].stride in steps
        and not any(axis.shift for axis in access.axes)
    }
    width = max((access.axes[-1].length for access in views.values()), default=region.size)
    return width, {value: own.axes for value, own in views.items() if own.axes[-1].length == width}


def _may_go_by_rows(region: Region, width: int) -> bool:
    """A row that ends within a turn of the loop needs a slow mask, which only a long one repays."""
    if width < LONG_ROW:
        return False
    vectors = max((part.vectors for part in _parts(region.formula, region.is_fused)), default=1)
    turn = USUAL_LANES * vectors
    return not region.is_fused or width % turn == 0 or width >= MIN_RAGGED_TURNS * turn


def _transposed_tile(task: Region | Copy) -> int:
    """The elements that a tile needs for the task's transposed inputs. 0 if it has none."""
    if isinstance(task, Copy):
        return max(moves.elements_to_transpose(own, task.dtype) for own in task.accesses)
    pairs = zip(task.accesses, task.formula.inputs, strict=True)
    return max(moves.elements_to_transpose(own, each.dtype) if own else 0 for own, each in pairs)


def _tile(region: Region) -> int:
    if tile := _transposed_tile(region):  # Partial rows are slow, but reductions need whole chunks.
        return max(tile // TILE, 1) * TILE if any(region.reductions) else tile
    if not region.is_fused:
        return TILE
    in_place = _matrices(region)[1]
    stages = any(region.reductions) + len(_parts(region.formula, is_large=True))
    stages += sum(
        bool(access and not access.is_contiguous and not access.is_uniform)
        for value, access in enumerate(region.accesses)
        if value not in in_place
    )
    if any(each and each.layout_of_parts.inner > 1 for each in region.reductions):
        return COLUMNS_TILE
    return LONG_TILE if stages == 1 else TILE
