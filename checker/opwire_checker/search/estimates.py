"""An op's error model, applied to the operands that it met."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opwire_checker.formats import Array, Format
from opwire_checker.search.expectation import finite, sum_growth
from opwire_checker.search.steps import Engine
from opwire_core.ops import OPS
from opwire_core.ops.elementwise import Elementwise
from opwire_core.ops.error_models import ErrorModel


class Use(NamedTuple):
    """One use of an op in a program: a step's result or, with `g`, a gradient of that step."""

    op: str
    operands: Sequence[Any]
    attrs: Mapping[str, Any]
    g: Array | None = None
    wrt: int = 0

    @property
    def model(self) -> ErrorModel:
        return OPS[self.op].error_model

    @property
    def arrays(self) -> list[Array]:
        return [np.asarray(x) for x in self.operands]

    @property
    def rounding(self) -> float | str:
        return self.model.forward if self.g is None else self.model.backward

    def with_floats(self, function: Any) -> "Use":
        """The same use, with each float array changed. Indices stay as they are."""

        def changed(x: Any) -> Any:
            is_float = isinstance(x, np.ndarray) and x.dtype.kind in "fc"
            return np.asarray(function(x), x.dtype) if is_float else x

        return self._replace(operands=list(map(changed, self.operands)), g=changed(self.g))

    def value(self, engine: Engine) -> Array:
        if self.g is None:
            return engine.forward(self.op, self.operands, self.attrs).value
        return engine.gradients(self.op, self.operands, self.attrs, self.g, [self.wrt])[0].value


class Estimate(NamedTuple):
    size: Array
    """The modulus of the value or, where terms cancel, that of the terms."""
    error: Array
    """The absolute error of a plain implementation."""


@dataclass(frozen=True)
class Estimator:
    engine: Engine
    format: Format
    is_fused: bool
    """A fused kernel carries its sums in float32 at least."""

    def __call__(self, use: Use, value: Array) -> Estimate:
        size, xs, model = np.abs(value), use.arrays, use.model
        eps = self.format.ulp(1) * (2 if any(map(np.iscomplexobj, xs)) else 1)
        if use.rounding == "sum":
            terms = use.with_floats(np.abs).value(self.engine).real
            count = use.with_floats(np.ones_like).value(self.engine).real
            count = np.fmax(count, xs[0].size / max(value.size, 1) * (use.g is None))
            return Estimate(terms, self._of_sum(size, terms, count))
        if use.rounding == "product":
            lines = _lines(xs[0], use.attrs)
            if use.g is not None:
                terms = use.with_floats(np.abs).value(self.engine).real
                return Estimate(terms, self.format.ulp(1) * terms * (2 + lines.shape[-1] / 4))
            rounds = (np.frexp(np.abs(lines))[0] > 0.5) | (lines.imag != 0)  # all but powers of two
            return Estimate(size, eps * size * (1 + rounds.sum(-1).max(initial=0) / 8))
        if use.g is not None and isinstance(OPS[use.op], Elementwise) and use.g.shape != size.shape:
            # The operand was broadcast, so its gradient is a sum of elementwise gradients.
            operands = list(use.operands)
            operands[use.wrt] = np.broadcast_to(operands[use.wrt], use.g.shape)
            spread = use._replace(operands=operands)
            terms, errors = self(spread, spread.value(self.engine))
            terms, copies = sum_to(terms, size.shape), use.g.size / max(size.size, 1)
            own = np.sqrt(sum_to(errors**2, size.shape))
            return Estimate(terms, own + self._of_sum(size, terms, copies))
        terms = (model.terms if use.g is None else model.slope_terms)(*xs)
        if np.any(terms):
            size = np.fmax(size, finite(terms if use.g is None else np.abs(use.g) * terms))
        error = size * (eps * (use.rounding + finite(model.growth(*xs))))
        if use.attrs.get("rounding_mode") and use.g is None:
            # The quotient may round onto a whole number, or past one. That counts as one ulp.
            quotient = xs[0] / xs[1]
            is_near = np.abs(quotient - np.round(quotient)) <= 2 * eps * np.abs(quotient)
            is_near &= np.fmod(xs[0], xs[1]) != 0
            return Estimate(np.fmax(size, is_near / eps), np.fmax(error, is_near / 4))
        return Estimate(size, error)

    def _of_sum(self, size: Array, terms: Array, count: Any) -> Array:
        count = np.fmax(count, 1)
        carried = (self.format.working if self.is_fused else self.format).ulp(1)
        rounded = self.format.ulp(1) * (size + terms / np.sqrt(count)) / 2
        return np.asarray(rounded + carried * terms * sum_growth(count))

    def leaves_range(self, use: Use) -> Any:
        """Where a value on the way to the use's does not fit the format."""
        xs, least = use.arrays, self.format.smallest_normal
        if use.rounding == "product":  # Any run of factors counts: a parallel scan starts anywhere.
            logs = np.cumsum(finite(np.log(np.abs(_lines(xs[0], use.attrs)) * 1.0)), -1)
            span = logs.max(-1, initial=0) - logs.min(-1, initial=0)
            return (span > -math.log(4 * least)).any()
        model = use.model
        met = model.intermediates(*xs) if use.g is None else model.slope_intermediates(use.g, *xs)
        sizes = map(np.abs, met)
        return sum(~(x <= self.format.largest) | ((x > 0) & (x < least)) for x in sizes) > 0


def _lines(x: Array, attrs: Mapping[str, Any]) -> Array:
    """A matrix with a row for each line that is scanned or reduced."""
    axis = attrs.get("dim", attrs.get("axis"))
    if axis is None or not x.ndim or not x.size:
        return x.reshape(1, -1)
    axes = np.atleast_1d(axis).tolist()
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    return moved.reshape(-1, math.prod(x.shape[each] for each in axes))


def sum_to(value: Any, shape: tuple[int, ...]) -> Array:
    """Undo a broadcast from `shape`."""
    full = np.broadcast_to(value, np.broadcast_shapes(np.shape(value), shape))
    padded = (1,) * (full.ndim - len(shape)) + shape
    return np.reshape(full.sum(tuple(i for i, length in enumerate(padded) if length == 1)), shape)
