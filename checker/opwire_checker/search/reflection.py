"""The error of the usual formulas for the tail of a sigmoid, a softplus or a GELU.

Each of these has a reflection formula, such as `sigmoid(x) = 1 - sigmoid(-x)` or
`gelu(x) = x + gelu(-x)`. Frameworks use such formulas, as in `1 + tanh(u)`, and so round a small
result as coarsely as its mirror image. The formula is found from the function's values, so it does
not matter how the reference is written, or in which framework.
"""

import itertools
from functools import cache
from typing import Any

import numpy as np

from opwire_checker.formats import Array, widened
from opwire_checker.search.comparison import Comparison
from opwire_checker.search.expectation import MARGIN, Expectation, UnfitError

# docs/testing.md states these bounds.
_EPS, _CARRIED_EPS = 2, 32
"""The error of such a formula, in the function's eps and in float32's, of the terms that cancel."""
_AFFINE = 2.0**-16
"""The bend that counts as none in a reflection formula. A reference may compute in float32."""
_BENT = 2.0**-40
"""The least bend that float64's rounding does not explain."""


class Reflections:
    def __init__(self, want: Expectation) -> None:
        self._want, self._scaled = want, cache(self._run)
        floats = [at for at, x in enumerate(want.case.operands) if x.dtype.kind not in "biuc"]
        # The argument of a sigmoid may be a sum, such as an operand plus the bias that follows it.
        self._groups = dict.fromkeys([*zip(floats), *itertools.pairwise(floats), tuple(floats)])

    def moves(self, each: Comparison, at: Array) -> Any:
        """How far a reflection formula may move these elements, before the margin."""
        want = self._want
        if not want.is_fused or not each.format.inexact or each.ulp is not None:
            return 0.0
        share = (_EPS * want.eps + _CARRIED_EPS * want.precision.working.ulp(1)) / MARGIN
        # Rounding may lose a small term, but can't make it many times larger.
        own_terms = np.fmax(each.size[at], each.plain[at] / want.eps)
        excess = (each.error[at] - each.allowed(at)) / MARGIN
        needed = np.where(excess <= own_terms, excess / share, np.inf)
        if np.isinf(needed).all():
            return 0.0
        terms = [self._terms(each, at, group, needed) for group in self._groups]
        return np.fmin(own_terms, share * np.max(terms, 0))

    def _terms(self, each: Comparison, at: Array, group: tuple[int, ...], needed: Array) -> Array:
        """The size of the terms that cancel, if negating these operands is a reflection."""

        def f(factor: int) -> Array:
            found = self._scaled(group, factor)
            fits = found and found[each.index].shape == each.shape
            return found[each.index].ravel()[at] if fits else np.full(at.shape, np.nan)

        value, terms = each.value[at], np.abs(f(-1))
        if each.is_gradient:  # A slope such as `1 - tanh(x) ** 2` has both its tails alike.
            terms = np.where(np.abs(f(2)) < np.abs(value) / 16, np.fmax(terms, np.abs(f(0))), terms)
        is_tail = (terms > 2 * np.abs(value)) & (terms >= needed) & np.isfinite(terms)
        if not is_tail.any():
            return np.zeros(at.shape)
        # f(x) + f(-x) or f(x) - f(-x) is affine, though f is not. That leaves out a leaky ReLU.
        bend, mirrored = np.abs(f(2) - 2 * value + f(0)), np.abs(f(-2) - 2 * f(-1) + f(0))
        is_tail &= (np.abs(bend - mirrored) <= _AFFINE * terms) & (bend > _BENT * np.abs(value))
        return np.where(is_tail, terms, 0)

    def _run(self, group: tuple[int, ...], factor: int) -> list[Array]:
        operands = enumerate(map(widened, self._want.case.operands))
        try:
            return self._want.at([np.asarray(x * factor) if i in group else x for i, x in operands])
        except UnfitError:
            return []
