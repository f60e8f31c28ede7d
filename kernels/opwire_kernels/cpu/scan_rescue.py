"""The scans again, for lines that overflowed, on numbers with an exponent of their own.

Such a number is a mantissa and an integer. It never overflows, so a zero factor cancels any partial
product, while zero times an inf or NaN of the input is still NaN. The loops take the arguments of
those in `scan_loops`, and then scratch for the exponents of `carry` and `marks`.
"""

import math
from typing import Any

from numba import types
from numba.extending import overload

from opwire_core.dtypes import Array
from opwire_kernels.cpu.jit import device_function
from opwire_kernels.cpu.scan_loops import Geometry, walk
from opwire_kernels.cpu.storage import load, store

Scaled = tuple[Any, int]


def _ldexp(mantissa: Any, exponent: int) -> Any:
    raise NotImplementedError("for kernels only")


def _typed_ldexp(mantissa, exponent):  # type: ignore[no-untyped-def]
    if isinstance(mantissa, types.Float):
        return lambda mantissa, exponent: math.ldexp(mantissa, max(-4096, min(exponent, 4096)))
    return lambda mantissa, exponent: complex(
        _ldexp(mantissa.real, exponent), _ldexp(mantissa.imag, exponent)
    )


overload(_ldexp)(_typed_ldexp)


@device_function
def _scaled(mantissa: Any, exponent: int) -> Scaled:
    size = max(abs(mantissa.real), abs(mantissa.imag))
    if 1e-100 < size < 1e100 or not 0 < size < math.inf:
        return mantissa, exponent
    shift = math.frexp(size)[1]
    return _ldexp(mantissa, -shift), exponent + shift


@device_function
def _times(a: Scaled, b: Scaled) -> Scaled:
    return _scaled(a[0] * b[0], a[1] + b[1])


@device_function
def _plus(a: Scaled, b: Scaled) -> Scaled:
    if a[0] == 0 or b[0] == 0:
        return a if b[0] == 0 else b
    exponent = max(a[1], b[1])
    return _scaled(_ldexp(a[0], a[1] - exponent) + _ldexp(b[0], b[1] - exponent), exponent)


def product(
    x: Array, out: Array, overflowed: Array, geometry: Geometry, first: int, stop: int,
    carry: Array, marks: Array, carry_exponents: Array, mark_exponents: Array,
) -> None:  # fmt: skip
    length, _, exclusive, _ = geometry
    wide = carry.dtype.type
    for line in range(first, stop):
        if overflowed[line]:
            at, step = walk(geometry, line)
            p = _scaled(wide(load(x, at)), 0)
            for _ in range(length - exclusive - 1):
                at += step
                p = _times(p, _scaled(wide(load(x, at)), 0))
                store(out, at + exclusive * step, _ldexp(p[0], p[1]))


def gradient(
    x: Array, g: Array, out: Array, overflowed: Array, geometry: Geometry, first: int, stop: int,
    carry: Array, marks: Array, carry_exponents: Array, mark_exponents: Array,
) -> None:  # fmt: skip
    length, _, exclusive, _ = geometry
    wide, count, block = carry.dtype.type, length - exclusive, carry.shape[1]
    for line in range(first, stop):
        if not overflowed[line]:
            continue
        start, step = walk(geometry, line)
        p = _scaled(wide(1), 0)
        for j in range(count):
            if j % block == 0:
                marks[0, j // block], mark_exponents[j // block] = p
            p = _times(p, _scaled(wide(load(x, start + j * step)), 0))

        s = _scaled(wide(0), 0)
        for b in range((count - 1) // block, -1, -1):
            size, at = min(block, count - b * block), start + b * block * step
            p = marks[0, b], mark_exponents[b]
            for j in range(size):
                carry[0, j], carry_exponents[j] = p
                p = _times(p, _scaled(wide(load(x, at + j * step)), 0))
            for j in range(size - 1, -1, -1):
                here = at + j * step
                s = _plus(s, _scaled(wide(load(g, here + exclusive * step)), 0))
                result = _times((carry[0, j], carry_exponents[j]), s)
                store(out, here, _ldexp(result[0], result[1]))
                s = _times(s, _scaled(wide(load(x, here)), 0))
