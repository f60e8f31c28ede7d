"""The right answer to a case, and how far a plain implementation may be from it."""

import copy
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from opwire_checker.case import Case
from opwire_checker.formats import FORMATS, Array, Format, format_of, widened
from opwire_core.errors import InvalidArgumentError

MARGIN = 4
"""How many times a plain implementation's error is allowed."""
NOISY_RUNS = 16
UNBOUNDED = 1e290


class UnfitError(InvalidArgumentError):
    """The spec or the reference does not take these operands."""

    @classmethod
    def of(cls, argument: str, case: Case, reason: str) -> Self:
        types = ", ".join(f"{x.dtype}{list(x.shape)}" for x in case.operands)
        return cls(f"{argument}: on {types}: {reason}")


class Output(NamedTuple):
    format: Format
    shape: tuple[int, ...]


class Noise:
    """Seeded numbers that are uniform from `-amplitude` to `amplitude`."""

    def __init__(self, seed: int, amplitude: float = 1) -> None:
        self._random, self._amplitude = random.Random(seed), amplitude

    def __call__(self, shape: Sequence[int], scale: Any = 1, is_complex: bool = False) -> Any:
        if is_complex:
            return self(shape, scale) + 1j * self(shape, scale)
        # A window of one pool costs far less than new random numbers for each op.
        start, count = self._random.randrange(1 << 16), math.prod(shape)
        window = _pool()[start : start + count]
        window = window if len(window) == count else np.resize(window, count)
        return window.reshape(shape) * (self._amplitude * scale)


@cache
def _pool() -> Array:
    return np.random.default_rng(0).uniform(-1, 1, 1 << 19)


class Expectation(ABC):
    """The right results of a case, and samples of a plain implementation's error.

    Each list has an array for each output. If the case has seeds, the gradients follow.
    """

    is_fused = True
    """Whether it is of a whole function, whose kernel may regroup terms, and not of one op."""
    steps = 1
    """How many ops the function has, if that is known."""

    def __init__(self, case: Case, outputs: list[Output], casts: Iterable[Format] = ()) -> None:
        self.case, self.outputs = case, outputs
        met = [*map(format_of, case.operands), *(each.format for each in outputs), *casts]
        floats = [each.real for each in met if each.inexact and each.digits >= 8]
        self.precision = min(floats, key=lambda each: each.digits, default=FORMATS["float32"])
        """The narrowest format that a kernel may compute in. A float8 is only ever stored."""
        self.eps: float = self.precision.ulp(1)

    def seeded(self, seeds: tuple[Array, ...]) -> Self:
        """The expectation for the same operands, with these seeds."""
        new = copy.copy(self)
        for name in vars(self):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(new, name)
        new.case = replace(self.case, seeds=seeds)
        return new

    def with_other_signs(self, noise: Noise) -> Self:
        """The expectation for seeds of the same sizes, and of random signs.

        A gradient is a sum over the seeds' elements, which a kernel may add up in another order.
        So it can't be held to an error that is small only because those elements cancel.
        """
        return self.seeded(tuple(np.where(noise(g.shape) < 0, -g, g) for g in self.case.seeds))

    @abstractmethod
    def at(self, operands: Sequence[Array]) -> list[Array]:
        """The results in float64, for other operands of the same shapes."""

    @cached_property
    def values(self) -> list[Array]:
        return self.at(self.case.operands)

    @abstractmethod
    def noisy(self, noise: Noise) -> list[Array]:
        """The results when each op is off by a random share of its error."""

    @abstractmethod
    def confined(self) -> list[Array]:
        """The results when values on the way keep to the range of `precision`."""

    def singular(self) -> list[Array]:
        """The results, with NaN in those that depend on a point where frameworks disagree."""
        return self.values

    def errors(self) -> Iterator[list[Array]]:
        """Samples of a plain implementation's absolute error. NaN is a sample to ignore."""
        boost = 4 if self.precision.digits == 53 else 1  # The reference then rounds as much.
        for seed in range(NOISY_RUNS):
            # Noise that makes a number NaN or infinite leaves no bound on a finite error.
            moves = self.moves(self.noisy(Noise(seed, boost)))
            yield [np.fmin(each, UNBOUNDED) for each in moves]
        # A value within the margin of a threshold may fall on either side of it, and the result
        # then jumps. Noise as wide as the margin, in both directions, finds those jumps.
        for seed in range(NOISY_RUNS):
            noise = Noise(NOISY_RUNS + seed // 2, (-1) ** seed * boost * MARGIN)
            yield [each * (1.125 / MARGIN) for each in self.moves(self.noisy(noise))]
        for seed in range(NOISY_RUNS // 2 if self.case.seeds else 0):
            other = self.with_other_signs(noise := Noise(2 * NOISY_RUNS + seed, boost))
            yield other.moves(other.noisy(noise))

    def moves(self, results: Sequence[Array]) -> list[Array]:
        """How far these are from the right values. It is NaN where either is."""
        return distances(results, self.values)

    def terms(self, index: int) -> tuple[Any, Any]:
        """For one op: the size of the terms that cancel, and what float64 drops of the value."""
        return 0.0, 0.0


def distances(results: Sequence[Array], values: Sequence[Array]) -> list[Array]:
    return [
        np.where(new == old, 0, np.abs(new * 1.0 - old))
        if np.shape(new) == old.shape
        else np.full(old.shape, np.nan)  # The shape depends on the data.
        for new, old in zip(results, values, strict=True)
    ]


def confine(value: Any, format: Format, library: Any = np) -> Any:
    """`value` with 0 for what is subnormal in `format`, and NaN for what overflows it.

    A hugely negative real number gives -inf instead, because that is how masks are written.
    """
    size = abs(value)
    lost = value * 0 + math.nan
    if "complex" not in str(value.dtype):
        lost = library.where(value < 0, -math.inf, lost)
    flushed = library.where(size < format.smallest_normal, 0, value)
    return library.where(size > format.largest, lost, flushed)


def is_countable(x: Any) -> bool:
    """Whether an array holds only small whole numbers, on which arithmetic is exact in any dtype.

    Masks are computed with such numbers, as in `(1 - seen) * -1e9`, and noise would undo them.
    """
    return "complex" not in str(x.dtype) and bool((x == x.round().clip(-256, 256)).all())


def sum_growth(count: Any) -> Any:
    """The error of adding up `count` terms one by one, in units of eps times their total size.

    Terms of one size and sign all round the same way, so part of it grows with `count` itself.
    """
    return count**0.5 / 4 + count / 24


def jittered(arrays: Sequence[Array], noise: Noise, share: float) -> tuple[Array, ...]:
    """Each float is moved by up to this share of itself, and keeps its dtype."""
    return tuple(
        np.asarray(widened(x) * (1 + noise(x.shape, share))).astype(x.dtype)
        if format_of(x).inexact and format_of(x).digits >= 8
        else x
        for x in arrays
    )


def finite(value: Any) -> Any:
    """`value`, with 0 for an infinity or NaN."""
    return np.where(np.isfinite(value), value, 0)
