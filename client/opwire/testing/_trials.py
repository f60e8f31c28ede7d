"""The forward cases of each family of ops. `records` adds the backward ones."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwire.testing._case import Case
from opwire.testing._formats import COMPLEX, FORMATS, Array, ArrayOrNumber, promoted
from opwire.testing._samples import Shape, edges, ordinary, scattered

_SHAPES: tuple[Shape, ...] = ((), (0,), (2, 0, 3), (1,), (2, 3))
_BROADCASTS: tuple[tuple[Shape, Shape], ...] = (
    ((), ()),
    ((0, 3), (3,)),
    ((2, 3), (3,)),
    ((2, 1, 3), (4, 1)),
    ((), (3,)),
    ((2, 3), ()),
    ((1,), (0,)),
    ((2, 1, 2, 1, 2), (1, 2, 1, 2, 1)),
)
_NUMBERS = (True, 2, -3, 0.5, 0.1, 1e5, 1.5 - 2j)
_SWEEPS: list[dict[str, Any]] = [
    {"exclusive": exclusive, "reverse": reverse}
    for exclusive, reverse in itertools.product((False, True), repeat=2)
]


@dataclass(frozen=True)
class Trials:
    """Makes the cases of one op for one dtype, which is that of its first tensor."""

    op: str
    dtype: str
    rng: np.random.Generator
    quick: bool

    def case(self, *operands: ArrayOrNumber, error: str | None = None, **attrs: Any) -> Case:
        return Case(self.op, operands, attrs, error)

    def ordinary(self, shape: Shape, dtype: str | None = None) -> Array:
        return ordinary(self.rng, dtype or self.dtype, shape)

    def scattered(self, shape: Shape) -> Array:
        return scattered(self.rng, self.dtype, shape)

    def some(self, choices: Sequence[Any], count: int) -> Sequence[Any]:
        """All of the choices, or the first few in a quick run."""
        return choices[:count] if self.quick else choices

    def unary(self) -> Iterator[Case]:
        yield self.case(edges(self.dtype))
        yield self.case(self.scattered((33,)))
        for shape in _SHAPES:
            yield self.case(self.ordinary(shape))
        if FORMATS[self.dtype].inexact and not self.quick:
            yield self.case(-2.5)

    def binary(self, **attrs: Any) -> Iterator[Case]:
        values = edges(self.dtype)
        x, y = (each.ravel() for each in np.meshgrid(values, values))
        pairs: list[tuple[ArrayOrNumber, ArrayOrNumber]] = [
            self._defined(x, y, attrs),
            self._defined(self.scattered((33,)), self.scattered((33,)), attrs),
            (self.ordinary((33,)), self.ordinary((33,))),
        ]
        pairs += [(self.ordinary(a), self.ordinary(b)) for a, b in self.some(_BROADCASTS, 4)]
        for other in FORMATS:
            if other != self.dtype and (not self.quick or other == "float32"):
                pairs.append((self.ordinary((3,)), self.ordinary((3,), other)))
                if FORMATS[other].inexact and not self.quick:
                    pairs.append((self.ordinary((3,)), self.ordinary((), other)))
        for number in _NUMBERS[1:5:3] if self.quick else _NUMBERS:
            if number != -3 or self.dtype != "uint8":
                pairs += [(self.ordinary((3,)), number), (number, self.ordinary((3,)))]
        for pair in pairs:
            yield self.case(*pair, **attrs)
        if self.dtype == "float32":
            yield self.case(self.ordinary((2, 3)), self.ordinary((2,)), error="invalid_shape")

    def arithmetic(self, **attrs: Any) -> Iterator[Case]:
        """A binary op whose integer results keep their dtype."""
        yield from self.binary(**attrs)
        format = FORMATS[self.dtype]
        if format.name != "bool" and not format.inexact:
            for number in (format.integers.start - 1, format.integers.stop):
                yield self.case(self.ordinary((2,)), number, error="overflow", **attrs)

    def divide(self) -> Iterator[Case]:
        format = FORMATS[self.dtype]
        yield from self.binary()
        for mode in ("trunc", "floor"):
            yield from self.arithmetic(rounding_mode=mode)
            if format.name != "bool" and not format.inexact:
                x, y = format.array([1, 2]), format.array([1, 0])
                yield self.case(x, y, rounding_mode=mode, error="division_by_zero")
        yield self.case(self.ordinary((2,)), 2, rounding_mode="ceil", error="invalid_argument")

    def power(self) -> Iterator[Case]:
        format = FORMATS[self.dtype]
        yield from self.arithmetic()
        if format.inexact:
            bases = self.scattered((33,))
            yield self.case(bases if format.kind == COMPLEX else abs(bases), self.ordinary((33,)))
        elif format.signed:
            yield self.case(format.array([2, 0]), -1, error="division_by_zero")

    def cumprod(self) -> Iterator[Case]:
        # Lines that lie 1, 3 and 9 apart: a back end may take those side by side or one by one.
        layouts = [((3, 5), 1), ((2, 3, 2), None), ((2, 3, 3), -2), ((4, 9), 0), ((2, 7), 0)]
        layouts += [((2, 2, 8), dim) for dim in (-3, 1, -1)] + [((1, 9), 0)]
        chosen = self.some(layouts, 4 if self.dtype == "float32" else 3)
        for (shape, dim), sweep in itertools.product(chosen, _SWEEPS):
            for zeros in self.some((0.3, 0, 1 / math.prod(shape), 1), 1 + (dim == 1)):
                yield self.case(self._with_zeros(shape, zeros), dim=dim, **sweep)
        for shape, dim in [((), 0), ((), -1), ((), None), ((0,), 0), ((2, 0), 0), ((2, 0), None)]:
            for sweep in _SWEEPS[::3]:
                yield self.case(self.ordinary(shape), dim=dim, **sweep)
        for sweep, lines in itertools.product(_SWEEPS, self._extreme_lines()):
            lines = lines[:, ::-1].copy() if sweep["reverse"] else lines
            yield self.case(lines, dim=1, **sweep)
            if not self.quick:
                yield self.case(np.tile(lines.T, 3)[:, :9], dim=0, **sweep)
        for dtype in ["float64"] if self.quick else FORMATS:
            yield self.case(self.ordinary((2, 4)), dim=1, dtype=dtype)
        for shape, dim in [((2, 3), 2), ((2, 3), -3), ((), 1)]:
            yield self.case(self.ordinary(shape), dim=dim, error="invalid_argument")

    def roll(self) -> Iterator[Case]:
        yield self.case(edges(self.dtype), shifts=2)
        for shape, shifts, axis in [
            ((), 3, None),
            ((2, 0), 3, 1),
            ((3, 4), -5, None),
            ((3, 4), 1, 0),
            ((3, 4), 2**70 + 1, -1),
            ((5,), [1, 2], [0, -1]),
            ((2, 3, 4), [-1, 6], [2, 0]),
            ((2, 3, 2, 3, 4), [1, -1, 3, 2, -7], [0, 1, 2, 3, 4]),
            ((2, 3, 1, 3, 2), [2, 1], [1, -2]),
            ((3, 4), [3, -8], [0, 1]),
            ((0,), [1], None),
        ]:
            yield self.case(self.scattered(shape), shifts=shifts, axis=axis)
        x = self.ordinary((2, 3))
        for shifts, axis in self.some([([1, 2], 0), (1, 2), (1, [0, 1]), ([1, 2], None)], 2):
            yield self.case(x, shifts=shifts, axis=axis, error="invalid_argument")

    def sum(self) -> Iterator[Case]:
        for shape in _SHAPES:
            yield self.case(self.ordinary(shape))
        yield self.case(self.ordinary((300,)))
        yield self.case(self.ordinary((2, 0, 3)), axis=1)
        yield self.case(self.ordinary(()), axis=-1)
        values = edges(self.dtype)
        yield self.case(np.stack([values, values[::-1], np.roll(values, 1)]), axis=0)
        for axis in self.some([[0, 2], -1, 0, 1, [1, 2], [2, 0, 1], None], 2):
            for keepdim in (False, True):
                yield self.case(self.ordinary((2, 3, 4)), axis=axis, keepdim=keepdim)
        for dtype in ["float64"] if self.quick else FORMATS:
            yield self.case(self.ordinary((2, 3)), axis=1, dtype=dtype)
        for axis in (2, [0, -2]):
            yield self.case(self.ordinary((2, 3)), axis=axis, error="invalid_argument")

    def reshape(self) -> Iterator[Case]:
        for before, after in [((2, 3), [3, -1]), ((), [1, 1]), ((1,), []), ((2, 0), [0, 5])]:
            yield self.case(self.scattered(before), shape=after)
        for after in ([4], [-1, -1], [0, 3]):
            yield self.case(self.ordinary((2, 3)), shape=after, error="invalid_shape")

    def cast(self) -> Iterator[Case]:
        source = FORMATS[self.dtype]
        for target in FORMATS.values():
            # Ties of the target, and values on either side that a first rounding would make ties.
            ties = [
                scale * (2**target.digits + odd) + nudge
                for scale, odd, nudge in itertools.product((2**20, -(2**50)), (1, 3), (-1, 0, 1))
            ]
            ties += [each / 2**20 / 2**target.digits for each in ties[:6]]
            limits = [each + nudge for each in (-128, 256, 2**31, 2**63) for nudge in (-0.5, 0)]
            values = [edges(self.dtype), source.array(ties + limits), self.scattered((8,))]
            yield self.case(np.concatenate(values), dtype=target.name)
        for shape in _SHAPES[:3]:
            yield self.case(self.ordinary(shape), dtype="float32")
        yield self.case(self.ordinary((2,)), dtype="float8", error="invalid_dtype")

    def _defined(self, x: Array, y: Array, attrs: dict[str, Any]) -> tuple[Array, Array]:
        """The pairs that are no integer division by zero."""
        if promoted(x, y).inexact or not (attrs or self.op == "pow"):
            return x, y
        kept = y != 0 if attrs else (x != 0) | (y >= 0)
        return x[kept], y[kept]

    def _with_zeros(self, shape: Shape, share: float) -> Array:
        x = self.ordinary(shape)
        x.flat[self.rng.choice(x.size, round(share * x.size), replace=False)] = 0
        return x

    def _extreme_lines(self) -> Iterator[Array]:
        format = FORMATS[self.dtype]
        if not format.inexact:
            yield self.scattered((3, 6))
            return
        big = 2.0 ** (format.max_exponent * 3 // 4)
        if self.quick and self.dtype not in ("float32", "float64"):
            # Lines that overflow a double take kernels of their own, which are slow to compile.
            yield format.array([[1 / big, big, 0, big], [format.ulp(0), big, -0.0, 2]])
            return
        yield format.array(
            [
                [0, 0] + [big] * 12,
                [0] + [big] * 13,
                [big] * 12 + [0, 2],
                [2, 0] + [big] * 11 + [0],
                [big, big, 1 / big, 1 / big, 1 / big, 1 / big, big, big] + [1] * 6,
                [1 / big, big, big, 1 / big] * 3 + [format.ulp(0), big],
                [2, math.inf, 3, 0] + [1] * 10,
                [0, 2, math.nan] + [1] * 11,
                [-1, 2] * 6 + [-3, math.inf],
            ]
        )
