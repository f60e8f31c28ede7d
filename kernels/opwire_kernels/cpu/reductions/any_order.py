"""Sums over several axes of a permuted array, tried first in the order that it has in memory.

Narrow floats are added in float64, so the order of additions moves a total by far less than the
result's last digit. If every total within that error rounds to one result, then so does the total
in the promised order. That order's loops are skipped if this holds for every line. They run if some
line's terms are all 0, all but cancel or are not finite; and by chance for a few sums in a hundred.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from opwire_core.dtypes import DType, Kind, complex128, float32, float64, int64
from opwire_core.ops.sums import mean, sum_
from opwire_kernels.arithmetic.conversions import convert
from opwire_kernels.arithmetic.floats import bits_of, is_finite
from opwire_kernels.arithmetic.reductions import REDUCERS, SUM_WITH_SQUARES
from opwire_kernels.cpu.kernel import Kernel, Loop
from opwire_kernels.cpu.machine_code import Target
from opwire_kernels.cpu.reductions.orders import most_additions
from opwire_kernels.cpu.reductions.strided import with_axes_of_lines
from opwire_kernels.cpu.vectors import WORD, invoke, load, store, words
from opwire_kernels.language import constant, loop, parameter, sqrt, tree_leaves, when
from opwire_kernels.tasks import AxisLayout, Reduce, Region

LENGTH_PER_LINE = 4
"""The lines must be this many times as long as they are many.

A total of `n` terms of like size falls midway between two results about once in `2 * n`. It is then
in doubt, and one such line is enough to waste the trial.
"""
_ROUNDOFF = 2.0**-53 * 1.01
"""That of one addition, with a margin for the rounding of the bound itself."""
_LOST_SQUARE = 2.0**-149
"""The most that a square loses by underflow in float32."""


def trial_of(region: Region) -> Region | None:
    """A region that adds the same terms, and their squares, in the order of memory.

    None if this one is no long sum over several axes, or already has that order.
    """
    if not (region.is_fused and (lone := region.lone_reduction)):
        return None
    source, access, reduce = lone
    are_narrow = all(own.kind is Kind.FLOAT and own.itemsize < 8 for own in (source, reduce.dtype))
    length = reduce.layout.length
    if not (are_narrow and reduce.op in (sum_.name, mean.name)):
        return None
    if LENGTH_PER_LINE * region.size > length * length:
        return None
    if not (found := with_axes_of_lines(access, reduce.layout)):
        return None
    access, places = found
    line = sorted((access.axes[place] for place in places), key=lambda axis: -axis.stride)
    # The other axes keep their order, which is that of the results.
    others = [axis for place, axis in enumerate(access.axes) if place not in places]
    cut = max((k + 1 for k, axis in enumerate(others) if axis.stride > line[-1].stride), default=0)
    outer, inner = others[:cut], others[cut:]
    in_memory = access.with_axes([*outer, *line, *inner]).coalesced()
    if len(line) == 1 or in_memory.axes[-1].stride != 1 or in_memory == access.coalesced():
        return None
    lengths = (math.prod(axis.length for axis in axes) for axes in (outer, line, inner))
    trial = Reduce(SUM_WITH_SQUARES, AxisLayout(*lengths), complex128)
    return replace(region, accesses=(in_memory,), reductions=(trial,))


def add_fallback(kernel: Kernel, loops: Sequence[Loop], promised: Reduce, trial: Reduce) -> None:
    """Follow the trial's loops with those of the promised order. The trial's output is the last."""
    totals, lines = kernel.outputs.pop(), trial.layout.outer * trial.layout.inner
    is_settled = kernel.allocate(int64, 1, is_output=False)
    additions = most_additions(promised) + most_additions(trial)
    table = [lines, trial.layout.length, additions, totals, is_settled, *kernel.outputs]
    kernel.loops += [
        Loop((_settle, promised.op, promised.dtype), table, 1, lines * complex128.itemsize),
        *(_unless(is_settled, each) for each in loops),
    ]


def _settle(target: Target, op: str, dtype: DType) -> None:
    """Store the results, and whether every order would give them all.

    A total is off by at most a roundoff of the sum of magnitudes, for each addition that an element
    passes through. The sum of squares bounds that sum, by Cauchy and Schwarz.
    """
    table, frame, *_ = (parameter(int64) for _ in range(5))
    lines, length, additions, *buffers = words(table, 6)
    totals, is_settled, results = (load(int64, frame + each * WORD) for each in buffers)
    count = length.to(float64)
    store(is_settled, constant(1, int64))
    for line in loop(0, lines):
        total, squares = tree_leaves(load(complex128, totals + line * complex128.itemsize))
        error = sqrt((squares + count * _LOST_SQUARE) * count) * additions.to(float64) * _ROUNDOFF
        ends = (REDUCERS[op].result((end,), length) for end in (total - error, total + error))
        low, high = (convert(end, dtype) for end in ends)
        store(results + line * dtype.itemsize, low)
        are_same = bits_of(convert(low, float32)) == bits_of(convert(high, float32))
        with when(~(is_finite(error) & are_same)):
            store(is_settled, constant(0, int64))


def _unless(flag: int, inner: Loop) -> Loop:
    """A loop that does nothing if the buffer `flag` holds 1."""
    code = {1: inner.body} | {2 + place: spec for place, spec in inner.code.items()}
    return inner._replace(body=(_run_unless,), table=[flag, 0, *inner.table], code=code)


def _run_unless(target: Target) -> None:
    table, frame, *others = (parameter(int64) for _ in range(5))
    flag, body = words(table, 2)
    with when(load(int64, load(int64, frame + flag * WORD)) == 0):
        invoke(body, table + 2 * WORD, frame, *others)
