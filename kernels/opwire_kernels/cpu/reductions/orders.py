"""The order in which a reduction combines elements.

A *line* is the elements that go into one result. It is cut into its `Reduce.parts`, and those into
chunks. If it has several, the accumulator of each goes to a buffer, and a further pass reduces
those. Within a chunk of a row, element `i` goes to accumulator `i % LANES` on every CPU. The
columns of a narrow matrix are taken in that order too, unless their op needs positions. Other
columns have fewer accumulators: see `order_of`.
"""

from typing import NamedTuple

from opwire_core.dtypes import DType, Kind
from opwire_core.ops.along_axes import argmax, argmin, prod
from opwire_core.ops.sums import mean, sum_
from opwire_kernels.arithmetic.reductions import RUN, SUM_WITH_SQUARES
from opwire_kernels.tasks import AxisLayout, Reduce

LANES = 16
CHUNK = 1024
"""The elements in a chunk of a row."""
BAND = 64
"""The rows in a chunk of columns are a multiple of this, which is whole runs for all `WAYS`."""
_BAND_FROM_LENGTH = {0: BAND, 512: 2 * BAND, 2048: 4 * BAND}
"""Taller chunks take less folding. But threads share whole chunks, so several must be left."""
WAYS = 8
"""The accumulators of a long column of floats. A transposed one then fills a vector as it lies."""
_NARROW_BANDS = tuple(256 << k for k in range(8))
"""The rows that a chunk of a narrow matrix may have."""
_NARROW_CHUNK, _LARGE_NARROW_CHUNK, _LARGE = 16 * CHUNK, 64 * CHUNK, 512 * CHUNK
"""The fewest elements in such a chunk; and the fewest if the matrix has `_LARGE` or more."""


def chunk_length(op: str, layout: AxisLayout) -> int:
    if layout.is_narrow:
        least = _NARROW_CHUNK if layout.length * layout.inner < _LARGE else _LARGE_NARROW_CHUNK
        return next(rows for rows in _NARROW_BANDS if rows * layout.inner >= least)
    if layout.inner == 1:  # A sum that keeps to no promised order gains by having fewer folds.
        return 8 * CHUNK if op == SUM_WITH_SQUARES else CHUNK
    least = max(rows for length, rows in _BAND_FROM_LENGTH.items() if layout.length >= length)
    band = max(least, 4 * CHUNK // layout.inner // BAND * BAND)
    return 3 * band if layout.length <= 3 * band else band  # So few aren't worth a second pass.


def needs_positions(op: str) -> bool:
    return op in (argmax.name, argmin.name)


def _goes_as_rows(op: str, layout: AxisLayout) -> bool:
    return layout.inner == 1 or (layout.is_narrow and not needs_positions(op))


class Order(NamedTuple):
    as_rows: bool
    """Whether the lines are taken in the order of rows."""
    chunk: int
    ways: int
    """How many accumulators any other line has. Row `i` of a chunk goes to `i % ways`."""


def order_of(op: str, source: DType | None, layout: AxisLayout) -> Order:
    """`source` is the dtype of the elements. With None, as for accumulators, `ways` is 1.

    One way is a little quicker for a row-major operand. So it serves where the order changes no
    bit, for short columns, and for `sum_of_widened`, whose terms seldom come straight from memory.
    """
    follows_order = source and source.kind is Kind.FLOAT and op in (sum_.name, mean.name, prod.name)
    ways = WAYS if follows_order and layout.inner > 1 and layout.length > BAND else 1
    return Order(_goes_as_rows(op, layout), chunk_length(op, layout), ways)


def chunks_of(op: str, layout: AxisLayout) -> AxisLayout:
    """The layout of a buffer with an element for each chunk."""
    outer, length, inner = layout
    chunks = -(-length // chunk_length(op, layout))
    if _goes_as_rows(op, layout):
        return AxisLayout(outer * inner, chunks, 1)
    return AxisLayout(outer, chunks, inner)


def layouts_of_passes(reduce: Reduce) -> list[AxisLayout]:
    """What each pass reads: the elements, and then the accumulators of the last pass's chunks."""
    layouts = [reduce.layout_of_parts]
    chunks = chunks_of(reduce.op, layouts[0])
    if reduce.parts > 1:  # The chunks of a line's parts make one line again.
        chunks = AxisLayout(reduce.layout.outer, chunks.size // reduce.layout.outer, 1)
    while chunks.length > 1:
        layouts.append(chunks)
        chunks = chunks_of(reduce.op, chunks)
    return layouts


def most_additions(reduce: Reduce) -> int:
    """A bound on the additions that an element passes through on its way into a sum."""
    count = 0
    for layout in layouts_of_passes(reduce):
        at_once = RUN * LANES if _goes_as_rows(reduce.op, layout) else 1
        # The extra covers the element's own run, the chunk's ragged end and the fold of its lanes.
        count += min(layout.length, chunk_length(reduce.op, layout)) // at_once + LANES
    return count
