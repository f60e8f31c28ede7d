"""The sum of all of a permuted array, tried first in the order that it has in memory.

Narrow floats are added in float64, so the order of additions moves a total by far less than the
result's last digit. If every total within that error rounds to one result, then so does the total
in the promised order, and the loops that follow that order are skipped. They run if the terms
all but cancel, or are not finite; and for one or two in a hundred sums of a million normal draws.
"""

import operator
from collections.abc import Sequence

from opwire_core.dtypes import DType, Kind, float32, float64, int64
from opwire_core.ops.sums import mean, sum_
from opwire_kernels.arithmetic.complexes import Element
from opwire_kernels.arithmetic.conversions import convert, number
from opwire_kernels.arithmetic.floats import bits_of, is_finite
from opwire_kernels.arithmetic.reductions import REDUCERS, RUN
from opwire_kernels.cpu.kernel import Kernel, Loop
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.product_units import multiply_add
from opwire_kernels.cpu.reductions.orders import CHUNK, LANES, chunk_length
from opwire_kernels.cpu.vectors import (
    WORD,
    ActiveLanes,
    fold_lanes,
    invoke,
    load,
    prefetch_ahead,
    shuffle,
    store,
    words,
)
from opwire_kernels.language import Value, Variable, constant, loop, minimum, parameter, sqrt, when
from opwire_kernels.tasks import Region

_UNIT, _UNITS_AT_ONCE = 32 * CHUNK, 8
_OTHER_ADDITIONS = 512
"""This covers the folds of lanes, here and in the promised order, and that order's later passes.

Those are at most four, of under 80 additions each.
"""
_ROUNDOFF = 2.0**-53 * 1.01
"""That of one addition, with a margin for the rounding of the bound itself."""
_LOST_SQUARE = 2.0**-149
"""The most that a square loses by underflow in float32."""


def try_first(region: Region, kernel: Kernel) -> None:
    """If the region is such a sum, make the loops of its kernel the fallback."""
    if not (region.is_fused and (lone := region.lone_reduction)):
        return
    source, access, reduce = lone
    are_narrow = all(own.kind is Kind.FLOAT and own.itemsize < 8 for own in (source, reduce.dtype))
    is_total = reduce.op in (sum_.name, mean.name) and reduce.layout.length == region.size
    in_memory = access.with_axes(sorted(access.axes, key=lambda axis: -axis.stride))
    if not (are_narrow and is_total and in_memory.is_contiguous) or access.is_contiguous:
        return

    size, units = region.size, -(-region.size // _UNIT)
    # The additions that an element passes through, here and in the promised order together.
    additions = _UNIT // (RUN * LANES) + units // _UNITS_AT_ONCE + _OTHER_ADDITIONS
    additions += chunk_length(reduce.layout_of_parts) // LANES
    partials = kernel.allocate(float64, 2 * units, is_output=False)
    is_settled = kernel.allocate(int64, 1, is_output=False)
    adding = [size, access.offset * source.itemsize, partials]
    settling = [size, units, additions, partials, is_settled, *kernel.outputs]
    kernel.loops = [
        Loop((_add_units, source), adding, units, size * source.itemsize),
        Loop((_settle, reduce.op, reduce.dtype), settling, 1, units * WORD),
        *(_unless(is_settled, each) for each in kernel.loops),
    ]


def _add_units(target: Target, dtype: DType) -> None:
    """Store the sum of each unit of the kernel's one input, and the sum of its squares."""
    table, frame, _, first, stop = (parameter(int64) for _ in range(5))
    size, offset, partials = words(table, 3)
    source, reducer = load(int64, frame) + offset, REDUCERS[sum_.name]
    sums = Variable(empty := (reducer.empty(dtype), constant(0, float32)), LANES)

    def add(xs: Sequence[Element], at: Value) -> None:
        (total, squares), own = sums.value, number(0, float32)
        for x in (convert(x, float32) for x in xs):
            own = multiply_add(target, x, x, own)
        sums.value = reducer.combine(total, reducer.run(xs, [at] * len(xs))), squares + own

    for unit in loop(first, stop):
        sums.value = empty
        end = minimum((unit + 1) * _UNIT, size)
        in_runs = end & (-RUN * LANES)
        for at in loop(unit * _UNIT, in_runs, RUN * LANES):
            prefetch_ahead(source + at * dtype.itemsize, RUN * LANES * dtype.itemsize)
            starts = [source + (at + k * LANES) * dtype.itemsize for k in range(RUN)]
            add([load(dtype, start, LANES) for start in starts], at)
        for at in loop(in_runs, end, LANES):
            add([load(dtype, source + at * dtype.itemsize, LANES, ActiveLanes(0, end - at))], at)
        (total,), squares = sums.value
        for k, lanes in enumerate([total, squares.to(float64)]):
            address = load(int64, frame + partials * WORD) + (2 * unit + k) * WORD
            store(address, fold_lanes(operator.add, lanes, LANES))


def _settle(target: Target, op: str, dtype: DType) -> None:
    """Store the result, and whether every order would give it.

    A total is off by at most a roundoff of the sum of magnitudes, for each addition that an element
    passes through. The sum of squares bounds that sum, by Cauchy and Schwarz.
    """
    table, frame, *_ = (parameter(int64) for _ in range(5))
    size, units, additions, *buffers = words(table, 6)
    partials, is_settled, result = (load(int64, frame + each * WORD) for each in buffers)
    lanes = 2 * _UNITS_AT_ONCE
    sums = Variable(constant(0, float64), lanes)
    for at in loop(0, 2 * units, lanes):
        sums.value += load(float64, partials + at * WORD, lanes, ActiveLanes(0, 2 * units - at))
    total, squares = (
        fold_lanes(operator.add, shuffle(sums.value, range(k, lanes, 2)), _UNITS_AT_ONCE)
        for k in (0, 1)
    )
    count = size.to(float64)
    error = sqrt((squares + count * _LOST_SQUARE) * count) * additions.to(float64) * _ROUNDOFF
    ends = (REDUCERS[op].result((end,), size) for end in (total - error, total + error))
    low, high = (convert(end, dtype) for end in ends)
    store(result, low)
    are_same = bits_of(convert(low, float32)) == bits_of(convert(high, float32))
    store(is_settled, (is_finite(error) & are_same).to(int64))


def _unless(flag: int, inner: Loop) -> Loop:
    """A loop that does nothing if the buffer `flag` holds 1."""
    code = {1: inner.body} | {2 + place: spec for place, spec in inner.code.items()}
    return inner._replace(body=(_run_unless,), table=[flag, 0, *inner.table], code=code)


def _run_unless(target: Target) -> None:
    table, frame, *others = (parameter(int64) for _ in range(5))
    flag, body = words(table, 2)
    with when(load(int64, load(int64, frame + flag * WORD)) == 0):
        invoke(body, table + 2 * WORD, frame, *others)
