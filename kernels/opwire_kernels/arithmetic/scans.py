"""Scans: the state that each carries along a line, and the steps that change it."""

from dataclasses import dataclass
from typing import Any, Protocol

from opwire_core import dtypes
from opwire_core.dtypes import DType
from opwire_core.ops import along_axes, scans
from opwire_kernels.arithmetic.complexes import Complex, Element
from opwire_kernels.arithmetic.conversions import convert, dtype_of, number
from opwire_kernels.arithmetic.floats import is_finite
from opwire_kernels.arithmetic.reductions import Sum
from opwire_kernels.arithmetic.scaled import Scaled
from opwire_kernels.language import Value

State = Any
Step = Any
"""Compounds, whose parts take up to 8 bytes."""


class Scanner(Protocol):
    def first(self, dtype: DType) -> State:
        """The state before any element."""

    def step(self, *elements: Element) -> Step: ...

    def apply(self, state: State, step: Step) -> State: ...

    def then(self, earlier: Step, later: Step) -> Step:
        """Two steps as one."""

    def resists_joining(self, step: Step) -> Value | None:
        """Where `then` would go wrong, so that steps must be applied one by one."""

    def tidy(self, state: State) -> State:
        """The same state, fit for 128 more steps."""

    def result(self, state: State, dtype: DType) -> Element: ...


def _scaled(x: Element) -> Scaled:
    return Scaled.of(convert(x, dtypes.widest(dtype_of(x))))


def round_scaled(x: Scaled, dtype: DType) -> Element:
    return convert(x.value(steps=2 if dtypes.real_part(dtype) is dtypes.float64 else 1), dtype)


class Product:
    """Integers wrap. The others are carried as `Scaled` doubles, so no prefix is ever lost."""

    def first(self, dtype: DType) -> State:
        return self.step(number(1, dtype))

    def step(self, *elements: Element) -> Step:
        (x,) = elements
        return _scaled(x) if dtype_of(x).inexact else x

    def apply(self, state: State, step: Step) -> State:
        return state * step

    def then(self, earlier: Step, later: Step) -> Step:
        return earlier * later

    def resists_joining(self, step: Step) -> Value | None:
        return None

    def tidy(self, state: State) -> State:
        return state.tidy() if isinstance(state, Scaled) else state

    def result(self, state: State, dtype: DType) -> Element:
        return round_scaled(state, dtype) if dtype.inexact else state


@dataclass(frozen=True)
class Affine:
    """The step from `s` to `factor * s + term`."""

    factor: Scaled
    term: Scaled


class Recurrence(Product):
    def first(self, dtype: DType) -> State:
        return _scaled(number(0, dtype))

    def step(self, *elements: Element) -> Step:
        return Affine(*map(_scaled, elements))

    def apply(self, state: State, step: Step) -> State:
        return step.factor * state + step.term

    def then(self, earlier: Step, later: Step) -> Step:
        return Affine(later.factor * earlier.factor, self.apply(earlier.term, later))

    def resists_joining(self, step: Step) -> Value | None:
        """`inf * (2 - 1)` is inf, but `inf * 2 - inf * 1` is NaN."""
        factor = step.factor.mantissa
        return None if isinstance(factor, Complex) else ~is_finite(factor)


class Total(Product):
    """Its states and steps are the carries of a sum, so no prefix is lost to an overflow."""

    _sum = Sum()

    def first(self, dtype: DType) -> State:
        return self._sum.empty(dtype)

    def step(self, *elements: Element) -> Step:
        (x,) = elements
        return self._sum.single(x, number(0, dtypes.int64))

    def apply(self, state: State, step: Step) -> State:
        return self._sum.combine(state, step)

    def then(self, earlier: Step, later: Step) -> Step:
        return self._sum.combine(earlier, later)

    def result(self, state: State, dtype: DType) -> Element:
        return convert(self._sum.result(state, number(1, dtypes.int64)), dtype)


SCANNERS: dict[str, Scanner] = {
    along_axes.cumsum.name: Total(),
    scans.cumprod.name: Product(),
    scans.recurrence.name: Recurrence(),
}
"""The gradient of `cumprod` is made of the last two."""
