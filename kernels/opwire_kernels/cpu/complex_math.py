"""Kernels' arithmetic on one complex element, in complex128, with no overflow on the way."""

import cmath
import math
from typing import Any

import numpy as np

from opwire_kernels.cpu.intrinsics import fma
from opwire_kernels.cpu.jit import device_function

_NAN = complex(math.nan, math.nan)


@device_function
def _larger_part(z: complex) -> float:
    return max(abs(z.real), abs(z.imag))


@device_function
def _infinite_direction(z: complex) -> complex:
    real, imag = np.float64(math.isinf(z.real)), np.float64(math.isinf(z.imag))
    return complex(math.copysign(real, z.real), math.copysign(imag, z.imag))


@device_function
def _ldexp(z: complex, exponent: int) -> complex:
    return complex(math.ldexp(z.real, exponent), math.ldexp(z.imag, exponent))


@device_function
def _plain_quotient(x: complex, y: complex) -> complex:
    norm = fma(y.real, y.real, y.imag * y.imag)
    real = fma(x.real, y.real, x.imag * y.imag)
    return complex(real / norm, fma(x.imag, y.real, -x.real * y.imag) / norm)


@device_function
def multiply(x: Any, y: Any) -> Any:
    return np.complex128(x) * np.complex128(y)


@device_function
def divide(x: Any, y: Any) -> Any:
    x, y = np.complex128(x), np.complex128(y)
    if y.imag == 0:
        return complex(x.real / y.real, x.imag / y.real)
    if 1e-100 < _larger_part(x) < 1e100 and 1e-100 < _larger_part(y) < 1e100:
        return _plain_quotient(x, y)
    if cmath.isfinite(x) and cmath.isfinite(y):
        up, down = math.frexp(_larger_part(x))[1], math.frexp(_larger_part(y))[1]
        return _ldexp(_plain_quotient(_ldexp(x, -up), _ldexp(y, -down)), up - down)
    if cmath.isfinite(x) and cmath.isinf(y):
        direction = sgn(x) * _infinite_direction(y).conjugate()
        return complex(0 * direction.real, 0 * direction.imag)
    if cmath.isinf(x) and cmath.isfinite(y):
        direction = _infinite_direction(x) * y.conjugate()
        return complex(math.inf * direction.real, math.inf * direction.imag)
    return _NAN


@device_function
def modulus(z: Any) -> float:
    return math.hypot(np.float64(z.real), np.float64(z.imag))


@device_function
def _unit_or_zero(real: Any, other: Any) -> Any:
    """One part of a number, such that an infinite part gives the direction."""
    finite = real * np.float32(0) if abs(other) == np.inf else real
    return math.copysign(np.float32(1), real) if abs(real) == np.inf else finite


@device_function
def sgn(z: Any) -> Any:
    real, imag = (
        np.float64(_unit_or_zero(z.real, z.imag)),
        np.float64(_unit_or_zero(z.imag, z.real)),
    )
    size = abs(real) + abs(imag)
    scale = 2.0**-600 if size > 1e150 else 2.0**600 if size < 1e-150 else 1.0
    real, imag = real * scale, imag * scale
    length = math.sqrt(real * real + imag * imag)
    return complex(real / length, imag / length) if size != 0 else 0j


@device_function
def sgn64(z: Any) -> Any:
    """float64 has the range and the digits to spare for complex64: no scaling, and one division."""
    real = np.float64(_unit_or_zero(z.real, z.imag))
    imag = np.float64(_unit_or_zero(z.imag, z.real))
    square = real * real + imag * imag
    inverse = 1 / math.sqrt(square if square != 0 else 1.0)
    return complex(real * inverse, imag * inverse) if square != 0 else 0j


@device_function
def _log(z: complex) -> complex:
    large, small = _larger_part(z), min(abs(z.real), abs(z.imag))
    if 0.5 < large < 2:  # near the unit circle, log(abs(z)) would cancel
        size = math.log1p((large - 1) * (large + 1) + small * small) / 2
    elif large > 1e300:
        size = math.log(math.hypot(large / 2, small / 2)) + math.log(2)
    elif large < 1e-300:
        size = math.log(math.hypot(large * 2.0**54, small * 2.0**54)) - 54 * math.log(2)
    else:
        size = math.log(math.hypot(z.real, z.imag))
    return complex(size, math.atan2(z.imag, z.real))


@device_function
def _exp(z: complex) -> complex:
    if z.imag == 0:
        return complex(math.exp(z.real), z.imag)
    if z.real == -math.inf:
        return 0j
    if z.real < 700:
        size = math.exp(z.real)
        return complex(size * math.cos(z.imag), size * math.sin(z.imag))
    root = math.exp(z.real / 2)  # a part may fit though the modulus does not
    return complex(root * math.cos(z.imag) * root, root * math.sin(z.imag) * root)


@device_function
def _is_small_count(y: complex) -> bool:
    return y.imag == 0 and 0 <= y.real <= 4 and y.real == math.floor(y.real)


@device_function
def power(x: Any, y: Any) -> Any:
    x, y = np.complex128(x), np.complex128(y)
    if y == 0:
        return 1 + 0j
    if x == 0:
        return 0j if y.real > 0 else complex(math.inf, math.nan) if y.real < 0 else _NAN
    if y == 1:
        return x
    if _is_small_count(y) and 1e-70 < _larger_part(x) < 1e70:
        square = x * x  # so that (1 + 1j) ** 2 is 2j exactly
        return square if y == 2 else square * x if y == 3 else square * square
    log = _log(x)
    return _exp(complex(y.real * log.real, y.real * log.imag) if y.imag == 0 else y * log)


@device_function
def pow_term(c: Any, x: Any, y: Any, n: Any) -> Any:
    if c == 0:
        return 0j
    x, y = np.complex128(x), np.complex128(y)
    # For a small y, the error of x ** (y - n) would be far more than that of x ** y.
    divisions = int(n.real) if abs(y) < 0.5 and x != 0 and cmath.isfinite(x) else 0
    term = power(x, y - (n.real - divisions))
    for _ in range(divisions):
        term = divide(term, x)
    return np.complex128(c) * term


@device_function
def times_log(t: Any, x: Any) -> Any:
    return 0j if x == 0 and cmath.isfinite(t) else np.complex128(t) * _log(np.complex128(x))
