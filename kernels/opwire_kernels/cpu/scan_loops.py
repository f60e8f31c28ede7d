"""The loops of the scans. Each runs along whole lines, in order, so nothing depends on threads.

A line is `length` elements, `step` apart. A `_lines` loop takes them one at a time, and a `_panels`
loop takes many adjacent ones together, in vector lanes. Both flag in `overflowed` the lines whose
running values did not stay finite; inf and NaN stick, so the last value tells.

`carry` and `marks` are scratch in the widest dtype. The gradient needs `P` last to first, so it
notes `P` at the start of each block in `marks`, and makes it again a block at a time.
"""

from typing import Any

from numba import types
from numba.extending import overload

from opwire_core.dtypes import Array
from opwire_kernels.cpu.intrinsics import muladd
from opwire_kernels.cpu.jit import device_function
from opwire_kernels.cpu.scan_lanes import extend_product, is_float32
from opwire_kernels.cpu.storage import load, store

Geometry = tuple[int, int, int, int]
"""The length of a line, the number of lines side by side, and 0 or 1 for exclusive and reverse."""


def _times_plus(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`. It is the critical path of the gradient, so reals take one instruction."""
    raise NotImplementedError("for kernels only")


def _typed_times_plus(a, b, c):  # type: ignore[no-untyped-def]
    if isinstance(a, types.Float):
        return lambda a, b, c: muladd(a, b, c)
    return lambda a, b, c: a * b + c


overload(_times_plus, jit_options={"forceinline": True})(_typed_times_plus)


@device_function
def walk(geometry: Geometry, line: int) -> tuple[int, int]:
    """Where a line starts, and the step to its next element."""
    length, inner, _, reverse = geometry
    start = line if inner == 1 else line // inner
    start = start * length * inner + (line - start * inner)
    return (start + (length - 1) * inner, -inner) if reverse else (start, inner)


@device_function
def _is_finite(value: Any) -> Any:
    return value - value == 0


@device_function
def _panel(geometry: Geometry, line: int, stop: int, most: int) -> int:
    """How many lines from this one on lie side by side."""
    return min(most, stop - line, geometry[1] - line % geometry[1])


def product_lines(
    x: Array, out: Array, overflowed: Array, geometry: Geometry, first: int, stop: int,
    carry: Array, marks: Array,
) -> None:  # fmt: skip
    length, _, exclusive, _ = geometry
    wide = carry.dtype.type
    for line in range(first, stop):
        at, step = walk(geometry, line)
        lag = exclusive * step
        if exclusive:
            store(out, at, wide(1))
        if length > exclusive:
            product = wide(load(x, at))
            store(out, at + lag, product)
            left = length - exclusive - 1
            while is_float32(x) and step == 1 and left >= 4:
                product = extend_product(product, x, at + 1, out, at + 1 + lag)
                at, left = at + 4, left - 4
            for _ in range(left):
                at += step
                product *= wide(load(x, at))
                store(out, at + lag, product)
            overflowed[line] = not _is_finite(product)


def product_panels(
    x: Array, out: Array, overflowed: Array, geometry: Geometry, first: int, stop: int,
    carry: Array, marks: Array,
) -> None:  # fmt: skip
    length, _, exclusive, _ = geometry
    wide, product = carry.dtype.type, carry[0]
    while first < stop:
        width = _panel(geometry, first, stop, product.size)
        at, step = walk(geometry, first)
        for i in range(width):
            product[i] = 1
            store(out, at + i, product[i])
        for j in range(length - exclusive):
            factors, to = x[at:], out[at + exclusive * step :]
            for i in range(width):
                factor = wide(load(factors, i))
                product[i] = product[i] * factor if j else factor
                store(to, i, product[i])
            at += step
        for i in range(width):
            overflowed[first + i] = not _is_finite(product[i])
        first += width


def gradient_lines(
    x: Array, g: Array, out: Array, overflowed: Array, geometry: Geometry, first: int, stop: int,
    carry: Array, marks: Array,
) -> None:  # fmt: skip
    length, _, exclusive, _ = geometry
    wide, products, starts = carry.dtype.type, carry[0], marks[0]
    count, block = length - exclusive, products.size
    last = (count - 1) // block if count > block else min(count, 1) - 1
    for line in range(first, stop):
        start, step = walk(geometry, line)
        if exclusive:
            store(out, start + count * step, wide(0))
        p = starts[0] = wide(1)
        for b in range(last):
            for j in range(b * block, (b + 1) * block, 2):  # a whole block's length is even
                one, other = wide(load(x, start + j * step)), wide(load(x, start + (j + 1) * step))
                # Two narrow floats have an exact product, so `p` need wait only half as often.
                p = p * (one * other) if x.itemsize <= 4 else p * one * other
            starts[b + 1] = p

        s, following, finite = wide(0), wide(0), True
        for b in range(last, -1, -1):
            size, at, p = min(block, count - b * block), start + b * block * step, starts[b]
            for j in range(size):
                store(products, j, p)
                p *= wide(load(x, at + j * step))
            finite &= _is_finite(products[size - 1])
            for j in range(size - 1, -1, -1):
                here = at + j * step
                s = _times_plus(following, s, wide(load(g, here + exclusive * step)))
                following = wide(load(x, here))
                store(out, here, load(products, j) * s)
        overflowed[line] = not (finite and _is_finite(s))


def gradient_panels(
    x: Array, g: Array, out: Array, overflowed: Array, geometry: Geometry, first: int, stop: int,
    carry: Array, marks: Array,
) -> None:  # fmt: skip
    length, _, exclusive, _ = geometry
    wide, s = carry.dtype.type, carry[-1]
    count, block = length - exclusive, carry.shape[0] - 1
    last = (count - 1) // block
    while first < stop:
        width = _panel(geometry, first, stop, s.size)
        start, step = walk(geometry, first)
        for i in range(width):
            marks[0, i], s[i] = 1, 0
            store(out, start + (length - 1) * step + i, s[i])
        for b in range(last):
            p = marks[b + 1]
            for i in range(width):
                p[i] = marks[b, i]
            for j in range(b * block, (b + 1) * block):
                factors = x[start + j * step :]
                for i in range(width):
                    p[i] *= wide(load(factors, i))

        for b in range(last, -1, -1):
            size, at = min(block, count - b * block), start + b * block * step
            for i in range(width):
                carry[0, i] = marks[b, i]
            for j in range(1, size):
                p, before, factors = carry[j], carry[j - 1], x[at + (j - 1) * step :]
                for i in range(width):
                    p[i] = before[i] * wide(load(factors, i))
            for i in range(width):
                overflowed[first + i] |= not _is_finite(carry[size - 1, i])
            for j in range(size - 1, -1, -1):
                here = at + j * step
                p, factors, weights, to = (
                    carry[j],
                    x[here:],
                    g[here + exclusive * step :],
                    out[here:],
                )
                for i in range(width):
                    total = s[i] + wide(load(weights, i))
                    store(to, i, p[i] * total)
                    s[i] = total * wide(load(factors, i))
        for i in range(width):
            overflowed[first + i] |= not _is_finite(s[i])
        first += width


def recurrence_lines(
    a: Array, b: Array, out: Array, overflowed: Array, geometry: Geometry, first: int, stop: int,
    carry: Array, marks: Array,
) -> None:  # fmt: skip
    for line in range(first, stop):
        at, step = walk(geometry, line)
        c = out[at] = carry.dtype.type(0)
        for j in range(geometry[0] - 1):
            c = _times_plus(a[at], c, b[at]) if j else b[at]
            at += step
            out[at] = c
